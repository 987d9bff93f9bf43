// What `ddpnode cache` does with the checkpoints on scratch.
#pragma once

#include <ddpnode/detail/checkpoint/marker_files.hpp>
#include <ddpnode/detail/checkpoint/scratch.hpp>
#include <ddpnode/detail/scratch/cache.hpp>

#include "row.hpp"

namespace ddpnode::command {

struct ScratchCheckpoint {
  FoundCheckpoint found{};
  Seconds age{0};
  fs::path copy{};             ///< the same checkpoint in a directory, once one has been found
  bool may_have_copy = false;  ///< in a place that could not be read
  bool is_kept = false;        ///< it was safe, and stays only to speed up a resume
};

/// How hard to look for a checkpoint's copy in its directory.
enum class CopyCheck : std::uint8_t { none, manifest, checksums };

/// What scratch holds for one checkpoint directory. A value, so that a thread that is abandoned can own a copy.
class ScratchCheckpoints {
 public:
  /// Those of this user on this node. Also removes what killed jobs left half written there.
  static std::vector<ScratchCheckpoints> find(const Call& call, const std::vector<Cache>& caches) {
    return with_reader(call, [caches](CheckpointReader& reader) {
      std::vector<ScratchCheckpoints> all;
      std::set<fs::path> seen;
      for (const Cache& cache : caches) {
        const fs::path parent = watched::real_path(reader.activity(), ScratchFolder::parent_in(cache.place()));
        for (const std::string& name : watched::list_if_exists(reader.activity(), parent)) {
          const ScratchFolder folder{parent / name.substr(0, name.find('.'))};
          if (is_hex_number(folder.path.filename().native()) && seen.insert(folder.path).second)
            all.emplace_back(folder, cache.is_local(), reader);
        }
      }
      return all;
    });
  }

  ScratchCheckpoints(ScratchFolder folder, bool is_local, CheckpointReader& reader)
      : folder_(std::move(folder)), is_local_(is_local) {
    Activity& activity = reader.activity();
    const fs::path note = folder_.note();
    directories_ = split_words(activity.step("read", note.native(), [&] { return read_if_possible(note); }), {"\0", 1});
    if (const auto lock = try_lock(activity)) {
      const Words problems = remove_unfinished(folder_.path, is_local, activity);
      if (!problems.empty()) throw Error(problems.front());
      if (is_local) folder_.remove_if_empty(activity);
    } else {
      in_use_ = true;
    }
    for (FoundCheckpoint& found : find_named_checkpoints(folder_.path, reader)) {
      const Seconds age = activity.step("stat", found.folder.native(), [&] { return age_of(found.folder); });
      checkpoints.push_back({std::move(found), age});
    }
    const fs::path kept = kept_folder_of(folder_.path);
    for (const std::string& name : watched::list_if_exists(activity, kept)) {
      const Seconds age = activity.step("stat", kept.native(), [&] { return age_of(kept / name); });
      checkpoints.push_back({.found = describe_checkpoint(kept / name, reader), .age = age, .is_kept = true});
    }
  }

  /// Whether these are the checkpoints of `directory`. If so, and scratch has no note of that, it is remembered.
  bool match_directory(const fs::path& directory) {
    const bool matches = folder_.path.filename() == ScratchFolder::key_of(directory);
    if (matches && directories_.empty()) directories_ = {directory};
    return matches;
  }

  /// Looks in the directories for copies, and on a network scratch, which has no locks, for a live job. A directory
  /// that cannot be read gives a warning.
  void ask_directories(const Call& call, CopyCheck check) {
    if (checkpoints.empty() || directories_.empty()) return;
    const auto is_in_use = [directory = directories_.front()](CheckpointReader& reader) {
      const auto no_clock = [] { return MarkerWatch::Stamp(0); };
      return reader.with_retries([&] { return MarkerWatch(directory).await_live_one(reader.activity(), no_clock); });
    };
    if (!is_local_) may_be_in_use_ = !try_or_warn(call, [&] { in_use_ = with_reader(call, is_in_use).has_value(); });
    if (in_use_ || may_be_in_use_ || check == CopyCheck::none) return;
    for (const std::string& directory : directories_) {
      const auto look = [self = *this, directory, check](CheckpointReader& reader) mutable {
        self.find_copies(directory, check, reader);
        return self.checkpoints;
      };
      if (try_or_warn(call, [&] { checkpoints = with_reader(call, look); })) continue;
      for (ScratchCheckpoint& one : checkpoints) one.may_have_copy = true;
    }
  }

  /// Prints a line for each, or adds it to `rows`.
  void list(Words* rows) const {
    const std::string source = directories_.empty() ? "" : directories_.front();
    for (const ScratchCheckpoint& one : checkpoints) {
      const std::int64_t shares = one.found.shares;
      const nlohmann::json copy = one.copy.empty() ? nlohmann::json() : nlohmann::json(one.copy.native());
      CacheRow{one.found.folder, source, one.found.files.size(), one.found.bytes, in_use_, one.age}.list(
          rows,
          concat(shares == 1 ? "" : concat("share ", one.found.share, " of ", shares, " of a "), "checkpoint, ",
                 describe(one)),
          {{"kind", "checkpoint"},
           {"step", one.found.summary.step},
           {"share", one.found.share},
           {"shares", shares},
           {"copy", copy}});
    }
  }

  /// Removes those that no job uses, and that have a whole copy unless the user is ready to `discard` them.
  void clean(const Call& call, bool discard) const {
    for (const ScratchCheckpoint& one : checkpoints) {
      const fs::path& path = one.found.folder;
      if (in_use_ || may_be_in_use_) {
        print_row(path, "kept: " + describe(one));
      } else if (one.copy.empty() && !one.is_kept && !discard) {
        print_row(path, concat("kept: ", describe(one), ". --discard-checkpoints removes it"));
      } else {
        const auto work = [self = *this, path](Activity& activity) { return self.remove(path, activity); };
        print_row(path, call.run_io(work) ? "removed" : "kept: in use");
      }
    }
  }

  std::vector<ScratchCheckpoint> checkpoints;

 private:
  template <class Work>
  static std::invoke_result_t<Work&, CheckpointReader&> with_reader(const Call& call, Work work) {
    return call.run_io(reading(call.log(), call.timeout(), std::move(work)));
  }

  /// Nothing while a job uses the folder.
  [[nodiscard]] std::optional<FileLock> try_lock(Activity& activity) const {
    if (!is_local_) return FileLock();
    return activity.step("flock", folder_.lock().native(),
                         [&] { return FileLock::try_take(folder_.lock(), FileLock::Mode::exclusive); });
  }

  void find_copies(const fs::path& directory, CopyCheck check, CheckpointReader& reader) {
    const auto identity = [](const FoundCheckpoint& found) {
      return std::tie(found.problem, found.series, found.summary.step, found.summary.time_us);
    };
    for (FoundCheckpoint& other : find_checkpoints(directory, reader)) {
      for (ScratchCheckpoint& one : checkpoints) {
        if (one.copy.empty() && other.is_sound() && identity(other) == identity(one.found)) {
          if (check == CopyCheck::checksums) other.try_to(reader.activity(), [&] { reader.verify(other.folder); });
          if (other.problem.empty()) one.copy = other.folder;
        }
        if (other.is_unreadable && other.summary.step == one.found.summary.step) one.may_have_copy = true;
      }
      if (!other.problem.empty()) reader.log().write(LogLevel::warning, other.problem);
    }
  }

  [[nodiscard]] std::string describe(const ScratchCheckpoint& one) const {
    if (in_use_) return "in use";
    if (may_be_in_use_) return "perhaps in use, as its directory cannot be read";
    if (!one.copy.empty()) return "also in " + one.copy.native();
    if (one.is_kept) return "kept for a quick resume";
    if (directories_.empty()) return "perhaps the only copy: name its checkpoint directory to find out";
    return one.may_have_copy ? "perhaps the only copy, as its directory cannot be read" : "the only copy";
  }

  /// False if a job has begun to use it.
  bool remove(const fs::path& checkpoint, Activity& activity) const {
    fs::path trash;
    if (const auto lock = try_lock(activity)) trash = move_to_trash(activity, checkpoint, checkpoint);
    if (trash.empty()) return false;
    watched::remove_all(activity, trash);  // without the lock, which a new job would wait for
    if (const auto lock = try_lock(activity)) folder_.remove_if_empty(activity);
    return true;
  }

  ScratchFolder folder_;
  bool is_local_;
  Words directories_;  // none if they are not known
  bool in_use_ = false;
  bool may_be_in_use_ = false;  // the directory would tell, but cannot be read
};

}  // namespace ddpnode::command
