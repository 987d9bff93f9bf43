// What a Trainer puts into its checkpoints, how it scores them, and when one is due.
#pragma once

#include <ddpnode/detail/loop/loop_state.hpp>
#include <ddpnode/detail/loop/modes.hpp>
#include <ddpnode/detail/state/checkpoint_impl.hpp>
#include <ddpnode/trainer_options.hpp>

namespace ddpnode::detail {

/// Throws unless it is `given`, or the metric is a loss. Bits per byte, or per token, are one.
inline bool is_higher_better(const std::string& metric, OptionalFlag given, const char* option) {
  const std::string name = lower_case(metric);
  if (given.stated() || name.find("loss") != std::string::npos || name.find("bits_per_") != std::string::npos)
    return given;
  throw CollectiveError(concat("is a higher or a lower '", metric, "' better? Set ", option, " to true or false"));
}

/// Without a checkpoint directory, nothing is ever due.
class LoopCheckpoints {
 public:
  /// All arguments must outlive this. Collective.
  LoopCheckpoints(const Job& job, const TrainerOptions& options, torch::nn::Module& model,
                  torch::optim::Optimizer& optimizer, LoopState& state)
      : options_(options), model_(model), state_(state) {
    if (options.checkpoint_directory.empty()) return;
    CheckpointOptions saving = options.checkpoints;
    saving.preemption = saving.preemption.value_or(true);
    if (!options.best_metric.empty())
      saving.higher_is_better =
          is_higher_better(options.best_metric, saving.higher_is_better, "checkpoints.higher_is_better");
    CheckpointManager& manager = checkpointer.emplace(job, options.checkpoint_directory, saving).manager();
    manager.leave_stopping_to_due();  // though a run of one step never asks
    checkpointer->track("model", model);
    checkpointer->track("optimizer", optimizer);
    ErasedValue loop(&state);
    loop.to_json = [this] {
      nlohmann::json saved = state_;
      saved[scores_average_key] = scores_average;
      return saved;
    };
    manager.track("trainer", loop, /*per_rank=*/false);
  }

  /// The direction of a metric that a callback watches. That of best_metric is the checkpoints', if they have one.
  [[nodiscard]] bool direction_of(const std::string& metric, OptionalFlag given) const {
    const OptionalFlag own = options_.checkpoints.higher_is_better;
    if (metric != options_.best_metric || !(checkpointer || own.stated()))
      return is_higher_better(metric, given, "higher_is_better");
    if (given.stated().value_or(own) != own)
      fail("higher_is_better is both true and false for '", metric, "': set checkpoints.higher_is_better alike");
    return own;
  }

  /// For a fit() with a validation set.
  void check_direction() const {
    if (checkpointer && options_.best_metric.empty() && options_.checkpoints.higher_is_better)
      throw CollectiveError(
          "higher_is_better would keep the checkpoint with the worst validation_loss: set best_metric");
  }

  /// Collective.
  void resume() {
    first_modes_ = modes_of(model_);
    if (checkpointer) checkpointer->resume();
    set_modes(model_, state_.modes);
  }

  /// Call it before a save, while the model's modes are those of training.
  void note_modes() {
    if (checkpointer) state_.modes = changed_modes(first_modes_, model_);
  }

  /// Of an epoch with these metrics.
  [[nodiscard]] std::optional<double> score_in(const Metrics& metrics) const {
    if (!options_.best_metric.empty()) return required_metric(metrics, options_.best_metric, "best_metric is");
    const auto loss = metrics.find("validation_loss");
    return loss == metrics.end() ? std::nullopt : std::optional(loss->second);
  }

  /// Whether a step's message can carry own_reasons() to save that step. The first is_due() has more to do.
  [[nodiscard]] bool can_piggyback() const { return checkpointer && checkpointer->manager().has_stepped(); }
  Group::Numbers own_reasons() { return checkpointer->manager().reasons_to_save(state_.step + 1); }

  /// Collective, unless a step's message has brought all ranks' `reasons`.
  bool is_due(const std::optional<Group::Numbers>& reasons = std::nullopt) {
    if (reasons) return checkpointer->manager().is_due(*reasons, state_.step);
    return checkpointer && checkpointer->due(state_.step);
  }

  /// Each epoch is saved if it has a score, or the options name no interval. Collective.
  bool is_due_after_epoch(bool has_score, bool goes_on) {
    const bool has_interval = options_.checkpoints.every_steps != 0 || options_.checkpoints.every;
    return checkpointer && ((goes_on && is_due()) || has_score || !has_interval);
  }

  /// At the end of a fit(). Collective.
  void finish() {
    if (!checkpointer) return;
    checkpointer->wait();
    checkpointer->manager().note_end_of_run();
  }

  bool scores_average = false;  ///< validation runs on the weights that are tracked as "ema"
  std::optional<Checkpointer> checkpointer;

 private:
  const TrainerOptions& options_;
  torch::nn::Module& model_;
  LoopState& state_;
  Modes first_modes_;
};

}  // namespace ddpnode::detail
