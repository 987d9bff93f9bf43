// Steps that the host has queued on a GPU, and whose outcome it has not seen yet. The GPUs tell each other of a loss
// that is not finite, and skip that update and all later ones. The host finds out some steps on, and counts back.
#pragma once

#include <ddpnode/detail/loop/batch_numbers.hpp>
#include <ddpnode/detail/optim/fused_step.hpp>
#include <ddpnode/detail/reducer/reducer.hpp>
#include <deque>

namespace ddpnode::detail {

class PendingSteps {
 public:
  /// Where training stood before the first step that was skipped, and what this rank has to do with it.
  struct Bad {
    std::int64_t steps_before = 0;
    std::int64_t position_before = 0;
    std::vector<double> rates_before{};
    std::optional<std::string> complaint{};
  };

  /// Adds a step after its reduction. `norm` is that of the gradients, if it is known. Returns FusedStep's `skip`,
  /// which is the same on all ranks. Collective.
  at::Tensor add(Bad if_bad, std::vector<BatchNumbers> batches, const at::Tensor& norm, Reducer& reducer,
                 c10::Device device) {
    if (!poison_.defined()) poison_ = at::zeros({}, at::dtype(at::kDouble).device(device));
    for (const BatchNumbers& batch : batches) poison_.add_(batch.loss() * 0);
    if (norm.defined()) poison_.add_(norm * 0);
    poison_ = reducer.sum_over_ranks(poison_);
    at::Tensor skip = poison_.isnan().to(at::kFloat);
    const at::Tensor skipped = pinned_for(device, {}, at::kFloat).copy_(skip, /*non_blocking=*/true);
    steps_.push_back({std::move(if_bad), std::move(batches), skipped, reducer.clock()()});
    return skip;
  }

  /// For the step that was added last.
  void note_update(UndoStep undo) { steps_.back().undo = std::move(undo); }

  /// Adds the numbers of the steps that have arrived. False if it has come to one that was skipped. Never waits.
  bool collect(MetricSums& sums) {
    for (; !steps_.empty() && steps_.front().arrived(); steps_.pop_front()) {
      if (*steps_.front().skipped.data_ptr<float>() != 0) return false;
      for (const BatchNumbers& batch : steps_.front().batches) batch.add_to(sums);
    }
    return true;
  }

  /// Waits for all steps. Those that were skipped are taken back.
  std::optional<Bad> finish(Context& context, MetricSums& sums) {
    if (steps_.empty()) return std::nullopt;
    const Span span("trainer", "wait for the GPU");
    MpiCall(context, "a wait for the GPU").wait_until([&] { return !collect(sums) || steps_.empty(); });
    if (steps_.empty()) return std::nullopt;
    Bad bad = steps_.front().if_bad;
    for (const BatchNumbers& batch : steps_.front().batches) {
      if (!bad.complaint) bad.complaint = batch.complaint();
    }
    for (; !steps_.empty(); steps_.pop_back()) steps_.back().undo();
    return bad;
  }

 private:
  struct Step {
    Bad if_bad;
    std::vector<BatchNumbers> batches;
    at::Tensor skipped;  // on the host
    Mark arrived;
    UndoStep undo = [] {};
  };

  at::Tensor poison_;  // 0 until anything is not finite, and NaN from then on
  std::deque<Step> steps_;
};

}  // namespace ddpnode::detail
