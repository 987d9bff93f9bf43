// ddpnode.Checkpointer, for state that Python has serialised: the store and the schedule of the C++ Checkpointer.
#pragma once

#include <ddpnode/detail/checkpoint/save_schedule.hpp>
#include <ddpnode/detail/checkpoint/store.hpp>

#include "arguments.hpp"
#include "gloo_group.hpp"

namespace ddpnode::detail {

/// Call it with the GIL. All but drain() and close() are collective. Those two may come from a signal handler or
/// another thread during any call, and wait for their turn.
class Checkpoints {
 public:
  static constexpr const char* file_name = "state.pt";

  /// The options are checked before the collective call, in which a wrong one would become a CollectiveError.
  Checkpoints(std::shared_ptr<JobContext> job, const std::vector<fs::path>& directories, const nb::kwargs& given)
      : job_(std::move(job)), timeout_(argument<std::optional<Seconds>>("stall_timeout", given["stall_timeout"])) {
    const Retention retention{argument<int>("keep", given["keep"]),
                              argument<bool>("higher_is_better", given["higher_is_better"])};
    const auto every_steps = argument<std::int64_t>("every_steps", given["every_steps"]);
    const auto every = argument<std::optional<Seconds>>("every", given["every"]);
    const auto preemption = argument<bool>("preemption", given["preemption"]);
    check_store_arguments(directories, retention);
    const SaveSchedule checked(every_steps, every, false);
    collectively(*job_, "Checkpointer", timeout_, [&](const Call& all) {
      all.together([&] { schedule_.emplace(every_steps, every, preemption); });
      store_.emplace(all, directories, retention, fs::path());
    });
  }

  /// The step, the file and its bytes, or None.
  nb::object resume() {
    wait();
    std::optional<std::int64_t> step;
    std::string file, state;
    call("Checkpointer.resume", [&](const Call& all) {
      all.agree(all.name());
      step = store_->resume(all, [&](int root, LoadedCheckpoint loaded, const fs::path& folder) {
        all.together([&] {
          if (all.rank() != root || loaded.files.contains(file_name)) return;
          fail(folder, " has no ", file_name, ", so it was not saved from Python. Read its safetensors files instead");
        });
        file = all.broadcast(folder / file_name, root);
        state = all.broadcast(std::move(loaded.files[file_name]), root);
      });
      if (step) schedule_->note_save(*step);
    });
    if (!step) return nb::none();
    failure_.reset();
    return nb::make_tuple(*step, fs::path(file), bytes_to_python(state));
  }

  bool due(std::int64_t step) {
    return call<bool>("Checkpointer.due", [&](const Call& all) {
      Group::Numbers reasons{};
      const auto failure = failure_of([&] {
        store_->check_for_rivals();
        reasons = schedule_->reasons_to_save(all.rank(), step, save_time(all));
      });
      all.agree(concat(all.name(), " at step ", step), failure);
      return schedule_->is_due(all.group().minimum(reasons), step, all.topology(), all.log());
    });
  }

  /// `bytes` count on rank 0, and `failure` says why there is none. Returns a message if the job must stop now.
  std::optional<std::string> save(std::int64_t step, std::optional<double> score, const nb::bytes& bytes,
                                  const std::optional<std::string>& failure) {
    std::optional<std::string> message;
    call("Checkpointer.save", [&, state = view_of(bytes)](const Call& all) {
      all.agree(concat(all.name(), " at step ", step),
                failure ? failure : failure_of([&] { store_->check_before_save(step); }));
      store_->save(all, step, score, [&] {
        return SnapshotSource{{{.name = file_name, .tensors = {{.end = state.size()}}, .offsets = {0}}},
                              state.size(),
                              [state](char* memory) { state.copy(memory, state.size()); }};
      });
      message = schedule_->after_save(all, step, save_time(all));
      if (message && all.rank() == 0) store_->skip_older();
    });
    failure_.reset();
    if (message) wait();
    return message;
  }

  void wait() {
    bool has_waited = false;
    try {
      call("Checkpointer.wait", [&](const Call& all) {
        const std::shared_ptr<void> note(nullptr, [&](void*) { has_waited = !store_->needs_wait(); });
        store_->wait(all);
      });
    } catch (const Error& error) {
      if (has_waited) failure_ = error.what();
      throw;
    }
  }

  std::optional<fs::path> find(bool best) {
    wait();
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
      store_.reset();
      schedule_.reset();
      if (failure) fail(*failure);
    });
  }

 private:
  std::optional<SaveTime> save_time(const Call& all) {
    return all.rank() == 0 ? std::optional(store_->save_time()) : std::nullopt;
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
  std::optional<std::string> failure_;  // of a wait since the last save; used with the GIL
};

}  // namespace ddpnode::detail
