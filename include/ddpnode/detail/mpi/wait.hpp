// How a rank waits for others over MPI.
#pragma once

#include <ddpnode/detail/base/call_site.hpp>
#include <ddpnode/detail/group/peer_watch.hpp>
#include <ddpnode/detail/mpi/context.hpp>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

namespace ddpnode::detail {

/// Waits until `done()`, under the call's time-out, and may do other work meanwhile.
using Waiter = std::function<void(const std::function<bool()>& done)>;

/// The waits of one call. While it exists, peers see this rank as inside that call rather than in the user's code.
/// These nest. One that is `in_background` belongs to a thread beside the user's, and peers do not see it.
class MpiWait : NonCopyable {
 public:
  /// `context` and `log` must outlive it.
  MpiWait(Context& context, const LogSink& log, std::string name, Seconds timeout, std::optional<CallSite> site,
          bool in_background)
      : context_(context), log_(log), name_(std::move(name)), timeout_(timeout), site_(site) {
    if (in_background) return;
    if (context.ended) fail(name_, " was called after the job had ended");
    if (context.broken)
      fail(name_, " cannot run: an earlier call lost contact with a rank of this job: ", context.breakage);
    outer_ = context.monitor.set_call(name_);
  }
  ~MpiWait() {
    if (outer_) context_.monitor.set_call(std::move(*outer_));
  }

  [[nodiscard]] Context& context() const { return context_; }
  [[nodiscard]] const std::string& call_name() const { return name_; }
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

  /// Waits for a request, through `waiter` if there is one. `buffers` owns the request's memory, and is kept for good
  /// if the wait fails.
  void wait(MPI_Request request, std::shared_ptr<void> buffers, Pace pace = Pace::sleepy,
            const Waiter& waiter = {}) const {
    try {
      const auto done = [&] { return is_complete(request); };
      waiter ? waiter(done) : wait_until(done, pace);
    } catch (...) {
      keep_forever(std::move(buffers));
      throw;
    }
  }

  /// The checks of wait_until(), for a loop that does its own polling.
  class Watch {
   public:
    explicit Watch(const MpiWait& call)
        : call_(call),
          peers_({.call = call.name_,
                  .timeout = call.timeout_,
                  .beat_interval = call.context_.monitor.interval(),
                  .heartbeats = call.context_.threads_may_call_mpi,
                  .in_background = call.is_in_background()}) {}

    void check() {
      if (since(checked_) < Seconds(0.01)) return;
      checked_ = Clock::now();
      Context& context = call_.context_;
      const std::thread::id thread = std::this_thread::get_id();  // may be autograd's, which queues NCCL's sums
      if (context.only_thread.value_or(thread) == thread) context.monitor.pump();
      const Digest digest = context.monitor.digest();
      // Launchers send SIGTERM when a rank has died. No checkpoint can be taken without it, so give up at once.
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
    const MpiWait& call_;
    PeerWatch peers_;
    Clock::time_point checked_ = Clock::now();
  };

 private:
  Context& context_;
  const LogSink& log_;
  std::string name_;
  Seconds timeout_;
  std::optional<CallSite> site_;
  std::optional<std::string> outer_;  // the call that this one is nested in
};

}  // namespace ddpnode::detail
