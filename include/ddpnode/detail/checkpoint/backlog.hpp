// The checkpoints that are on their way from memory over scratch to the directories. Bookkeeping only.
#pragma once

#include <ddpnode/detail/checkpoint/snapshot.hpp>
#include <memory>
#include <set>
#include <vector>

namespace ddpnode::detail {

struct PendingCheckpoint {
  CheckpointSummary summary{};
  std::shared_ptr<const Snapshot> memory{};
  fs::path folder{};                ///< a whole copy to drain
  bool owns_folder = true;          ///< so it is removed when it is no longer needed
  std::string bypass_reason{};      ///< why scratch fails, if the directories are written from memory
  std::string lost_to{};            ///< what has damaged `folder`
  std::set<std::size_t> safe_in{};  ///< by the directory's number
  bool wanted = true;               ///< some directory lacks it and would keep it
  int readers = 0;                  ///< threads that are draining it
  std::optional<Clock::time_point> saved_at{};

  [[nodiscard]] bool has_folder() const { return !folder.empty(); }
  [[nodiscard]] bool bypasses_scratch() const { return !bypass_reason.empty(); }
  [[nodiscard]] bool is_whole() const { return has_folder() || !safe_in.empty(); }
  [[nodiscard]] std::string title() const { return concat("the checkpoint of step ", summary.step); }
};

using PendingHandle = std::shared_ptr<PendingCheckpoint>;

/// Not thread-safe: the CheckpointWriter that owns it holds its lock for each call, and for each use of a handle.
class Backlog {
 public:
  static constexpr int most_on_scratch = 4;  ///< beside the best, and those that are being read or written

  Backlog(std::size_t directories, Retention retention)
      : directories_(directories), retention_(retention), asked_(retention) {
    keep_at_most(most_on_scratch);
  }

  void keep_at_most(int count) { retention_.keep = std::min(retention_.keep, count); }

  void add(PendingCheckpoint checkpoint) {
    entries_.push_back(std::make_shared<PendingCheckpoint>(std::move(checkpoint)));
    std::ranges::sort(entries_,
                      [](const PendingHandle& a, const PendingHandle& b) { return is_newer(a->summary, b->summary); });
  }

  [[nodiscard]] PendingHandle newest() const { return entries_.empty() ? nullptr : entries_.front(); }
  [[nodiscard]] PendingHandle in_memory() const {
    return first([](const PendingCheckpoint& one) { return one.memory != nullptr; });
  }
  [[nodiscard]] PendingHandle next_for_scratch() const {
    return first([](const PendingCheckpoint& one) { return one.memory && !one.bypasses_scratch(); });
  }
  /// Newest first.
  [[nodiscard]] PendingHandle next_for(std::size_t directory) const {
    return first([&](const PendingCheckpoint& one) {
      const bool is_ready = one.has_folder() || (one.memory && one.bypasses_scratch());
      return is_ready && one.wanted && !one.safe_in.contains(directory);
    });
  }

  /// Those that are on their way, and that no directory has yet.
  [[nodiscard]] std::vector<PendingHandle> unsafe() const {
    std::vector<PendingHandle> found = entries_;
    std::erase_if(found, [](const PendingHandle& one) { return !one->wanted || !one->safe_in.empty(); });
    return found;
  }

  /// The newest, else the best, if no directory has it.
  [[nodiscard]] PendingHandle at_risk() const {
    const std::set<std::string> vital = Retention{1, retention_.higher_is_better}.kept(summaries(false));
    return first([&](const PendingCheckpoint& one) { return vital.contains(one.summary.name) && one.safe_in.empty(); });
  }

  /// Those that a directory lacks and would keep, but that must give way to one more checkpoint, or with
  /// `short_of_space`, right now.
  [[nodiscard]] std::vector<PendingHandle> threatened(bool short_of_space) const {
    if (!short_of_space && asked_.keep == retention_.keep) return {};
    const auto kept = kept_of(short_of_space ? 1 : retention_.keep - 1);
    std::vector<PendingHandle> found = entries_;
    std::erase_if(found, [&](const PendingHandle& one) {
      return !one->wanted || !one->has_folder() || kept.contains(one->summary.name);
    });
    return found;
  }

  /// Lets go of the copies that are no longer needed. Only whole checkpoints displace older ones. `short_of_space`
  /// spares just the newest whole one and the best. Returns those that are lost by it, against the user's retention.
  std::vector<PendingHandle> release_unneeded(bool short_of_space) {
    const std::set<std::string> kept = kept_of(short_of_space ? 1 : retention_.keep);
    const std::set<std::string> asked_for = kept_of(asked_.keep);
    std::vector<PendingHandle> lost;
    for (const PendingHandle& one : entries_) {
      const bool is_displaced = one->is_whole() && !kept.contains(one->summary.name);
      const bool is_in_all_directories = one->safe_in.size() == directories_;
      if (is_displaced && one->readers == 0 && one->safe_in.empty() && asked_for.contains(one->summary.name))
        lost.push_back(one);
      one->wanted = !is_displaced && !is_in_all_directories;
      if (!one->wanted || one->has_folder()) one->memory.reset();
      if (!one->wanted && one->readers == 0) release_folder(*one);
    }
    // A kept one goes on displacing older ones, and the newest is remembered even if it is lost, to be reported.
    std::erase_if(entries_, [&, latest = newest()](const PendingHandle& one) {
      const bool is_in_use = one->memory || one->has_folder() || one->readers > 0;
      return !is_in_use && !kept.contains(one->summary.name) && one != latest;
    });
    return lost;
  }

  void release_folder(PendingCheckpoint& checkpoint) {
    if (checkpoint.has_folder() && checkpoint.owns_folder) discard(checkpoint.folder);
    checkpoint.folder.clear();
  }

  /// Folders on scratch that wait to be removed.
  void discard(fs::path folder) { discarded_.push_back(std::move(folder)); }
  [[nodiscard]] bool has_discarded() const { return !discarded_.empty(); }
  std::vector<fs::path> take_discarded() { return std::exchange(discarded_, {}); }

 private:
  template <class Test>
  [[nodiscard]] PendingHandle first(Test test) const {
    const auto found = std::ranges::find_if(entries_, [&](const PendingHandle& one) { return test(*one); });
    return found == entries_.end() ? nullptr : *found;
  }

  [[nodiscard]] std::vector<CheckpointSummary> summaries(bool whole_only) const {
    std::vector<CheckpointSummary> all;
    for (const PendingHandle& one : entries_) {
      if (one->is_whole() || !whole_only) all.push_back(one->summary);
    }
    return all;
  }

  [[nodiscard]] std::set<std::string> kept_of(int newest) const {
    return Retention{newest, retention_.higher_is_better}.kept(summaries(true));
  }

  std::size_t directories_;
  Retention retention_;                 // on scratch
  Retention asked_;                     // in the directories
  std::vector<PendingHandle> entries_;  // newest first
  std::vector<fs::path> discarded_;
};

}  // namespace ddpnode::detail
