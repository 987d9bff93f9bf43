// The checkpoints that are on their way from memory over scratch to the directories, as one rank has them. Bookkeeping
// only. All ranks have the same list, and give up the same checkpoints: a commit needs all of them.
#pragma once

#include <ddpnode/detail/checkpoint/assembly.hpp>
#include <memory>
#include <set>
#include <vector>

namespace ddpnode::detail {

/// A share that this rank holds.
struct HeldShare {
  std::shared_ptr<ShareSource> source{};
  std::shared_ptr<const CheckpointManifest> manifest{};  ///< null if it has to be read from the folder
  bool is_second_copy = false;                           ///< so it is sent only if the other ranks stand still
  bool owns_folder = true;                               ///< so that is removed when it is no longer needed
  std::int64_t index = 0;
};

/// How far a checkpoint has come in one directory.
struct SendProgress {
  enum class Stage : std::uint8_t {
    writing,
    awaiting_commit,
    reading_back,     ///< from here on it is safe
    awaiting_checks,  ///< of the other ranks; only for the owner of share 0
    done
  };

  Stage stage = Stage::writing;
  std::shared_ptr<Assembly> assembly{};  ///< once it has begun
  std::set<std::int64_t> written{};
  bool sends_second_copies = false;
  Clock::time_point waiting_since{};
  Clock::time_point next_look{};
  Clock::time_point last_pulse{};  ///< when other ranks were last seen to make progress
  std::int64_t pulse = 0;

  [[nodiscard]] bool is_safe() const { return stage >= Stage::reading_back; }
  [[nodiscard]] bool awaits_others() const {
    return stage == Stage::awaiting_commit || stage == Stage::awaiting_checks;
  }
};

struct PendingCheckpoint {
  enum class Storing : std::uint8_t { summing, writing, exchanging, over };

  CheckpointPlan plan{};
  std::vector<HeldShare> shares{};
  std::vector<SendProgress> progress{};  ///< by the directory's number
  Storing storing = Storing::over;       ///< how far a new one has come on scratch
  bool is_whole = false;        ///< all ranks have their shares on scratch, or it is safe. The ranks have agreed
  bool is_wanted = true;        ///< newer ones have not displaced it
  bool is_known_safe = false;   ///< to any rank
  std::string bypass_reason{};  ///< why scratch fails, if the directories are written from memory
  std::string lost_to{};        ///< what has destroyed a share
  std::string kept_name{};      ///< under which this rank's share may stay on scratch
  std::optional<Clock::time_point> saved_at{};

  [[nodiscard]] const CheckpointSummary& summary() const { return plan.summary; }
  [[nodiscard]] std::string title() const { return concat("the checkpoint of step ", summary().step); }
  [[nodiscard]] fs::path folder() const { return shares.empty() ? fs::path() : shares.front().source->folder(); }
  [[nodiscard]] bool is_to_be_sent() const { return is_wanted && lost_to.empty(); }

  /// Whether this rank has something to do for it in that directory.
  [[nodiscard]] bool is_open_in(std::size_t directory) const {
    const SendProgress& there = progress[directory];
    return there.is_safe() ? there.stage != SendProgress::Stage::done : is_to_be_sent() || there.assembly;
  }
};

using PendingHandle = std::shared_ptr<PendingCheckpoint>;

/// Not thread-safe: the CheckpointWriter that owns it holds its lock for each call, and for each use of a handle.
class Backlog {
 public:
  static constexpr int most_on_scratch = 4;  ///< beside the best, and those that are being read or written

  Backlog(std::size_t directories, Retention retention)
      : retention_(retention), asked_(retention), pinned_(directories, none) {
    retention_.keep = std::min(retention_.keep, most_on_scratch);
  }

  PendingHandle add(PendingCheckpoint checkpoint) {
    checkpoint.progress.resize(pinned_.size());
    more_may_come_ = true;
    for (const PendingHandle& one : entries_) {  // sent afterwards, it would take a prescribed name from the newer one
      if (one->summary().name == checkpoint.summary().name && is_newer(checkpoint.summary(), one->summary()))
        one->is_wanted = false;
    }
    const auto later = std::ranges::find_if(
        entries_, [&](const PendingHandle& one) { return is_newer(checkpoint.summary(), one->summary()); });
    return *entries_.insert(later, std::make_shared<PendingCheckpoint>(std::move(checkpoint)));
  }

  /// Newest first.
  [[nodiscard]] const std::vector<PendingHandle>& entries() const { return entries_; }

  template <class Test>
  [[nodiscard]] PendingHandle first(Test test) const {
    const auto found = std::ranges::find_if(entries_, [&](const PendingHandle& one) { return test(*one); });
    return found == entries_.end() ? nullptr : *found;
  }

  /// The one that the ranks have agreed to finish, else the newest.
  [[nodiscard]] PendingHandle next_to_write(std::size_t directory) const {
    const auto is_ready = [&](const PendingCheckpoint& one) {
      return one.is_to_be_sent() && one.storing != PendingCheckpoint::Storing::summing &&
             one.progress[directory].stage == SendProgress::Stage::writing;
    };
    const auto goes_first = [&](const auto& one) {
      return is_ready(one) && one.summary().time_us == pinned_[directory];
    };
    const PendingHandle pinned = first(goes_first);
    return pinned ? pinned : first(is_ready);
  }

  /// The newest and the best.
  [[nodiscard]] std::vector<PendingHandle> vital() const {
    const std::set<std::string> names = kept_of(1, [](const PendingCheckpoint&) { return true; });
    return all([&](const PendingCheckpoint& one) { return names.contains(key_of(one)); });
  }

  /// The newest, else the best, if no directory has it.
  [[nodiscard]] PendingHandle at_risk() const {
    const std::vector<PendingHandle> both = vital();
    const auto found = std::ranges::find_if(both, [](const PendingHandle& one) { return !one->is_known_safe; });
    return found == both.end() ? nullptr : *found;
  }

  /// Those that a directory would keep, but that must give way to one more checkpoint, or with `short_of_space`, now.
  [[nodiscard]] std::vector<PendingHandle> threatened(bool short_of_space) const {
    if (!short_of_space && asked_.keep == retention_.keep) return {};
    const auto kept = kept_of(short_of_space ? 1 : retention_.keep - 1, &PendingCheckpoint::is_whole);
    return all([&](const auto& one) { return one.is_to_be_sent() && one.is_whole && !kept.contains(key_of(one)); });
  }

  /// What a rank tells the others after each save.
  struct Report {
    bool has_stored = false;  ///< its share of the new checkpoint is on scratch
    std::vector<std::int64_t> safe{};
    std::vector<std::int64_t> lost{};
    std::vector<std::int64_t> begun{};  ///< in each directory, the oldest that it has begun and that is not safe

    static auto fields(auto& self) { return std::tie(self.has_stored, self.safe, self.lost, self.begun); }
  };

  /// `is_failing(directory)` says that nothing there need be finished.
  [[nodiscard]] Report report(const PendingCheckpoint& newest,
                              const std::function<bool(std::size_t)>& is_failing) const {
    Report own{.has_stored = !newest.folder().empty(), .begun = std::vector(pinned_.size(), none)};
    for (const PendingHandle& one : entries_) {
      const std::int64_t time = one->summary().time_us;
      if (one->is_known_safe) own.safe.push_back(time);
      if (!one->lost_to.empty()) own.lost.push_back(time);
      for (std::size_t directory = 0; directory < pinned_.size(); ++directory) {
        const SendProgress& there = one->progress[directory];
        if (one->is_to_be_sent() && there.assembly && !there.is_safe() && !is_failing(directory))
          own.begun[directory] = time;
      }
    }
    return own;
  }

  /// Takes all ranks' reports. In each directory they go on with the oldest checkpoint that any of them has begun: if
  /// each turned to the newest, saves that outrun the file system would never be whole. Returns as displace() does.
  std::vector<PendingHandle> agree(PendingCheckpoint& newest, const std::vector<Report>& reports) {
    newest.is_whole = std::ranges::all_of(reports, &Report::has_stored);
    std::ranges::fill(pinned_, none);
    for (int rank = 0; const Report& report : reports) {
      if (more_may_come_) std::ranges::transform(pinned_, report.begun, pinned_.begin(), std::ranges::min);
      for (const PendingHandle& one : entries_) {
        if (std::ranges::count(report.safe, one->summary().time_us) > 0) one->is_whole = one->is_known_safe = true;
        if (one->lost_to.empty() && std::ranges::count(report.lost, one->summary().time_us) > 0)
          one->lost_to = concat("rank ", rank, " has lost its share");
      }
      ++rank;
    }
    return displace();
  }

  /// Takes note that a directory has `one`. Returns as displace() does.
  std::vector<PendingHandle> note_safe(std::size_t directory, PendingCheckpoint& one) {
    one.progress[directory].stage = SendProgress::Stage::reading_back;
    one.is_known_safe = true;
    return displace();
  }

  /// No save follows for now, so the newest goes first. With `skips_older`, only it and the best are ever sent. All
  /// ranks must call it, before or after their last agree(). Returns as displace() does.
  std::vector<PendingHandle> turn_to_newest(bool skips_older) {
    if (skips_older) retention_.keep = 1;
    more_may_come_ = false;
    std::ranges::fill(pinned_, none);
    return displace();
  }

  /// Lets go of the copies that are no longer needed, and forgets what is over.
  void release_unneeded() {
    const auto is_over = [&](const PendingCheckpoint& one) {
      for (std::size_t directory = 0; directory < pinned_.size(); ++directory) {
        if (one.is_open_in(directory) && one.progress[directory].stage != SendProgress::Stage::awaiting_checks)
          return false;
      }
      return one.storing == PendingCheckpoint::Storing::over;
    };
    for (const PendingHandle& one : all(is_over)) {
      for (const HeldShare& share : std::exchange(one->shares, {})) {
        const fs::path folder = share.source->folder();
        if (share.owns_folder && !folder.empty()) release(folder, share.is_second_copy ? "" : one->kept_name);
      }
    }
    // One that is kept goes on displacing older ones, and the newest is remembered even if it is lost, to be reported.
    const std::set<std::string> kept = kept_of(retention_.keep, &PendingCheckpoint::is_whole);
    std::erase_if(entries_, [&, both = vital()](const PendingHandle& one) {
      const auto awaits_checks = [](const SendProgress& there) {
        return there.stage == SendProgress::Stage::awaiting_checks;
      };
      return is_over(*one) && !one->is_to_be_sent() && std::ranges::none_of(one->progress, awaits_checks) &&
             !kept.contains(key_of(*one)) && std::ranges::count(both, one) == 0;
    });
  }

  /// A folder on scratch that waits to be kept under a name, or without one to be removed.
  struct Released {
    fs::path folder;
    std::string kept_name;
  };
  void release(fs::path folder, std::string kept_name = "") {
    released_.push_back({std::move(folder), std::move(kept_name)});
  }
  [[nodiscard]] bool has_released() const { return !released_.empty(); }
  std::vector<Released> take_released() { return std::exchange(released_, {}); }

 private:
  static constexpr std::int64_t none = std::numeric_limits<std::int64_t>::max();

  /// A prescribed name can come twice.
  static const std::string& key_of(const PendingCheckpoint& one) { return one.plan.hidden_name; }

  template <class Test>
  [[nodiscard]] std::vector<PendingHandle> all(Test test) const {
    std::vector<PendingHandle> found = entries_;
    std::erase_if(found, [&](const PendingHandle& one) { return !test(*one); });
    return found;
  }

  /// The keys of the best and the `newest` last ones, among those that count.
  [[nodiscard]] std::set<std::string> kept_of(int newest,
                                              const std::function<bool(const PendingCheckpoint&)>& counts) const {
    std::vector<CheckpointSummary> summaries;
    for (const PendingHandle& one : all(counts)) summaries.emplace_back(one->summary()).name = key_of(*one);
    return Retention{newest, retention_.higher_is_better}.kept(summaries);
  }

  /// A pin ends when that directory has a newer checkpoint. The pinned one may then have been committed and pruned
  /// between two looks of this rank, which would write it again and wait for the others in vain.
  [[nodiscard]] bool is_pinned(const PendingCheckpoint& one) const {
    for (std::size_t directory = 0; directory < pinned_.size(); ++directory) {
      const auto overtakes = [&](const PendingCheckpoint& other) {
        return other.progress[directory].is_safe() && is_newer(other.summary(), one.summary());
      };
      if (pinned_[directory] == one.summary().time_us && !first(overtakes)) return true;
    }
    return false;
  }

  /// Only whole checkpoints displace older ones. Returns those that are lost by it, against the user's retention.
  std::vector<PendingHandle> displace() {
    std::vector<PendingHandle> lost;
    for (const PendingHandle& one : entries_) {
      const auto counts = [&](const PendingCheckpoint& other) {
        return &other == one.get() || other.is_known_safe || (other.is_whole && other.lost_to.empty());
      };
      if (!one->is_wanted || is_pinned(*one) || kept_of(retention_.keep, counts).contains(key_of(*one))) continue;
      one->is_wanted = false;
      if (!one->is_known_safe && one->lost_to.empty() && kept_of(asked_.keep, counts).contains(key_of(*one)))
        lost.push_back(one);
    }
    return lost;
  }

  Retention retention_;                 // on scratch
  Retention asked_;                     // in the directories
  std::vector<std::int64_t> pinned_;    // for each directory, the time_us of the checkpoint to finish first
  std::vector<PendingHandle> entries_;  // newest first
  std::vector<Released> released_;
  bool more_may_come_ = true;
};

}  // namespace ddpnode::detail
