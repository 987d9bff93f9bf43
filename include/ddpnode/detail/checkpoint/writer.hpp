// The threads that write checkpoints while training goes on: one to scratch, and one to each directory. None is
// ever joined or talks to other ranks, and they own all that they touch, so any of them may hang for good.
#pragma once

#include <bit>
#include <condition_variable>
#include <ddpnode/detail/checkpoint/arrival_note.hpp>
#include <ddpnode/detail/checkpoint/backlog.hpp>
#include <ddpnode/detail/checkpoint/best_link.hpp>
#include <ddpnode/detail/checkpoint/preemption.hpp>
#include <ddpnode/detail/checkpoint/scratch.hpp>
#include <ddpnode/detail/fs/grace.hpp>
#include <ddpnode/detail/report/trace.hpp>
#include <ddpnode/detail/stage_out/publish.hpp>

namespace ddpnode::detail {

struct WriterSettings {
  std::vector<fs::path> directories{};
  CheckpointScratch scratch{};
  Retention retention{};
  Seconds stall_timeout{};
  LogSink log;
};

/// The training thread gives the commands, and shares this object with the writing threads and with a watcher. One
/// lock guards all that changes, and nobody holds it during a file call or a log call.
class CheckpointWriter {
 public:
  /// Runs many times a second while a command waits.
  using Meanwhile = std::function<void()>;

  /// Starts the threads. Dropping the result abandons what is under way, and the last thread to end frees the object.
  static std::shared_ptr<CheckpointWriter> start(WriterSettings settings) {
    const std::shared_ptr<CheckpointWriter> writer(new CheckpointWriter(std::move(settings)));
    std::shared_ptr<CheckpointWriter> handle(writer.get(), [writer](CheckpointWriter*) { writer->stop(); });
    run_detached([writer] { writer->serve_scratch(); });
    for (std::size_t directory = 0; directory < writer->directories_.size(); ++directory) {
      run_detached([writer, directory] { writer->serve_directory(directory); });
    }
    writer->watcher_.emplace(Seconds(0.1), [watched = writer.get()] { watched->watch(); });
    writer->grace_.emplace(
        Grace::Sender{[writer] { return writer->unsafe(); }, [writer] { writer->drain([] {}, Grace::longest_stall); }});
    return handle;
  }

  /// Gets memory ready in the background.
  void reserve(std::size_t bytes) const {
    run_detached([memory = memory_, bytes] { memory->warm(bytes); });  // if it fails, so will save()
  }

  /// Copies `source` to memory. First waits while the last snapshot is being written, or a checkpoint that would have
  /// to give way on scratch is being drained, unless that stalls or fails.
  void save(const CheckpointManifest& manifest, const SnapshotSource& source, const Meanwhile& meanwhile) {
    wait_until([&] { return !is_draining(backlog_.threatened(false)) && try_to_free_memory(); }, meanwhile);
    const auto start = Clock::now();
    Snapshot snapshot{manifest, source.files, memory_, memory_->overwrite(source.bytes, source.copy_to)};
    add({.summary = {new_checkpoint_name(manifest.step), manifest.step, manifest.time_us, manifest.score},
         .memory = std::make_shared<Snapshot>(std::move(snapshot)),
         .saved_at = start});
    Grace::accept();
  }

  void add(PendingCheckpoint checkpoint) {
    const Lock lock(mutex_);
    backlog_.add(std::move(checkpoint));
    update();
  }

  /// Removes a checkpoint from scratch.
  void discard(const fs::path& folder) {
    const Lock lock(mutex_);
    backlog_.discard(folder);
    update();
  }

  /// For a job that is short of time: drains no older checkpoint but the best.
  void skip_older() {
    const Lock lock(mutex_);
    backlog_.keep_at_most(1);
    update();
  }

  /// Whether older checkpoints are removed from the directories, and the best one is linked. At first they are not.
  void allow_pruning(bool allowed) {
    const Lock lock(mutex_);
    may_prune_ = allowed;
  }

  /// Has each directory's link to the best checkpoint looked at again.
  void renew_links() {
    const Lock lock(mutex_);
    for (Worker& worker : directories_) worker.link_is_due = true;
    update();
  }

  /// In pruning, this checkpoint neither counts nor goes.
  void mark_damaged(const fs::path& folder) {
    const Lock lock(mutex_);
    damaged_.insert(folder);
  }

  [[nodiscard]] Seconds save_time(std::uint64_t bytes) const {
    const Lock lock(mutex_);
    return expected_save_time(save_times_, bytes);
  }

  /// Waits until each directory has all that it should, has failed once more, or has stalled for the time-out.
  /// Throws if then the newest or the best checkpoint is in none of them.
  void drain(const Meanwhile& meanwhile, Seconds longest_stall = Seconds::max()) {
    const auto start = Clock::now();
    Lock lock(mutex_);
    for (Worker& worker : directories_) worker.pause = Seconds(0);
    update();
    lock.unlock();
    wait_until([&] { return has_drained(start, longest_stall); }, meanwhile);
  }

 private:
  using Lock = std::unique_lock<std::mutex>;

  /// What one of the writing threads is up to.
  struct Worker {
    ActivityClock clock;
    std::shared_ptr<Activity> activity{};  ///< none while it rests
    std::optional<std::string> failure{};  ///< of the last attempt, which began at `failed_attempt`
    Clock::time_point failed_attempt{};
    Clock::time_point failed_at{};
    Seconds pause{0};  ///< from then until the next attempt
    std::optional<CheckpointSummary> newest_safe{};
    bool link_is_due = false;

    [[nodiscard]] bool is_pausing() const { return !activity && failure && since(failed_at) < pause; }
    [[nodiscard]] Seconds stalled_for() const { return activity ? clock.idle() : Seconds(0); }
  };

  explicit CheckpointWriter(WriterSettings settings) : settings_(std::move(settings)) {}

  // These take the lock themselves.

  void stop() {
    watcher_.reset();
    grace_.reset();
    Lock lock(mutex_);
    stopped_ = true;
    for (const Worker* worker : busy_workers()) worker->activity->cancel();
    update();
    unlock_and_log(lock);
  }

  [[nodiscard]] std::string unsafe() const {
    const Lock lock(mutex_);
    std::string text;
    for (const PendingHandle& one : backlog_.unsafe()) text += concat(text.empty() ? "" : "; ", whereabouts(*one));
    return text;
  }

  template <class Done>
  void wait_until(Done done, const Meanwhile& meanwhile) {
    Lock lock(mutex_);
    while (!done()) {
      changed_.wait_for(lock, Seconds(0.02));
      lock.unlock();
      meanwhile();
      lock.lock();
    }
    unlock_and_log(lock);
  }

  void watch() {
    Lock lock(mutex_);
    const PendingHandle newest = backlog_.newest();
    for (Worker* worker : busy_workers()) {
      worker->clock.watch(*worker->activity);
      if (worker->clock.warning_is_due()) warn(stall_of(*worker), newest ? "; meanwhile " + whereabouts(*newest) : "");
    }
    const PendingHandle waiting = backlog_.next_for_scratch();
    if (waiting && scratch_.stalled_for() >= longest_wait()) bypass_scratch(*waiting, stall_of(scratch_));
    unlock_and_log(lock);
  }

  void serve_scratch() {
    Lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] { return stopped_ || backlog_.has_discarded() || backlog_.next_for_scratch(); });
      if (stopped_) return;
      remove_discarded(lock);
      const PendingHandle entry = backlog_.next_for_scratch();
      if (!entry) continue;
      auto failure = write_to_scratch(lock, *entry);
      while (failure && !stopped_ && is_draining(backlog_.threatened(true))) changed_.wait_for(lock, Seconds(0.1));
      if (failure) update(true);
      if (failure && backlog_.has_discarded()) {
        remove_discarded(lock);
        failure = write_to_scratch(lock, *entry);
      }
      if (failure) bypass_scratch(*entry, *failure);
      update();
    }
  }

  void serve_directory(std::size_t directory) {
    const Worker& worker = directories_[directory];
    for (Lock lock(mutex_); !stopped_;) {
      if (const PendingHandle entry = worker.is_pausing() ? nullptr : backlog_.next_for(directory)) {
        write_to_directory(lock, directory, *entry);
      } else if (worker.link_is_due) {
        renew_link(lock, directory);
      } else {
        changed_.wait_for(lock, Seconds(worker.failure ? 0.2 : 3600));
      }
    }
  }

  // The rest is called with the lock held. Those that are given it let go of it for their file calls.

  /// Runs `work(Activity&)` without the lock, and returns what went wrong. Being superseded is no failure.
  std::optional<std::string> attempt(Lock& lock, Worker& worker, const std::function<void(Activity&)>& work) {
    if (stopped_) return std::nullopt;
    const auto activity = worker.activity = std::make_shared<Activity>();
    worker.clock = ActivityClock(settings_.stall_timeout);
    std::optional<std::string> failure;
    lock.unlock();
    try {
      work(*activity);
    } catch (const Superseded&) {  // NOLINT(bugprone-empty-catch)
    } catch (const std::exception& error) {
      failure = error.what();
    }
    lock.lock();
    worker.activity.reset();
    changed_.notify_all();
    return stopped_ ? std::nullopt : failure;
  }

  void remove_discarded(Lock& lock) {
    if (!backlog_.has_discarded()) return;
    const auto failure = attempt(lock, scratch_, [folders = backlog_.take_discarded()](Activity& activity) {
      for (const fs::path& folder : folders) {
        remove_checkpoint(folder, activity);
        ScratchFolder{folder.parent_path()}.remove_if_empty(activity);
      }
    });
    if (failure) warn(*failure);
  }

  std::optional<std::string> write_to_scratch(Lock& lock, PendingCheckpoint& checkpoint) {
    if (!checkpoint.memory) return std::nullopt;
    fs::path folder;
    auto failure = attempt(lock, scratch_, [&, snapshot = checkpoint.memory](Activity& activity) {
      const Span span("checkpoint", "write to scratch");
      const fs::path target = settings_.scratch.folder_for(snapshot->bytes(), activity) / checkpoint.summary.name;
      write_snapshot(*snapshot, target, nullptr, activity);
      folder = target;
    });
    if (folder.empty()) return failure;
    checkpoint.folder = folder;
    if (!checkpoint.memory) backlog_.release_folder(checkpoint);  // scratch took so long that it was bypassed
    return std::nullopt;
  }

  void write_to_directory(Lock& lock, std::size_t directory, PendingCheckpoint& checkpoint) {
    Worker& worker = directories_[directory];
    const fs::path target = settings_.directories[directory] / checkpoint.summary.name;
    const auto began = Clock::now();
    std::optional<std::string> damage;
    bool published = false;
    const bool notes_arrival = directory == 0 && directories_.size() > 1;
    ++checkpoint.readers;
    const auto failure = attempt(lock, worker, [&, copy = checkpoint](Activity& activity) {
      try {
        publish(copy, target, activity);
        if (notes_arrival) note_arrival(target.parent_path(), copy.summary, activity);
        published = true;
      } catch (const Damaged& error) {
        damage = error.what();
      }
    });
    --checkpoint.readers;
    if (published) {
      note_safe(directory, checkpoint, target);
      if (checkpoint.summary.score) renew_link(lock, directory);
      if (may_prune_) prune(lock, directory);
    } else if (damage) {
      warn(checkpoint.title(), " cannot be drained: ", *damage);
      backlog_.release_folder(checkpoint);
      checkpoint.lost_to = *damage;
    } else if (failure) {
      worker.failure = failure;
      worker.failed_attempt = began;
      worker.failed_at = Clock::now();
      worker.pause = std::clamp(2 * worker.pause, Seconds(1), Seconds(60));
      warn("cannot save to ", settings_.directories[directory], ": ", *failure, "; ", whereabouts(checkpoint),
           ". The next try is in ", human_seconds(worker.pause.count()));
    }
    update();
  }

  /// Needs no lock. Throws Damaged, rather than publish a copy that has gone bad.
  void publish(const PendingCheckpoint& checkpoint, const fs::path& target, Activity& activity) const {
    const Span span("checkpoint", "drain");
    const out::Settings sending{.replace = true,
                                .stall_timeout = settings_.stall_timeout,
                                .sweep = Sweep::never,  // open_directory() has swept
                                .is_save = true};
    if (checkpoint.has_folder()) {
      CheckpointReader(activity, settings_.log, settings_.stall_timeout).verify(checkpoint.folder);
      out::publish(activity, settings_.log, checkpoint.folder, target, sending);
      return;
    }
    SyncingWriter durable(activity, settings_.stall_timeout);
    const auto write = [&] { write_snapshot(*checkpoint.memory, target, &durable, activity); };
    out::with_retries(activity, settings_.log, sending.retries, write, [](const Error&) { return true; });
  }

  void note_safe(std::size_t directory, PendingCheckpoint& checkpoint, const fs::path& target) {
    Worker& worker = directories_[directory];
    worker.failure.reset();
    worker.pause = Seconds(0);
    if (!worker.newest_safe || is_newer(checkpoint.summary, *worker.newest_safe)) {
      worker.newest_safe = checkpoint.summary;
      if (checkpoint.safe_in.empty() && checkpoint.saved_at) save_times_.push_back(since(*checkpoint.saved_at));
      if (save_times_.size() > 5) save_times_.pop_front();
    }
    checkpoint.safe_in.insert(directory);
    unlogged_.emplace_back(LogLevel::info, concat(checkpoint.title(), " is safe in ", target));
    update();
  }

  void renew_link(Lock& lock, std::size_t directory) {
    Worker& worker = directories_[directory];
    worker.link_is_due = false;
    if (!may_prune_) return;
    std::optional<std::string> remark;
    const auto failure = attempt(lock, worker, [&, damaged = damaged_](Activity& activity) {
      CheckpointReader reader(activity, settings_.log, settings_.stall_timeout);
      remark = link_best(settings_.directories[directory], settings_.retention, damaged, reader);
    });
    if (failure) remark = "cannot link the best checkpoint: " + *failure;
    if (remark && remarks_made_.insert(*remark).second) warn(*remark);
  }

  void prune(Lock& lock, std::size_t directory) {
    Worker& worker = directories_[directory];
    std::vector<std::string> remarks;
    const auto failure = attempt(lock, worker, [&, safe = *worker.newest_safe, damaged = damaged_](Activity& activity) {
      CheckpointReader reader(activity, settings_.log, settings_.stall_timeout);
      remarks = prune_checkpoints(settings_.directories[directory], safe, settings_.retention, damaged, reader);
    });
    if (failure) warn("cannot remove older checkpoints: ", *failure);
    for (const std::string& remark : remarks) {
      if (remarks_made_.insert(remark).second) warn(remark);
    }
  }

  void bypass_scratch(PendingCheckpoint& checkpoint, const std::string& reason) {
    if (checkpoint.bypasses_scratch()) return;
    checkpoint.bypass_reason = reason;
    if (std::has_single_bit(++bypasses_)) {
      warn(checkpoint.title(), " goes from memory straight to ", settings_.directories.front(),
           ", as scratch fails: ", reason);
    }
    changed_.notify_all();
  }

  /// Whether a directory that neither stalls nor fails has yet to get one of these.
  [[nodiscard]] bool is_draining(const std::vector<PendingHandle>& entries) const {
    for (std::size_t directory = 0; directory < directories_.size(); ++directory) {
      const Worker& worker = directories_[directory];
      if (worker.is_pausing() || worker.stalled_for() >= longest_wait()) continue;
      if (std::ranges::any_of(entries, [&](const auto& one) { return !one->safe_in.contains(directory); })) return true;
    }
    return false;
  }

  /// False while the last snapshot is still needed by a thread that makes progress.
  bool try_to_free_memory() {
    const PendingHandle entry = backlog_.in_memory();
    if (!entry) return true;
    if (!entry->bypasses_scratch() || is_draining({entry})) return false;
    if ((entry->summary.score || settings_.retention.keep > 1) && !entry->is_whole())
      warn(whereabouts(*entry), ". A newer one takes its place, whatever its score");
    entry->memory.reset();
    return true;
  }

  /// Whether a drain() that began at `start` is over. Throws what that throws.
  bool has_drained(Clock::time_point start, Seconds longest_stall) {
    const bool is_removing = scratch_.activity || backlog_.has_discarded();
    if (backlog_.next_for_scratch() || (is_removing && scratch_.stalled_for() < longest_wait())) return false;
    const PendingHandle at_risk = backlog_.at_risk();
    const Seconds timeout = std::min(settings_.stall_timeout, at_risk ? longest_stall : Seconds(30));
    std::string problems;
    for (std::size_t directory = 0; directory < directories_.size(); ++directory) {
      const Worker& worker = directories_[directory];
      if (!worker.activity && !worker.link_is_due && !backlog_.next_for(directory)) continue;
      const bool failed = worker.failure && worker.failed_attempt >= start;
      if (!failed && std::min(worker.stalled_for(), since(start)) < timeout) return false;
      problems += "; " + (failed ? *worker.failure : stall_of(worker));
    }
    if (at_risk && at_risk->has_folder())
      problems += concat(". Copy that folder into ", settings_.directories.front(), ", or run again on that node");
    if (at_risk) fail(whereabouts(*at_risk), problems);
    if (problems.empty()) return true;
    const PendingHandle newest = backlog_.newest();  // none if only a link was to be renewed
    warn(newest ? whereabouts(*newest) + ", but " : "", "not all is saved", problems);
    return true;
  }

  /// Follows each change to the backlog.
  void update(bool short_of_space = false) {
    for (const PendingHandle& lost : backlog_.release_unneeded(short_of_space)) {
      warn(lost->title(), " is skipped: it has not reached ", settings_.directories.front(), ", and ",
           short_of_space ? "scratch is full" : "newer ones are waiting");
    }
    changed_.notify_all();
  }

  std::vector<Worker*> busy_workers() {
    std::vector<Worker*> workers{&scratch_};
    for (Worker& worker : directories_) workers.push_back(&worker);
    std::erase_if(workers, [](const Worker* worker) { return !worker->activity; });
    return workers;
  }

  /// How long training waits for a thread that makes no progress.
  [[nodiscard]] Seconds longest_wait() const { return std::min(Seconds(10), settings_.stall_timeout / 4); }

  [[nodiscard]] std::string stall_of(const Worker& worker) const {
    return worker.clock.describe(*worker.activity, settings_.log.host());
  }

  /// "the checkpoint of step 120 is only on scratch, in /tmp/... on node0"
  [[nodiscard]] std::string whereabouts(const PendingCheckpoint& one) const {
    if (!one.safe_in.empty()) return concat(one.title(), " is safe in ", settings_.directories[*one.safe_in.begin()]);
    if (!one.lost_to.empty()) return concat(one.title(), " is lost: ", one.lost_to);
    if (one.has_folder())
      return concat(one.title(), " is only on scratch, in ", one.folder, " on ", settings_.log.host());
    return concat(one.title(), " is only in memory", one.bypasses_scratch() ? ", as scratch fails: " : "",
                  one.bypass_reason);
  }

  /// The log may be on the file system that hangs, and training takes the lock at each step. So records wait for
  /// unlock_and_log().
  template <class... Parts>
  void warn(const Parts&... parts) {
    unlogged_.emplace_back(LogLevel::warning, concat(parts...));
  }

  void unlock_and_log(Lock& lock) {
    const auto records = std::exchange(unlogged_, {});
    lock.unlock();
    for (const auto& [level, text] : records) settings_.log.write(level, text);
  }

  const WriterSettings settings_;
  const std::shared_ptr<SnapshotMemory> memory_ = std::make_shared<SnapshotMemory>();
  std::optional<Ticker> watcher_;  // started and joined by the training thread
  std::optional<Grace> grace_;     // likewise; it shares this object until stop()

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  Backlog backlog_{settings_.directories.size(), settings_.retention};
  Worker scratch_{ActivityClock(settings_.stall_timeout)};
  std::vector<Worker> directories_{settings_.directories.size(), scratch_};
  std::set<fs::path> damaged_;
  std::deque<Seconds> save_times_;
  std::vector<std::pair<LogLevel, std::string>> unlogged_;
  std::set<std::string> remarks_made_;
  std::uint64_t bypasses_ = 0;
  bool may_prune_ = false;
  bool stopped_ = false;
};

}  // namespace ddpnode::detail
