// Repairs a damaged tree that a job is still using. That job may have its working directory, open folders and files of
// its own in there, so the tree stays where it is, and only what is damaged is put back.
#pragma once

#include <ddpnode/base/file_steps.hpp>
#include <ddpnode/unpack/verify.hpp>
#include <mutex>
#include <set>

namespace ddpnode::detail {

/// Sorted, so that a folder comes before what it holds.
inline std::set<std::string_view> damaged_paths(const fs::path& tree, const Manifest& manifest, std::size_t threads,
                                                Activity& activity) {
  std::mutex mutex;
  std::set<std::string_view> paths;
  verify_tree(tree, manifest, true, threads, activity, [&](std::string_view path) {
    const std::scoped_lock lock(mutex);
    paths.insert(path);
  });
  return paths;
}

/// Moves `name` from the folder `sound` to `folder`. A file takes the place of a file in one step.
inline void put_back(const fs::path& folder, const fs::path& sound, const fs::path& name, Activity& activity) {
  const fs::path from = sound / name;
  const fs::path to = folder / name;
  const auto replacement = look_at(activity, from);
  if (!replacement) return;  // it has come with its folder
  if (is_folder(replacement) || is_folder(look_at(activity, to))) remove_all(activity, to);
  activity.step("rename", to.native(), [&] { rename_path(from, to); });
}

/// `sound` is a new entry of the same source, and is left incomplete. Needs the build lock.
template <class = WhenUsed>
void mend_entry(const fs::path& entry, const fs::path& sound, std::size_t threads, Activity& activity) {
  const Manifest manifest =
      activity.step("read", sound.native(), [&] { return Manifest::open(sound / "manifest", false); });
  if (is_folder(look_at(activity, entry / "tree"))) {
    for (const std::string_view path : damaged_paths(entry / "tree", manifest, threads, activity)) {
      put_back(entry / "tree", sound / "tree", path, activity);
    }
  } else {
    put_back(entry, sound, "tree", activity);
  }
  for (const char* name : {"manifest", "source", "boot"}) put_back(entry, sound, name, activity);  // the stamp last
}

}  // namespace ddpnode::detail
