// Checks a tree against its manifest.
#pragma once

#include <ddpnode/base/stall.hpp>
#include <ddpnode/base/thread_pool.hpp>
#include <ddpnode/unpack/manifest.hpp>
#include <string>

namespace ddpnode::detail {

inline std::uint64_t hash_file(const fs::path& path, const BufferPool& buffers, Activity& activity) {
  const File file(path, O_RDONLY);
  const Buffer buffer = buffers.get();
  Hasher hasher;
  for (std::uint64_t at = 0, count = buffer.space.size(); count == buffer.space.size(); at += count) {
    count = file.read_at(buffer.space, at);
    hasher.add({buffer.space.data(), count});
    activity.advance(count);
    activity.check_cancelled();
  }
  return hasher.value();
}

/// Throws at the first entry that is missing or has another kind or size, or with `hashes`, other content.
/// Files that somebody added are no fault.
inline void verify_tree(const fs::path& tree, const Manifest& manifest, bool hashes, std::size_t threads,
                        Activity& activity) {
  manifest.check_integrity();
  const File root(tree, O_PATH | O_DIRECTORY);
  const BufferPool buffers(1U << 20U);
  const auto verify = [&](const TreeRecord& record, const File& folder) {
    struct stat status{};
    if (::fstatat(folder.descriptor(), &base_name(record.path).front(), &status, AT_SYMLINK_NOFOLLOW) != 0) {
      fail(record.path, " is missing");
    }
    const bool is_file = record.kind == EntryKind::file;
    const mode_t type = is_file ? S_IFREG : record.kind == EntryKind::folder ? S_IFDIR : S_IFLNK;
    if ((status.st_mode & S_IFMT) != type) fail(record.path, " has been replaced");
    if (is_file && static_cast<std::uint64_t>(status.st_size) != record.size) {
      fail(record.path, " has ", status.st_size, " bytes instead of ", record.size);
    }
    if ((type == S_IFLNK && hash_bytes(fs::read_symlink(tree / record.path).native()) != record.hash) ||
        (is_file && hashes && hash_file(tree / record.path, buffers, activity) != record.hash)) {
      fail(record.path, " has changed: its checksum does not match");
    }
  };
  const std::size_t count = manifest.header().records;
  const std::size_t group = std::clamp<std::size_t>(count / (4 * threads), 1, 1024);
  parallel_for((count + group - 1) / group, threads, [&](std::size_t number) {
    activity.step("check", tree.native(), [&] {
      File folder;
      std::string_view folder_path;
      for (std::size_t i = number * group; i < std::min(count, (number + 1) * group); ++i) {
        const TreeRecord record = manifest[i];
        if (!folder || folder_of(record.path) != folder_path) {
          folder_path = folder_of(record.path);
          folder = File(tree / folder_path, O_PATH | O_DIRECTORY);
        }
        verify(record, folder);
      }
    });
  });
}

}  // namespace ddpnode::detail
