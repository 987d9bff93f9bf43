// A job's checkpoints as files of bytes: saving, waiting, finding and resuming, on all ranks together.
#pragma once

#include <ddpnode/detail/checkpoint/search.hpp>
#include <ddpnode/detail/checkpoint/writer.hpp>

namespace ddpnode::detail {

/// Throws ArgumentError unless a CheckpointStore can be made with these. Not collective.
inline void check_store_arguments(const std::vector<fs::path>& directories, const Retention& retention) {
  if (directories.front().empty()) throw ArgumentError("a Checkpointer needs a directory");
  if (retention.keep < 1) throw ArgumentError(concat("keep must be at least 1, not ", retention.keep));
}

/// Each rank has one, for one thread. Rank 0 saves. Methods that take a Call are collective over the whole job.
class CheckpointStore {
 public:
  /// Takes back what `root` has read from `folder`, which other ranks get empty. Collective.
  using Restore = std::function<void(int root, LoadedCheckpoint loaded, const fs::path& folder)>;

  CheckpointStore(const Call& call, const std::vector<fs::path>& directories, Retention retention,
                  const fs::path& scratch_option)
      : log_(call.log()),
        timeout_(call.timeout()),
        retention_(retention),
        locations_(call, directories, scratch_option) {
    if (call.rank() == 0) writer().allow_pruning(true);
  }

  /// Whether something was saved or resumed since the last wait().
  [[nodiscard]] bool needs_wait() const { return needs_wait_; }

  /// The step of the newest whole checkpoint, once it is restored. If needs_wait(), wait() first.
  std::optional<std::int64_t> resume(const Call& call, const Restore& restore) {
    CheckpointSearch search(call, locations_);
    for (const fs::path& folder : search.of_earlier_series()) discard_when_safe(folder);
    LoadedCheckpoint loaded;
    const auto newest = search.read_newest(loaded);
    locations_.had_checkpoints = false;  // nothing to warn of any more
    if (!newest) return std::nullopt;
    restore(newest->rank, std::move(loaded), newest->found.folder);
    for (const CheckpointCandidate& copy : search.own_copies(*newest, retention_)) settle(copy);
    resumed_with_scores_ = call.rank() == 0 && search.has_scores();
    if (resumed_with_scores_) writer().renew_links();  // the last job may have been killed before it did
    last_ = newest->found.summary;
    needs_wait_ = true;
    if (call.rank() == 0) {
      log_.write(LogLevel::info,
                 concat("resumed at step ", last_->step, " from ", newest->found.folder, search.where(*newest)));
    }
    return last_->step;
  }

  /// Throws if a job that began before this one turns out to be alive. The earlier job warns and stops pruning.
  void check_for_rivals() {
    for (const auto& marker : locations_.markers) {
      const auto rival = marker->rival();
      if (!rival) continue;
      writer().allow_pruning(false);
      if (rival->came_first) fail(rival->complaint);
      if (!std::exchange(has_rival_, true)) log_.write(LogLevel::warning, rival->complaint);
      return;
    }
    if (std::exchange(has_rival_, false)) writer().allow_pruning(true);
  }

  /// Throws unless `step` may be saved. Agree on the outcome before save().
  void check_before_save(std::int64_t step) {
    const std::int64_t least = last_ ? last_->step : 0;
    if (step < least) fail("step ", step, " comes before step ", least);
    check_for_rivals();
  }

  /// On rank 0: gets memory ready for checkpoints of this size, and says how long one takes until it is safe.
  void reserve(std::size_t bytes) {
    bytes_ = bytes;
    writer().reserve(bytes);
  }
  [[nodiscard]] SaveTime save_time() { return {writer().save_time(bytes_), has_saved_}; }

  /// Returns once rank 0 has copied to memory what `capture()` gives there.
  void save(const Call& call, std::int64_t step, std::optional<double> score,
            const std::function<SnapshotSource()>& capture) {
    const auto time_us = std::max<std::int64_t>(microseconds_since_epoch(), last_ ? last_->time_us + 1 : 0);
    if (score && !std::isfinite(*score)) score.reset();
    call.together([&] {
      if (call.rank() != 0) return;
      if (std::exchange(locations_.had_checkpoints, false)) {
        log_.write(LogLevel::warning, concat(locations_.directories.front(),
                                             " holds checkpoints of an earlier run, but resume() was not called"));
      }
      const Span span("checkpoint", "copy to memory");
      const SnapshotSource source = capture();
      writer().save({step, time_us, call.size(), score, locations_.series}, source, keeping_in_touch(call));
      bytes_ = source.bytes;
      has_saved_ = true;
    });
    last_ = {.step = step, .time_us = time_us};
    needs_wait_ = true;
  }

  /// For a job that is short of time: from now on, only the newest and the best are drained.
  void skip_older() { writer().skip_older(); }

  /// Returns once the newest and the best checkpoint are in a directory. Else it throws, and close() is silent.
  void wait(const Call& call) {
    call.agree(call.name());
    needs_wait_ = false;
    call.together([&] { drain(keeping_in_touch(call)); });
    if (!last_) return;
    call.together([&] {
      const bool renews = std::exchange(resumed_with_scores_, false);  // another rank may have drained the best
      if (renews) writer().renew_links();
      if (stale_.empty() && !renews) return;
      for (const fs::path& folder : std::exchange(stale_, {})) writer().discard(folder);
      writer().drain(keeping_in_touch(call));
    });
  }

  /// This rank's part of wait(). Not collective.
  void drain(const CheckpointWriter::Meanwhile& meanwhile) {
    if (writer_) writer_->drain(meanwhile);
  }

  /// The folder of the newest or the best checkpoint in the directories. Throws if that cannot be told.
  [[nodiscard]] std::optional<fs::path> find(const Call& call, bool best) const {
    const std::string folder =
        call.from_rank_0([&] { return look_in_directories(call, best).value_or(CheckpointSummary()).name; });
    return folder.empty() ? std::nullopt : std::optional<fs::path>(folder);
  }

  /// Drains if needs_wait(), and lets go of the directories. Returns what went wrong. Not collective.
  std::optional<std::string> close() {
    std::optional<std::string> failure;
    if (needs_wait_) failure = failure_of([&] { drain([] {}); });
    writer_.reset();
    locations_ = {};
    return failure;
  }

 private:
  /// The writer watches for stalls itself, so to other ranks all of its waiting is progress.
  static CheckpointWriter::Meanwhile keeping_in_touch(const Call& call) {
    return [&call] { call.keep_in_touch(true); };
  }

  /// Rank 0 has one from the start; another rank only to deal with what an earlier job left on its node.
  CheckpointWriter& writer() {
    if (!writer_)
      writer_ = CheckpointWriter::start({locations_.directories, locations_.scratch, retention_, timeout_, log_});
    return *writer_;
  }

  /// Drains a copy that the first directory lacks and would keep, and frees scratch of any other.
  void settle(const CheckpointCandidate& copy) {
    const FoundCheckpoint& found = copy.found;
    const bool may_go = copy.is_on_scratch() && is_checkpoint_name(found.summary.name);  // no user has renamed it
    if (copy.drains) {
      PendingCheckpoint pending{.summary = found.summary, .folder = found.folder, .owns_folder = may_go};
      pending.summary.name = new_checkpoint_name(found.summary.step);  // a damaged copy may have the old one
      if (!copy.is_on_scratch()) pending.safe_in.insert(static_cast<std::size_t>(copy.directory));
      writer().add(std::move(pending));
    } else if (copy.is_on_scratch() && copy.is_needed) {
      discard_when_safe(found.folder);  // another node may be draining this very folder
    } else if (may_go) {
      writer().discard(found.folder);
    } else if (copy.damaged) {
      damaged_.insert(found.folder);
      writer().mark_damaged(found.folder);
    }
  }

  /// A folder on scratch goes once this job has a checkpoint in its directory, unless a user has renamed it.
  void discard_when_safe(const fs::path& folder) {
    if (is_checkpoint_name(folder.filename().native())) stale_.push_back(folder);
  }

  /// The result's name is its whole path.
  [[nodiscard]] std::optional<CheckpointSummary> look_in_directories(const Call& call, bool best) const {
    std::vector<CheckpointSummary> sound;
    std::vector<FoundCheckpoint> unread;
    for (const fs::path& path : locations_.directories) {
      const auto find_all = [path](CheckpointReader& reader) { return find_checkpoints(path, reader); };
      for (FoundCheckpoint& one : run_reader(call, find_all)) {
        one.summary.name = one.folder;
        if (one.is_unreadable) unread.push_back(one);
        if (one.problem.empty() && !damaged_.contains(one.folder)) sound.push_back(one.summary);
      }
    }
    std::ranges::sort(sound, is_newer);
    for (const FoundCheckpoint& one : unread) {  // it may be the one that is asked for
      if (best || sound.empty() || one.summary.step > sound.front().step) fail(one.problem);
    }
    if (sound.empty()) return std::nullopt;
    return best ? retention_.best(sound) : sound.front();
  }

  LogSink log_;
  Seconds timeout_;
  Retention retention_;
  CheckpointLocations locations_;
  std::shared_ptr<CheckpointWriter> writer_;
  std::optional<CheckpointSummary> last_;  // saved or resumed
  std::vector<fs::path> stale_;
  std::set<fs::path> damaged_;
  std::size_t bytes_ = 0;
  bool has_saved_ = false;
  bool needs_wait_ = false;
  bool has_rival_ = false;
  bool resumed_with_scores_ = false;  // on rank 0, until the next wait()
};

}  // namespace ddpnode::detail
