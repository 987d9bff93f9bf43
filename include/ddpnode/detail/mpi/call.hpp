// A library call in progress, and how it waits.
#pragma once

#include <ddpnode/detail/base/call_site.hpp>
#include <ddpnode/detail/fs/watched.hpp>
#include <ddpnode/detail/group/peer_watch.hpp>
#include <ddpnode/detail/mpi/context.hpp>
#include <memory>
#include <optional>
#include <string>
#include <utility>

namespace ddpnode::detail {

/// While one exists, peers see this rank as inside the named call rather than in the user's code. Calls nest.
/// Only for the thread that the user called from.
class Call {
 public:
  Call(Context& context, std::string name, std::optional<Seconds> timeout = std::nullopt, const LogSink* log = nullptr)
      : context_(context),
        log_(log != nullptr ? *log : context.log),
        name_(std::move(name)),
        timeout_(timeout ? stall_timeout_or_default(timeout) : context.stall_timeout) {
    if (context.ended) fail(name_, " was called after the job had ended");
    if (context.broken)
      fail(name_, " cannot run: an earlier call lost contact with a rank of this job: ", context.breakage);
    outer_ = context.monitor.set_call(name_);
  }
  /// For a call that only its place in the program tells from others like it, such as all_reduce().
  Call(Context& context, std::string name, CallSite site) : Call(context, std::move(name)) { site_ = site; }
  /// For a thread that works beside the user's, on communicators of its own. Peers do not see it as this rank's call.
  struct InBackground {};
  Call(InBackground, Context& context, std::string name, Seconds timeout, const LogSink& log)
      : context_(context), log_(log), name_(std::move(name)), timeout_(timeout) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() {
    if (outer_) context_.monitor.set_call(std::move(*outer_));
  }

  [[nodiscard]] Context& context() const { return context_; }
  [[nodiscard]] const LogSink& log() const { return log_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] Seconds timeout() const { return timeout_; }
  [[nodiscard]] bool has_site() const { return site_.has_value(); }
  /// "all_reduce at train.cpp:40".
  [[nodiscard]] std::string name_with_site() const {
    return site_ ? concat(name_, " at ", fs::path(site_->file).filename(), ':', site_->line) : name_;
  }
  [[nodiscard]] bool is_in_background() const { return !outer_; }

  /// Polls `done` until it is true, with warnings that name whom this rank waits for. Gives up on the job
  /// (Context::give_up) after the time-out. Monitor::advance() on any rank counts as progress.
  template <class Done>
  void wait_until(const Done& done, Pace pace = Pace::sleepy) const {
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

  /// For a rank in a loop of its own: answers heartbeats, and tells the others whether it got work done.
  void keep_in_touch(bool progressed) const {
    if (progressed) context_.monitor.advance(is_in_background());
    context_.monitor.pump();
  }

  /// run_watched(), with peers kept informed of the progress. Not collective.
  template <class Work>
  auto run_io(Work work, std::optional<Seconds> timeout = std::nullopt) const {
    return run_watched(log_, timeout.value_or(timeout_), std::move(work), progress_reporter());
  }

  /// The checks of wait_until(), for a loop that does its own polling.
  class Watch {
   public:
    explicit Watch(const Call& call)
        : call_(call),
          peers_(call.name_, call.timeout_, call.context_.monitor.interval(), call.context_.threads_may_call_mpi,
                 call.is_in_background()) {}

    void check() {
      if (since(checked_) < Seconds(0.01)) return;
      checked_ = Clock::now();
      Context& context = call_.context_;
      const std::thread::id thread = std::this_thread::get_id();  // autograd's, while NCCL queues a sum
      if (context.only_thread.value_or(thread) == thread) context.monitor.pump();
      const Digest digest = context.monitor.digest();
      // Launchers send SIGTERM when a rank has died. No further checkpoint can be taken then, so the time is better
      // saved.
      const Seconds silence = digest.quietest.silent_for - usual_silence(context.monitor.interval());
      if (context.threads_may_call_mpi && silence > Seconds(4) && StopSignals::has_caught_sigterm()) {
        context.give_up(concat("got SIGTERM, and ", context.topology.name_of(digest.quietest.rank), " is silent"));
      }
      const auto diagnosis = peers_.check(digest, context.topology);
      if (!diagnosis) return;
      if (diagnosis->fatal) context.give_up(diagnosis->text);
      call_.log_.write(LogLevel::warning, diagnosis->text);
    }

   private:
    const Call& call_;
    PeerWatch peers_;
    Clock::time_point checked_ = Clock::now();
  };

 private:
  [[nodiscard]] std::function<void(const Activity&)> progress_reporter() const {
    return [this, seen = std::uint64_t{0}](const Activity& activity) mutable {
      keep_in_touch(std::exchange(seen, activity.progress()) != activity.progress());
    };
  }

  Context& context_;
  const LogSink& log_;
  std::string name_;
  Seconds timeout_;
  std::optional<std::string> outer_;
  std::optional<CallSite> site_;
};

}  // namespace ddpnode::detail
