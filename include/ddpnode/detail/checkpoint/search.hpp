// Finds the newest whole checkpoint in all of a job's locations. Changes nothing.
#pragma once

#include <ddpnode/detail/checkpoint/loading.hpp>
#include <ddpnode/detail/checkpoint/locations.hpp>

namespace ddpnode::detail {

/// One checkpoint in one directory, or on the scratch of all nodes together.
struct CheckpointCandidate {
  static constexpr int scratch = -1;

  FoundCheckpoint found{};  ///< of its first folder, but with any folder's problem that makes it unusable
  int directory = scratch;  ///< its number
  std::vector<ShareCopy> copies{};
  bool damaged = false;
  bool is_needed = false;  ///< the first directory should have this checkpoint
  bool is_unsent = false;  ///< and lacks it, and is to get it from here

  [[nodiscard]] bool is_on_scratch() const { return directory == scratch; }
  [[nodiscard]] bool is_in_shares() const { return is_on_scratch() || found.shares > 1; }
  [[nodiscard]] auto identity() const { return std::pair(found.summary.step, found.summary.time_us); }

  [[nodiscard]] std::int64_t shares_found() const {
    std::set<std::int64_t> shares;
    for (const ShareCopy& copy : copies) shares.insert(copy.found.share);
    return std::ssize(shares);
  }
  [[nodiscard]] bool is_partial() const { return shares_found() < found.shares; }

  /// Without its manifest, only the step of `other` is known.
  [[nodiscard]] bool may_be_copy_of(const CheckpointCandidate& other) const {
    return identity() == other.identity() || other.identity() == std::pair(found.summary.step, std::int64_t{0});
  }
};

/// What one rank has seen in one directory, or on its node's scratch.
struct LocationReport {
  int rank = 0;
  int directory = CheckpointCandidate::scratch;
  std::vector<FoundCheckpoint> found{};
  std::string failure{};  ///< why it could not look
  bool is_vital = false;  ///< so without that look, no checkpoint is known to be the newest
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LocationReport, rank, directory, found, failure, is_vital)

/// Every rank goes through the same candidates and comes to the same result.
class CheckpointSearch {
 public:
  /// Collective. The arguments must outlive this.
  CheckpointSearch(const Call& call, const CheckpointLocations& locations) : call_(call), locations_(locations) {
    std::string own;
    call.together([&] { own = encode_value(look_around()); });
    for (const std::string& bytes : call.all_gather(own)) {
      for (const LocationReport& report : decode_value<std::vector<LocationReport>>(bytes)) take(report);
    }
    // Of equal ones, a copy on scratch spares the shared file system. One with a bad manifest may be the newest.
    std::ranges::stable_sort(candidates_, std::greater(), [](const CheckpointCandidate& one) {
      return std::tuple(one.found.summary.step, !one.found.problem.empty(), one.found.summary.time_us, -one.directory);
    });
  }

  /// The folders on this rank's scratch that are from before the directory was removed or emptied.
  [[nodiscard]] const std::vector<fs::path>& of_earlier_series() const { return of_earlier_series_; }

  /// The checkpoint, which is then in `loaded`. None if there has never been one.
  /// Throws CollectiveError if all are damaged, or if a newer one may be whole but cannot be read or looked for.
  /// Collective.
  std::optional<CheckpointCandidate> read_newest(std::optional<LoadedCheckpoint>& loaded) {
    if (may_miss_newest_) throw CollectiveError("cannot tell which checkpoint to resume from: " + unanswered_);
    refuse_if_removed();
    std::string problems;
    const CheckpointCandidate* unread = nullptr;
    for (CheckpointCandidate& candidate : candidates_) {
      if (unread != nullptr && !candidate.may_be_copy_of(*unread)) continue;
      if (candidate.is_partial()) {  // its job was killed while it saved, or it ran on other nodes
        say(LogLevel::info,
            concat("this job's nodes have only ", candidate.shares_found(), " of the ", candidate.found.shares,
                   " shares of the checkpoint of step ", candidate.found.summary.step));
        continue;
      }
      const std::string& problem = candidate.found.problem;
      if (problem.empty()) read(candidate, loaded);
      if (problem.empty()) {
        if (unread != nullptr) warn(concat("taking another copy of ", name_of(*unread), ": ", unread->found.problem));
        return candidate;
      }
      if (candidate.found.is_unreadable) {
        unread = &candidate;
        continue;
      }
      candidate.damaged = true;
      warn(concat("passing over ", name_of(candidate), ": ", problem));
      if (problems.size() < 2000) problems += concat(problems.empty() ? "" : "; ", problem);
    }
    if (unread != nullptr) {
      throw CollectiveError(concat("cannot resume from ", name_of(*unread), ": ", unread->found.problem,
                                   ". It may be whole, so no older one is taken. Run again once it can be read"));
    }
    if (!unanswered_.empty()) throw CollectiveError("cannot tell which checkpoint to resume from: " + unanswered_);
    if (problems.empty()) return std::nullopt;
    throw CollectiveError(concat("all checkpoints of ", locations_.directories.front(), " are damaged: ", problems,
                                 ". To start afresh, remove that directory"));
  }

  /// The readable candidates, each marked with what a job that goes on from `resumed` needs it for.
  [[nodiscard]] std::vector<CheckpointCandidate> needs_of(const std::optional<CheckpointCandidate>& resumed,
                                                          const Retention& retention) const {
    using Identities = std::set<std::pair<std::int64_t, std::int64_t>>;
    Identities safe;
    std::vector<CheckpointSummary> sound;
    for (const CheckpointCandidate& one : candidates_) {
      if (!one.found.problem.empty() || one.is_partial()) continue;
      sound.push_back(one.found.summary);
      if (one.directory == 0 && !one.is_in_shares()) safe.insert(one.identity());
    }
    Identities needed;
    if (resumed) needed.insert(resumed->identity());
    if (resumed && resumed->directory != 0) safe.erase(resumed->identity());  // that copy has not been checked
    const std::set<std::string> kept = retention.kept(sound);
    for (const CheckpointSummary& one : sound) {
      if (kept.contains(one.name)) needed.emplace(one.step, one.time_us);
    }
    std::vector<CheckpointCandidate> readable;
    for (CheckpointCandidate one : candidates_) {
      if (one.found.is_unreadable) continue;
      one.is_needed = needed.contains(one.identity());
      one.is_unsent = one.is_needed && !one.damaged && !one.is_partial() && !safe.contains(one.identity());
      if (one.is_unsent) safe.insert(one.identity());
      readable.push_back(std::move(one));
    }
    return readable;
  }

  [[nodiscard]] bool has_scores() const {
    return std::ranges::any_of(candidates_,
                               [](const CheckpointCandidate& one) { return one.found.summary.score.has_value(); });
  }

  /// " on node1" for a copy on scratch.
  [[nodiscard]] std::string where(const CheckpointCandidate& candidate) const {
    if (!candidate.is_on_scratch()) return "";
    const auto copy = std::ranges::find(candidate.copies, candidate.found.folder,
                                        [](const ShareCopy& one) { return one.found.folder; });
    return " on " + call_.topology().place(copy->rank).hostname;
  }

 private:
  [[nodiscard]] std::string name_of(const CheckpointCandidate& candidate) const {
    const std::int64_t step = candidate.found.summary.step;
    return (step == FoundCheckpoint::unknown_step ? candidate.found.folder.native()
                                                  : concat("the checkpoint of step ", step)) +
           where(candidate);
  }

  void say(LogLevel level, const std::string& text) const {
    if (call_.rank() == 0) call_.log().write(level, text);
  }
  void warn(const std::string& text) const { say(LogLevel::warning, text); }

  std::vector<LocationReport> look_around() {
    std::vector<LocationReport> reports;
    const auto look = [&](int directory, const auto& find) {
      const bool on_scratch = directory == CheckpointCandidate::scratch;
      LocationReport report{call_.rank(), directory};
      try {
        for (FoundCheckpoint& found : run_reader(call_, find)) {
          if (!on_scratch || !pass_over_if_earlier(found)) report.found.push_back(std::move(found));
        }
      } catch (const Error& error) {
        report.failure = error.what();
        // A job can do without a scratch that hangs, and without one of two directories.
        report.is_vital = on_scratch ? errno_of(error) != 0 : locations_.directories.size() == 1;
      }
      reports.push_back(std::move(report));
    };
    for (int directory = 0; call_.rank() == 0 && directory < std::ssize(locations_.directories); ++directory) {
      const fs::path& path = locations_.directories[static_cast<std::size_t>(directory)];
      look(directory, [path](CheckpointReader& reader) { return find_checkpoints(path, reader); });
    }
    if (!call_.topology().is_node_master()) return reports;
    look(CheckpointCandidate::scratch, [scratch = locations_.scratch](CheckpointReader& reader) {
      std::vector<FoundCheckpoint> all;
      for (const fs::path& folder : reader.with_retries([&] { return scratch.folders(reader.activity()); })) {
        std::ranges::move(find_checkpoints(folder, reader), std::back_inserter(all));
      }
      return all;
    });
    return reports;
  }

  /// A user goes back, or starts afresh, by removing checkpoints. If the second directory still has one, that looks
  /// just like a loss in the first, so only the user can say which it is.
  void refuse_if_removed() const {
    if (locations_.series.empty() || !first_has_answered_) return;
    for (const CheckpointCandidate& one : candidates_) {
      const FoundCheckpoint& found = one.found;
      const auto is_as_new = [&](const CheckpointCandidate& other) {
        return other.directory == 0 && other.found.summary.step >= found.summary.step;
      };
      if (one.directory != 1 || !found.is_sound()) continue;
      if (std::ranges::any_of(candidates_, is_as_new)) return;
      const bool is_of_other_series = !found.series.empty() && found.series != locations_.series;
      if (!is_of_other_series && found.summary.time_us > locations_.last_arrival) continue;
      const fs::path& first = locations_.directories.front();
      throw CollectiveError(concat("cannot tell which checkpoint to resume from: that of step ", found.summary.step,
                                   " is gone from ", first,
                                   ", but the second directory has it. To go on from it, copy ", found.folder, " into ",
                                   first, ". To go back or start afresh, remove from ", locations_.directories.back(),
                                   " too what you have removed from the first"));
    }
  }

  bool pass_over_if_earlier(const FoundCheckpoint& found) {
    const bool differs = !found.series.empty() && !locations_.series.empty() && found.series != locations_.series;
    const bool predates = locations_.is_new && !found.problem.empty();  // so its series cannot be read
    if (!differs && !predates) return false;
    call_.log().write(LogLevel::warning, concat("passing over ", found.folder, " on scratch: it is from before ",
                                                locations_.directories.front(), " was removed or emptied"));
    if (!found.is_unreadable) of_earlier_series_.push_back(found.folder);
    return true;
  }

  void take(const LocationReport& report) {
    for (const FoundCheckpoint& found : report.found) add(found, report);
    if (report.directory == 0) first_has_answered_ = report.failure.empty();
    if (report.failure.empty()) return;
    const std::string host = report.directory < 0 ? " on " + call_.topology().place(report.rank).hostname : "";
    if (!report.is_vital) warn(concat("cannot look for checkpoints", host, ": ", report.failure));
    // Beside a new first directory, a second one that never answers is no reason not to begin.
    const bool may_hold_some = report.directory == 0 || (report.directory > 0 && !locations_.is_new);
    if (report.is_vital || (may_hold_some && !may_miss_newest_)) unanswered_ = report.failure + host;
    may_miss_newest_ = may_miss_newest_ || report.is_vital;
  }

  /// Shares of one checkpoint make one candidate. Those in a directory, where a user has copied them, go to all ranks.
  void add(const FoundCheckpoint& found, const LocationReport& report) {
    const Topology& topology = call_.topology();
    const CheckpointCandidate one{found, report.directory};
    const int rank = one.is_on_scratch() ? rank_for_share(found.share, topology.place(report.rank).node_rank, topology)
                                         : static_cast<int>(found.share % call_.size());
    const auto same = std::ranges::find_if(candidates_, [&](const CheckpointCandidate& other) {
      return found.shares > 1 && other.found.shares == found.shares && other.directory == one.directory &&
             other.identity() == one.identity();
    });
    (same == candidates_.end() ? candidates_.emplace_back(one) : *same).copies.push_back({found, rank});
  }

  /// Notes in `candidate` what is wrong with it, if anything. A stall throws.
  void read(CheckpointCandidate& candidate, std::optional<LoadedCheckpoint>& loaded) const {
    if (!candidate.is_in_shares()) {
      loaded = CheckpointLoading(call_).from_directory(candidate.found, locations_.scratch);
      return;
    }
    loaded = CheckpointLoading(call_).from_shares(candidate.copies);
    for (const ShareCopy& copy : candidate.copies) {
      if (copy.found.problem.empty()) continue;
      if (loaded) warn(concat("taking another copy of a share: ", copy.found.problem));
      if (!loaded && !candidate.found.is_unreadable) candidate.found = copy.found;
    }
  }

  const Call& call_;
  const CheckpointLocations& locations_;
  std::vector<CheckpointCandidate> candidates_;  // newest first
  std::vector<fs::path> of_earlier_series_;
  std::string unanswered_;  // why a location that may hold some could not be looked at
  bool may_miss_newest_ = false;
  bool first_has_answered_ = false;
};

}  // namespace ddpnode::detail
