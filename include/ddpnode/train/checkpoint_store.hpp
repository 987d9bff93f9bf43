// The training thread's side of the Conveyor: it hands checkpoints over, watches for stalls and waits at the end.
#pragma once

#include <ddpnode/train/conveyor.hpp>
#include <ddpnode/train/preemption.hpp>

namespace ddpnode::detail {

/// Where a call waits, it runs `meanwhile()` many times a second. Needs neither MPI nor LibTorch.
class CheckpointStore {
 public:
  explicit CheckpointStore(StoreSettings settings) : shared_(std::make_shared<Conveyor>(std::move(settings))) {
    run_detached([shared = shared_] { shared->run_scratch_lane(); });
    for (std::size_t directory = 0; directory < shared_->settings.directories.size(); ++directory) {
      run_detached([shared = shared_, directory] { shared->run_directory_lane(directory); });
    }
  }
  CheckpointStore(const CheckpointStore&) = delete;
  CheckpointStore& operator=(const CheckpointStore&) = delete;
  /// Abandons what is under way.
  ~CheckpointStore() {
    change([](Conveyor& conveyor) {
      conveyor.stopped = true;
      for (Lane* lane : all_lanes(conveyor)) {
        if (lane->activity) lane->activity->cancel();
      }
    });
    write_log();
  }

  /// Gets memory ready in the background.
  void reserve(std::size_t bytes) const {
    run_detached([memory = shared_->memory, bytes] { memory->warm(bytes); });  // if it fails, so will save()
  }

  /// Waits while the last snapshot is being written, but not for a thread that stalls or fails.
  template <class Meanwhile>
  void wait_for_memory(Meanwhile meanwhile) const {
    wait_until(meanwhile, [&](Conveyor& conveyor) {
      const Backlog::Entry entry = conveyor.backlog.in_memory();
      if (!entry) return true;
      if (!entry->bypasses_scratch()) return false;
      for (std::size_t directory = 0; directory < conveyor.lanes.size(); ++directory) {
        const Lane& lane = conveyor.lanes[directory];
        if (!entry->safe_in.contains(directory) && !lane.is_pausing() && lane.stalled_for() < patience()) return false;
      }
      if (entry->summary.score && !entry->is_whole()) {
        conveyor.warn(conveyor.whereabouts(*entry), ". A newer one takes its place, whatever its score");
      }
      entry->memory.reset();
      return true;
    });
  }

  /// `fill(char*)` writes the `bytes` that the snapshot's offsets refer to. Call wait_for_memory() first.
  template <class Fill>
  void save(Snapshot snapshot, std::size_t bytes, Fill fill) const {
    const CheckpointManifest& manifest = snapshot.manifest;
    PendingCheckpoint pending{
        .summary = {new_checkpoint_name(manifest.step), manifest.step, manifest.time_us, manifest.score},
        .saved_at = Clock::now()};
    snapshot.memory = shared_->memory;
    snapshot.generation = shared_->memory->overwrite(bytes, fill);
    pending.memory = std::make_shared<Snapshot>(std::move(snapshot));
    add(std::move(pending));
  }

  void add(PendingCheckpoint pending) const {
    change([&](Conveyor& conveyor) { conveyor.backlog.add(std::move(pending)); });
  }

  /// Runs `work(Conveyor&)` under the lock.
  template <class Work>
  void change(Work work) const {
    const std::scoped_lock lock(shared_->mutex);
    work(*shared_);
    shared_->tidy();
  }

  [[nodiscard]] Seconds save_time(std::uint64_t bytes) const {
    const std::scoped_lock lock(shared_->mutex);
    return expected_save_time(shared_->save_times, bytes);
  }

  /// Waits until each directory has all that it should, has failed once more, or has stalled for the time-out.
  /// Throws if then the newest or the best checkpoint is in none of them.
  template <class Meanwhile>
  void drain(Meanwhile meanwhile) const {
    const auto start = Clock::now();
    change([](Conveyor& conveyor) {
      for (Lane& lane : conveyor.lanes) lane.pause = Seconds(0);
    });
    wait_until(meanwhile, [&](Conveyor& conveyor) {
      const Backlog::Entry at_risk = conveyor.backlog.at_risk();
      const Seconds timeout = std::min(conveyor.settings.stall_timeout, at_risk ? Seconds::max() : Seconds(30));
      if (conveyor.backlog.next_for_scratch()) return false;
      std::string problems;
      for (std::size_t directory = 0; directory < conveyor.lanes.size(); ++directory) {
        const Lane& lane = conveyor.lanes[directory];
        if (!lane.activity && !conveyor.backlog.next_for(directory)) continue;
        const bool failed = lane.failure && lane.failed_attempt >= start;
        if (!failed && std::min(lane.stalled_for(), since(start)) < timeout) return false;
        problems += "; " + (failed ? *lane.failure : lane.stall(conveyor.settings.log.host()));
      }
      const Lane& scratch = conveyor.scratch_lane;
      if ((scratch.activity || !conveyor.garbage.empty()) && scratch.stalled_for() < patience()) return false;
      if (at_risk) {
        fail(conveyor.whereabouts(*at_risk), problems,
             at_risk->folder.empty() ? ""
                                     : concat(". Copy that folder into ", conveyor.settings.directories.front(),
                                              ", or run again on that node"));
      }
      if (!problems.empty())
        conveyor.warn(conveyor.whereabouts(*conveyor.backlog.newest()), ", but not all is saved", problems);
      return true;
    });
  }

 private:
  static std::vector<Lane*> all_lanes(Conveyor& conveyor) {
    std::vector<Lane*> lanes{&conveyor.scratch_lane};
    for (Lane& lane : conveyor.lanes) lanes.push_back(&lane);
    return lanes;
  }

  /// How long training waits for a thread that makes no progress.
  [[nodiscard]] Seconds patience() const { return std::min(Seconds(10), shared_->settings.stall_timeout / 4); }

  template <class Meanwhile, class Done>
  void wait_until(Meanwhile meanwhile, Done done) const {
    std::unique_lock lock(shared_->mutex);
    while (!done(*shared_)) {
      shared_->changed.wait_for(lock, Seconds(0.02));
      lock.unlock();
      meanwhile();
      lock.lock();
    }
    lock.unlock();
    write_log();
  }

  void write_log() const {
    std::unique_lock lock(shared_->mutex);
    const auto records = std::exchange(shared_->unlogged, {});
    lock.unlock();
    for (const auto& [level, text] : records) shared_->settings.log.write(level, text);
  }

  void watch() const {
    Conveyor& conveyor = *shared_;
    const std::scoped_lock lock(conveyor.mutex);
    const std::string& host = conveyor.settings.log.host();
    for (Lane* lane : all_lanes(conveyor)) {
      if (!lane->activity) continue;
      lane->clock.watch(*lane->activity);
      if (!lane->clock.warning_is_due()) continue;
      const Backlog::Entry newest = conveyor.backlog.newest();
      conveyor.warn(lane->stall(host), newest ? "; meanwhile " + conveyor.whereabouts(*newest) : "");
    }
    const Backlog::Entry waiting = conveyor.backlog.next_for_scratch();
    if (waiting && conveyor.scratch_lane.stalled_for() >= patience()) {
      conveyor.bypass_scratch(*waiting, conveyor.scratch_lane.stall(host));
    }
  }

  std::shared_ptr<Conveyor> shared_;
  Ticker watcher_{Seconds(0.1), [this] {
                    watch();
                    write_log();
                  }};
};

}  // namespace ddpnode::detail
