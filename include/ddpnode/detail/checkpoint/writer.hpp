// Writes one rank's shares of checkpoints while training goes on: to scratch, to the next node, and to the directories.
#pragma once

#include <bit>
#include <ddpnode/detail/checkpoint/directory_steps.hpp>
#include <ddpnode/detail/checkpoint/second_copy.hpp>

namespace ddpnode::detail {

struct WriterSettings {
  std::vector<fs::path> directories{};
  CheckpointScratch scratch{};
  Retention retention{};
  Seconds stall_timeout{};
  LogSink log;
  bool speaks_for_job = true;    ///< so it logs what all ranks know
  BackgroundCalls background{};  ///< without it, the ranks exchange their shares before a save returns
};

/// The training thread gives the commands. Make it with SendQueue::open().
class CheckpointWriter final : public DirectorySteps {
 public:
  /// Runs many times a second while a command waits.
  using Meanwhile = std::function<void()>;

  explicit CheckpointWriter(WriterSettings settings)
      : DirectorySteps(settings.directories, settings.retention, settings.log, settings.stall_timeout,
                       settings.speaks_for_job),
        scratch_(std::move(settings.scratch)),
        background_(std::move(settings.background)) {}

  /// Gets memory ready in the background, unless the writer has gone by then.
  void reserve(const std::vector<CheckpointFile>& share) const {
    if (failure_of([&] { memory_->reserve(Snapshot::memory_for(share)); })) return;  // then so will a save
    run_detached([wanted = std::weak_ptr(memory_)] {
      for (auto memory = wanted.lock(); memory && memory->warm_more(); memory = wanted.lock()) {
        memory.reset();
        ::sched_yield();
      }
    });
  }

  /// Waits while the last snapshot is needed, or a checkpoint that would have to give way on scratch is being sent,
  /// unless that stalls or fails.
  void make_room(const Meanwhile& meanwhile) {
    Lock lock(mutex_);
    wait_until(lock, [&] { return !is_sending(backlog_.threatened(false)) && try_to_free_memory(); }, meanwhile);
  }

  /// After make_room().
  [[nodiscard]] Snapshot new_snapshot(std::vector<CheckpointFile> share) const { return {std::move(share), memory_}; }

  /// Takes this rank's share of a new checkpoint, whose manifest lacks the checksums if it is in memory. Collective.
  void save(const Call& call, const CheckpointPlan& plan, HeldShare share, Clock::time_point began) {
    const Storing storing = share.source->snapshot ? Storing::summing : Storing::exchanging;
    Lock lock(mutex_);
    const PendingHandle one = newest_ =
        backlog_.add({.plan = plan, .shares = {std::move(share)}, .storing = storing, .saved_at = began});
    update();
    if (!background_) {
      wait_until(lock, [&] { return one->storing == Storing::exchanging; }, [&] { call.keep_in_touch(true); });
      lock.unlock();
      const std::shared_ptr<void> at_end(nullptr, [&](void*) { end_exchange(one); });
      exchange(call, one);
    } else {
      lock.unlock();
    }
    Grace::accept();
  }

  /// Takes a checkpoint that an earlier job has left unsent, with the shares that this rank holds. All ranks must.
  void add(const CheckpointPlan& plan, std::vector<HeldShare> shares, std::optional<std::size_t> safe_in) {
    const Lock lock(mutex_);
    const PendingHandle one = backlog_.add({.plan = plan, .shares = std::move(shares), .is_whole = true});
    if (safe_in) one->progress[*safe_in].stage = Stage::done;
    one->is_known_safe = safe_in.has_value();
    update();
  }

  /// Removes a folder from scratch.
  void discard(const fs::path& folder) {
    const Lock lock(mutex_);
    backlog_.release(folder);
    update();
  }

  /// Before a wait of all ranks, which must all call it. A job that `is_hurried` sends no older one but the best.
  void turn_to_newest(bool is_hurried) {
    const Lock lock(mutex_);
    is_hurried_ = is_hurried_ || is_hurried;
    warn_of_skipped(backlog_.turn_to_newest(is_hurried));
    update();
  }

  /// A wait until each directory has all that it should, has failed once more, or has stalled for the time-out.
  struct Drain {
    bool includes_checks = true;  ///< also for the reading back and pruning that follow
    Seconds longest_stall = Seconds::max();
    Clock::time_point start = Clock::now();
    std::string problems{};  ///< at the end: what has not been done
  };

  /// Ends the pauses between tries. Call it when a Drain begins.
  void try_again() {
    const Lock lock(mutex_);
    for (Directory& directory : directories_) directory.lane.pause = Seconds(0);
    update();
  }

  /// Whether the wait is over, after up to `time`. Throws if then the newest or the best checkpoint is not safe.
  bool has_drained(Drain& drain, Seconds time) {
    Lock lock(mutex_);
    bool is_over = false;
    wait_until(lock, [&, start = Clock::now()] { return (is_over = is_drained(drain)) || since(start) >= time; });
    return is_over;
  }

  /// Warns of what a wait has left undone.
  void end_drain(const Drain& drain) {
    if (drain.problems.empty()) return;
    Lock lock(mutex_);
    const std::string newest = held_up_by(scratch_lane_);
    lock.unlock();
    log_.write(LogLevel::warning, concat(newest, newest.empty() ? "" : ", but ", "not all is saved", drain.problems));
  }

  /// The whole wait, on this rank alone.
  void drain(const Meanwhile& meanwhile, Drain drain) {
    try_again();
    while (!has_drained(drain, Seconds(0.02))) meanwhile();
    end_drain(drain);
  }

  /// Whether this rank knows the newest and the best checkpoint to be safe, and a way to tell it.
  [[nodiscard]] bool knows_vital_safe() const {
    const Lock lock(mutex_);
    return !backlog_.at_risk();
  }
  void note_vital_safe() {
    const Lock lock(mutex_);
    for (const PendingHandle& one : backlog_.vital()) one->is_known_safe = true;
  }

  /// Waits until this rank talks to no other in the background, and lets go of what it would need for that.
  void leave_job() {
    Lock lock(mutex_);
    wait_until(lock, [&] { return !background_ || !newest_ || newest_->storing == Storing::over; });
    const BackgroundCalls calls = std::exchange(background_, nullptr);
    lock.unlock();
  }

 private:
  using Storing = PendingCheckpoint::Storing;

  void finish() override {
    Lock lock(mutex_);
    is_hurried_ = true;
    lock.unlock();
    drain([] {}, {.includes_checks = false, .longest_stall = Grace::longest_stall});
  }

  /// Sends the share to the next node, and agrees with all ranks on how things stand. Without the lock.
  void exchange(const Call& call, const PendingHandle& one) {
    const Span span("checkpoint", "second copy");
    Lock lock(mutex_);
    const HeldShare own = one->shares.front();
    const CheckpointScratch scratch =
        scratch_lane_.stalled_for() < hang_timeout() ? scratch_ : CheckpointScratch(stall_of(scratch_lane_));
    lock.unlock();
    const std::vector<SecondCopy> copies = ShareExchange(call, scratch, hang_timeout()).run(*own.source, *own.manifest);
    lock.lock();
    for (const auto& [index, folder, failure] : copies) {
      if (failure.empty()) {
        one->shares.push_back(
            {.source = std::make_shared<ShareSource>(folder), .is_second_copy = true, .index = index});
      } else if (std::has_single_bit(++missed_copies_)) {
        note(LogLevel::warning, "share ", index, " of ", one->title(), " has no second copy: ", failure);
      }
    }
    const auto is_failing = [&](std::size_t directory) { return !directories_[directory].lane.failure.empty(); };
    const std::string report = to_wire(backlog_.report(*one, is_failing));
    lock.unlock();
    std::vector<Backlog::Report> reports;
    for (const std::string& bytes : call.all_gather(report))
      reports.push_back(WireReader(bytes).get<Backlog::Report>());
    lock.lock();
    warn_of_skipped(backlog_.agree(*one, reports));
  }

  void end_exchange(const PendingHandle& one) {
    const Lock lock(mutex_);
    one->storing = Storing::over;
    update();
  }

  // The rest is called with the lock held.

  void start_next() override {
    backlog_.release_unneeded();
    start_next_for_newest();
    for (std::size_t directory = 0; directory < directories_.size(); ++directory) start_next_in(directory);
    if (!scratch_lane_.activity && backlog_.has_released()) clear_scratch();
  }

  void start_next_for_newest() {
    const PendingHandle one = newest_;
    if (!one) return;
    if (one->storing == Storing::writing && scratch_lane_.stalled_for() >= hang_timeout())
      bypass_scratch(*one, stall_of(scratch_lane_));
    if (one->storing == Storing::writing && !scratch_lane_.activity && !backlog_.has_released()) {
      if (!is_short_of_space_ || !is_sending(backlog_.threatened(true))) write_to_scratch(one);
    }
    if (!snapshot_lane_.is_free()) return;
    if (one->storing == Storing::summing) sum_up(one);
    if (one->storing != Storing::exchanging || !background_) return;
    const auto work = [this, one](Activity&) { background_([&](const Call& call) { exchange(call, one); }); };
    start(snapshot_lane_, work, [this, one](const Failure& failure) {
      if (failure) note(LogLevel::warning, one->title(), " may have no second copy: ", *failure);
      one->storing = Storing::over;
    });
  }

  void sum_up(const PendingHandle& one) {
    const auto summed = std::make_shared<CheckpointManifest>();
    const auto work = [this, summed, own = one->shares.front()](Activity& activity) {
      CheckpointReader reader(activity, log_, timeout_);
      *summed = ShareReader(*own.source, *own.manifest, reader).with_checksums();
    };
    start(snapshot_lane_, work, [this, one, summed](const Failure& failure) {
      if (failure) return snapshot_lane_.note_failure(*failure);
      one->shares.front().manifest = summed;
      one->storing = Storing::writing;
      is_short_of_space_ = false;
    });
  }

  /// After a first failure it makes room: older checkpoints are sent if they can be, and else given up.
  void write_to_scratch(const PendingHandle& one) {
    if (is_short_of_space_) {
      for (const PendingHandle& older : backlog_.threatened(true)) {
        older->lost_to = "scratch is full";
        if (!older->is_known_safe) warn_of_skipped(*older, older->lost_to);
      }
      backlog_.release_unneeded();
      if (backlog_.has_released()) return;
    }
    const auto folder = std::make_shared<fs::path>();
    const auto work = [this, folder, own = one->shares.front(), makes_room = is_short_of_space_](Activity& activity) {
      const Span span("checkpoint", "write to scratch");
      if (makes_room) scratch_.remove_kept(activity);
      const CheckpointManifest& manifest = *own.manifest;
      CheckpointReader reader(activity, log_, timeout_);
      ShareReader source(*own.source, manifest, reader);
      ShareFolder copy(scratch_.folder_for(manifest.bytes(), activity), manifest.step, activity);
      *folder = copy.or_remove(activity, [&] {
        for (const ShareChunk& chunk : chunks_of(manifest)) copy.write(manifest, chunk, source.read(chunk), activity);
        return copy.publish(manifest, activity);
      });
    };
    start(scratch_lane_, work, [this, one, folder](const Failure& failure) {
      if (one->storing != Storing::writing) {  // scratch took so long that it was bypassed
        if (!failure) backlog_.release(*folder);
      } else if (!failure) {
        one->shares.front().source->set_folder(*folder);
        one->storing = Storing::exchanging;
      } else if (std::exchange(is_short_of_space_, true)) {
        bypass_scratch(*one, *failure);
      }
    });
  }

  void clear_scratch() {
    const auto work = [released = backlog_.take_released()](Activity& activity) {
      for (const auto& [folder, name] : released) {
        if (name.empty() || failure_of([&] { keep_share(folder, name, activity); }))
          remove_checkpoint(folder, activity);
      }
    };
    start(scratch_lane_, work, [this](const Failure& failure) {
      if (failure) note(LogLevel::warning, *failure);
    });
  }

  void bypass_scratch(PendingCheckpoint& one, const std::string& reason) {
    one.bypass_reason = reason;
    one.storing = Storing::exchanging;
    if (std::has_single_bit(++bypasses_)) {
      note(LogLevel::warning, one.title(), " goes from memory straight to ", directories_.front().path,
           ", as scratch fails: ", reason);
    }
  }

  /// Whether a directory that neither stalls nor fails has yet to get one of these, or to read it back.
  [[nodiscard]] bool is_sending(const std::vector<PendingHandle>& entries) const {
    for (std::size_t directory = 0; directory < directories_.size(); ++directory) {
      if (directories_[directory].lane.is_pausing() || stalled_for(directory) >= hang_timeout()) continue;
      const auto is_open = [&](const PendingHandle& one) {
        return one->is_open_in(directory) && one->progress[directory].stage != Stage::awaiting_checks;
      };
      if (std::ranges::any_of(entries, is_open)) return true;
    }
    return false;
  }

  /// False while the last snapshot is still needed by a thread that makes progress.
  bool try_to_free_memory() {
    if (!newest_) return true;
    if (newest_->storing != Storing::over) return false;
    if (newest_->bypass_reason.empty() || !newest_->is_to_be_sent()) return true;
    if (is_sending({newest_})) return false;
    const auto is_written = [](const SendProgress& at) { return at.stage != Stage::writing; };
    if (newest_->is_known_safe || std::ranges::any_of(newest_->progress, is_written)) return true;
    if (newest_->summary().score || retention_.keep > 1)
      note(LogLevel::warning, whereabouts(*newest_), ". A newer one takes its place, whatever its score");
    newest_->lost_to = "a newer checkpoint has taken its place in memory";
    return true;
  }

  bool is_drained(Drain& drain) const {
    const PendingHandle at_risk = backlog_.at_risk();
    // In the grace time a peer may be dead, so its exchange never ends.
    const Storing enough = drain.longest_stall == Seconds::max() ? Storing::over : Storing::exchanging;
    if (newest_ && newest_->storing < enough) return false;
    const Seconds timeout = std::min(timeout_, at_risk ? drain.longest_stall : Seconds(30));
    std::string problems;
    for (std::size_t directory = 0; directory < directories_.size(); ++directory) {
      const Lane& lane = directories_[directory].lane;
      const auto is_open = [&](const PendingCheckpoint& one) {
        // The checks of a small checkpoint take no longer than a look.
        const bool is_quick = !one.progress[directory].is_safe() || one.plan.bytes <= smallest_piece;
        return one.is_open_in(directory) && (drain.includes_checks || is_quick);
      };
      if (!directories_[directory].link_is_due && !backlog_.first(is_open)) continue;
      const bool has_failed = lane.is_pausing() && lane.began >= drain.start && lane.failure != started_over;
      if (!has_failed && std::min(stalled_for(directory), since(drain.start)) < timeout) return false;
      problems += "; " + (has_failed ? lane.failure : stall_in(directory));
    }
    const bool is_clearing = scratch_lane_.activity || backlog_.has_released();
    if (is_clearing && scratch_lane_.stalled_for() < hang_timeout()) return false;
    if (at_risk && at_risk->lost_to.empty() && !at_risk->folder().empty()) {
      const fs::path& directory = directories_.front().path;
      problems += at_risk->plan.shares == 1
                      ? concat(". Copy that folder into ", directory, ", or run again on that node")
                      : concat(". Run again on these nodes, or copy each node's folders of that step into ", directory);
    }
    if (at_risk) fail(whereabouts(*at_risk), problems);
    drain.problems = problems;
    return true;
  }

  [[nodiscard]] std::string unsafe() const override {
    std::string text;
    for (const PendingHandle& one : backlog_.entries()) {
      if (one->is_to_be_sent() && !one->is_known_safe) text += concat(text.empty() ? "" : "; ", whereabouts(*one));
    }
    return text;
  }

  [[nodiscard]] std::string held_up_by(const Lane&) const override {
    return backlog_.entries().empty() ? "" : whereabouts(*backlog_.entries().front());
  }

  const CheckpointScratch scratch_;
  const std::shared_ptr<SnapshotMemory> memory_ = std::make_shared<SnapshotMemory>();
  BackgroundCalls background_;  // changes only while the snapshot's lane rests
  PendingHandle newest_;        // of this job's own saves
  Lane snapshot_lane_{ActivityClock(timeout_)};
  Lane scratch_lane_{ActivityClock(timeout_)};
  bool is_short_of_space_ = false;  // for the newest
  std::uint64_t bypasses_ = 0;
  std::uint64_t missed_copies_ = 0;
};

}  // namespace ddpnode::detail
