// A library call in progress, and how it waits.
#pragma once

#include <ddpnode/base/stall.hpp>
#include <ddpnode/comm/context.hpp>
#include <ddpnode/comm/diagnosis.hpp>
#include <memory>
#include <optional>
#include <string>
#include <utility>

namespace ddpnode::detail {

/// While one exists, peers see this rank as inside the named call rather than in the user's code. Calls nest.
/// Only for the thread that the user called from.
class Call {
 public:
  Call(Context& context, std::string name, std::optional<Seconds> timeout = std::nullopt)
      : context_(context),
        name_(std::move(name)),
        timeout_(timeout ? stall_timeout_or_default(timeout) : context.stall_timeout) {
    if (context.ended) fail(name_, " was called after the job had ended");
    if (context.broken) fail(name_, " cannot run: an earlier call lost contact with a rank of this job");
    outer_ = context.monitor.set_call(name_);
  }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() { context_.monitor.set_call(std::move(outer_)); }

  [[nodiscard]] Context& context() const { return context_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] Seconds timeout() const { return timeout_; }

  /// Polls `done` until it is true, with warnings that name whom this rank waits for. Gives up on the job
  /// (Context::give_up) after the time-out. Monitor::advance() on any rank counts as progress.
  template <class Done>
  void wait_until(Done done, Pace pace = Pace::sleepy) const {
    Watch watch(*this);
    for (const Backoff backoff(pace); !done(); backoff.pause()) watch.check();
  }

  /// Waits for a request. `buffers` owns its memory, and is kept for good if the wait fails.
  void wait(MPI_Request request, std::shared_ptr<void> buffers, Pace pace = Pace::sleepy) const {
    try {
      wait_until([&] { return is_complete(request); }, pace);
    } catch (...) {
      keep_forever(std::move(buffers));
      throw;
    }
  }

  /// run_watched(), with peers kept informed of the progress. Not collective.
  template <class Work>
  auto run_io(Work work, std::optional<Seconds> timeout = std::nullopt) const {
    return run_watched(context_.log, timeout.value_or(timeout_), std::move(work), progress_reporter());
  }

  /// The checks of wait_until(), for a loop that does its own polling.
  class Watch {
   public:
    explicit Watch(const Call& call) : call_(call), waited_(call.timeout_), idle_(call.timeout_) {}

    void check() {
      if (since(checked_) < Seconds(0.01)) return;
      checked_ = Clock::now();
      Context& context = call_.context_;
      context.monitor.pump();
      const Digest digest = context.monitor.digest();
      const Seconds interval = context.monitor.interval();
      // While the user's code runs on some rank, the others are not deadlocked, however long it takes.
      if (digest.outside_count > 0) ++excuses_;
      waited_.observe(digest.quietest.silent_for > 4 * interval ? last_progress_ : last_progress_ = digest.progress);
      idle_.observe(digest.progress + excuses_);
      const bool warn = waited_.warning_is_due();
      if (!warn && !waited_.expired()) return;
      const Diagnosis diagnosis = diagnose(
          digest, {call_.name_, waited_.idle(), idle_.idle(), call_.timeout_, interval, context.threads_may_call_mpi},
          context.topology);
      if (diagnosis.fatal) context.give_up(diagnosis.text);
      if (warn) context.log.write(LogLevel::warning, diagnosis.text);
    }

   private:
    const Call& call_;
    StallClock waited_;  // progress elsewhere does not reset it while a rank is silent
    StallClock idle_;
    std::uint64_t last_progress_ = 0;
    std::uint64_t excuses_ = 0;
    Clock::time_point checked_ = Clock::now();
  };

 private:
  [[nodiscard]] std::function<void(const Activity&)> progress_reporter() const {
    return [this, seen = std::uint64_t{0}](const Activity& activity) mutable {
      if (std::exchange(seen, activity.progress()) != activity.progress()) context_.monitor.advance();
      context_.monitor.pump();
    };
  }

  Context& context_;
  std::string name_;
  Seconds timeout_;
  std::string outer_;
};

}  // namespace ddpnode::detail
