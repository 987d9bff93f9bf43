// Patterns, and compressed files that are unpacked side by side. Part of unpack.cpp, which the sanitizers run.
#pragma once

#include "archives.hpp"

namespace side_job_cases {

using namespace ddpnode;
using namespace ddpnode::detail;
using namespace test;

TEST_CASE("braces expand as in a shell") {
  CHECK(expand_braces("s-{098..101}.tar") == Words{"s-098.tar", "s-099.tar", "s-100.tar", "s-101.tar"});
  CHECK(expand_braces("{a,b{1..2}}{,x}") == Words{"a", "ax", "b1", "b1x", "b2", "b2x"});
  CHECK(expand_braces("{10..1..4}{c..b}") == Words{"10c", "10b", "6c", "6b", "2c", "2b"});
  CHECK(expand_braces("{rank}{}{1...2}{a,") == Words{"{rank}{}{1...2}{a,"});
  CHECK(error_of([] { expand_braces("{0..4000000000}"); }) == Containing{"the limit of 1000000"});
}

TEST_CASE("a pattern without a slash matches at any depth, and a folder's matches all in it") {
  const auto matches = [](const char* pattern, const char* path) { return Patterns({pattern}).match(path); };
  CHECK(matches("*.jpg", "a/b/1.jpg"));
  CHECK(matches("b", "a/b/1.jpg"));
  CHECK(matches("a/*.jpg", "a/b/1.jpg"));
  CHECK(matches("./a/b/", "a/b/1.jpg"));
  CHECK(matches("**/1.jpg", "1.jpg"));
  CHECK(matches("a/**/1.jpg", "a/b/c/1.jpg"));
  CHECK_FALSE(matches("**/1.jpg", "a/11.jpg"));
  CHECK_FALSE(matches("/b", "a/b/1.jpg"));
  CHECK_FALSE(matches("b/*", "a/b/1.jpg"));
  CHECK_FALSE(matches("a", "ab/1.jpg"));
}

TEST_CASE("a path is tried against few of many globs, and against all that match") {
  std::vector<GlobSet::Glob> globs;
  for (const char* form :
       {"n{000..999}/*", "*/common/*_{0..999}.jpg", "[]n][!]x][[:digit:]y]{00..99}*", "\\{n,m}1?", "*"}) {
    for (const std::string& text : expand_braces(form)) globs.push_back({text, globs.size()});
  }
  const GlobSet set(globs);
  for (const std::string path : {"n017/a", "a/common/b_17.jpg", "nay42.txt", "n12", "other"}) {
    std::set<std::size_t> tried;
    set.for_each_candidate(path, [&](const GlobSet::Glob& glob) { tried.insert(glob.owner); });
    CHECK(tried.size() < 10);
    CHECK(std::ranges::all_of(globs,
                              [&](const auto& glob) { return !glob.matches(path) || tried.contains(glob.owner); }));
  }
  CHECK(Patterns({"/a/{0..99}/b"}).may_match_inside("a/17"));
  CHECK_FALSE(Patterns({"/a/{0..99}/b"}).may_match_inside("a/170"));
}

TEST_CASE("patterns that would exhaust memory are simplified or refused") {
  const auto times = [](int count, const std::string& text) { return join_words(Words(count, text), ""); };
  CHECK(Patterns({times(30, "**/") + "a*"}).match("b/c/ab"));
  CHECK(error_of([&] { Patterns({times(30, "**/a/")}); }) == Containing{"the limit of 8"});
  CHECK(error_of([&] { Patterns({times(20'000, "{1..1}")}); }) == Containing{"more braces"});
}

inline std::string noise(std::mt19937& random, std::size_t size) {
  std::string bytes(size, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random());
  return bytes;
}

TEST_CASE("inner archives give the same tree on any number of threads") {
  std::mt19937 random(15);  // NOLINT(bugprone-random-generator-seed): a failure must repeat
  Tree outer;
  Tree expected;
  for (std::size_t number = 0; number < 8; ++number) {
    Tree inner = random_tree(random, 5, 2000);
    inner["large"] = noise(random, 70'000 + 200'000 * (number % 2));
    const std::string stem = concat("in/", number);
    outer[stem + ".tar.gz"] = make_archive(inner, "pax", number % 3 == 0 ? "zstd" : "gzip");
    for (const auto& [name, content] : inner) expected[join_path(stem, name)] = content;
  }
  // These meet a job that may be running: in its folder, and under its name.
  expected["in/7/later"] = outer["in/7/later"] = "beside an archive's files";
  expected["twice"] = noise(random, 100'000);
  outer["twice.gz"] = make_archive({{"", expected["twice"]}}, "raw", "gzip");
  outer["twice.zst"] = make_archive({{"", expected["twice"]}}, "raw", "zstd");
  for (const std::size_t threads : {1, 2, 5}) {
    CHECK(unpack("all.tar", make_archive(outer, "pax"),
                 {.slice = 30'000, .unpack = Unpack::nested, .threads = threads}) == expected);
  }

  SUBCASE("two files of one name") {
    outer["twice.zst"] = make_archive({{"", noise(random, 100'000)}}, "raw", "zstd");
    CHECK(error_of([&] { unpack("all.tar", make_archive(outer, "pax"), {.unpack = Unpack::nested}); }) ==
          Containing{"two different files named twice"});
  }
  SUBCASE("a damaged one is named") {
    outer["in/5.tar.gz"][100'000] ^= 1;
    CHECK(error_of([&] { unpack("all.tar", make_archive(outer, "pax"), {.unpack = Unpack::nested}); }) ==
          Containing{"in in/5.tar.gz: it is damaged"});
  }
  SUBCASE("so is an end in the middle of one") {
    CHECK(error_of([&] {
            unpack("all.tar", make_archive(outer, "pax").substr(0, 300'000),
                   {.slice = 30'000, .unpack = Unpack::nested});
          }) == Containing{"it is truncated"});
  }
}

TEST_CASE("a decoder's memory is told by its header") {
  const auto mebibytes = [](Format format, const char* filter, const char* options) {
    return decoder_memory(format, make_archive({{"", "text"}}, "raw", filter, options), 1) >> 20U;
  };
  CHECK(mebibytes(Format::gzip, "gzip", "") == 4);
  CHECK(mebibytes(Format::xz, "xz", "compression-level=1") == 5);
  CHECK(mebibytes(Format::xz, "xz", "compression-level=7") == 20);
  CHECK(decoder_memory(Format::zstd, concat(zstd_signature, '\0', '\x88'), 1) == (132U << 20U));  // zstd --long=27
}

TEST_CASE("while a core is idle, what does not fit in memory waits on scratch, in order") {
  const TemporaryFolder folder;
  Activity activity;
  SpillBudget room{.folder = folder.path(), .idle_threads = 1, .disk_left = 1000, .memory_left = 20};
  std::string pushed;
  {
    SpillQueue queue(room, BufferPool(7), activity);
    for (char letter = 'a'; letter < 'g'; ++letter) {
      const Buffer buffer = Buffer::allocate(10);
      std::ranges::fill(buffer.space, letter);
      pushed += std::string(10, letter);
      REQUIRE(queue.push(buffer.first(10)));
      if (letter == 'd') CHECK(queue.next().bytes == pushed.substr(0, 10));  // which makes room for the next
    }
    queue.close();
    CHECK(queue.spilled() == 30);
    CHECK(read_all(queue, 100, "it") == pushed.substr(10));
  }
  CHECK(room.memory_left == 20);
  CHECK(fs::is_empty(folder.path()));
}

}  // namespace side_job_cases
