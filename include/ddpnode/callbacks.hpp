// Ready-made callbacks for a Trainer. Add the same ones on all ranks, before fit(). See docs/callbacks.md.
#pragma once

#include <ddpnode/detail/base/compiler.hpp>
#include <ddpnode/tensorboard.hpp>
#include <ddpnode/trainer.hpp>
#include <memory>
#include <string>

namespace ddpnode {

struct EarlyStoppingOptions {
  /// One of an epoch's metrics.
  std::string metric = "validation_loss";
  /// Needed for any metric but a loss, unless it is the Trainer's best_metric and set there.
  detail::OptionalFlag higher_is_better{};
  /// Training ends after this many epochs in a row without an improvement.
  std::int64_t patience = 3;
  /// An improvement beats the last one by more than this.
  double min_delta = 0;
};

/// Calls Trainer::finish() once the metric has stopped improving, so that a rerun trains no further either. Its count
/// is in the checkpoints. Not collective. Throws Error for bad options; fit() throws if there is no such metric.
void stop_early(Trainer& trainer, const EarlyStoppingOptions& options = {});

/// Keeps an exponential moving average of the model's parameters, which validation and evaluate() then use in their
/// place. It starts as the parameters after the first step, and each later step gives it the share 1 - `decay` of them.
/// Checkpoints hold it as ema.safetensors, and load_weights() takes that from one with a score. Returns the average,
/// for save_weights(): a module without a forward, with the model's names and its buffers. Not collective. Throws Error
/// unless 0 <= decay < 1.
std::shared_ptr<torch::nn::Module> average_weights(Trainer& trainer, double decay = 0.999);

/// Writes each report to an event file in `directory`: as "train/loss" and so on, or for an epoch as "epoch/loss".
/// With an empty path, nothing is written. Returns the writer, for curves of your own. Not collective.
TensorBoard log_to_tensorboard(Trainer& trainer, const std::filesystem::path& directory);

}  // namespace ddpnode

#ifndef DDPNODE_PRECOMPILED
#include <ddpnode/detail/loop/callbacks_impl.hpp>
#endif
