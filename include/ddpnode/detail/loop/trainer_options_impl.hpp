// The bodies of trainer_options.hpp, and the check of the options.
#pragma once

#include <cmath>
#include <ddpnode/detail/loop/core_share.hpp>
#include <ddpnode/detail/mpi/call.hpp>
#include <ddpnode/detail/optim/fields.hpp>
#include <ddpnode/detail/report/terminal.hpp>
#include <ddpnode/trainer_options.hpp>
#include <numbers>

namespace ddpnode {
namespace detail {

/// Throws for a value out of range, else returns those that all ranks must have in common, as text.
inline std::string checked_signature(const TrainerOptions& options) {
  const auto at_least = [](std::int64_t least, const char* name, std::optional<std::int64_t> value) {
    if (value && *value < least) fail(name, " must be at least ", least, ", not ", *value);
  };
  at_least(0, "epochs", options.epochs);
  at_least(1, "batch_size", options.batch_size);
  at_least(0, "max_steps", options.max_steps);
  at_least(1, "accumulate", options.accumulate);
  if (!(options.clip_norm.value_or(1) > 0)) fail("clip_norm must be above 0, not ", *options.clip_norm);
  at_least(1, "threads", options.threads);
  at_least(0, "log_every", options.log_every);
  return concat("Trainer (epochs ", options.epochs, options.max_steps ? concat(", max_steps ", *options.max_steps) : "",
                ", accumulate ", options.accumulate,
                options.clip_norm ? concat(", clip_norm ", *options.clip_norm) : "", ", log_every ", options.log_every,
                options.shard_optimizer ? ", sharded" : "",
                options.checkpoint_directory.empty() ? ")" : ", with checkpoints)");
}

/// Checks the options, and sets LibTorch's thread count. Collective.
inline void prepare_training(const Job& job, const torch::nn::Module& model, const torch::optim::Optimizer& optimizer,
                             const TrainerOptions& options) {
  const MpiCall call(job.context(), "Trainer");
  std::string signature;
  const auto failure = failure_of([&] {
    signature = checked_signature(options);
    progress_setting();  // or rank 0 alone would throw, in fit()
    require_parameters_among(model.parameters(), parameters_of(optimizer));
  });
  call.agree(signature, failure);
  const int share = share_of_cores(call);
  const bool chosen = lookup("OMP_NUM_THREADS") && !pbs_has_set_threads(current_environment());
  if (options.threads || !chosen) torch::set_num_threads(options.threads.value_or(share));
}

}  // namespace detail

DDPNODE_INLINE Schedule cosine_schedule(double warmup, double last) {
  const bool in_range = warmup >= 0 && warmup < 1;
  if (!in_range) detail::fail("the warm-up must be a fraction from 0 to below 1, not ", warmup);
  return [warmup, last](const Progress& progress) {
    if (progress.fraction < warmup) return progress.fraction / warmup;
    return last + (1 - last) * (1 + std::cos(std::numbers::pi * (progress.fraction - warmup) / (1 - warmup))) / 2;
  };
}

}  // namespace ddpnode
