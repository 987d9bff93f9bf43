// The store and the schedule of the C++ Checkpointer, for ddpnode.Checkpointer and the plug-ins.
#pragma once

#include <ddpnode/detail/checkpoint/store.hpp>

#include "arguments.hpp"
#include "checkpoint_bytes.hpp"

namespace ddpnode::detail {

/// Call it with the GIL. All but drain() and close() are collective. Those two may come from a signal handler or
/// another thread during any call, and wait for their turn.
class Checkpoints {
 public:
  /// The options are checked before the collective call, in which a wrong one would become a CollectiveError.
  Checkpoints(std::shared_ptr<JobContext> job, const std::vector<fs::path>& directories, const nb::kwargs& given)
      : job_(std::move(job)), timeout_(argument<std::optional<Seconds>>("stall_timeout", given["stall_timeout"])) {
    const auto is_for_plug_in = argument<bool>("is_for_plug_in", given["is_for_plug_in"]);
    const auto has_resumed = argument<bool>("has_resumed", given["has_resumed"]);
    const Retention retention{argument<int>("keep", given["keep"]),
                              argument<bool>("higher_is_better", given["higher_is_better"]),
                              argument<bool>("counts_best", given["counts_best"])};
    const auto every_steps = argument<std::int64_t>("every_steps", given["every_steps"]);
    const auto every = argument<std::optional<Seconds>>("every", given["every"]);
    const auto preemption = argument<bool>("preemption", given["preemption"]);
    check_store_arguments(directories, retention);
    const SaveSchedule checked(every_steps, every, false);
    collectively(*job_, "Checkpointer", timeout_, [&](const Call& all) {
      const auto background = [job = job_.get(), timeout = all.timeout(),
                               number = ++job_->background_calls](const auto& work) {
        run_call({*job, "the second copy of a checkpoint", timeout, Interruption(), number}, work);
      };
      all.agree(concat(all.name(), " with every_steps=", every_steps, preemption ? " and" : " and no", " preemption"),
                failure_of([&] { schedule_.emplace(every_steps, every, preemption); }));
      store_.emplace(all, StoreOptions{directories, retention, {}, background, is_for_plug_in, has_resumed});
    });
  }

  /// The step, the folder and the checkpoint, or None.
  nb::object resume() {
    wait(true);
    fs::path folder;
    Loaded loaded{job_, timeout_, nullptr};
    const auto step = call<std::optional<std::int64_t>>("Checkpointer.resume", [&](const Call& all) {
      all.agree(all.name());
      const auto found = store_->resume(all, [&](LoadedCheckpoint& checkpoint, const fs::path& from) {
        loaded.checkpoint = std::make_shared<LoadedCheckpoint>(std::move(checkpoint));
        folder = from;
      });
      if (found) schedule_->note_save(*found);
      return found;
    });
    if (!step) return nb::none();
    failure_.reset();
    return nb::make_tuple(*step, folder, std::move(loaded));
  }

  /// Sends nothing unless some rank has a reason to save that the others cannot know.
  bool due(std::int64_t step) {
    Heartbeats& beats = *job_->heartbeats;
    std::unique_lock turn(turn_, std::try_to_lock);
    if (!turn) fail("Checkpointer.due was cut short by close()");
    Group::Numbers reasons{};
    const auto failure = failure_of([&] {
      store_.value().check_for_rivals();
      reasons = schedule_->reasons_to_save(job_->topology.rank(), step, store_->save_time(job_->topology));
    });
    const bool is_sure = !failure && schedule_->is_surely_due(step);
    const auto [signal, seconds_left, regular] = reasons;
    using Wish = Meetings::Wish;
    const Wish wish = failure || std::min(signal, seconds_left) != SaveSchedule::none ? Wish::now
                      : regular != SaveSchedule::none && !is_sure                     ? Wish::soon
                                                                                      : Wish::none;
    turn.unlock();
    if (job_->topology.size() == 1 ? wish == Wish::none : !meets(beats, wish)) return is_sure;
    return call<bool>("Checkpointer.due", [&](const Call& all) {
      all.agree(concat(all.name(), " at step ", step), failure);
      return schedule_->is_due(all.group().minimum(reasons), step, all.topology(), all.log());
    });
  }

  /// Room for this rank's share of the files, each a name, a size and FileLayout::is_common. A failure to get it is
  /// this rank's alone, for save() to agree on.
  Snapshot snapshot(std::int64_t step, const std::vector<std::tuple<std::string, std::uint64_t, bool>>& files) {
    std::vector<FileLayout> layout;
    layout.reserve(files.size());
    for (const auto& [name, size, is_common] : files) layout.push_back({name, size, is_common});
    std::optional<Snapshot> made;
    const auto failure = call<std::optional<std::string>>("Checkpointer.save", [&](const Call& all) {
      agree_on_save(all, step);
      return failure_of([&] { made.emplace(store_->new_snapshot(all, layout)); });
    });
    if (!made) fail(failure.value_or(""));
    return std::move(*made);
  }

  /// `failure` says why there is no snapshot. Returns a message if the job must stop now.
  std::optional<std::string> save(std::int64_t step, std::optional<double> score, const Snapshot* snapshot,
                                  const std::optional<std::string>& failure) {
    return saving(step, [&](const Call& all) {
      all.agree(all.name(), failure);
      store_->save(all, step, score, *snapshot);
    });
  }

  /// See CheckpointStore::save_files(). Returns as save() does.
  std::optional<std::string> save_files(std::int64_t step, std::optional<double> score, const fs::path& folder,
                                        const Words& names) {
    return saving(step, [&](const Call& all) {
      agree_on_save(all, step);
      store_->save_files(all, step, score, folder, names);
    });
  }

  /// With `includes_checks`, also for the reading back and pruning that follow.
  void wait(bool includes_checks) {
    bool has_waited = false;
    try {
      call("Checkpointer.wait", [&](const Call& all) {
        const std::shared_ptr<void> note(nullptr, [&](void*) { has_waited = !store_->is_busy(); });
        includes_checks ? store_->finish(all) : store_->wait(all);
      });
    } catch (const Error& error) {
      if (has_waited) failure_ = error.what();
      throw;
    }
  }

  std::optional<fs::path> find(bool best) {
    wait(true);
    return call<std::optional<fs::path>>(best ? "Checkpointer.best" : "Checkpointer.newest", [&](const Call& all) {
      all.agree(all.name());
      return store_->find(all, best);
    });
  }

  /// Waits for what this rank has to write. Throws unless the newest and the best are safe.
  void drain() {
    try {
      call_alone([&](const Interruption& interruption) { store_->drain([&] { interruption.check(); }); });
    } catch (const Error& error) {
      failure_ = error.what();
      throw;
    }
  }

  /// drain(), and lets go of the directories. What has been waited for in vain gets only a last look.
  void close() {
    call_alone([&, earlier = failure_](const Interruption& interruption) {
      const auto failure = failure_of([&, start = Clock::now()] {
        store_->drain([&] {
          interruption.check();
          if (earlier && since(start) > Seconds(1)) fail(*earlier);
        });
      });
      store_->close();
      store_.reset();
      schedule_.reset();
      if (failure) fail(*failure);
    });
  }

 private:
  /// Whether all ranks now compare their reasons to save. A meeting serves each Checkpointer of the job in its turn.
  bool meets(Heartbeats& beats, Meetings::Wish wish) {
    const std::int64_t previous = std::exchange(last_call_, beats.meetings.begin_call(wish));
    const auto must_wait = [&] { return beats.meetings.must_wait() && !beats.has_rank_0_ended; };
    if (must_wait() || beats.breakage()) {
      call("Checkpointer.due", [&](const Call& all) {
        for (const Backoff backoff; must_wait(); backoff.pause()) all.group().check_peers();
      });
    }
    return beats.meetings.last_meeting() > previous;
  }

  void agree_on_save(const Call& all, std::int64_t step) {
    all.agree(concat(all.name(), " at step ", step), failure_of([&] { store_->check_before_save(step); }));
  }

  std::optional<std::string> saving(std::int64_t step, const std::function<void(const Call&)>& hand_over) {
    auto message = call<std::optional<std::string>>("Checkpointer.save", [&](const Call& all) {
      hand_over(all);
      auto stop = schedule_->after_save(all, step, store_->save_time(job_->topology));
      if (stop) store_->skip_older();
      return stop;
    });
    failure_.reset();
    return message;
  }

  template <class Result = void>
  Result call(const char* name, const auto& work) {
    return collectively(*job_, name, timeout_, [&](const Call& all) {
      const auto turn = take_turn([&] { all.keep_in_touch(true); });
      if (!store_) fail(name, " was cut short by close()");
      return work(all);
    });
  }

  /// Does nothing after close().
  void call_alone(const std::function<void(const Interruption&)>& work) {
    interruptibly([&](const Interruption& interruption) {
      const auto turn = take_turn([&] { interruption.check(); });
      if (store_) work(interruption);
    });
  }

  /// Only on a call's own thread, which goes on while a signal handler runs.
  std::unique_lock<std::timed_mutex> take_turn(const std::function<void()>& meanwhile) {
    std::unique_lock turn(turn_, std::defer_lock);
    while (!turn.try_lock_for(std::chrono::milliseconds(20))) meanwhile();
    return turn;
  }

  std::shared_ptr<JobContext> job_;
  std::optional<Seconds> timeout_;
  std::timed_mutex turn_;  // for the schedule and the store
  std::optional<SaveSchedule> schedule_;
  std::optional<CheckpointStore> store_;
  std::int64_t last_call_ = 0;          // of due(), as Meetings numbers it
  std::optional<std::string> failure_;  // of a wait since the last save; used with the GIL
};

}  // namespace ddpnode::detail
