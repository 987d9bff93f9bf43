// Looks after an NCCL communicator on threads of its own. The host does not wait for the GPU, and when a collective is
// stuck it blocks in whichever CUDA call comes next, so it can notice neither an error nor a stall itself.
#pragma once

#include <ddpnode/detail/mpi/call.hpp>
#include <ddpnode/detail/transport/gpu_choice.hpp>
#include <ddpnode/detail/transport/nccl_link.hpp>
#include <deque>

namespace ddpnode::detail {

/// Owns the link, and is the only way to its communicator.
class NcclWatch {
 public:
  /// The link's kernels use `arena`, so that lives until they have ended.
  NcclWatch(Context& context, std::unique_ptr<NcclLink> link, at::Tensor arena)
      : context_(context), shared_(std::make_shared<Shared>(std::move(link), std::move(arena))) {
    ticker_.emplace(Seconds(0.1), [this] { look(); });
  }
  NcclWatch(const NcclWatch&) = delete;
  NcclWatch& operator=(const NcclWatch&) = delete;

  /// Lets finished steps reach the weights first. Peers may be gone or far behind, so the end itself gets a few
  /// seconds, and then goes on in the background.
  ~NcclWatch() {
    for (const Backoff backoff; !has_caught_up();) backoff.pause();
    ticker_.reset();
    show_pending(false);
    end(/*cleanly=*/!open_);
    if (is_ready(ending_, patience)) return;
    context_.at_end.emplace_back([ending = ending_] { is_ready(ending, patience); });
  }

  /// For its streams.
  [[nodiscard]] NcclLink& link() const { return *shared_->link; }

  /// Runs `work`. Peers cannot be told of a fault in NCCL, since they may be inside it, so any fault ends the job.
  void attempt(const std::string& name, const std::function<void()>& work) {
    if (const auto failure = fault() ? std::nullopt : torch_failure_of(work)) declare(failure_text(name, *failure));
    if (const auto text = fault()) throw Error(*text);
  }

  /// Makes a call on the communicator, and waits until NCCL has queued it.
  void issue(const MpiCall& call, const std::function<void()>& work) {
    const auto queued = [&](const std::function<void()>& first) {
      bool done = false;
      attempt(call.name(), [&] {
        const std::scoped_lock lock(shared_->communicator);
        if (first) first();
        done = !link().in_progress();
      });
      return done;
    };
    note([&] { open_ = [] { return false; }; });
    if (!queued(work)) call.wait_until([&] { return queued({}); }, Pace::eager);
    attempt(call.name(), [&] { note([&, mark = link().mark()] { open_ = mark; }); });
  }

  /// Says that all ranks have issued the same calls. From now on those are held to the time-out, under this name.
  void expect_end_of(const std::string& name) {
    note([&] {
      if (open_) expected_.push_back({name, std::exchange(open_, {})});
    });
  }

 private:
  static constexpr Seconds patience{5};

  struct Shared {
    Shared(std::unique_ptr<NcclLink> given, at::Tensor memory) : arena(std::move(memory)), link(std::move(given)) {}
    at::Tensor arena;
    std::unique_ptr<NcclLink> link;
    std::timed_mutex communicator;
  };
  struct Expected {
    std::string name;
    Mark done;
  };

  void note(const std::function<void()>& change) {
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

  void show_pending(bool pending) {
    context_.monitor.count_pending(int{pending} - int{std::exchange(shown_, pending)});
  }

  void look() {
    if (fault()) return;
    std::optional<std::string> oldest;
    const auto failure = torch_failure_of([&] {
      note([&] {
        drop_ended();
        if (!expected_.empty()) oldest = expected_.front().name;
        show_pending(oldest || (open_ && !open_()));
        stall_.observe(ended_ + (oldest ? rests_ : ++rests_));
        if (std::exchange(told_, ended_) != ended_) context_.monitor.advance();
      });
      if (const std::unique_lock lock(shared_->communicator, std::try_to_lock); lock) link().in_progress();
    });
    if (failure) return declare(failure_text(oldest.value_or("an NCCL call"), *failure));
    if (stall_.expired()) return declare(describe_stall(*oldest));
    if (stall_.warning_is_due()) context_.log.write(LogLevel::warning, describe_stall(*oldest));
  }

  std::string describe_stall(const std::string& name) {
    const Topology& job = context_.topology;
    const RankStatus quiet = context_.monitor.digest().quietest;
    const bool silent = context_.threads_may_call_mpi && quiet.silent_for > 4 * context_.monitor.interval();
    return concat("the GPU of ", job.name_of(job.rank()), " has waited ", human_seconds(stall_.idle().count()), " in ",
                  name,
                  silent ? concat(" for ", job.name_of(quiet.rank), ", which has been silent for ",
                                  human_seconds(quiet.silent_for.count()))
                         : ": a GPU or the network is stuck. NCCL_DEBUG=INFO shows more");
  }

  /// A job that owns MPI ends here, with its reason and without an abort that could block. In any other, the abort
  /// frees the host, and its next call throws.
  void declare(const std::string& text) {
    bool first = false;
    note([&] { first = !std::exchange(fault_, fault_.value_or(text)); });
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
      const std::unique_lock communicator(shared->communicator, patience);
      const auto finalize = [&] {
        shared->link->finalize();
        const auto start = Clock::now();
        for (const Backoff backoff; shared->link->in_progress(); backoff.pause()) {
          if (since(start) > patience) fail("NCCL does not finalise");
        }
      };
      cleanly && !failure_of(finalize) ? shared->link->destroy() : shared->link->abort();
    });
  }

  Context& context_;
  std::shared_ptr<Shared> shared_;

  std::mutex mutex_;  // for the next five
  Mark open_;         // behind calls that other ranks may not have issued yet
  std::deque<Expected> expected_;
  std::uint64_t ended_ = 0;
  std::optional<std::string> fault_;
  std::shared_future<void> ending_;

  StallClock stall_{context_.stall_timeout};  // these four are the ticker's
  std::uint64_t rests_ = 0;
  std::uint64_t told_ = 0;
  bool shown_ = false;
  std::optional<Ticker> ticker_;
};

}  // namespace ddpnode::detail
