// Finds the newest whole checkpoint among all places that the job can see. Needs no LibTorch.
#pragma once

#include <ddpnode/train/checkpoint_site.hpp>

namespace ddpnode::detail {

/// Call::run_io() for `work(CheckpointReader&)`.
template <class Work>
auto run_reader(const Call& call, Work work) {
  return call.run_io(reading(call.context().log, call.timeout(), std::move(work)));
}

struct CheckpointCandidate {
  static constexpr int scratch = -1;

  FoundCheckpoint found{};
  int directory = scratch;  ///< its number
  int rank = 0;             ///< the one that sees it
  bool damaged = false;

  [[nodiscard]] auto identity() const { return std::pair(found.summary.step, found.summary.time_us); }

  /// Without its manifest, only the step of `other` is known.
  [[nodiscard]] bool may_be_copy_of(const CheckpointCandidate& other) const {
    return identity() == other.identity() || other.identity() == std::pair(found.summary.step, std::int64_t{0});
  }
};

/// Every rank goes through the same candidates and comes to the same result. All calls are collective.
class CheckpointSearch {
 public:
  CheckpointSearch(const Call& call, CheckpointSite& site) : call_(call), site_(site) {
    std::string own;
    together(call, [&] { own = look_around(); });
    int rank = 0;
    for (const std::string& report : gather_bytes(call, call.context().world, own)) take_report(report, rank++);
    // Of equal ones, a copy on scratch spares the shared file system. One with a bad manifest may be the newest.
    std::ranges::stable_sort(candidates_, std::greater(), [](const CheckpointCandidate& one) {
      return std::tuple(one.found.summary.step, !one.found.problem.empty(), one.found.summary.time_us, -one.directory);
    });
  }

  /// The checkpoint, which only the candidate's rank has in `loaded`. None if there has never been one.
  /// Throws CollectiveError if all are damaged, or if a newer one may be whole but cannot be read or looked for.
  std::optional<CheckpointCandidate> read_newest(LoadedCheckpoint& loaded) {
    if (may_miss_newest_) throw CollectiveError("cannot tell which checkpoint to resume from: " + unanswered_);
    std::string problems;
    const CheckpointCandidate* unread = nullptr;
    for (CheckpointCandidate& candidate : candidates_) {
      if (unread != nullptr && !candidate.may_be_copy_of(*unread)) continue;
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
    throw CollectiveError(concat("all checkpoints of ", site_.settings().directories.front(),
                                 " are damaged: ", problems, ". To start afresh, remove that directory"));
  }

  /// Drains what the first directory lacks and would keep, and frees scratch of the rest. Not collective.
  void settle(const CheckpointCandidate& resumed) const {
    std::set<std::pair<std::int64_t, std::int64_t>> safe;
    std::vector<CheckpointSummary> sound;
    for (const CheckpointCandidate& one : candidates_) {
      if (one.damaged || !one.found.problem.empty()) continue;
      sound.push_back(one.found.summary);
      if (one.directory == 0 && (one.identity() != resumed.identity() || resumed.directory == 0))
        safe.insert(one.identity());
    }
    const std::set<std::string> kept = site_.settings().retention.kept(sound);
    std::set<std::pair<std::int64_t, std::int64_t>> needed{resumed.identity()};
    for (const CheckpointSummary& one : sound) {
      if (kept.contains(one.name)) needed.emplace(one.step, one.time_us);
    }
    for (const CheckpointCandidate& one : candidates_) {
      if (one.found.is_unreadable) continue;
      const bool is_needed = needed.contains(one.identity());
      const bool drains = !one.damaged && is_needed && safe.insert(one.identity()).second;
      if (one.rank == call_.context().topology.rank()) settle_own(one, drains, is_needed);
    }
  }

  /// " on node1" for a copy on scratch.
  [[nodiscard]] std::string where(const CheckpointCandidate& candidate) const {
    if (candidate.directory != CheckpointCandidate::scratch) return "";
    return " on " + call_.context().topology.place(candidate.rank).hostname;
  }

 private:
  [[nodiscard]] std::string name_of(const CheckpointCandidate& candidate) const {
    const std::int64_t step = candidate.found.summary.step;
    return (step == FoundCheckpoint::unknown_step ? candidate.found.folder.native()
                                                  : concat("the checkpoint of step ", step)) +
           where(candidate);
  }

  void settle_own(const CheckpointCandidate& one, bool drains, bool is_needed) const {
    const bool on_scratch = one.directory == CheckpointCandidate::scratch;
    const bool may_go = on_scratch && is_checkpoint_name(one.found.summary.name);  // not one that a user has renamed
    if (drains) {
      PendingCheckpoint pending{.summary = one.found.summary, .folder = one.found.folder, .on_scratch = may_go};
      pending.summary.name = new_checkpoint_name(pending.summary.step);  // a damaged copy may have the old one
      if (!on_scratch) pending.safe_in.insert(static_cast<std::size_t>(one.directory));
      site_.store().add(std::move(pending));
    } else if (on_scratch && is_needed) {
      site_.remove_when_safe(one.found.folder);  // another node may be draining this very folder
    } else if (may_go) {
      site_.store().change([&](Conveyor& conveyor) { conveyor.garbage.push_back(one.found.folder); });
    } else if (one.damaged) {
      site_.store().change([&](Conveyor& conveyor) { conveyor.damaged.insert(one.found.folder); });
    }
  }

  void warn(const std::string& text) const {
    if (call_.context().topology.is_global_master()) site_.settings().log.write(LogLevel::warning, text);
  }

  /// A row of records, each the directory's number and either a checkpoint or what went wrong in looking there.
  std::string look_around() {
    const StoreSettings& settings = site_.settings();
    const Topology& topology = call_.context().topology;
    std::string report;
    const auto look = [&](int directory, const auto& find) {
      try {
        for (const FoundCheckpoint& found : run_reader(call_, find)) {
          if (directory == CheckpointCandidate::scratch && is_of_earlier_series(found)) continue;
          const CheckpointSummary& summary = found.summary;
          put_text(report, encode_value(nlohmann::json{directory, found.folder.native(), found.problem, summary.step,
                                                       summary.time_us, summary.score.has_value(),
                                                       summary.score.value_or(0), found.is_unreadable}));
        }
      } catch (const Error& error) {
        // A job can do without a scratch that hangs, and without one of two directories.
        const bool is_vital =
            directory == CheckpointCandidate::scratch ? errno_of(error) != 0 : settings.directories.size() == 1;
        put_text(report, encode_value(nlohmann::json{directory, error.what(), is_vital}));
      }
    };
    for (int directory = 0; topology.is_global_master() && directory < std::ssize(settings.directories); ++directory) {
      look(directory, [path = settings.directories[static_cast<std::size_t>(directory)]](CheckpointReader& reader) {
        return find_checkpoints(path, reader);
      });
    }
    if (!topology.is_node_master()) return report;
    look(CheckpointCandidate::scratch, [scratch = settings.scratch](CheckpointReader& reader) {
      std::vector<FoundCheckpoint> all;
      for (const fs::path& folder : reader.patiently([&] { return scratch.folders(reader.activity()); })) {
        std::ranges::move(find_checkpoints(folder, reader), std::back_inserter(all));
      }
      return all;
    });
    return report;
  }

  bool is_of_earlier_series(const FoundCheckpoint& found) {
    const bool differs = !found.series.empty() && !site_.series().empty() && found.series != site_.series();
    const bool predates = site_.is_new() && !found.problem.empty();  // so its series cannot be read
    if (!differs && !predates) return false;
    site_.settings().log.write(LogLevel::warning,
                               concat("passing over ", found.folder, " on scratch: it is from before ",
                                      site_.settings().directories.front(), " was removed or emptied"));
    if (!found.is_unreadable) site_.remove_when_safe(found.folder);
    return true;
  }

  void take_report(const std::string& report, int rank) {
    for (WireReader records(report); !records.empty();) {
      const auto record = decode_value<nlohmann::json>(std::string(records.text()));
      CheckpointCandidate one{.directory = record[0].get<int>(), .rank = rank};
      if (record.size() == 3) {
        note_unanswered(one, record[1].get<std::string>(), record[2].get<bool>());
        continue;
      }
      one.found.folder = record[1].get<std::string>();
      one.found.problem = record[2].get<std::string>();
      one.found.summary = {one.found.folder.filename(), record[3].get<std::int64_t>(), record[4].get<std::int64_t>()};
      if (record[5].get<bool>()) one.found.summary.score = record[6].get<double>();
      one.found.is_unreadable = record[7].get<bool>();
      candidates_.push_back(std::move(one));
    }
  }

  void note_unanswered(const CheckpointCandidate& place, const std::string& problem, bool is_vital) {
    if (!is_vital) warn(concat("cannot look for checkpoints", where(place), ": ", problem));
    // Beside a new first directory, a second one that never answers is no reason not to begin.
    const bool may_hold_some = place.directory == 0 || (place.directory > 0 && !site_.is_new());
    if (is_vital || (may_hold_some && !may_miss_newest_)) unanswered_ = problem + where(place);
    may_miss_newest_ = may_miss_newest_ || is_vital;
  }

  /// Notes in `candidate` what is wrong with it, if anything. A stall throws.
  void read(CheckpointCandidate& candidate, LoadedCheckpoint& loaded) const {
    FoundCheckpoint& found = candidate.found;
    together(call_, [&] {
      if (candidate.rank != call_.context().topology.rank()) return;
      std::tie(loaded, found) = run_reader(call_, [tried = found](CheckpointReader& reader) mutable {
        LoadedCheckpoint whole;
        tried.try_to(reader.activity(), [&] { whole = reader.load(tried.folder); });
        return std::pair(std::move(whole), tried);
      });
    });
    const std::string outcome = encode_value(std::pair(found.problem, found.is_unreadable));
    std::tie(found.problem, found.is_unreadable) = decode_value<std::pair<std::string, bool>>(
        broadcast_bytes(call_, call_.context().world, outcome, candidate.rank));
  }

  const Call& call_;
  CheckpointSite& site_;
  std::vector<CheckpointCandidate> candidates_;  // newest first
  std::string unanswered_;                       // why a place that may hold some could not be looked at
  bool may_miss_newest_ = false;
};

/// The folder of the newest or the best checkpoint in the directories, or "". Collective. Throws if that cannot
/// be told.
inline std::string find_in_directories(const Call& call, CheckpointSite& site, bool best) {
  std::string folder;
  together(call, [&] {
    if (!call.context().topology.is_global_master()) return;
    std::set<fs::path> damaged;
    site.store().change([&](Conveyor& conveyor) { damaged = conveyor.damaged; });
    std::vector<CheckpointSummary> sound;
    std::vector<FoundCheckpoint> unread;
    for (const fs::path& path : site.settings().directories) {
      for (FoundCheckpoint& one :
           run_reader(call, [path](CheckpointReader& reader) { return find_checkpoints(path, reader); })) {
        one.summary.name = one.folder;
        if (one.is_unreadable) unread.push_back(one);
        if (one.problem.empty() && !damaged.contains(one.folder)) sound.push_back(one.summary);
      }
    }
    std::ranges::sort(sound, is_newer);
    for (const FoundCheckpoint& one : unread) {  // it may be the one that is asked for
      if (best || sound.empty() || one.summary.step > sound.front().step) fail(one.problem);
    }
    if (!best && !sound.empty()) folder = sound.front().name;
    if (best) folder = site.settings().retention.best(sound).value_or(CheckpointSummary()).name;
  });
  return broadcast_bytes(call, call.context().world, folder, 0);
}

}  // namespace ddpnode::detail
