// A share made of files that a framework has written on this node.
#pragma once

#include <ddpnode/detail/checkpoint/scratch.hpp>
#include <ddpnode/detail/checkpoint/share.hpp>

namespace ddpnode::detail {

inline std::vector<FileLayout> layout_of(const fs::path& folder, const Words& names, Activity& activity) {
  std::vector<FileLayout> files;
  for (const std::string& name : names) {
    const auto status = activity.step("stat", (folder / name).native(), [&] { return status_of(folder / name); });
    if (!status || !S_ISREG(status->st_mode)) fail(folder / name, " is no file");
    files.push_back({name, static_cast<std::uint64_t>(status->st_size)});
  }
  return files;
}

/// Makes the share's folder on scratch from the files in `origin`. Returns it, and `manifest` with its checksums.
inline std::pair<fs::path, CheckpointManifest> link_share(const fs::path& origin, const CheckpointManifest& manifest,
                                                          const CheckpointScratch& scratch, CheckpointReader& reader) {
  Activity& activity = reader.activity();
  ShareFolder folder(scratch.folder_for(0, activity), manifest.step, activity);
  return folder.or_remove(activity, [&] {
    for (const CheckpointFile& file : manifest.files) {
      const fs::path from = origin / file.name;
      const fs::path to = folder.path() / file.name;
      activity.step("link", from.native(), [&] {
        make_folders(to.parent_path());
        if (::linkat(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), AT_SYMLINK_FOLLOW) != 0) fs::copy_file(from, to);
      });
    }
    const ShareSource source(folder.path());
    const CheckpointManifest summed = ShareReader(source, manifest, reader).with_checksums();
    return std::pair(folder.publish(summed, activity), summed);
  });
}

}  // namespace ddpnode::detail
