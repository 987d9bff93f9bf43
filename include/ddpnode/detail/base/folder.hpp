// What a folder holds.
#pragma once

#include <dirent.h>

#include <algorithm>
#include <ddpnode/detail/base/file.hpp>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace ddpnode::detail {

/// The names in a folder, sorted. `on_progress` runs for each. Throws SystemError.
inline std::vector<std::string> list_folder(const fs::path& folder, const std::function<void()>& on_progress = {}) {
  for (bool is_reopened = false;; is_reopened = true) {
    const std::unique_ptr<DIR, int (*)(DIR*)> stream(::opendir(folder.c_str()), &::closedir);
    if (!stream) fail_errno("cannot list ", folder);
    std::vector<std::string> names;
    for (errno = 0; const dirent* entry = ::readdir(stream.get()); errno = 0) {
      if (const std::string_view name = entry->d_name; name != "." && name != "..") names.emplace_back(name);
      if (on_progress) on_progress();
    }
    // Another host has removed or replaced the open folder. Only its name can tell which.
    if (errno == ESTALE && !is_reopened) continue;
    if (errno != 0) fail_errno("cannot list ", folder);
    std::sort(names.begin(), names.end());
    return names;
  }
}

/// None if the folder cannot be read.
inline std::vector<std::string> list_if_possible(const fs::path& folder) {
  try {
    return list_folder(folder);
  } catch (const SystemError&) {
    return {};
  }
}

}  // namespace ddpnode::detail
