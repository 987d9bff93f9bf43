// Finding the images of a tree, and their classes.
#pragma once

#include <ddpnode/image_files.hpp>
#include <map>

#include "encode.hpp"
#include "support/helpers.hpp"

namespace folder_cases {

using ddpnode::ImageFiles, ddpnode::ImageFolderOptions;
using test::Containing;
using Tree = std::map<std::string, std::string>;

inline ddpnode::FileList names_in(const Tree& tree) {
  return {tree.size(), [tree](std::size_t at) -> std::string_view {
            return std::next(tree.begin(), static_cast<std::ptrdiff_t>(at))->first;
          }};
}

/// "NAME=CLASS/NUMBER ..." or the error.
inline std::string listed(const Tree& tree, const ImageFolderOptions& options = {}) {
  std::string text;
  const auto problem = ddpnode::detail::failure_of([&] {
    const auto read = [&](std::string_view name) { return tree.at(std::string(name)); };
    const ImageFiles images(ddpnode::PendingStage(names_in(tree), read, {}), options);
    for (std::size_t i = 0; i < images.size(); ++i) {
      text += ddpnode::detail::concat(i > 0 ? " " : "", images.name(i), '=', images.classes().at(images.label(i)), '/',
                                      images.label(i));
    }
  });
  return problem.value_or(text);
}

inline std::string labelled(const std::string& table, const std::string& column = "") {
  return listed({{"l.csv", table}, {"v/1.jpg", ""}, {"v/2.png", ""}},
                {.folder = "v", .labels = "./l.csv", .label_column = column});
}

TEST_CASE("class folders") {
  Tree tree;
  for (const char* name :
       {"t/10/a.JPEG", "t/9/deep/b.png", "t/9/notes.txt", "t/9/._b.png", "t/.cache/c.jpg", "t2/x/d.jpg"}) {
    tree[name];
  }
  for (const char* folder : {"t", "t/", "./t"})
    CHECK(listed(tree, {.folder = folder}) == "t/10/a.JPEG=10/0 t/9/deep/b.png=9/1");
  CHECK(listed(tree, {.folder = "."}) == "t/10/a.JPEG=t/0 t/9/deep/b.png=t/0 t2/x/d.jpg=t2/1");
  CHECK(listed(tree, {.folder = "t2", .classes = {"y", "x"}}) == "t2/x/d.jpg=x/1");
  CHECK(listed(tree, {.folder = "t2", .classes = {"y"}}) ==
        Containing{"t2/x/d.jpg is labelled \"x\", which is not among"});
  CHECK(listed(tree, {.classes = {"y", "y"}}) == "classes has \"y\" twice");
  CHECK(listed(tree, {.folder = "t2/x"}) == Containing{"t2/x/d.jpg lies in no class folder"});
  CHECK(listed(tree, {.folder = "val"}) == Containing{"there are no PNG or JPEG files in val/"});
  CHECK(listed(tree, {.folder = "/t"}) == Containing{"must be relative"});
  CHECK(listed(tree, {.labels = "l.csv"}) == Containing{"l.csv is not in the staged tree"});
  CHECK(listed({{"all/cat/1.jpg", ""}, {"all/dog/1.jpg", ""}}) == Containing{"one class, as they lie below all:"});
  CHECK(listed({{"cat/1.jpg", ""}, {"cat/2.webp", ""}}) == Containing{"cat/2.webp is neither JPEG nor PNG"});
}

TEST_CASE("a class that a data set lacks shifts no number") {
  const Tree gap{{"ant/1.jpg", ""}, {"bee/notes.txt", ""}, {"cow/2.jpg", ""}};
  CHECK(listed(gap) == Containing{"the folder bee holds no image"});
  CHECK(listed(gap, {.classes = {"ant", "bee", "cow"}}) == "ant/1.jpg=ant/0 cow/2.jpg=cow/2");

  const Tree few{{"ant/1.jpg", ""}, {"cow/2.jpg", ""}}, all{{"ant/1.jpg", ""}, {"bee/3.jpg", ""}, {"cow/2.jpg", ""}};
  const Containing refusal{R"(would give the number 1 to different classes, "cow" and "bee")"};
  {
    const ImageFiles train(ddpnode::PendingStage(names_in(all), {}, {}));
    CHECK(listed(few) == refusal);
    CHECK(listed(few, {.classes = train.classes()}) == "ant/1.jpg=ant/0 cow/2.jpg=cow/2");
    CHECK(listed({{"ant/1.jpg", ""}, {"bee/2.jpg", ""}}) == "ant/1.jpg=ant/0 bee/2.jpg=bee/1");
    CHECK(listed({{"cow/1.jpg", ""}, {"elk/2.jpg", ""}}) == "cow/1.jpg=cow/0 elk/2.jpg=elk/1");
  }
  const ImageFiles made_first(ddpnode::PendingStage(names_in(few), {}, {}));
  CHECK(listed(all) == refusal);
}

TEST_CASE("staged images are loaded, and a broken one is named") {
  const test::TemporaryFolder folder;
  const Tree tree{{"a.jpg", test::png(9, 9, [](int, int, int) { return 7; })}, {"b\n.jpg", "\xff\xd8"}};
  for (const auto& [name, bytes] : tree) ddpnode::detail::write_file(folder / name, bytes);
  const ddpnode::StagedData data(folder.path(), names_in(tree), 0, 0, false, {});
  ddpnode::detail::write_file(folder / "l.txt", "a 10\n\"b\n.jpg\" 9");
  const ImageFiles images(data, {.labels = folder / "l.txt", .crop = ddpnode::CenterCrop{.size = 2}});
  CHECK(images.classes() == std::vector<std::string>{"9", "10"});
  CHECK(images.load(0).pixels == std::vector<std::uint8_t>(12, 7));
  CHECK(test::error_of([&] { return images.load(1); }) == "cannot read the image b\\n.jpg: Premature end of JPEG file");
  CHECK(test::error_of([&] { return images.load(2); }) == "there is no image number 2 among 2 images");
}

TEST_CASE("a table as people save it gives the same labels") {
  std::string utf16 = "\xff\xfe";
  for (const char c : std::string_view("1\tcat\r\n2\tbig dog\r\n")) utf16 += {c, '\0'};
  for (const std::string& table : std::vector<std::string>{
           "1.jpg,cat\n2.png,big dog\n",
           "\xef\xbb\xbf\"1.jpg\";\"cat\"\r\n\"2.png\";\"big dog\"",
           "2 big dog\r  1 \t cat \r",
           utf16,
           "sep=;\nThe \"labels, 2024;;\n;;\nImage;Animal;\n\n 1 ; cat ;\n3;bird;\n2;big dog;\n1;cat;\nTotal;3;\n",
           "# a comment\n./v/1.jpg|cat\nv\\2.png|big dog\n",
           "cat,1.jpg\nbig dog,2.png\n",
           "note,file,width,Label\n\"a, \"\"b\"\"\nc\",1,640,cat\n,2,480,big dog\n",
           ",id,label\n0,3,bird\n1,2,big dog\n2,1,cat\n",
           "id,file_name,label\n1,2.png,big dog\n2,1.jpg,cat\n",
           ",file,animal\n0,2.png,big dog\n1,1.jpg,cat\n",
           "id,url,label\n1,https://example.org/7/medium.jpg,cat\n2,https://example.org/8/medium.jpg,big dog\n",
           "id,fold,label\n1,1,cat\n2,1,big dog\n",
           "path,label\n/lustre/set/v/1.jpg,cat\n/lustre/set/t/1.jpg,cow\nC:\\set\\v\\2.png,big dog\n",
           "All labels\nfile fold label\n1.jpg 0 cat\n2.png  1 \"big dog\"\n",
           "ImageId,PredictionString,Note\n1,cat 1 2 3 4 cat 5 6 7 8 ,checked\n2,big dog\n",
       }) {
    CAPTURE(table);
    CHECK(labelled(table) == "v/1.jpg=cat/1 v/2.png=big dog/0");
  }
  CHECK(labelled("1,\"tench, \"\"Tinca\"\"\"\n2,5\" nail") == "v/1.jpg=tench, \"Tinca\"/1 v/2.png=5\" nail/0");
  CHECK(labelled("0.jpg\ttarget\t1\t2\t3\t4\n1.jpg\tn01440764\t1\t2\t3\t4\n2.png\tn01443537\t5\t6\t7\t8\n") ==
        "v/1.jpg=n01440764/0 v/2.png=n01443537/1");
  CHECK(labelled("id,label\n1,2\n2,1") == "v/1.jpg=2/1 v/2.png=1/0");
  CHECK(labelled("file Bald Young\n1.jpg -1  1\n2.png  1 -1", "young") == "v/1.jpg=1/1 v/2.png=-1/0");
  CHECK(listed({{"a (2).jpg", ""}, {"a.jpg", ""}, {"l", "a (2).jpg big dog\na.jpg cat"}}, {.labels = "l"}) ==
        "a (2).jpg=big dog/0 a.jpg=cat/1");
  CHECK(labelled("1.jpg,train\n2.png,bus") == "v/1.jpg=train/1 v/2.png=bus/0");
  CHECK(labelled("file,split\n1.jpg,train\n2.png,val", "split") == "v/1.jpg=train/0 v/2.png=val/1");
  CHECK(labelled("1.jpg,10.0\n2.png,9.0") == "v/1.jpg=10/1 v/2.png=9/0");
  CHECK(labelled("id,label,Breed\n1,0,cat\n2,0,dog", "breed") == "v/1.jpg=cat/0 v/2.png=dog/1");
}

TEST_CASE("a table that leaves doubt is refused") {
  CHECK(labelled("1,cat\n") == "l.csv has no line for v/2.png");
  CHECK(labelled("490\n361\n") == Containing{"has no line for v/1.jpg, nor for 1 other image: a line must hold"});
  CHECK(labelled("1,cat\n\n2,\n") == "l.csv has no class for v/2.png on line 3");
  CHECK(labelled("1,cat\n2,dog\n1,dog") == "l.csv gives v/1.jpg two classes: \"cat\" on line 1 and \"dog\" on line 3");
  CHECK(labelled("1,cat\n2,dog", "breed") == Containing{"l.csv has no column headed breed"});
  for (const auto& [table, error] : std::map<std::string, std::string>{
           {"file,split,class_id\n1.jpg,train,3\n2.png,val,7",
            R"(class open: it could be "split", "class_id" on line 1.)"},
           {"file,split,class_id\n1.jpg,a,\n2.png,b,", R"(class open: it could be "split" on line 1.)"},
           {"file,partition\n1.jpg,0\n2.png,2", "class open"},
           {"1.jpg train\n2.png Val", "class open"},
           {"1.jpg,train,3\n2.png,val,7", R"(class open: it could be "val", "7")"},
           {"1.jpg,,3\n2.png,val,7", R"(class open: it could be "val", "7" on line 2.)"},
           {"1.jpg cat 0\n2.png dog 1", R"(class open: it could be "dog", "1")"},
           {"1.jpg,train,0,1,0,0\n2.png,val,0,0,0,1", "class open"},
           {"2\nBald Young\n1.jpg -1 1\n2.png 1 -1", "a cell for each of the 3 on line"},
           {"file,category,note,target\n1,cat,a,3\n2,dog,b,4", R"(it could be "category", "target" on line 1.)"},
           {"file,label\n1,tench, Tinca\n2,dog", "a cell for each of the 3 on line 2"},
           {"image name label fold\n1 cat 0\n2 dog 0", "class open"},
           {"file label fold\n1 cat 0\n2 big dog 0", "a cell for each of the 4 on line 3"},
           {"file label fold\n1 cat 0\n2 0", "fewer cells on line 3 than headings"},
           {"row,id,label\n1,2,cat\n2,1,dog", R"(image open: it could be "1" or "2" on line 2.)"},
           {"row,file,label\n1,7.jpg,cat\n2,8.jpg,dog", "has no line for v/1.jpg"},
           {",id,label\n1,x,cat\n2,y,dog", "has no line for v/1.jpg"},
           {"1.jpg,-1 1 1 -1 1\n2.png,1", R"(gives v/1.jpg two classes: "-1" on line 1 and "1" on line 1)"},
           {"1,cat 1 2 3 4 dog 5 6 7 8\n2,dog", R"(two classes: "cat" on line 1 and "dog" on line 1)"},
           {"1,cat\n2,Cat", R"(l.csv has both "Cat" and "cat" as classes)"},
           {"1,кот\n2,Кот", R"(has both "Кот" and "кот")"},
           {"1,big dog\n2,big  dog", "has both"},
           {"1.jpg,07\n2.png,7", R"(has both "07" and "7")"},
           {"1,cat\n2,cat.", "has both"},
           {R"({"1.jpg": "cat", "2.png": "dog"})", "l.csv is JSON"},
           {"1,cat\n2,NA", R"(has "NA" for a class)"},
           {"1,caf\xe9\n2,bar", "has the class \"caf\xe9\", which is not UTF-8"},
       }) {
    CHECK(labelled(table) == Containing{error});
  }
  CHECK(listed({{"1.jpg", ""}, {"2.jpg", ""}, {"3.jpg", ""}, {"l", "row,id,label\n1,3,a\n2,1,b\n3,9,c"}},
               {.labels = "l"}) == Containing{"leaves the image open"});
  CHECK(listed({{"a.jpg", ""}, {"b.jpg", ""}, {"c.jpg", ""}, {"l", "a,1\nb,2\nc,#REF!"}}, {.labels = "l"}) ==
        Containing{R"(has "#REF!" for a class, among numbers)"});
  CHECK(listed({{"1.jpg", ""}, {"2.jpg", ""}, {"l", "1,a\n2,A"}}, {.labels = "l", .classes = {"a", "A"}}) ==
        "1.jpg=a/0 2.jpg=A/1");
  CHECK(labelled("PK\3\4") == Containing{"save the table as CSV"});
  CHECK(listed({{"a/1.jpg", ""}, {"b/1.jpg", ""}, {"l", "1.jpg,cat"}}, {.labels = "l"}) ==
        Containing{"could mean a/1.jpg or b/1.jpg on line 1"});
}

}  // namespace folder_cases
