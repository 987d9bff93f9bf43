// The shares of the newest safe checkpoint stay on scratch, so that a resume on the same nodes need not read them from
// the directory. They are a cache: one counts only while the directory has that checkpoint, with its files untouched.
#pragma once

#include <ddpnode/detail/checkpoint/scratch.hpp>
#include <ddpnode/detail/scratch/kept_folders.hpp>

namespace ddpnode::detail {

/// The name under which `share` is kept while the files of `checkpoint` are as they are now.
inline std::string kept_name(const CheckpointManifest& share, const fs::path& checkpoint, Activity& activity) {
  std::string stamps = to_wire(share.series, share.step, share.share, share.shares);
  for (const CheckpointFile& file : share.files) {
    const auto status = watched::symlink_status(activity, checkpoint / file.name);
    if (status) put(stamps, file.name, status->st_size, status->st_mtim.tv_sec, status->st_mtim.tv_nsec);
  }
  return concat(share.time_us, '-', hex(hash_bytes(stamps)));
}

/// Keeps the share in `folder` under `name`, in place of older ones and those of directories that no job uses.
inline void keep_share(const fs::path& folder, const std::string& name, Activity& activity) {
  const fs::path kept = kept_folder_of(folder.parent_path());
  const auto time_of = [](const std::string& one) {
    return parse_number<std::int64_t>(one.substr(0, one.find('-'))).value_or(0);
  };
  activity.step("rename", folder.native(), [&] {
    make_folders(kept);
    rename_path(folder, kept / name);
  });
  for (const std::string& other : watched::list_if_exists(activity, kept)) {
    if (time_of(other) < time_of(name)) watched::remove_all(activity, kept / other);
  }
  remove_idle_kept_folders(kept.parent_path(), activity);
}

/// The shares of `checkpoint`, a sound one in a directory, that this node has kept.
inline std::vector<FoundCheckpoint> find_kept_shares(const CheckpointScratch& scratch,
                                                     const FoundCheckpoint& checkpoint, CheckpointReader& reader) {
  std::vector<FoundCheckpoint> shares;
  for (const fs::path& folder : scratch.folders(reader.activity())) {
    for (const std::string& name : watched::list_if_exists(reader.activity(), kept_folder_of(folder))) {
      if (!name.starts_with(concat(checkpoint.summary.time_us, '-'))) continue;
      FoundCheckpoint found{kept_folder_of(folder) / name};
      found.try_to(reader.activity(), [&] {
        const CheckpointManifest share = reader.manifest_of(found.folder);
        found.share = share.share;
        found.shares = share.shares;
        if (kept_name(share, checkpoint.folder, reader.activity()) == name) shares.push_back(found);
      });
    }
  }
  return shares;
}

}  // namespace ddpnode::detail
