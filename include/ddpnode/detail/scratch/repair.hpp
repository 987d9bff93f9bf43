// Repairs a damaged tree that a job is still using. That job may have its working directory, open folders and files of
// its own in there, so the tree stays where it is, and only what is damaged is put back.
#pragma once

#include <ddpnode/detail/fs/file_steps.hpp>
#include <ddpnode/detail/scratch/baseline.hpp>
#include <mutex>
#include <set>

namespace ddpnode::detail {

/// From the top down, and never through a link that has taken a folder's place. False if `tree` is no folder.
template <class = WhenUsed>
bool make_folders_writable(const fs::path& tree, const Manifest& manifest, Activity& activity) {
  const auto make_writable = [&](const fs::path& path) {
    return watched::make_writable(activity, path, watched::symlink_status(activity, path));
  };
  if (!make_writable(tree)) return false;
  std::set<std::string_view> writable{""};
  for (std::size_t index = manifest.header().files; index < manifest.header().records; ++index) {
    const TreeRecord record = manifest[index];
    if (record.kind != EntryKind::folder || !writable.contains(folder_of(record.path))) continue;
    if (make_writable(tree / record.path)) writable.insert(record.path);
  }
  return true;
}

/// Sorted, so that a folder comes before what it holds.
template <class = WhenUsed>
std::set<std::string_view> damaged_paths(const fs::path& tree, const Manifest& manifest, std::size_t threads,
                                         Activity& activity) {
  std::mutex mutex;
  std::set<std::string_view> paths;
  verify_tree(tree, manifest, hash_all, threads, activity, [&](std::string_view path) {
    const std::scoped_lock lock(mutex);
    paths.insert(path);
  });
  return paths;
}

/// Moves `name` from the folder `sound` to `folder`. A file takes the place of a file in one step.
inline void put_back(const fs::path& folder, const fs::path& sound, const fs::path& name, Activity& activity) {
  const fs::path from = sound / name;
  const fs::path to = folder / name;
  const auto replacement = watched::symlink_status(activity, from);
  if (!replacement) return;  // it has come with its folder
  if (is_folder(replacement) || is_folder(watched::symlink_status(activity, to))) watched::remove_all(activity, to);
  activity.step("rename", to.native(), [&] { rename_path(from, to); });
}

/// `sound` is a new entry of the same source, and is left incomplete. Needs the build lock.
template <class = WhenUsed>
void repair_entry(const fs::path& entry, const fs::path& sound, std::size_t threads, Activity& activity) {
  const Manifest manifest =
      activity.step("read", sound.native(), [&] { return Manifest::open(sound / "manifest", false); });
  if (make_folders_writable(entry / "tree", manifest, activity)) {
    for (const std::string_view path : damaged_paths(entry / "tree", manifest, threads, activity)) {
      put_back(entry / "tree", sound / "tree", path, activity);
    }
  } else {
    put_back(entry, sound, "tree", activity);
  }
  for (const char* name : {"manifest", "source", "request", "warnings"}) put_back(entry, sound, name, activity);
  check_entry(entry, manifest, true, threads, activity);  // for a new baseline: the other job may still be writing
}

}  // namespace ddpnode::detail
