// Files of weights as users bring them, and how their names meet a model's. Part of checkpoint/files.cpp.
#pragma once

#include <ddpnode/detail/checkpoint/read_weights.hpp>

#include "support/helpers.hpp"

namespace weight_cases {

using namespace ddpnode;
using namespace ddpnode::detail;
using test::Containing;
using test::error_of;
using Names = std::set<std::string>;

/// A safetensors file whose tensors are texts.
inline std::string file_of(const std::map<std::string, std::string>& tensors) {
  std::vector<TensorEntry> entries;
  std::string data;
  for (const auto& [name, text] : tensors) {
    entries.push_back({name, "U8", {std::ssize(text)}, data.size(), data.size() + text.size()});
    data += text;
  }
  return safetensors_header(entries) + data;
}

struct Folder : test::TemporaryFolder {
  /// "a=1 b=2 ", or the error.
  std::string read(const fs::path& name) {
    std::string text;
    const auto failure = failure_of([&] {
      const SavedWeights weights = read_weights(*this / name, reader);
      for (const SavedWeight& one : weights.tensors)
        text += concat(one.entry.name, '=', entry_bytes(weights.files[one.file], one.entry), ' ');
    });
    return failure.value_or(text);
  }

  std::string read_as(const fs::path& name, std::string_view bytes) {
    write_file(*this / name, bytes);
    return read(name);
  }

  Activity activity;
  CheckpointReader reader{activity, LogSink(), Seconds(0.5)};
};

inline const std::string lfs_pointer =
    "version https://git-lfs.github.com/spec/v1\noid sha256:" + std::string(64, '0') + "\nsize 999\n";

TEST_CASE("what is in the place of weights is named") {
  Folder folder;
  for (const char* name : {"w.safetensors", "w.safetensors.index.json"}) {
    CHECK(folder.read_as(name, lfs_pointer) == Containing{"Git LFS pointer"});
    CHECK(folder.read_as(name, "<!DOCTYPE html><html>Log in</html>") == Containing{"a web page"});
    CHECK(folder.read_as(name, "") == Containing{"it is empty"});
  }
  CHECK(folder.read_as("w", std::string("PK\3\4\0\0\10\10\0\0", 10)) == Containing{"with a pickle inside"});
  CHECK(folder.read_as("w", "\x80\x02\x8a\x0al\xfc\x9c\x46\xf9 j") == Containing{"it is a pickle"});
  CHECK(folder.read("none") == Containing{"none is missing"});
  CHECK(folder.read(".") == Containing{"neither model.safetensors nor model.safetensors.index.json, only "});

  std::string header = R"({"a":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}})";
  header.resize(0x280, ' ');  // so the file starts as a pickle does
  std::string file;
  put(file, header);
  CHECK(folder.read_as("w", file + "1") == "a=1 ");
}

TEST_CASE("a header or an index above 16 MB is refused before it is parsed") {
  Folder folder;
  const auto with_header_of = [&](std::size_t bytes) {
    std::string file;
    put(file, std::uint64_t{bytes});
    return folder.read_as("w", file + "{}");
  };
  CHECK(with_header_of(16'000'000) == Containing{"ends inside its header"});
  CHECK(with_header_of(16'000'001) == "its header claims 16000001 bytes; the limit is 16000000");
  write_file(folder / "index.json", "");
  fs::resize_file(folder / "index.json", 16'000'001);
  CHECK(folder.read("index.json") == "it has 16000001 bytes; the limit for an index is 16000000");
}

TEST_CASE("a tensor of any of the format's dtypes leaves the others readable") {
  Folder folder;
  const auto with = [&](const char* dtype, std::int64_t count, std::uint64_t bytes) {
    const std::vector<TensorEntry> entries{{"a", dtype, {count}, 0, bytes}, {"b", "U8", {1}, bytes, bytes + 1}};
    return folder.read_as("w", safetensors_header(entries) + std::string(bytes, 'x') + '1');
  };
  for (const char* dtype : {"F8_E8M0", "F8_E4M3FNUZ", "F8_E5M2FNUZ"}) CHECK(with(dtype, 4, 4) == "a=xxxx b=1 ");
  for (const char* dtype : {"F6_E2M3", "F6_E3M2"}) CHECK(with(dtype, 4, 3) == "a=xxx b=1 ");
  CHECK(with("F4", 4, 2) == "a=xx b=1 ");
  CHECK(with("F4", 4, 4) == Containing{"F4 [4] does not fit"});
  CHECK(with("F4", 3, 2) == Containing{"F4 [3] ends inside a byte"});
}

TEST_CASE("shards are found through their index, inside its folder only") {
  Folder folder;
  fs::create_directories(folder / "model/part");
  write_file(folder / "blob", file_of({{"a", "1"}, {"b", "stale"}}));
  fs::create_symlink("../blob", folder / "model/one");  // as in Hugging Face's cache
  write_file(folder / "model/part/two", file_of({{"b", "2"}, {"unlisted", "3"}}));
  const auto with_map = [&](const std::string& map) {
    return folder.read_as(
        "model/model.safetensors.index.json",
        concat("\xef\xbb\xbf{\r\n", R"("metadata": {"total_size": 3}, "weight_map": )", map, "}\r\n"));
  };
  CHECK(with_map(R"({"a": "./one", "b": "part/two"})") == "a=1 b=2 unlisted=3 ");
  CHECK(folder.read("model") == "a=1 b=2 unlisted=3 ");
  for (const std::string& shard :
       std::vector<std::string>{"../blob", "part/../../blob", folder / "blob", "", "one\\u0000"})
    CHECK(with_map(concat(R"({"a": ")", shard, "\"}")) == Containing{"is not in the index's folder"});
  CHECK(with_map(R"({"a": "one", "unlisted": "part/two"})") == Containing{"two shards have 'b'"});
  CHECK(with_map(R"({"c": "one"})") == "the shard one has no 'c', though the index says so");
  CHECK(with_map(R"({"a": "three"})") == Containing{"model/three is missing"});
  CHECK(with_map(R"({"a": 1})") == Containing{"is not a string"});
  CHECK(with_map("{}") == Containing{"is empty"});
  CHECK(folder.read_as("config.json", "{}") == "'weight_map' is missing");
  write_file(folder / "blob", lfs_pointer);
  CHECK(with_map(R"({"a": "one"})") == Containing{"the shard one: it is a Git LFS pointer"});
}

TEST_CASE("names meet with and without a prefix, under an alias, and in old forms") {
  const auto saved = [](const char* name, std::uint64_t at, std::vector<std::int64_t> shape = {2}, bool alias = false) {
    return SavedWeight{{name, "U8", std::move(shape), at, at + 1}, 0, alias};
  };
  const auto own = [](const char* name, std::size_t memory, std::vector<std::int64_t> shape = {2}) {
    return ModelWeight{{name, "F32", std::move(shape)}, memory};
  };
  const std::vector file{saved("fc", 0),
                         saved("body.fc", 1),
                         saved("body.head", 2, {7}),
                         saved("body.one.num_batches_tracked", 3, {1}),
                         saved("body.words", 4),
                         saved("body.output", 4, {2}, true),
                         saved("body.elsewhere", 4, {2}, true),
                         saved("extra", 5)};
  const std::vector model{own("fc", 0),
                          own("tied", 0),
                          own("head", 1),
                          own("output", 2),
                          own("new", 3),
                          own("one.num_batches_tracked", 4, {}),
                          own("two.num_batches_tracked", 5, {})};
  for (const char* prefix : {"body.", "body"}) {
    const WeightMatch match = match_weights(file, model, prefix);
    CHECK(match.copies == decltype(match.copies){{1, 0}, {5, 3}, {3, 5}});
    CHECK(match.missing == Names{"head", "new"});
    CHECK(match.unused == Names{"extra", "fc", "head"});
    CHECK(match.other_shape == Names{"head"});
    CHECK(join_some(match.differences) ==
          "'head' was saved as U8 [7] but is F32 [2] in the model, 'fc' was saved both with and without the prefix, "
          "the model has no 'extra', 'new' was not saved");
  }
  CHECK(likely_prefix(file, match_weights(file, model, "").missing) == "body.");
  CHECK(likely_prefix(file, {"new"}).empty());
}

TEST_CASE("weights replace a file whole, and nothing but a file") {
  Folder folder;
  const auto write = [&](const fs::path& name, const char* value) {
    return error_of(
        [&] { write_weights(folder / name, file_of({{"a", value}}), folder.activity, LogSink(), Seconds(60)); });
  };
  CHECK(write("new/w", "old") == "no error");
  const File reading(folder / "new/w", O_RDONLY);
  CHECK(write("new/w", "new") == "no error");
  CHECK(read_stream(reading) == file_of({{"a", "old"}}));
  CHECK(folder.read("new/w") == "a=new ");
  CHECK(write("new", "1") == Containing{"it is no file"});
  CHECK(write("other/", "1") == Containing{"it is no file"});
  CHECK(write("new/w/below", "1") == Containing{"Not a directory"});
  CHECK(list_folder(folder / "new") == std::vector<std::string>{"w"});
}

}  // namespace weight_cases
