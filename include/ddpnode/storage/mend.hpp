// Repairs a damaged tree that a job is still using. That job may have its working directory, open folders and files of
// its own in there, so the tree stays where it is, and only what is damaged is put back.
#pragma once

#include <ddpnode/base/file_steps.hpp>
#include <ddpnode/unpack/verify.hpp>

namespace ddpnode::detail {

// TEMPORARY
inline std::vector<std::string_view> damaged_paths(const fs::path& tree, const Manifest& manifest, std::size_t,
                                                   Activity& activity) {
  std::vector<std::string_view> paths;
  const BufferPool buffers(1U << 20U);
  for (std::size_t i = 0; i < manifest.header().records; ++i) {
    const TreeRecord record = manifest[i];
    const auto status = look_at(activity, tree / record.path);
    if (!status || (record.kind == EntryKind::folder) != is_folder(status) ||
        (record.kind == EntryKind::file && hash_file(tree / record.path, buffers, activity) != record.hash))
      paths.push_back(record.path);
  }
  std::ranges::sort(paths);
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
