// File system calls as steps of an Activity. Each step is one call, so a slow file system shows progress.
#pragma once

#include <dirent.h>

#include <algorithm>
#include <ddpnode/base/file.hpp>
#include <ddpnode/base/stall.hpp>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace ddpnode::detail::out {

/// What is at `path` itself, without following a link there.
inline std::optional<struct stat> look_at(Activity& activity, const fs::path& path) {
  return activity.step("stat", path.native(), [&]() -> std::optional<struct stat> {
    struct stat result{};
    if (uninterrupted([&] { return ::lstat(path.c_str(), &result); }) == 0) return result;
    if (errno == ENOENT || errno == ENOTDIR) return std::nullopt;
    fail_errno("cannot stat ", path);
  });
}

inline bool is_folder(const std::optional<struct stat>& status) { return status && S_ISDIR(status->st_mode); }

inline fs::path link_target(Activity& activity, const fs::path& link) {
  std::error_code error;
  fs::path target = activity.step("readlink", link.native(), [&] { return fs::read_symlink(link, error); });
  if (error) throw SystemError(concat("cannot read the link ", link), error.value());
  return target;
}

/// The absolute `path` without links, "." or "..". It need not exist, and neither need what its links point to.
inline fs::path real_path(Activity& activity, const fs::path& path, int links_left = 40) {
  fs::path result = "/";
  for (const fs::path& name : path.relative_path()) {
    if (name.empty() || name == ".") continue;
    result = name == ".." ? result.parent_path() : result / name;
    if (const auto status = look_at(activity, result); status && S_ISLNK(status->st_mode)) {
      if (links_left == 0) throw SystemError(concat("cannot follow ", result), ELOOP);
      result = real_path(activity, result.parent_path() / link_target(activity, result), links_left - 1);
    }
  }
  return result;
}

/// The names in a folder, sorted.
inline std::vector<std::string> names_in(Activity& activity, const fs::path& folder) {
  struct Close {
    void operator()(DIR* stream) const { ::closedir(stream); }
  };
  return activity.step("readdir", folder.native(), [&] {
    const std::unique_ptr<DIR, Close> stream(::opendir(folder.c_str()));
    if (!stream) fail_errno("cannot list ", folder);
    std::vector<std::string> names;
    for (;;) {
      activity.advance();
      errno = 0;
      const dirent* entry = ::readdir(stream.get());
      if (entry == nullptr) break;
      if (const std::string_view name = entry->d_name; name != "." && name != "..") names.emplace_back(name);
    }
    if (errno != 0) fail_errno("cannot list ", folder);
    std::sort(names.begin(), names.end());
    return names;
  });
}

/// Like `mkdir -p`.
inline void create_folders(Activity& activity, const fs::path& path) {
  if (const auto status = look_at(activity, path)) {
    if (!S_ISDIR(status->st_mode)) throw SystemError(concat("cannot create the folder ", path), ENOTDIR);
    return;
  }
  create_folders(activity, path.parent_path());
  activity.step("mkdir", path.native(), [&] { make_folders(path); });
}

/// Like `rm -rf`, also through read-only folders. Links are not followed.
inline void remove_all(Activity& activity, const fs::path& path) {
  const auto status = look_at(activity, path);
  if (!status) return;
  if (is_folder(status)) {
    if ((status->st_mode & S_IRWXU) != S_IRWXU) {
      activity.step("chmod", path.native(), [&] { ::chmod(path.c_str(), status->st_mode | S_IRWXU); });
    }
    for (const std::string& name : names_in(activity, path)) remove_all(activity, path / name);
  }
  activity.step("unlink", path.native(), [&] {
    const int result = is_folder(status) ? ::rmdir(path.c_str()) : ::unlink(path.c_str());
    if (result != 0 && errno != ENOENT) fail_errno("cannot remove ", path);
  });
}

/// Makes a folder's entries durable, unless the file system has no such call or the folder may not be read.
inline void sync_folder(Activity& activity, const fs::path& path) {
  try {
    const File folder = activity.step("open", path.native(), [&] { return File(path, O_RDONLY | O_DIRECTORY); });
    activity.step("fsync", path.native(), [&] { folder.sync(); });
  } catch (const SystemError& error) {
    if (error.code() != EINVAL && error.code() != ENOTSUP && error.code() != EACCES) throw;
  }
}

/// Whether `path` is `folder` or lies below it. Both are real paths.
inline bool is_within(const fs::path& path, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first == folder.end();
}

}  // namespace ddpnode::detail::out
