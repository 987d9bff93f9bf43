// Steps that the host has queued on a GPU, and whose outcome it has not seen yet. The GPUs skip a step that is not
// finite, and all later ones. The host finds out some steps on, and must do so before it saves anything.
#pragma once

#include <cmath>
#include <ddpnode/detail/mpi/call.hpp>
#include <ddpnode/detail/report/trace.hpp>
#include <ddpnode/detail/transport/device_clock.hpp>
#include <deque>

namespace ddpnode::detail {

struct BatchLoss {
  at::Tensor on_host{};  ///< its first double, once the GPU has copied it
  std::size_t first_sample = 0;

  /// Nothing if the loss is finite.
  [[nodiscard]] std::optional<std::string> failure() const {
    const double loss = *on_host.data_ptr<double>();
    if (std::isfinite(loss)) return std::nullopt;
    return concat("the loss is ", std::isnan(loss) ? "nan" : concat(loss), " on the batch that starts with sample ",
                  first_sample);
  }
};

[[noreturn]] inline void fail_for_gradients(std::int64_t step) {
  throw CollectiveError(concat("step ", step, " failed: the loss is finite, but the gradients are not"));
}

/// For the training thread. The Context must outlive it.
class QueuedSteps : NonCopyable {
 public:
  explicit QueuedSteps(Context& context) : context_(context) { context.queued_steps.push_back(this); }
  ~QueuedSteps() { std::erase(context_.queued_steps, this); }

  /// `skip` is FusedStep's, and the same on all ranks.
  void add(std::int64_t number, std::vector<BatchLoss> losses, const at::Tensor& skip, const DeviceClock& clock) {
    const at::Tensor skipped = pinned_for(skip.device(), {}, at::kFloat).copy_(skip, /*non_blocking=*/true);
    steps_.push_back({number, std::move(losses), skipped, clock()});
  }

  [[nodiscard]] std::size_t size() const { return steps_.size(); }
  void clear() { steps_.clear(); }

  /// Forgets the steps that the GPU has applied. True if it has skipped the next. Never waits.
  bool has_skipped() {
    for (; !steps_.empty() && steps_.front().arrived(); steps_.pop_front()) {
      if (*steps_.front().skipped.data_ptr<float>() != 0) return true;
    }
    return false;
  }

  /// Afterwards only skipped steps are left. Not collective.
  void wait() {
    if (steps_.empty()) return;
    const Span span("trainer", "wait for the GPU");
    MpiCall(context_, "a wait for the GPU").wait_until([&] { return has_skipped() || steps_.empty(); });
  }

  /// Waits, and throws if a step was skipped, naming the rank and the batch. Collective.
  void require_finite() {
    wait();
    if (steps_.empty()) return;
    std::optional<std::string> failure;
    for (const BatchLoss& loss : steps_.front().losses) {
      if (!failure) failure = loss.failure();
    }
    const MpiCall call(context_, concat("step ", steps_.front().number));
    call.agree(call.name(), failure);
    fail_for_gradients(steps_.front().number);
  }

 private:
  struct Step {
    std::int64_t number;
    std::vector<BatchLoss> losses;
    at::Tensor skipped;  // on the host
    Mark arrived;
  };

  Context& context_;
  std::deque<Step> steps_;
};

/// Before a save, which a callback may make while its loop is ahead of the GPU. Collective.
inline void require_finite_steps(const Context& context) {
  for (QueuedSteps* steps : context.queued_steps) steps->require_finite();
}

}  // namespace ddpnode::detail
