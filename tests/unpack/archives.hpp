// Archives made by libarchive's writers, and unpacking them from memory.
#pragma once

#include <ddpnode/detail/unpack/extractor.hpp>
#include <ddpnode/detail/unpack/tree/verify.hpp>
#include <map>
#include <random>
#include <string>
#include <support/helpers.hpp>
#include <support/memory_stream.hpp>

namespace test {

using Tree = std::map<std::string, std::string>;

/// `format` and `filter` are libarchive's names. The format "raw" compresses the one file.
inline std::string make_archive(const Tree& tree, const char* format, const char* filter = nullptr,
                                const char* options = "") {
  std::string bytes;
  const auto append = [](archive*, void* out, const void* data, std::size_t size) {
    static_cast<std::string*>(out)->append(static_cast<const char*>(data), size);
    return static_cast<la_ssize_t>(size);
  };
  archive* const writer = archive_write_new();
  REQUIRE(archive_write_set_format_by_name(writer, format) == ARCHIVE_OK);
  if (filter != nullptr) REQUIRE(archive_write_add_filter_by_name(writer, filter) == ARCHIVE_OK);
  REQUIRE(archive_write_set_options(writer, options) == ARCHIVE_OK);
  archive_write_set_bytes_in_last_block(writer, 1);
  REQUIRE(archive_write_open(writer, &bytes, nullptr, append, nullptr) == ARCHIVE_OK);
  for (const auto& [name, content] : tree) {
    archive_entry* const entry = archive_entry_new();
    archive_entry_set_pathname(entry, name.c_str());
    archive_entry_set_mode(entry, AE_IFREG | 0644U);
    archive_entry_set_size(entry, static_cast<la_int64_t>(content.size()));
    REQUIRE(archive_write_header(writer, entry) == ARCHIVE_OK);
    if (!content.empty()) REQUIRE(archive_write_data(writer, content.data(), content.size()) > 0);
    archive_entry_free(entry);
  }
  REQUIRE(archive_write_free(writer) == ARCHIVE_OK);
  return bytes;
}

/// Sizes around the tar block and up to `largest`, long names, and content that compresses or does not.
inline Tree random_tree(std::mt19937& random, std::size_t files, std::size_t largest) {
  Tree tree;
  while (tree.size() < files) {
    std::string name;
    for (auto depth = random() % 4; depth > 0; --depth)
      name += std::string(1 + random() % 2 * 70, "ab"[random() % 2]) + '/';
    const std::size_t size = random() % 3 == 0 ? 511 * (random() % 3) + random() % 3 : random() % largest;
    std::string& content = tree[name + "file " + std::to_string(random())];
    const unsigned alphabet = random() % 2 == 0 ? 256 : 3;
    while (content.size() < size) content += static_cast<char>(random() % alphabet);
  }
  return tree;
}

struct UnpackOptions {
  std::size_t slice = 4096;
  ddpnode::Unpack unpack = ddpnode::Unpack::automatic;
  ddpnode::StageLimits limits{};
  std::size_t threads = 2;
};

/// Makes tree/ and manifest in `folder`.
inline void unpack_into(const TemporaryFolder& folder, const std::string& name, const std::string& bytes,
                        const UnpackOptions& options) {
  using namespace ddpnode::detail;
  make_folders(folder / "tree");
  Activity activity;
  TreeDestination destination(folder / "tree", options.limits, UINT64_MAX, false, activity);
  MemoryStream stream(bytes, options.slice);
  Extractor extractor(destination, {options.unpack, false, options.threads, folder.path()});
  extractor.add_file({.name = name}, stream);
  write_file(folder / "written", write_manifest(folder / "manifest", extractor.finish(), 0));
}

/// Also checks that the manifest describes what is on disk.
inline Tree unpack(const std::string& name, const std::string& bytes, const UnpackOptions& options = {}) {
  using namespace ddpnode::detail;
  const TemporaryFolder folder;
  unpack_into(folder, name, bytes, options);
  Activity activity;
  Tree tree;
  for (const auto& entry : fs::recursive_directory_iterator(folder / "tree")) {
    if (entry.is_regular_file()) tree[entry.path().lexically_relative(folder / "tree")] = read_file(entry.path());
  }
  const Manifest manifest = Manifest::open(folder / "manifest", true);
  CHECK(error_of([&] { verify_tree(folder / "tree", manifest, hash_all, 2, activity); }) == "no error");
  REQUIRE(manifest.header().files == tree.size());
  for (std::size_t i = 0; const auto& file : tree) CHECK(manifest[i++].path == file.first);
  return tree;
}

}  // namespace test
