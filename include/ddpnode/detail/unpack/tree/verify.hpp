// Checks a tree against its manifest.
#pragma once

#include <ddpnode/detail/base/folder.hpp>
#include <ddpnode/detail/base/thread_pool.hpp>
#include <ddpnode/detail/fs/watched.hpp>
#include <ddpnode/detail/unpack/tree/manifest.hpp>
#include <ddpnode/detail/unpack/tree/rewritten.hpp>
#include <string>

namespace ddpnode::detail {

inline std::uint64_t hash_file(const File& file, const BufferPool& buffers, Activity& activity) {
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

inline constexpr ChangeTime hash_all = ChangeTime::min();
inline constexpr ChangeTime hash_none = ChangeTime::max();

inline ChangeTime change_time(const struct stat& status) {
  return std::chrono::seconds(status.st_ctim.tv_sec) + ChangeTime(status.st_ctim.tv_nsec);
}

[[noreturn]] inline void refuse_size(const TreeRecord& record, const struct stat& status) {
  throw TreeDamage(concat(record.path, " has ", status.st_size, " bytes instead of ", record.size));
}
[[noreturn]] inline void refuse_checksum(const TreeRecord& record) {
  throw TreeDamage(concat(record.path, " has changed: its checksum does not match"));
}
[[noreturn]] inline void refuse_link(const TreeRecord& record) {
  throw TreeDamage(concat(record.path, " has changed: it leads elsewhere"));
}

inline void require_kind(const TreeRecord& record, const struct stat& status) {
  const mode_t type = record.kind == EntryKind::file ? S_IFREG : record.kind == EntryKind::folder ? S_IFDIR : S_IFLNK;
  if ((status.st_mode & S_IFMT) != type) throw TreeDamage(concat(record.path, " has been replaced"));
}

inline fs::path checked_target(const fs::path& tree, const TreeRecord& link) {
  std::error_code error;
  fs::path target = fs::read_symlink(tree / link.path, error);
  throw_if_damage(error.value(), link.path);
  if (error && error.value() != EINVAL) throw SystemError(concat("cannot read ", tree / link.path), error.value());
  if (hash_bytes(target.native()) != link.hash) refuse_link(link);
  return target;
}

/// What a folder adds to TreeChanges::folders.
inline std::uint64_t folder_digest(std::string_view path, const struct stat& status) {
  return hash_bytes(concat(path, '/', status.st_ino));
}

/// What has happened to a tree that is sound.
struct TreeChanges {
  bool any = false;                     ///< whether any entry has a new ctime
  std::uint64_t folders = 0;            ///< a digest of which inode each folder is
  std::set<std::string_view> listed{};  ///< the folders with a new ctime, as views of the manifest
  std::vector<std::string> added{};     ///< what those hold beyond the manifest
};

/// Throws TreeDamage at the first entry that is missing or has another kind or size, or that has a ctime from `since`
/// on and other content. Files that somebody added are no fault, nor is new content in the RewrittenFiles. With
/// `on_damage`, it calls that for each damaged entry instead, from several threads. `written`, from write_manifest(),
/// makes `since` earlier for each file.
template <class = WhenUsed>
TreeChanges verify_tree(const fs::path& tree, const Manifest& manifest, ChangeTime since, std::size_t threads,
                        Activity& activity, const std::function<void(std::string_view path)>& on_damage = {},
                        std::string_view written = {}) {
  manifest.check_integrity();
  const BufferPool buffers(1U << 20U);
  RewrittenFiles rewritten(tree);
  std::atomic<bool> any = false;
  std::mutex mutex;
  TreeChanges changes;
  const auto note_folder = [&](std::string_view path, const struct stat& status) {
    std::vector<std::string> added;
    const bool is_changed = change_time(status) >= since;
    for (const std::string& name : is_changed ? list_if_possible(tree / path) : std::vector<std::string>()) {
      std::string below = join_path(path, name);
      if (!manifest.find(below) && !rewritten.may_be_added(below)) added.push_back(std::move(below));
    }
    const std::scoped_lock lock(mutex);
    changes.folders += folder_digest(path, status);
    if (is_changed) changes.listed.insert(path);
    changes.added.insert(changes.added.end(), added.begin(), added.end());
  };
  const auto verify = [&](const TreeRecord& record, const File& folder) {
    struct stat status{};
    if (::fstatat(folder.descriptor(), &base_name(record.path).front(), &status, AT_SYMLINK_NOFOLLOW) != 0) {
      throw_if_damage(errno, record.path);
      fail_errno("cannot stat ", tree.native(), '/', record.path);
    }
    require_kind(record, status);
    if (record.kind == EntryKind::folder) return note_folder(record.path, status);
    const bool same_size = static_cast<std::uint64_t>(status.st_size) == record.size;
    if (same_size && change_time(status) < std::min(since, record.written)) return;
    any = true;
    if (record.kind == EntryKind::symlink) return static_cast<void>(checked_target(tree, record));
    if (status.st_size > 0 && rewritten.contains(record.path)) return;  // a crash leaves files empty
    if (!same_size) refuse_size(record, status);
    if (hash_file(open_staged(tree / record.path, O_RDONLY, record.path), buffers, activity) != record.hash)
      refuse_checksum(record);
  };
  activity.step("check", tree.native(),
                [&] { note_folder("", open_staged(tree, O_PATH | O_DIRECTORY, "the top folder").status()); });
  const std::size_t count = manifest.header().records;
  const std::size_t group = std::clamp<std::size_t>(count / (4 * threads), 1, 1024);
  parallel_for((count + group - 1) / group, threads, [&](std::size_t number) {
    activity.step("check", tree.native(), [&] {
      File folder;
      std::string_view folder_path;
      for (std::size_t i = number * group; i < std::min(count, (number + 1) * group); ++i) {
        TreeRecord record = manifest[i];
        if (written.size() == count * sizeof(ChangeTime))
          record.written = WireReader(written.substr(i * sizeof(ChangeTime))).get<ChangeTime>();
        try {
          if (const std::string_view above = folder_of(record.path); !folder || above != folder_path) {
            folder = open_staged(tree / above, O_PATH | O_DIRECTORY, above);
            folder_path = above;
          }
          verify(record, folder);
        } catch (const TreeDamage&) {
          if (!on_damage) throw;
          on_damage(record.path);
        }
      }
    });
  });
  changes.any = any || !changes.listed.empty();
  return changes;
}

}  // namespace ddpnode::detail
