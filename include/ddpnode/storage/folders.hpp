// Small things that staging does with folders. Any of them may hang on a network file system.
#pragma once

#include <algorithm>
#include <ddpnode/base/file.hpp>
#include <ddpnode/base/stall.hpp>
#include <string>
#include <vector>

namespace ddpnode::detail {

/// None if the folder is missing.
inline std::vector<std::string> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); entry != fs::directory_iterator(); entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  std::ranges::sort(names);
  return names;
}

/// remove_tree() for trees of any size: each file is progress. Folders that were made read-only go too.
inline void remove_watched(const fs::path& path, Activity& activity) {
  if (activity.step("unlink", path.native(), [&] { return ::unlink(path.c_str()) == 0 || errno == ENOENT; })) return;
  ::chmod(path.c_str(), 0700);
  for (const std::string& name : activity.step("listing", path.native(), [&] { return names_in(path); })) {
    remove_watched(path / name, activity);
  }
  activity.step("rmdir", path.native(), [&] { remove_tree(path); });
}

inline Seconds age_of(const fs::path& path) {
  struct stat status{};
  if (::lstat(path.c_str(), &status) != 0) return Seconds(0);
  return Seconds(std::chrono::system_clock::now().time_since_epoch()) - Seconds(status.st_mtim.tv_sec) -
         std::chrono::nanoseconds(status.st_mtim.tv_nsec);
}

/// Whether `path`, which need not exist, lies below `folder`. A link at its end is not followed.
inline bool lies_inside(const fs::path& path, const fs::path& folder) {
  std::error_code unknown;
  for (fs::path above = fs::weakly_canonical(path.parent_path(), unknown); !above.empty();
       above = above.parent_path()) {
    if (fs::equivalent(above, folder, unknown)) return true;
    if (!above.has_relative_path()) break;
  }
  return false;
}

}  // namespace ddpnode::detail
