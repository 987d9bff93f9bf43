// The bodies of optimizers.hpp.
#pragma once

#include <ddpnode/detail/optim/fused_step.hpp>
#include <ddpnode/detail/optim/tied.hpp>
#include <ddpnode/detail/report/trace.hpp>
#include <ddpnode/optimizers.hpp>

namespace ddpnode::detail {

DDPNODE_INLINE torch::Tensor fused_step(torch::optim::Optimizer& optimizer,
                                        const torch::optim::Optimizer::LossClosure& closure) {
  torch::Tensor loss;
  if (closure) {
    const at::AutoGradMode with_gradients(true);
    loss = closure();
  }
  const Span span("optimizer", "fused step");
  join_tied_gradients(optimizer);
  take_fused_step(optimizer);
  return loss;
}

/// Whether take_fused_step() does all that this optimiser's own step() would. A derived class may do more.
DDPNODE_INLINE bool has_fused_step(const torch::optim::Optimizer& optimizer) {
  using namespace torch::optim;
  const std::type_info& type = typeid(optimizer);
  return type == typeid(FusedAdamW) || type == typeid(FusedAdam) || type == typeid(FusedSGD) || type == typeid(AdamW) ||
         type == typeid(Adam) || type == typeid(SGD);
}

DDPNODE_INLINE void require_whole_state(const Shardable& optimizer) {
  if (optimizer.sharding)
    fail("this rank has only its share of a sharded optimiser: save it with a ddpnode::Checkpointer");
}

DDPNODE_INLINE void keep_own_share(torch::optim::Optimizer& optimizer) {
  const auto shares = shares_of(optimizer);
  change_state(optimizer, [&](const at::Tensor& parameter, const at::Tensor& whole) {
    return own_share(parameter, shares.get(), whole);
  });
}

}  // namespace ddpnode::detail
