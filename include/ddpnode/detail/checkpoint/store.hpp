// A job's checkpoints as files of bytes: saving, waiting, finding and resuming, on all ranks together.
#pragma once

#include <ddpnode/detail/checkpoint/linked_share.hpp>
#include <ddpnode/detail/checkpoint/save_schedule.hpp>
#include <ddpnode/detail/checkpoint/search.hpp>
#include <ddpnode/detail/checkpoint/writer.hpp>

namespace ddpnode::detail {

/// Throws ArgumentError unless a CheckpointStore can be made with these. Not collective.
inline void check_store_arguments(const std::vector<fs::path>& directories, const Retention& retention) {
  if (directories.front().empty()) throw ArgumentError("a Checkpointer needs a directory");
  if (retention.keep < 1) throw ArgumentError(concat("keep must be at least 1, not ", retention.keep));
}

struct StoreOptions {
  std::vector<fs::path> directories{};
  Retention retention{};
  fs::path scratch{};
  BackgroundCalls background{};
  bool has_prescribed_names = false;  ///< "checkpoint-20", as Transformers has them
  bool has_resumed = false;           ///< this job has, through another store
};

/// Each rank has one, for one thread. Methods that take a Call are collective over the whole job.
class CheckpointStore {
 public:
  /// Takes the state out of the checkpoint that was read from `folder`. Collective.
  using Restore = std::function<void(LoadedCheckpoint& loaded, const fs::path& folder)>;

  CheckpointStore(const Call& call, StoreOptions options)
      : log_(call.log()),
        timeout_(call.timeout()),
        retention_(options.retention),
        has_prescribed_names_(options.has_prescribed_names),
        keeps_shares_(!has_prescribed_names_),
        locations_(call, options.directories, options.scratch),
        writer_(SendQueue::open(std::make_shared<CheckpointWriter>(
            WriterSettings{locations_.directories, locations_.scratch, retention_, timeout_, log_, call.rank() == 0,
                           std::move(options.background)}))) {
    if (call.rank() == 0) writer_->allow_pruning(true);
    if (options.has_resumed) locations_.had_checkpoints = false;
  }

  /// Whether something was saved or resumed since the last finish(), or the last wait that failed.
  [[nodiscard]] bool is_busy() const { return is_busy_; }

  /// The step of the newest whole checkpoint, once it is restored. If is_busy(), finish() first.
  std::optional<std::int64_t> resume(const Call& call, const Restore& restore) {
    CheckpointSearch search(call, locations_);
    for (const fs::path& folder : search.of_earlier_series()) discard_when_safe(folder);
    std::optional<LoadedCheckpoint> loaded;
    const auto newest = search.read_newest(loaded);
    locations_.had_checkpoints = false;  // nothing to warn of any more
    if (newest) restore(*loaded, newest->found.folder);
    for (const CheckpointCandidate& candidate : search.needs_of(newest, retention_)) settle(call, candidate);
    if (!newest) return std::nullopt;
    resumed_with_scores_ = call.rank() == 0 && search.has_scores();
    if (resumed_with_scores_) writer_->renew_links();  // the last job may have been killed before it did
    last_ = newest->found.summary;
    is_busy_ = true;
    if (call.rank() == 0) {
      log_.write(
          LogLevel::info,
          concat("resumed at step ", last_->step, " from ", newest->found.folder, search.where(*newest),
                 newest->found.shares == 1 ? "" : concat(" and ", counted(newest->found.shares - 1, "other share"))));
    }
    return last_->step;
  }

  /// Throws if a job that began before this one turns out to be alive. The earlier job warns and stops pruning.
  void check_for_rivals() {
    for (const auto& marker : locations_.markers) {
      const auto rival = marker->rival();
      if (!rival) continue;
      writer_->allow_pruning(false);
      if (rival->came_first) fail(rival->complaint);
      if (!std::exchange(has_rival_, true)) log_.write(LogLevel::warning, rival->complaint);
      return;
    }
    if (std::exchange(has_rival_, false)) writer_->allow_pruning(true);
  }

  /// Throws unless `step` may be saved. Agree on the outcome before save().
  void check_before_save(std::int64_t step) {
    const std::int64_t least = last_ ? last_->step : 0;
    if (step < least) fail("step ", step, " comes before step ", least);
    check_for_rivals();
  }

  /// Gets memory ready for checkpoints like this.
  void reserve(const std::vector<FileLayout>& files, const Topology& topology) {
    const CheckpointManifest share{.files = share_of_files(files, topology.rank(), topology.size())};
    bytes_ = share.bytes() * static_cast<std::uint64_t>(topology.size());
    writer_->reserve(share.files);
  }

  /// How long a checkpoint takes until it is safe. Only on rank 0, whose clock counts.
  [[nodiscard]] std::optional<SaveTime> save_time(const Topology& topology) const {
    if (!topology.is_global_master()) return std::nullopt;
    return SaveTime{writer_->save_time(bytes_), has_saved_};
  }

  /// Room for this rank's share of `files`. Fill it, and pass it to save(). Not collective.
  [[nodiscard]] Snapshot new_snapshot(const Call& call, const std::vector<FileLayout>& files) {
    writer_->make_room(keeping_in_touch(call));
    began_ = Clock::now();
    return writer_->new_snapshot(share_of_files(files, call.rank(), call.size()));
  }

  /// Agree first that every rank has filled its snapshot.
  void save(const Call& call, std::int64_t step, std::optional<double> score, Snapshot snapshot) {
    CheckpointManifest manifest{.step = step, .score = score, .files = snapshot.files()};
    const CheckpointPlan plan = plan_new(call, manifest);
    hand_over(call, plan, std::make_shared<ShareSource>(std::move(snapshot)), std::move(manifest));
  }

  /// Saves files that lie on this node, by their `names` in `folder`. No two ranks may give the same name. They are
  /// linked where that can be done, so they may then be removed or replaced, but not changed.
  void save_files(const Call& call, std::int64_t step, std::optional<double> score, const fs::path& folder,
                  const Words& names) {
    CheckpointManifest manifest{.step = step, .score = score};
    call.together([&] {
      writer_->make_room(keeping_in_touch(call));
      began_ = Clock::now();
      const auto files =
          call.run_io([folder, names](Activity& activity) { return layout_of(folder, names, activity); });
      manifest.files = share_of_files(files, call.rank(), call.size());
    });
    const CheckpointPlan plan = plan_new(call, manifest);
    fs::path copy;
    const auto failure = failure_of([&] {
      std::tie(copy, manifest) = run_reader(call, [folder, manifest, scratch = locations_.scratch](auto& reader) {
        return link_share(folder, manifest, scratch, reader);
      });
    });
    if (const auto error = call.try_agree(call.name(), failure)) {
      if (!failure) writer_->discard(copy);
      throw CollectiveError(*error);
    }
    hand_over(call, plan, std::make_shared<ShareSource>(copy), std::move(manifest));
  }

  /// For a job that is short of time: from now on, only the newest and the best are sent. All ranks must call it.
  void skip_older() { writer_->turn_to_newest(true); }

  /// Returns once the newest and the best checkpoint are in a directory. Else it throws, and close() is silent.
  void wait(const Call& call) { wait(call, false); }
  /// The same, and until they have been read back and older ones are pruned.
  void finish(const Call& call) { wait(call, true); }

  /// This rank's part of finish(). Not collective, so from then on the ranks may differ in is_busy().
  void drain(const CheckpointWriter::Meanwhile& meanwhile) {
    is_busy_ = false;
    writer_->drain(meanwhile, {});
  }

  /// The folder of the newest or the best checkpoint in the directories. Throws if that cannot be told.
  [[nodiscard]] std::optional<fs::path> find(const Call& call, bool best) const {
    const std::string folder =
        call.from_rank_0([&] { return look_in_directories(call, best).value_or(CheckpointSummary()).name; });
    return folder.empty() ? std::nullopt : std::optional<fs::path>(folder);
  }

  /// For a run that has ended: close() leaves nothing on scratch for a resume.
  void note_end_of_run() { keeps_shares_ = false; }

  /// Drains unless a wait has failed, and lets go of the directories. Returns what went wrong. Not collective.
  std::optional<std::string> close() {
    if (!writer_) return std::nullopt;
    std::optional<std::string> failure;
    if (is_busy_) failure = failure_of([&] { drain([] {}); });
    writer_->leave_job();
    writer_.reset();
    failure_of([&] {  // what stays costs only space
      run_watched(log_, std::min(timeout_, Seconds(5)),
                  [scratch = locations_.scratch, keeps = keeps_shares_](Activity& activity) {
                    if (!keeps) scratch.remove_kept(activity);
                    for (const fs::path& folder : scratch.folders(activity))
                      ScratchFolder{folder}.remove_if_empty(activity);
                  });
    });
    locations_ = {};
    return failure;
  }

 private:
  /// The writer watches for stalls itself, so to other ranks all of its waiting is progress.
  static CheckpointWriter::Meanwhile keeping_in_touch(const Call& call) {
    return [&call] { call.keep_in_touch(true); };
  }

  /// Gives `summary` the names that rank 0 chooses.
  [[nodiscard]] CheckpointPlan plan_for(const Call& call, CheckpointSummary summary, std::int64_t shares,
                                        std::uint64_t bytes) const {
    const std::string name = new_checkpoint_name(summary.step);
    const std::string names = call.broadcast(to_wire(name, HiddenName::beside(name, "part").filename()));
    WireReader wire(names);
    summary.name = wire.text();
    if (has_prescribed_names_) summary.name = concat(prescribed_prefix, summary.step);
    return {std::move(summary), wire.get<std::string>(), shares, bytes};
  }

  /// Completes the manifest of this rank's share, which has the step, the score and the files. Rank 0's score counts.
  CheckpointPlan plan_new(const Call& call, CheckpointManifest& manifest) const {
    constexpr std::int64_t none = SaveSchedule::none;
    const bool has_score = call.rank() == 0 && manifest.score && std::isfinite(*manifest.score);
    const auto now = std::max<std::int64_t>(microseconds_since_epoch(), last_ ? last_->time_us + 1 : 0);
    const auto [time_us, score, largest] = call.group().minimum(
        {call.rank() == 0 ? now : none, has_score ? std::bit_cast<std::int64_t>(*manifest.score) : none,
         -static_cast<std::int64_t>(manifest.bytes())});
    manifest.time_us = time_us;
    manifest.score = score == none ? std::nullopt : std::optional(std::bit_cast<double>(score));
    manifest.series = locations_.series;
    manifest.share = call.rank();
    manifest.ranks = manifest.shares = call.size();
    const CheckpointPlan plan =
        plan_for(call, {"", manifest.step, time_us, manifest.score}, call.size(), static_cast<std::uint64_t>(-largest));
    if (has_prescribed_names_) manifest.name = plan.summary.name;
    return plan;
  }

  void hand_over(const Call& call, const CheckpointPlan& plan, std::shared_ptr<ShareSource> source,
                 CheckpointManifest manifest) {
    if (std::exchange(locations_.had_checkpoints, false)) {
      log_.write(LogLevel::warning, concat(locations_.directories.front(),
                                           " holds checkpoints of an earlier run, but resume() was not called"));
    }
    bytes_ = plan.bytes * static_cast<std::uint64_t>(plan.shares);
    last_ = plan.summary;
    has_saved_ = is_busy_ = true;
    keeps_shares_ = !has_prescribed_names_;
    HeldShare share{.source = std::move(source),
                    .manifest = std::make_shared<CheckpointManifest>(std::move(manifest)),
                    .index = call.rank()};
    writer_->save(call, plan, std::move(share), began_);
  }

  void wait(const Call& call, bool includes_checks) {
    call.agree(call.name());
    is_busy_ = false;
    drain_together(call, includes_checks);
    is_busy_ = !includes_checks;
    if (!last_) return;
    const bool renews = std::exchange(resumed_with_scores_, false);  // another rank may have committed the best
    if (renews) writer_->renew_links();
    for (const fs::path& folder : stale_) writer_->discard(folder);
    if (call.any(!std::exchange(stale_, {}).empty() || renews)) drain_together(call, includes_checks);
  }

  /// A rank cannot tell another's failure from its slowness, so they keep in touch.
  void drain_together(const Call& call, bool includes_checks) {
    CheckpointWriter::Drain drain{.includes_checks = includes_checks};
    writer_->turn_to_newest(false);
    writer_->try_again();
    for (bool is_over = false; !is_over;) {
      const auto failure = failure_of([&] {
        is_over = writer_->has_drained(drain, Seconds(0.1));
        call.keep_in_touch(true);
      });
      const bool knew = writer_->knows_vital_safe();
      const auto [all_over, unsafe, none_failed] =
          call.group().minimum({is_over ? 1 : 0, knew ? 0 : 1, failure ? 0 : 1});
      if (unsafe == 0) writer_->note_vital_safe();
      if (none_failed == 0) call.agree(call.name(), unsafe == 0 && !knew ? std::nullopt : failure);
      is_over = all_over == 1;
    }
    writer_->end_drain(drain);
  }

  /// Sends a checkpoint that the first directory lacks and would keep, and frees scratch of any other.
  void settle(const Call& call, const CheckpointCandidate& candidate) {
    if (candidate.is_unsent) return send_again(call, candidate);
    for (const ShareCopy& copy : candidate.copies) {
      const fs::path& folder = copy.found.folder;
      if (copy.rank != call.rank()) continue;
      if (candidate.is_on_scratch() && (candidate.is_needed || candidate.is_partial())) {
        discard_when_safe(folder);  // another node may be sending this very folder, or have the other shares
      } else if (candidate.is_on_scratch() && is_checkpoint_name(folder.filename().native())) {
        writer_->discard(folder);
      } else if (candidate.damaged) {
        damaged_.insert(folder);
        writer_->mark_damaged(folder);
      }
    }
  }

  /// Under a new name: a damaged copy may have the old one.
  void send_again(const Call& call, const CheckpointCandidate& candidate) {
    std::vector<ShareCopy> copies = candidate.copies;
    std::ranges::stable_partition(copies, [](const ShareCopy& copy) { return copy.rank == copy.found.share; });
    std::vector<HeldShare> own;
    std::set<std::int64_t> have_senders;
    std::uint64_t largest = 0;
    for (const auto& [found, rank] : copies) {
      const bool may_go = candidate.is_on_scratch() && is_checkpoint_name(found.summary.name);  // no user renamed it
      const bool is_second = !found.problem.empty() || !have_senders.insert(found.share).second;
      largest = std::max(largest, found.bytes);
      if (rank == call.rank())
        own.push_back({std::make_shared<ShareSource>(found.folder), nullptr, is_second, may_go, found.share});
    }
    const bool is_safe = !candidate.is_in_shares();
    writer_->add(plan_for(call, candidate.found.summary, candidate.found.shares, largest), std::move(own),
                 is_safe ? std::optional(static_cast<std::size_t>(candidate.directory)) : std::nullopt);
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
        if (one.is_sound() && !damaged_.contains(one.folder)) sound.push_back(one.summary);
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
  bool has_prescribed_names_;
  bool keeps_shares_;  // a framework resumes from the directory
  CheckpointLocations locations_;
  std::shared_ptr<CheckpointWriter> writer_;
  std::optional<CheckpointSummary> last_;  // saved or resumed
  std::vector<fs::path> stale_;
  std::set<fs::path> damaged_;
  std::uint64_t bytes_ = 0;
  Clock::time_point began_;  // the last save
  bool has_saved_ = false;
  bool is_busy_ = false;
  bool has_rival_ = false;
  bool resumed_with_scores_ = false;  // on rank 0, until the next wait()
};

}  // namespace ddpnode::detail
