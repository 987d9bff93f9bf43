// The link "best" in a directory of checkpoints: a name for the best one that stays the same.
#pragma once

#include <ddpnode/detail/checkpoint/folders.hpp>
#include <ddpnode/detail/fs/pending_path.hpp>

namespace ddpnode::detail {

/// Points the link to the checkpoint with the best score, by one rename. Returns a sentence if it may not.
inline std::optional<std::string> link_best(const fs::path& directory, const Retention& retention,
                                            const std::set<fs::path>& damaged, CheckpointReader& reader) {
  Activity& activity = reader.activity();
  const fs::path link = directory / best_link_name;
  const std::optional<std::string> linked = linked_best(directory, reader);
  std::vector<CheckpointSummary> sound;
  for (const FoundCheckpoint& found : find_checkpoints(directory, reader)) {
    const std::string& name = found.summary.name;
    if (found.is_unreadable && name == linked) return std::nullopt;  // it may well be the best still
    if (!found.is_sound() || damaged.contains(found.folder)) continue;
    // A link of the user's may lead through this one.
    if (is_checkpoint_name(name) || is_folder(watched::symlink_status(activity, found.folder)))
      sound.push_back(found.summary);
  }
  const std::optional<CheckpointSummary> best = retention.best(sound);
  if (!best || best->name == linked) return std::nullopt;
  if (!linked && watched::symlink_status(activity, link))
    return concat(link, " is yours, so it does not become a link to the best checkpoint");
  const PendingPath pending(link);
  pending.fill_and_publish(activity, [&] {
    activity.step("symlink", link.native(), [&] {
      if (::symlink(best->name.c_str(), pending.path().c_str()) != 0) fail_errno("cannot create ", link);
    });
  });
  watched::sync_folder(activity, directory);  // before the earlier best is removed
  return std::nullopt;
}

}  // namespace ddpnode::detail
