// What a Trainer can be told, and how far it has come. trainer.hpp includes this. See docs/trainer.md.
#pragma once

#include <ddpnode/checkpoint.hpp>
#include <ddpnode/ddp.hpp>
#include <ddpnode/detail/base/compiler.hpp>

namespace ddpnode {

/// How far training has come, over all runs. The same on all ranks.
struct Progress {
  std::int64_t step = 0;        ///< optimiser steps done
  std::int64_t epoch = 0;       ///< whole epochs done
  double epochs = 0;            ///< the same, with the part of the current one
  double fraction = 0;          ///< `epochs` as a part of TrainerOptions::epochs
  std::int64_t first_step = 0;  ///< the step that this run has resumed from
};

/// What to multiply each parameter group's first learning rate by, for the next step.
using Schedule = std::function<double(const Progress&)>;

/// Rises from 0 to 1 over the `warmup` fraction of all epochs, then falls along a cosine to the factor `last`.
Schedule cosine_schedule(double warmup = 0, double last = 0);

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
  detail::OptionalFlag node_local{};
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
  /// For any but a loss, set checkpoints.higher_is_better.
  std::string best_metric{};

  DdpOptions ddp{};
  /// Each rank keeps only its share of the optimiser's state. It must be one of <ddpnode/optimizers.hpp>.
  bool shard_optimizer = false;
  /// node_local, for validation and evaluate(). Default: what the data set says, else as for training.
  std::optional<bool> validation_node_local{};
};

}  // namespace ddpnode

#ifndef DDPNODE_PRECOMPILED
#include <ddpnode/detail/loop/trainer_options_impl.hpp>
#endif
