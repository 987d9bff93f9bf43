// Scratch keeps copies of safe checkpoints, which whoever needs the room may remove. See checkpoint/kept_shares.hpp.
#pragma once

#include <ddpnode/detail/fs/file_steps.hpp>
#include <ddpnode/detail/fs/lock.hpp>

namespace ddpnode::detail {

inline constexpr std::string_view kept_suffix = ".kept";

/// `folder` is `checkpoints/KEY`.
inline fs::path kept_folder_of(const fs::path& folder) { return concat(folder, kept_suffix); }
/// Each job that uses `folder` shares this lock, unless scratch is a network file system.
inline fs::path checkpoints_lock_of(const fs::path& folder) { return concat(folder, ".use"); }

/// Removes those in `checkpoints/` that no job uses. False if there are none.
inline bool remove_idle_kept_folders(const fs::path& parent, Activity& activity) {
  bool has_removed = false;
  for (const std::string& name : watched::list_if_exists(activity, parent)) {
    if (!name.ends_with(kept_suffix)) continue;
    const fs::path path = checkpoints_lock_of(parent / fs::path(name).stem());
    if (!activity.step("flock", path.native(), [&] { return FileLock::try_take(path, FileLock::Mode::exclusive); }))
      continue;
    watched::remove_all(activity, parent / name);
    has_removed = true;
  }
  return has_removed;
}

}  // namespace ddpnode::detail
