// LibTorch's optimisers, updating many tensors in one pass as Python's do with fused=True. See docs/optimizers.md.
#pragma once

#include <torch/torch.h>

#include <ddpnode/detail/base/compiler.hpp>
#include <ddpnode/detail/optim/shardable.hpp>

namespace ddpnode {
namespace detail {

torch::Tensor fused_step(torch::optim::Optimizer& optimizer, const torch::optim::Optimizer::LossClosure& closure);
bool has_fused_step(const torch::optim::Optimizer& optimizer);
void require_whole_state(const Shardable& optimizer);
void keep_own_share(torch::optim::Optimizer& optimizer);

template <class Plain>
class Fused : public Plain, public Shardable {
 public:
  using Plain::Plain;

  /// Collective once the optimiser is sharded.
  torch::Tensor step(typename Plain::LossClosure closure = nullptr) override { return fused_step(*this, closure); }

  /// Throws once the optimiser is sharded, since one rank has only a part. A Checkpointer collects them all.
  void save(torch::serialize::OutputArchive& archive) const override {
    require_whole_state(*this);
    Plain::save(archive);
  }

  void load(torch::serialize::InputArchive& archive) override {
    if (sharding) this->state().clear();  // what the archive lacks would be taken for whole
    Plain::load(archive);
    keep_own_share(*this);
  }
};

}  // namespace detail

/// Each has the constructors, options and state of its base in torch::optim, so checkpoints pass between the two.
class FusedAdamW : public detail::Fused<torch::optim::AdamW> {
 public:
  using Fused::Fused;
};

class FusedAdam : public detail::Fused<torch::optim::Adam> {
 public:
  using Fused::Fused;
};

class FusedSGD : public detail::Fused<torch::optim::SGD> {
 public:
  using Fused::Fused;
};

}  // namespace ddpnode

#ifndef DDPNODE_PRECOMPILED
#include <ddpnode/detail/optim/optimizers_impl.hpp>
#endif
