// Looking after the checkpoints on this node's scratch, for `ddpnode cache`. Needs neither MPI nor LibTorch.
#pragma once

#include <ddpnode/detail/checkpoint/marker_files.hpp>
#include <ddpnode/detail/checkpoint/scratch.hpp>
#include <string>
#include <vector>

namespace ddpnode::detail {

struct ScratchCheckpoint {
  FoundCheckpoint found{};
  Seconds age{0};
  fs::path copy{};             ///< the same checkpoint in a directory, once one has been found
  bool may_have_copy = false;  ///< in a place that could not be read
};

/// What scratch holds for one checkpoint directory.
struct ScratchCheckpoints {
  ScratchFolder folder{};
  std::vector<ScratchCheckpoint> checkpoints{};
  std::vector<fs::path> directories{};  ///< none if they are not known
  bool is_local = true;
  bool lock_tells = false;  ///< whether a job that uses the folder is sure to hold its lock
  bool in_use = false;

  [[nodiscard]] bool is_for(const fs::path& directory) const {
    return folder.path.filename() == ScratchFolder::key_of(directory);
  }

  /// Nothing while a job uses the folder.
  [[nodiscard]] std::optional<FileLock> try_lock(Activity& activity) const {
    if (!is_local) return FileLock();
    return activity.step("flock", folder.lock().native(),
                         [&] { return FileLock::try_take(folder.lock(), FileLock::Mode::exclusive); });
  }
};

/// Also removes what killed jobs left half written there.
inline ScratchCheckpoints look_into(const ScratchFolder& folder, bool is_local, CheckpointReader& reader) {
  Activity& activity = reader.activity();
  ScratchCheckpoints held{.folder = folder, .is_local = is_local};
  const std::string note =
      activity.step("read", folder.note().native(), [&] { return read_if_possible(folder.note()); });
  for (std::size_t start = 0, end = 0; (end = note.find('\0', start)) != std::string::npos; start = end + 1) {
    held.directories.emplace_back(note.substr(start, end - start));
  }
  held.lock_tells = is_local && !held.directories.empty();
  if (const auto lock = held.try_lock(activity)) {
    remove_unfinished(folder.path, held.lock_tells, activity);
    if (is_local) folder.remove_if_empty(activity);
  } else {
    held.in_use = true;
  }
  for (FoundCheckpoint& found : find_named_checkpoints(folder.path, reader)) {
    const Seconds age = activity.step("stat", found.folder.native(), [&] { return age_of(found.folder); });
    held.checkpoints.push_back({std::move(found), age});
  }
  return held;
}

/// Those of this user, in all of this node's scratch places. It makes no scratch that is missing.
inline std::vector<ScratchCheckpoints> find_scratch_checkpoints(const fs::path& option, CheckpointReader& reader) {
  Activity& activity = reader.activity();
  std::vector<ScratchCheckpoints> all;
  std::set<fs::path> seen;
  for (ScratchPlace place : scratch_candidates(option, current_environment())) {
    place.forced = place.forced && activity.step("stat", place.path.native(), [&] { return status_of(place.path); });
    place = activity.step("statfs", place.path.native(), [&] { return probe_scratch(place); });
    const auto status = is_usable(place) ? watched::symlink_status(activity, private_folder(place)) : std::nullopt;
    if (!is_folder(status) || status->st_uid != ::geteuid()) continue;
    const fs::path parent = watched::real_path(activity, ScratchFolder::parent_in(place));
    for (const std::string& name : watched::list_if_exists(activity, parent)) {
      const ScratchFolder folder{parent / name.substr(0, name.find('.'))};
      if (!is_hex_number(folder.path.filename().native()) || !seen.insert(folder.path).second) continue;
      ScratchCheckpoints held = look_into(folder, place.medium != Medium::network, reader);
      if (!held.checkpoints.empty()) all.push_back(std::move(held));
    }
  }
  return all;
}

/// Whether a live job may use `held` without its lock: on a network scratch, or because it is of the first release.
/// This asks the directory, and may take a few seconds.
inline bool is_used_without_lock(const ScratchCheckpoints& held, CheckpointReader& reader) {
  if (held.lock_tells || held.directories.empty()) return false;
  const auto live = reader.with_retries([&] {
    return MarkerWatch(held.directories.front()).await_live_one(reader.activity(), [] {
      return MarkerWatch::Stamp(0);
    });
  });
  return live && (!held.is_local || MarkerName::parse(*live)->host == host_name());
}

/// Fills in the copies that `directory` has. With `checksums`, only one that reads back whole counts.
inline void find_copies(std::vector<ScratchCheckpoint>& checkpoints, const fs::path& directory, bool checksums,
                        CheckpointReader& reader) {
  for (FoundCheckpoint& other : find_checkpoints(directory, reader)) {
    for (ScratchCheckpoint& one : checkpoints) {
      const auto identity = [](const FoundCheckpoint& found) {
        return std::tie(found.problem, found.series, found.summary.step, found.summary.time_us, found.files);
      };
      if (one.copy.empty() && other.problem.empty() && identity(other) == identity(one.found)) {
        if (checksums) other.try_to(reader.activity(), [&] { reader.verify(other.folder); });
        if (other.problem.empty()) one.copy = other.folder;
      }
      if (other.is_unreadable && other.summary.step == one.found.summary.step) one.may_have_copy = true;
    }
    if (!other.problem.empty()) reader.log().write(LogLevel::warning, other.problem);
  }
}

/// False if a job has begun to use it.
inline bool remove_from_scratch(const ScratchCheckpoints& held, const fs::path& checkpoint, Activity& activity) {
  fs::path trash;
  if (const auto lock = held.try_lock(activity)) trash = move_to_trash(activity, checkpoint, checkpoint);
  if (trash.empty()) return false;
  watched::remove_all(activity, trash);  // without the lock, which a new job would wait for
  if (const auto lock = held.try_lock(activity)) held.folder.remove_if_empty(activity);
  return true;
}

}  // namespace ddpnode::detail
