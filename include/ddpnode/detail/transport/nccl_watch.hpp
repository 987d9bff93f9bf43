// Watches an NCCL communicator on threads of its own. The host does not wait for the GPU, and when a collective is
// stuck it blocks in whichever CUDA call comes next, so it can notice neither an error nor a stall itself.
#pragma once

#include <ddpnode/detail/mpi/call.hpp>
#include <ddpnode/detail/transport/gpu_choice.hpp>
#include <ddpnode/detail/transport/nccl_device.hpp>
#include <deque>

namespace ddpnode::detail {

/// Owns the device, and is the only way to its communicator.
class NcclWatch : NonCopyable {
 public:
  /// The device's kernels use `arena`, so that lives until they have ended.
  NcclWatch(Context& context, std::unique_ptr<NcclDevice> device, at::Tensor arena)
      : context_(context), shared_(std::make_shared<Shared>(std::move(device), std::move(arena))) {
    ticker_.emplace(Seconds(0.1), [this] { check(); });
  }

  /// Lets finished steps reach the weights first. Peers may be gone or far behind, so the end itself gets a few
  /// seconds, and then goes on in the background.
  ~NcclWatch() {
    for (const Backoff backoff; !has_caught_up();) backoff.pause();
    ticker_.reset();
    set_pending(false);
    end(/*cleanly=*/!unconfirmed_);
    if (is_ready(ending_, shutdown_timeout)) return;
    context_.at_end.emplace_back([ending = ending_] { is_ready(ending, shutdown_timeout); });
  }

  /// For its streams.
  [[nodiscard]] NcclDevice& device() const { return *shared_->device; }

  /// Runs `work`. Peers cannot be told of a fault in NCCL, since they may be inside it, so any fault ends the job.
  void attempt(const std::string& name, const std::function<void()>& work) {
    if (const auto failure = fault() ? std::nullopt : torch_failure_of(work))
      report_fault(failure_text(name, *failure));
    if (const auto text = fault()) throw Error(*text);
  }

  /// Makes a call on the communicator, and waits until NCCL has queued it.
  void issue(const MpiCall& call, const std::function<void()>& work) {
    const auto queued = [&](const std::function<void()>& first) {
      bool done = false;
      attempt(call.name(), [&] {
        const std::scoped_lock lock(shared_->communicator);
        if (first) first();
        done = !device().in_progress();
      });
      return done;
    };
    with_lock([&] { unconfirmed_ = [] { return false; }; });
    if (!queued(work)) call.wait_until([&] { return queued({}); }, Pace::eager);
    attempt(call.name(), [&] { with_lock([&, mark = device().mark()] { unconfirmed_ = mark; }); });
  }

  /// Says that all ranks have issued the same calls. From now on those are held to the time-out, under this name.
  void expect_end_of(const std::string& name) {
    with_lock([&] {
      if (unconfirmed_) expected_.push_back({name, std::exchange(unconfirmed_, {})});
    });
  }

 private:
  static constexpr Seconds shutdown_timeout{5};

  struct Shared {
    Shared(std::unique_ptr<NcclDevice> given, at::Tensor memory) : arena(std::move(memory)), device(std::move(given)) {}
    at::Tensor arena;
    std::unique_ptr<NcclDevice> device;
    std::timed_mutex communicator;
  };
  struct Expected {
    std::string name;
    Mark done;
  };

  void with_lock(const std::function<void()>& change) {
    const std::scoped_lock lock(mutex_);
    change();
  }

  std::optional<std::string> fault() {
    const std::scoped_lock lock(mutex_);
    return fault_;
  }

  [[nodiscard]] std::string failure_text(const std::string& name, const std::string& cause) const {
    return concat(context_.topology.name_of(context_.world.rank()), ": ", name,
                  " failed: ", explain_cuda_error(cause, current_environment()));
  }

  /// Drops what has ended. Call with the lock.
  void drop_ended() {
    for (; !expected_.empty() && expected_.front().done(); ++ended_) expected_.pop_front();
  }

  bool has_caught_up() {
    const std::scoped_lock lock(mutex_);
    return fault_ || failure_of([&] { drop_ended(); }) || expected_.empty();
  }

  void set_pending(bool pending) {
    context_.monitor.count_pending(int{pending} - int{std::exchange(counts_as_pending_, pending)});
  }

  void check() {
    if (fault()) return;
    std::optional<std::string> oldest;
    const auto failure = torch_failure_of([&] {
      with_lock([&] {
        drop_ended();
        if (!expected_.empty()) oldest = expected_.front().name;
        set_pending(oldest || (unconfirmed_ && !unconfirmed_()));
        stall_.observe(ended_ + (oldest ? idle_ticks_ : ++idle_ticks_));
        if (std::exchange(reported_ended_, ended_) != ended_) context_.monitor.advance();
      });
      if (const std::unique_lock lock(shared_->communicator, std::try_to_lock); lock) device().in_progress();
    });
    if (failure) return report_fault(failure_text(oldest.value_or("an NCCL call"), *failure));
    if (stall_.expired()) return report_fault(describe_stall(*oldest));
    if (stall_.warning_is_due()) context_.log.write(LogLevel::warning, describe_stall(*oldest));
  }

  std::string describe_stall(const std::string& name) {
    const Topology& job = context_.topology;
    const RankStatus quiet = context_.monitor.digest().quietest;
    const bool silent = context_.threads_may_call_mpi && quiet.silent_for > usual_silence(context_.monitor.interval());
    return concat("the GPU of ", job.name_of(job.rank()), " has waited ", human_seconds(stall_.idle().count()), " in ",
                  name,
                  silent ? concat(" for ", job.name_of(quiet.rank), ", which has been silent for ",
                                  human_seconds(quiet.silent_for.count()))
                         : ": a GPU or the network is stuck. NCCL_DEBUG=INFO shows more");
  }

  /// A job that owns MPI ends here, with its reason and without an abort that could block. In any other, the abort
  /// frees the host, and its next call throws.
  void report_fault(const std::string& text) {
    bool first = false;
    with_lock([&] { first = !std::exchange(fault_, fault_.value_or(text)); });
    if (context_.owns_mpi && first) context_.give_up(text);
    context_.break_off(text);
    end(/*cleanly=*/false);
  }

  /// Only the first call counts.
  void end(bool cleanly) {
    const std::scoped_lock lock(mutex_);
    if (ending_.valid()) return;
    ending_ = run_detached([shared = shared_, cleanly] {
      // If the host is blocked inside NCCL, only an abort can free it.
      const std::unique_lock communicator(shared->communicator, shutdown_timeout);
      const auto finalize = [&] {
        shared->device->finalize();
        const auto start = Clock::now();
        for (const Backoff backoff; shared->device->in_progress(); backoff.pause()) {
          if (since(start) > shutdown_timeout) fail("NCCL does not finalise");
        }
      };
      cleanly && !failure_of(finalize) ? shared->device->destroy() : shared->device->abort();
    });
  }

  Context& context_;
  std::shared_ptr<Shared> shared_;

  std::mutex mutex_;  // for the next five
  Mark unconfirmed_;  // the end of the calls that other ranks may not have issued yet
  std::deque<Expected> expected_;
  std::uint64_t ended_ = 0;
  std::optional<std::string> fault_;
  std::shared_future<void> ending_;

  StallClock stall_{context_.stall_timeout};  // these four are the ticker's
  std::uint64_t idle_ticks_ = 0;
  std::uint64_t reported_ended_ = 0;
  bool counts_as_pending_ = false;
  std::optional<Ticker> ticker_;
};

}  // namespace ddpnode::detail
