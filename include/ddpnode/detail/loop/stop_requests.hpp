// Trainer::stop() and finish(), which any one rank may call. A step has only the reduction's message, so the other
// ranks hear of a request in the next step. The rank that has made it sits that step out, and the others take it back.
#pragma once

#include <ddpnode/detail/loop/loop_state.hpp>
#include <ddpnode/detail/loop/modes.hpp>
#include <ddpnode/detail/report/step_timer.hpp>

namespace ddpnode::detail {

/// Why a step is not applied. Of the ranks' reasons the lowest counts.
enum class Halt : std::uint8_t { not_finite, finish, stop, none };

inline bool is_stop(Halt halt) { return halt == Halt::finish || halt == Halt::stop; }

class StopRequests {
 public:
  /// All arguments must outlive this.
  StopRequests(Context& context, const torch::nn::Module& model, torch::Device device, LoopState& state)
      : context_(context), model_(model), device_(device), state_(state) {}

  void begin_fit() {
    requested_ = Halt::none;
    is_stopped_ = state_.finished;
    effects_.reset();
  }

  void request(Halt halt) { requested_ = std::min(requested_, halt); }

  /// The same on all ranks.
  [[nodiscard]] bool is_stopped() const { return is_stopped_; }

  /// Whether another rank may have made a request that this one has not heard of.
  [[nodiscard]] bool may_be_pending() const { return effects_.has_value(); }

  /// Returns the request for which this rank sits the step out, if any.
  Halt begin_step() {
    if (!effects_) return Halt::none;
    effects_->remember();
    return requested_;
  }

  /// For a step whose message has brought a request.
  void take_back_step(Halt halt) {
    effects_->take_back();
    grant(halt);
  }

  void after_step_callbacks() {
    if (context_.world.size() == 1) return grant(requested_);
    if (!effects_) effects_.emplace(model_, device_);
  }

  /// For a model that has gained parameters, and perhaps buffers.
  void follow_model() {
    if (effects_) effects_.emplace(model_, device_);
  }

  /// For when no step follows whose message could carry the requests. Collective.
  void agree(StepTimer& timer, TimeUse use = TimeUse::blocked) {
    const Span span("trainer", "wait for other ranks");
    const Timed waiting(timer, use);
    const MpiCall call(context_, "the end of the callbacks");
    const ControlMessage own{.counts = {is_stop(requested_) ? 1 : 0, requested_ == Halt::finish ? 1 : 0}};
    const ControlMessage all = agree_and_combine(call, call.name(), own);
    if (all.counts[0] > 0) grant(all.counts[1] > 0 ? Halt::finish : Halt::stop);
  }

 private:
  void grant(Halt halt) {
    if (is_stop(halt)) is_stopped_ = true;
    if (halt == Halt::finish) state_.finished = state_.is_unsaved = true;
  }

  Context& context_;
  const torch::nn::Module& model_;
  torch::Device device_;
  LoopState& state_;
  Halt requested_ = Halt::none;  // on this rank
  bool is_stopped_ = false;
  std::optional<ForwardEffects> effects_;  // of the current step, once callbacks have run on several ranks
};

}  // namespace ddpnode::detail
