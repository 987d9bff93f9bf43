// The bodies of callbacks.hpp. The Trainer owns their state.
#pragma once

#include <cmath>
#include <ddpnode/callbacks.hpp>
#include <ddpnode/detail/loop/trainer_impl.hpp>
#include <ddpnode/detail/loop/weight_average.hpp>

namespace ddpnode {
namespace detail {

/// The last improvement of a metric. Epoch 0 is none.
struct Improvement {
  std::int64_t epoch = 0;
  double value = 0;
  std::int64_t epochs_since = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Improvement, epoch, value, epochs_since)

}  // namespace detail

DDPNODE_INLINE void stop_early(Trainer& trainer, const EarlyStoppingOptions& options) {
  if (options.patience < 1) detail::fail("patience must be at least 1, not ", options.patience);
  if (!(options.min_delta >= 0)) detail::fail("min_delta must be at least 0, not ", options.min_delta);
  const bool higher_is_better = trainer.loop().checkpoints().direction_of(options.metric, options.higher_is_better);
  const auto last = std::make_shared<detail::Improvement>();
  if (trainer.has_checkpoints()) trainer.checkpoints().track("early_stopping", *last);
  trainer.on_epoch([&trainer, options, higher_is_better, last](const Progress& progress, const Metrics& metrics) {
    const double value = detail::required_metric(metrics, options.metric, "stop_early watches");
    const double gain = higher_is_better ? value - last->value : last->value - value;
    if (last->epoch == 0 ? !std::isnan(value) : gain > options.min_delta) {
      *last = {progress.epoch, value};
    } else if (++last->epochs_since >= options.patience) {
      trainer.finish();
      if (!trainer.job().topology().is_global_master()) return;
      trainer.job().log().info("stopping early: ", options.metric, " has not improved for ",
                               detail::counted(last->epochs_since, "epoch"));
    }
  });
}

DDPNODE_INLINE std::shared_ptr<torch::nn::Module> average_weights(Trainer& trainer, double decay) {
  if (std::isnan(decay) || decay < 0 || decay >= 1) detail::fail("decay must be at least 0 and below 1, not ", decay);
  const auto average = std::make_shared<detail::WeightAverage>(trainer.model());
  if (trainer.has_checkpoints()) trainer.checkpoints().track("ema", *average->module());
  trainer.on_step([average, decay](const Progress& progress) {
    progress.step == 1 ? average->restart() : average->update(1 - decay);
  });
  trainer.loop().checkpoints().scores_average = true;
  trainer.loop().callbacks.new_parameters.emplace_back([&trainer, average] { average->follow(trainer.model()); });
  trainer.loop().callbacks.end_of_fit.emplace_back([average] { average->note_end(); });
  const auto swap_in = [&trainer, average] {
    if (trainer.progress().step > 0 && !average->is_superseded()) average->swap_in();
  };
  trainer.around_evaluation(swap_in, [average] { average->swap_out(); });
  return average->module();
}

DDPNODE_INLINE TensorBoard log_to_tensorboard(Trainer& trainer, const std::filesystem::path& directory) {
  TensorBoard board(trainer.job(), directory);
  if (directory.empty()) return board;
  const auto begin = [board, has_begun = std::make_shared<bool>()](const Progress& progress) {
    if (!std::exchange(*has_begun, true)) board.resume_at(progress.first_step);
  };
  trainer.on_step(begin);  // at the first report, it would hide the points that the user has added until then
  trainer.on_report([board, begin](const Progress& progress, const Metrics& metrics) {
    begin(progress);
    const std::string group = metrics.contains("samples_per_second") ? "train/" : "epoch/";
    Metrics named;
    for (const auto& [name, value] : metrics) named[group + name] = value;
    board.add(progress.step, named);
  });
  return board;
}

}  // namespace ddpnode
