// Finds the newest whole checkpoint among all places that the job can see. Needs no LibTorch.
#pragma once

#include <ddpnode/train/checkpoint_site.hpp>

namespace ddpnode::detail {

struct CheckpointCandidate {
  static constexpr int scratch = -1;

  FoundCheckpoint found{};
  int directory = scratch;  ///< its number
  int rank = 0;             ///< the one that sees it
  bool damaged = false;

  [[nodiscard]] auto identity() const { return std::pair(found.summary.step, found.summary.time_us); }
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
  /// Throws CollectiveError if all are damaged, or if none was found but not all places answered.
  std::optional<CheckpointCandidate> read_newest(LoadedCheckpoint& loaded) {
    std::string problems;
    for (CheckpointCandidate& candidate : candidates_) {
      std::string problem = candidate.found.problem;
      if (problem.empty()) problem = read(candidate, loaded);
      if (problem.empty()) return candidate;
      candidate.damaged = true;
      warn(concat("passing over the checkpoint of step ", candidate.found.summary.step, where(candidate), ": ",
                  problem));
      if (problems.size() < 2000) problems += concat(problems.empty() ? "" : "; ", problem);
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
  void settle_own(const CheckpointCandidate& one, bool drains, bool is_needed) const {
    const bool on_scratch = one.directory == CheckpointCandidate::scratch;
    if (drains) {
      PendingCheckpoint pending{.summary = one.found.summary, .folder = one.found.folder, .on_scratch = on_scratch};
      pending.summary.name = new_checkpoint_name(pending.summary.step);  // a damaged copy may have the old one
      if (!on_scratch) pending.safe_in.insert(static_cast<std::size_t>(one.directory));
      site_.store().add(std::move(pending));
    } else if (on_scratch && is_needed) {
      site_.remove_when_safe(one.found.folder);  // another node may be draining this very folder
    } else if (on_scratch) {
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
        for (const FoundCheckpoint& found : call_.run_io(find)) {
          if (directory == CheckpointCandidate::scratch && is_of_earlier_series(found)) continue;
          const CheckpointSummary& summary = found.summary;
          put_text(report,
                   encode_value(nlohmann::json{directory, found.folder.native(), found.problem, summary.step,
                                               summary.time_us, summary.score.has_value(), summary.score.value_or(0)}));
        }
      } catch (const NewerFormat&) {
        throw;
      } catch (const Error& error) {
        put_text(report, encode_value(nlohmann::json{directory, error.what()}));
      }
    };
    for (int directory = 0; topology.is_global_master() && directory < std::ssize(settings.directories); ++directory) {
      look(directory, [path = settings.directories[static_cast<std::size_t>(directory)]](Activity& activity) {
        return find_checkpoints(path, activity);
      });
    }
    if (!topology.is_node_master()) return report;
    look(CheckpointCandidate::scratch, [scratch = settings.scratch](Activity& activity) {
      std::vector<FoundCheckpoint> all;
      for (const fs::path& folder : scratch.folders(activity)) {
        std::ranges::move(find_checkpoints(folder, activity), std::back_inserter(all));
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
    site_.remove_when_safe(found.folder);
    return true;
  }

  void take_report(const std::string& report, int rank) {
    for (WireReader records(report); !records.empty();) {
      const auto record = decode_value<nlohmann::json>(std::string(records.text()));
      CheckpointCandidate one{.directory = record[0].get<int>(), .rank = rank};
      if (record.size() == 2) {
        warn(concat("cannot look for checkpoints", where(one), ": ", record[1].get<std::string>()));
        if (one.directory == 0) unanswered_ = record[1].get<std::string>();
        continue;
      }
      one.found.folder = record[1].get<std::string>();
      one.found.problem = record[2].get<std::string>();
      one.found.summary = {one.found.folder.filename(), record[3].get<std::int64_t>(), record[4].get<std::int64_t>()};
      if (record[5].get<bool>()) one.found.summary.score = record[6].get<double>();
      candidates_.push_back(std::move(one));
    }
  }

  /// What is wrong with it, if anything. A stall is no damage, and throws.
  std::string read(const CheckpointCandidate& candidate, LoadedCheckpoint& loaded) const {
    std::string problem;
    together(call_, [&] {
      if (candidate.rank != call_.context().topology.rank()) return;
      std::tie(loaded, problem) = call_.run_io([folder = candidate.found.folder](Activity& activity) {
        try {
          return std::pair(read_checkpoint(folder, activity), std::string());
        } catch (const Error& error) {
          return std::pair(LoadedCheckpoint(), std::string(error.what()));
        }
      });
    });
    return broadcast_bytes(call_, call_.context().world, problem, candidate.rank);
  }

  const Call& call_;
  CheckpointSite& site_;
  std::vector<CheckpointCandidate> candidates_;  // newest first
  std::string unanswered_;
};

/// The folder of the newest or the best checkpoint in the directories, or "". Collective.
inline std::string find_in_directories(const Call& call, CheckpointSite& site, bool best) {
  std::string folder;
  together(call, [&] {
    if (!call.context().topology.is_global_master()) return;
    std::set<fs::path> damaged;
    site.store().change([&](Conveyor& conveyor) { damaged = conveyor.damaged; });
    std::vector<CheckpointSummary> sound;
    for (const fs::path& path : site.settings().directories) {
      for (FoundCheckpoint& one :
           call.run_io([path](Activity& activity) { return find_checkpoints(path, activity); })) {
        one.summary.name = one.folder;
        if (one.problem.empty() && !damaged.contains(one.folder)) sound.push_back(one.summary);
      }
    }
    std::ranges::sort(sound, is_newer);
    if (!best && !sound.empty()) folder = sound.front().name;
    if (best) folder = site.settings().retention.best(sound).value_or(CheckpointSummary()).name;
  });
  return broadcast_bytes(call, call.context().world, folder, 0);
}

}  // namespace ddpnode::detail
