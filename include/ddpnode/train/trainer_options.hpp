// The plain values of <ddpnode/trainer.hpp>.
#pragma once

#include <cmath>
#include <ddpnode/checkpoint.hpp>
#include <ddpnode/ddp.hpp>
#include <functional>
#include <numbers>

namespace ddpnode {

/// How far training has come, over all runs. The same on all ranks.
struct Progress {
  std::int64_t step = 0;   ///< optimiser steps done
  std::int64_t epoch = 0;  ///< whole epochs done
  double epochs = 0;       ///< the same, with the part of the current one
  double fraction = 0;     ///< `epochs` as a part of TrainerOptions::epochs
};

/// What to multiply each parameter group's first learning rate by, for the next step.
using Schedule = std::function<double(const Progress&)>;

/// Rises from 0 to 1 over the `warmup` fraction of training, then falls along a cosine to `last`.
inline Schedule cosine_schedule(double warmup = 0, double last = 0) {
  if (std::isnan(warmup) || warmup < 0 || warmup >= 1)
    detail::fail("the warm-up must be a fraction from 0 to below 1, not ", warmup);
  return [warmup, last](const Progress& progress) {
    if (progress.fraction < warmup) return progress.fraction / warmup;
    return last + (1 - last) * (1 + std::cos(std::numbers::pi * (progress.fraction - warmup) / (1 - warmup))) / 2;
  };
}

struct TrainerOptions {
  /// In all, over all runs that share a checkpoint directory.
  std::int64_t epochs = 1;
  /// Per rank.
  std::int64_t batch_size = 32;
  /// Ends fit() at this step, counted over all runs. The schedule does not depend on it.
  std::optional<std::int64_t> max_steps{};
  /// Batches per optimiser step.
  std::int64_t accumulate = 1;
  /// The largest 2-norm of all gradients together.
  std::optional<double> clip_norm{};
  /// Runs the step function under bf16 autocast.
  bool bf16 = false;
  /// Without one, the Trainer leaves the learning rates alone.
  Schedule schedule{};

  /// For the order of samples, their augmentation, and each rank's default generators (dropout).
  std::uint64_t seed = 0;
  bool shuffle = true;
  /// As in LoaderOptions and SamplerOptions. drop_last applies to training only.
  bool drop_last = false;
  bool node_local = false;
  int workers = 1;
  /// LibTorch's threads. Default: OMP_NUM_THREADS, else this rank's share of the node's cores.
  std::optional<int> threads{};

  /// Steps between reports of the metrics. 0: only at the end of an epoch.
  std::int64_t log_every = 100;
  /// A JSON Lines file that gets each report too.
  std::filesystem::path metrics_file{};

  /// Turns on saving, resuming and preemption.
  std::filesystem::path checkpoint_directory{};
  CheckpointOptions checkpoints{};
  /// The epoch's metric that scores its checkpoint. Default: validation_loss, if there is a validation set.
  std::string best_metric{};

  DdpOptions ddp{};
};

namespace detail {

/// Throws for a value out of range, else returns those that all ranks must have in common, as text.
inline std::string checked_signature(const TrainerOptions& options) {
  const auto require = [](bool holds, const char* name, const char* range, auto value) {
    if (!holds) fail(name, " must be ", range, ", not ", value);
  };
  require(options.epochs >= 0, "epochs", "at least 0", options.epochs);
  require(options.batch_size >= 1, "batch_size", "at least 1", options.batch_size);
  require(options.max_steps.value_or(0) >= 0, "max_steps", "at least 0", options.max_steps.value_or(0));
  require(options.accumulate >= 1, "accumulate", "at least 1", options.accumulate);
  require(options.clip_norm.value_or(1) > 0, "clip_norm", "above 0", options.clip_norm.value_or(1));
  require(options.threads.value_or(1) >= 1, "threads", "at least 1", options.threads.value_or(1));
  require(options.log_every >= 0, "log_every", "at least 0", options.log_every);
  return concat("Trainer (epochs ", options.epochs, options.max_steps ? concat(", max_steps ", *options.max_steps) : "",
                ", accumulate ", options.accumulate,
                options.clip_norm ? concat(", clip_norm ", *options.clip_norm) : "", ", log_every ", options.log_every,
                options.checkpoint_directory.empty() ? ")" : ", with checkpoints)");
}

/// Any other parameter would not be reduced, and the ranks would drift apart.
inline void require_parameters_of(const torch::nn::Module& model, const torch::optim::Optimizer& optimizer) {
  std::set<const void*> own;
  for (const torch::Tensor& parameter : model.parameters()) own.insert(parameter.unsafeGetTensorImpl());
  for (const auto& group : optimizer.param_groups()) {
    for (const torch::Tensor& parameter : group.params()) {
      if (own.contains(parameter.unsafeGetTensorImpl())) continue;
      fail("the optimiser has a parameter, ", describe(parameter), ", that the model does not: register it there");
    }
  }
}

}  // namespace detail
}  // namespace ddpnode
