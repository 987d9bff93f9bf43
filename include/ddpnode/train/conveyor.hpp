// The threads that move checkpoints while training goes on: one to scratch, and one to each directory. None is
// ever joined or calls MPI, and they own all that they touch, so any of them may hang for good.
#pragma once

#include <bit>
#include <condition_variable>
#include <ddpnode/base/trace.hpp>
#include <ddpnode/storage/out/publish.hpp>
#include <ddpnode/train/backlog.hpp>
#include <ddpnode/train/checkpoint_scratch.hpp>
#include <deque>

namespace ddpnode::detail {

struct StoreSettings {
  std::vector<fs::path> directories{};
  Retention retention{};
  Seconds stall_timeout{};
  LogSink log;
  CheckpointScratch scratch{};
  bool prunes = false;  ///< only one rank does
};

/// What one of the threads is up to.
struct Lane {
  explicit Lane(Seconds timeout) : clock(timeout) {}

  std::shared_ptr<Activity> activity;  ///< none while it rests
  ActivityClock clock;
  Clock::time_point began;
  std::optional<std::string> failure;  ///< of the last attempt, which began at `failed_attempt`
  Clock::time_point failed_attempt;
  Clock::time_point failed_at;
  Seconds pause{0};  ///< from then until the next attempt

  [[nodiscard]] bool is_pausing() const { return !activity && failure && since(failed_at) < pause; }
  [[nodiscard]] Seconds stalled_for() const { return activity ? clock.idle() : Seconds(0); }

  [[nodiscard]] std::string stall(const std::string& host) const { return clock.describe(*activity, host); }
};

/// What the threads share. Hold `mutex` for all but `settings` and `memory`.
class Conveyor {
 public:
  explicit Conveyor(StoreSettings store_settings) : settings(std::move(store_settings)) {}

  /// Call this after any change.
  void tidy(bool short_of_space = false) {
    for (fs::path& folder : backlog.collect(short_of_space)) garbage.push_back(std::move(folder));
    changed.notify_all();
  }

  void run_scratch_lane() {
    Lock lock(mutex);
    while (true) {
      changed.wait(lock, [&] { return stopped || !garbage.empty() || backlog.next_for_scratch(); });
      if (stopped) return;
      remove_garbage(lock);
      const Backlog::Entry entry = backlog.next_for_scratch();
      if (!entry) continue;
      auto failure = write_to_scratch(lock, entry);
      if (failure) tidy(true);
      if (failure && !garbage.empty()) {
        remove_garbage(lock);
        failure = write_to_scratch(lock, entry);
      }
      if (failure) bypass_scratch(*entry, *failure);
      tidy();
    }
  }

  void run_directory_lane(std::size_t directory) {
    Lane& lane = lanes[directory];
    for (Lock lock(mutex); !stopped;) {
      if (const Backlog::Entry entry = lane.is_pausing() ? nullptr : backlog.next_for(directory)) {
        drain(lock, directory, entry);
      } else {
        changed.wait_for(lock, Seconds(lane.failure ? 0.2 : 3600));
      }
    }
  }

  void bypass_scratch(PendingCheckpoint& checkpoint, const std::string& reason) {
    if (checkpoint.bypasses_scratch()) return;
    checkpoint.bypass_reason = reason;
    if (std::has_single_bit(++bypasses_)) {
      warn("the checkpoint of step ", checkpoint.summary.step, " goes from memory straight to ",
           settings.directories.front(), ", as scratch fails: ", reason);
    }
    changed.notify_all();
  }

  /// "the checkpoint of step 120 is only in /tmp/... on node0"
  [[nodiscard]] std::string whereabouts(const PendingCheckpoint& checkpoint) const {
    const std::string name = concat("the checkpoint of step ", checkpoint.summary.step);
    if (!checkpoint.safe_in.empty())
      return concat(name, " is safe in ", settings.directories[*checkpoint.safe_in.begin()]);
    if (!checkpoint.lost_to.empty()) return concat(name, " is lost: ", checkpoint.lost_to);
    if (checkpoint.folder.empty()) {
      return concat(name, " is only in memory", checkpoint.bypasses_scratch() ? ", as scratch fails: " : "",
                    checkpoint.bypass_reason);
    }
    return concat(name, " is only on scratch, in ", checkpoint.folder, " on ", settings.log.host());
  }

  template <class... Parts>
  void warn(const Parts&... parts) {
    unlogged.emplace_back(LogLevel::warning, concat(parts...));
  }

  const StoreSettings settings;
  const std::shared_ptr<SnapshotMemory> memory = std::make_shared<SnapshotMemory>();
  std::mutex mutex;
  std::condition_variable changed;
  Backlog backlog{settings.directories.size(), settings.retention};
  Lane scratch_lane{settings.stall_timeout};
  std::vector<Lane> lanes{settings.directories.size(), scratch_lane};
  std::vector<fs::path> garbage;
  std::set<fs::path> damaged;
  std::deque<Seconds> save_times;
  /// The log may be on the file system that hangs, and training takes `mutex` at each step. So records wait here
  /// for the CheckpointStore, which writes them without it.
  std::vector<std::pair<LogLevel, std::string>> unlogged;
  bool may_prune = settings.prunes;
  bool stopped = false;

 private:
  using Lock = std::unique_lock<std::mutex>;

  /// Runs `work(Activity&)` without the lock, and returns what went wrong. Being superseded is no failure.
  template <class Work>
  std::optional<std::string> attempt(Lock& lock, Lane& lane, const Work& work) {
    if (stopped) return std::nullopt;
    const auto activity = lane.activity = std::make_shared<Activity>();
    lane.clock = ActivityClock(settings.stall_timeout);
    lane.began = Clock::now();
    std::optional<std::string> failure;
    lock.unlock();
    try {
      work(*activity);
    } catch (const Superseded&) {  // NOLINT(bugprone-empty-catch)
    } catch (const std::exception& error) {
      failure = error.what();
    }
    lock.lock();
    lane.activity.reset();
    changed.notify_all();
    return stopped ? std::nullopt : failure;
  }

  void remove_garbage(Lock& lock) {
    if (garbage.empty()) return;
    const auto failure = attempt(lock, scratch_lane, [folders = std::exchange(garbage, {})](Activity& activity) {
      for (const fs::path& folder : folders) {
        remove_checkpoint(folder, activity);
        ScratchFolder{folder.parent_path()}.remove_if_empty(activity);
      }
    });
    if (failure) warn(*failure);
  }

  std::optional<std::string> write_to_scratch(Lock& lock, const Backlog::Entry& entry) {
    if (!entry->memory) return std::nullopt;
    fs::path written;
    auto failure = attempt(lock, scratch_lane, [&, snapshot = entry->memory](Activity& activity) {
      const Span span("checkpoint", "write to scratch");
      const fs::path folder = settings.scratch.folder_for(snapshot->bytes(), activity) / entry->summary.name;
      write_snapshot(*snapshot, folder, nullptr, activity);
      written = folder;
    });
    if (written.empty()) return failure;
    if (entry->memory) {
      entry->folder = written;
    } else {
      garbage.push_back(written);  // scratch took so long that it was bypassed
    }
    return std::nullopt;
  }

  void drain(Lock& lock, std::size_t directory, const Backlog::Entry& entry) {
    Lane& lane = lanes[directory];
    const fs::path target = settings.directories[directory] / entry->summary.name;
    const fs::path source = entry->folder;
    std::optional<std::string> damage;
    bool published = false;
    ++entry->readers;
    const auto failure = attempt(lock, lane, [&, snapshot = entry->memory](Activity& activity) {
      const Span span("checkpoint", "drain");
      const out::Settings patience{.replace = true,
                                   .stall_timeout = settings.stall_timeout,
                                   .sweep = out::Sweep::never};  // see open_directory()
      if (source.empty()) {
        out::SyncingWriter durable(activity, settings.stall_timeout);
        out::with_retries(
            activity, settings.log, patience.retries, [&] { write_snapshot(*snapshot, target, &durable, activity); },
            [](const Error&) { return true; });
      } else {
        try {
          CheckpointReader(activity, settings.log, settings.stall_timeout).verify(source);
        } catch (const Damaged& error) {
          damage = error.what();
          return;
        }
        out::publish(activity, settings.log, source, target, patience);
      }
      published = true;
    });
    --entry->readers;
    if (published) {
      note_safe(directory, *entry, target);
      prune(lock, directory);
    } else if (damage) {
      lose(*entry, *damage);
    } else if (failure) {
      lane.failure = failure;
      lane.failed_attempt = lane.began;
      lane.failed_at = Clock::now();
      lane.pause = std::clamp(2 * lane.pause, Seconds(1), Seconds(60));
      warn("cannot save to ", settings.directories[directory], ": ", *failure, "; ", whereabouts(*entry),
           ". The next try is in ", human_seconds(lane.pause.count()));
    }
    tidy();
  }

  void note_safe(std::size_t directory, PendingCheckpoint& checkpoint, const fs::path& target) {
    lanes[directory].failure.reset();
    lanes[directory].pause = Seconds(0);
    if (auto& newest = newest_safe_[directory]; !newest || is_newer(checkpoint.summary, *newest)) {
      newest = checkpoint.summary;
      if (checkpoint.safe_in.empty() && checkpoint.saved_at) save_times.push_back(since(*checkpoint.saved_at));
      if (save_times.size() > 5) save_times.pop_front();
    }
    checkpoint.safe_in.insert(directory);
    unlogged.emplace_back(LogLevel::info,
                          concat("the checkpoint of step ", checkpoint.summary.step, " is safe in ", target));
    tidy();
  }

  void prune(Lock& lock, std::size_t directory) {
    if (!may_prune) return;
    std::vector<std::string> remarks;
    const auto failure =
        attempt(lock, lanes[directory], [&, safe = *newest_safe_[directory], skip = damaged](Activity& activity) {
          CheckpointReader reader(activity, settings.log, settings.stall_timeout);
          remarks = prune_checkpoints(settings.directories[directory], safe, settings.retention, skip, reader);
        });
    if (failure) warn("cannot remove older checkpoints: ", *failure);
    for (const std::string& remark : remarks) {
      if (remarks_made_.insert(remark).second) warn(remark);
    }
  }

  void lose(PendingCheckpoint& checkpoint, const std::string& reason) {
    warn("the checkpoint of step ", checkpoint.summary.step, " cannot be drained: ", reason);
    if (checkpoint.on_scratch && !checkpoint.folder.empty()) garbage.push_back(checkpoint.folder);
    checkpoint.folder.clear();
    checkpoint.lost_to = reason;
  }

  std::vector<std::optional<CheckpointSummary>> newest_safe_{settings.directories.size()};
  std::set<std::string> remarks_made_;
  std::uint64_t bypasses_ = 0;
};

}  // namespace ddpnode::detail
