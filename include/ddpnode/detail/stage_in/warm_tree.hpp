// A node's staged tree as a source for other nodes.
#pragma once

#include <ddpnode/detail/base/thread_pool.hpp>
#include <ddpnode/detail/fs/file_steps.hpp>
#include <ddpnode/detail/source/listing.hpp>
#include <ddpnode/detail/unpack/tree/manifest.hpp>

namespace ddpnode::detail {

/// What the manifest lists, and so none of the files that programs have added, with the modes and links on disk.
template <class = WhenUsed>
Listing list_warm_tree(const Source& disk, const fs::path& tree, const Manifest& manifest, std::size_t threads,
                       Activity& activity) {
  Listing listing;
  listing.root = tree;
  std::map<std::uint64_t, std::string_view> first_names;  // by inode, of the files that have several
  constexpr std::size_t batch = 4096;
  for (std::size_t first = 0; first < manifest.header().records; first += batch) {
    struct FileOnDisk {
      Identity identity{.mode = S_IFDIR};
      std::string target;
      bool has_other_names = false;
    };
    std::vector<FileOnDisk> found(std::min(batch, manifest.header().records - first));
    parallel_for(found.size(), threads, [&](std::size_t at) {
      const TreeRecord record = manifest[first + at];
      const std::string path = tree / record.path;
      if (record.kind == EntryKind::symlink) found[at] = {{.mode = S_IFLNK}, watched::link_target(activity, path)};
      if (record.kind != EntryKind::file) return;
      const auto identity = activity.step("stat", path, [&] { return disk.identity(path); });
      const auto status = watched::symlink_status(activity, path);
      if (!identity || !status || identity->size != record.size) fail(record.path, " has changed since it was staged");
      found[at] = {*identity, "", status->st_nlink > 1};
    });
    for (std::size_t index = first; const FileOnDisk& one : found) {
      const TreeRecord record = manifest[index++];
      ListedFile file{record.path, one.identity, one.target, 0, record.listed};
      if (one.has_other_names) {
        if (const auto [named, is_new] = first_names.emplace(one.identity.inode, record.path); !is_new)
          file.target = named->second;
      }
      listing.add(file);
    }
  }
  return listing;
}

}  // namespace ddpnode::detail
