// The checkpoints that are on their way from memory over scratch to the directories. Bookkeeping only.
#pragma once

#include <ddpnode/train/retention.hpp>
#include <ddpnode/train/snapshot.hpp>
#include <memory>
#include <set>
#include <vector>

namespace ddpnode::detail {

struct PendingCheckpoint {
  CheckpointSummary summary{};
  std::shared_ptr<const Snapshot> memory{};
  fs::path folder{};                ///< a whole copy to drain
  bool on_scratch = true;           ///< so `folder` goes when it is no longer needed
  std::string bypass_reason{};      ///< why scratch fails, if the directories are written from memory
  std::string lost_to{};            ///< what has damaged `folder`
  std::set<std::size_t> safe_in{};  ///< by the directory's number
  bool wanted = true;               ///< some directory lacks it and would keep it
  int readers = 0;
  std::optional<Clock::time_point> saved_at{};

  [[nodiscard]] bool bypasses_scratch() const { return !bypass_reason.empty(); }
  [[nodiscard]] bool is_whole() const { return !folder.empty() || !safe_in.empty(); }
};

/// Not thread-safe.
class Backlog {
 public:
  using Entry = std::shared_ptr<PendingCheckpoint>;
  static constexpr int most_on_scratch = 4;  ///< beside the best, and those that are being read or written

  Backlog(std::size_t directories, Retention retention) : directories_(directories), retention_(retention) {
    keep_at_most(most_on_scratch);
  }

  void keep_at_most(int count) { retention_.keep = std::min(retention_.keep, count); }

  void add(PendingCheckpoint checkpoint) {
    entries_.push_back(std::make_shared<PendingCheckpoint>(std::move(checkpoint)));
    std::ranges::sort(entries_, [](const Entry& a, const Entry& b) { return is_newer(a->summary, b->summary); });
  }

  [[nodiscard]] Entry newest() const { return entries_.empty() ? nullptr : entries_.front(); }
  [[nodiscard]] Entry in_memory() const {
    return first([](const PendingCheckpoint& one) { return one.memory != nullptr; });
  }
  [[nodiscard]] Entry next_for_scratch() const {
    return first([](const PendingCheckpoint& one) { return one.memory && !one.bypasses_scratch(); });
  }
  /// Newest first.
  [[nodiscard]] Entry next_for(std::size_t directory) const {
    return first([&](const PendingCheckpoint& one) {
      return one.wanted && !one.safe_in.contains(directory) &&
             (!one.folder.empty() || (one.memory && one.bypasses_scratch()));
    });
  }

  /// The newest, else the best, if no directory has it.
  [[nodiscard]] Entry at_risk() const {
    const std::set<std::string> vital = Retention{1, retention_.higher_is_better}.kept(summaries(false));
    return first([&](const PendingCheckpoint& one) { return vital.contains(one.summary.name) && one.safe_in.empty(); });
  }

  /// Lets go of the copies that are no longer needed, and returns those on scratch, which are to be removed.
  /// Only whole checkpoints displace older ones. `short_of_space` spares just the newest whole one and the best.
  std::vector<fs::path> collect(bool short_of_space = false) {
    const std::set<std::string> kept =
        Retention{short_of_space ? 1 : retention_.keep, retention_.higher_is_better}.kept(summaries(true));
    std::vector<fs::path> garbage;
    for (const Entry& one : entries_) {
      one->wanted = one->safe_in.size() < directories_ && (kept.contains(one->summary.name) || !one->is_whole());
      if (!one->wanted || !one->folder.empty()) one->memory.reset();
      if (one->wanted || one->readers > 0 || one->folder.empty()) continue;
      if (one->on_scratch) garbage.push_back(one->folder);
      one->folder.clear();
    }
    std::erase_if(entries_, [&, latest = newest()](const Entry& one) {
      return !one->memory && one->folder.empty() && one->readers == 0 && !kept.contains(one->summary.name) &&
             one != latest;
    });
    return garbage;
  }

 private:
  template <class Test>
  [[nodiscard]] Entry first(Test test) const {
    const auto found = std::ranges::find_if(entries_, [&](const Entry& one) { return test(*one); });
    return found == entries_.end() ? nullptr : *found;
  }

  [[nodiscard]] std::vector<CheckpointSummary> summaries(bool whole_only) const {
    std::vector<CheckpointSummary> all;
    for (const Entry& one : entries_) {
      if (one->is_whole() || !whole_only) all.push_back(one->summary);
    }
    return all;
  }

  std::size_t directories_;
  Retention retention_;
  std::vector<Entry> entries_;  // newest first
};

}  // namespace ddpnode::detail
