// The optimiser's part of a step: learning rates, clipping and the update. Only finite values reach the weights.
#pragma once

#include <ddpnode/detail/loop/batch_numbers.hpp>
#include <ddpnode/detail/loop/loop_state.hpp>
#include <ddpnode/detail/optim/fused_step.hpp>
#include <ddpnode/detail/reducer/reducer.hpp>
#include <ddpnode/trainer_options.hpp>
#include <deque>

namespace ddpnode::detail {

/// On a GPU the loop counts a step before it knows the outcome, and roll_back() corrects that.
class WeightUpdater {
 public:
  /// All arguments must outlive this. Collective.
  WeightUpdater(Context& context, const TrainerOptions& options, Reducer& reducer, torch::optim::Optimizer& optimizer,
                torch::Device device, LoopState& state)
      : context_(context),
        options_(options),
        reducer_(reducer),
        optimizer_(optimizer),
        device_(device),
        state_(state),
        queued_(context) {
    reducer.checks_gradients = !options.clip_norm && !reducer.clock();  // else their norm shows it
    if (options.shard_optimizer) reducer.shard(optimizer, /*known_loop=*/true);
  }

  void begin_fit() {
    sums_ = {};
    pending_.clear();
    queued_.clear();
    nan_if_bad_.reset();
  }

  /// Takes in what the program has added to the optimiser. A parameter that has left the model may stay in it.
  /// Collective if it has added any.
  void follow_optimizer(const torch::nn::Module& model, bool has_resumed = false) {
    if (count_listed(optimizer_) == listed_) return;
    std::vector<at::Tensor> added = parameters_of(optimizer_);
    std::erase_if(added, [&](const at::Tensor& one) { return known_.contains(one.unsafeGetTensorImpl()); });
    MpiCall(context_, "taking in the optimiser's parameters").together([&] {
      require_parameters_among(model.parameters(), added);
      list_parameters_once(optimizer_, has_resumed);
    });
    for (const at::Tensor& one : added) known_.insert(one.unsafeGetTensorImpl());
    listed_ = count_listed(optimizer_);
  }

  /// The first group's, for a report. The options of a user's own optimiser need not have one.
  [[nodiscard]] std::optional<double> learning_rate() const {
    try {
      return optimizer_.param_groups().empty() ? 0 : optimizer_.param_groups().front().options().get_lr();
    } catch (const c10::Error&) {
      return std::nullopt;
    }
  }

  /// Notes the learning rates, for undo_schedule().
  void begin_step() {
    if (options_.schedule)
      rates_before_ = c10::fmap(optimizer_.param_groups(), [](const auto& group) { return group.options().get_lr(); });
  }

  /// A parameter group that is new adds its rate to the first ones.
  void follow_schedule(const Progress& progress) {
    if (!options_.schedule) return;
    const double factor = options_.schedule(progress);
    if (!(factor >= 0) || std::isinf(factor)) fail("the schedule gives ", factor, " for step ", state_.step + 1);
    std::vector<double>& first = state_.first_learning_rates;
    while (first.size() < rates_before_.size()) first.push_back(rates_before_[first.size()]);
    set_rates(first, factor);
  }
  void undo_schedule() { set_rates(rates_before_); }

  /// After the reduction: clips, and steps the optimiser, unless something is not finite. Collective.
  void update(std::vector<BatchNumbers> batches) {
    const Span span("trainer", "optimizer");
    join_tied_gradients(optimizer_);
    const at::Tensor norm =
        reducer_.checks_gradients ? at::Tensor() : reducer_.clip(options_.clip_norm.value_or(INFINITY));
    if (reducer_.clock()) return queue_update(std::move(batches), norm);
    if (norm.defined() && !std::isfinite(norm.item<double>())) fail_for_gradients(state_.step + 1);
    for (const BatchNumbers& batch : batches) batch.add_to(sums_);
    optimizer_.step();
  }

  /// Whether the GPU is known to have skipped a step. Never waits.
  bool has_skipped() {
    const bool skipped = queued_.has_skipped();
    count_applied();
    return skipped;
  }

  /// Waits until the GPU has done all steps, and throws if one was not finite. Collective.
  void catch_up() {
    queued_.require_finite();
    count_applied();
  }

  /// This rank's metrics since the last call. Catches up.
  MetricSums take_sums() {
    catch_up();
    return std::exchange(sums_, {});
  }

  /// After a failure: takes the host back to where it was before the first step that the GPU has skipped, if any.
  void roll_back() {
    queued_.wait();
    count_applied();
    queued_.clear();
    for (; !pending_.empty(); pending_.pop_back()) {
      const PendingStep& step = pending_.back();
      step.undo();
      set_rates(step.rates_before);
      state_.step = step.steps_before;
      state_.position = step.position_before;
      state_.finished = false;
    }
  }

 private:
  struct PendingStep {
    std::int64_t steps_before;
    std::int64_t position_before;
    std::vector<double> rates_before;
    std::vector<BatchNumbers> batches;
    UndoStep undo = [] {};
  };

  void set_rates(const std::vector<double>& rates, double factor = 1) {
    auto& groups = optimizer_.param_groups();
    for (std::size_t group = 0; group < std::min(groups.size(), rates.size()); ++group)
      groups[group].options().set_lr(rates[group] * factor);
  }

  /// The GPUs tell each other what is not finite. A fused optimiser reads that there, so the host need not wait.
  void queue_update(std::vector<BatchNumbers> batches, const at::Tensor& norm) {
    if (!nan_if_bad_.defined()) nan_if_bad_ = at::zeros({}, at::dtype(at::kDouble).device(device_));
    for (const BatchNumbers& batch : batches) nan_if_bad_.add_(batch.loss() * 0);
    if (norm.defined()) nan_if_bad_.add_(norm * 0);
    nan_if_bad_ = reducer_.sum_over_ranks(nan_if_bad_);
    const at::Tensor skip = nan_if_bad_.isnan().to(at::kFloat);
    queued_.add(state_.step + 1, c10::fmap(batches, std::mem_fn(&BatchNumbers::loss_on_host)), skip, reducer_.clock());
    pending_.push_back({state_.step, state_.position, rates_before_, std::move(batches)});
    if (has_fused_step(optimizer_)) {
      pending_.back().undo = take_fused_step(optimizer_, skip);
    } else {
      catch_up();
      optimizer_.step();
    }
  }

  void count_applied() {
    for (; pending_.size() > queued_.size(); pending_.pop_front()) {
      for (const BatchNumbers& batch : pending_.front().batches) batch.add_to(sums_);
    }
  }

  Context& context_;
  const TrainerOptions& options_;
  Reducer& reducer_;
  torch::optim::Optimizer& optimizer_;
  torch::Device device_;
  LoopState& state_;
  MetricSums sums_;
  std::vector<double> rates_before_;  // as begin_step() found them. Empty without a schedule
  QueuedSteps queued_;
  std::deque<PendingStep> pending_;  // those that are queued, after those that a save has found to be applied
  at::Tensor nan_if_bad_;            // 0 until anything is not finite, and NaN from then on
  std::set<const void*> known_;      // the parameters that follow_optimizer() has seen
  std::size_t listed_ = 0;
};

}  // namespace ddpnode::detail
