// An optimiser's state, spread over the ranks. It stays where LibTorch keeps it, but for each parameter a rank has only
// a flat tensor with its own runs of elements, which may be empty. Counts of steps are the same on all ranks.
#pragma once

#include <ddpnode/detail/mpi/call.hpp>
#include <ddpnode/detail/optim/fields.hpp>
#include <ddpnode/detail/optim/shardable.hpp>
#include <ddpnode/detail/transport/host_collectives.hpp>
#include <ddpnode/detail/transport/runs.hpp>
#include <unordered_map>

namespace ddpnode::detail {

/// This rank's runs of each parameter, by its address. One that is missing stays whole on all ranks.
using Shares = std::unordered_map<const void*, Runs>;

/// What a sharded optimiser needs of its DistributedDataParallel.
class ShardHost {
 public:
  virtual ~ShardHost() = default;

  [[nodiscard]] virtual Context& context() const = 0;
  /// Gets ready for an update, and returns this rank's shares, which are the same object until they change.
  /// Collective.
  virtual std::shared_ptr<const Shares> prepare_update(const MpiCall& call) = 0;
  /// Lets `update` change this rank's runs of a few parameters at a time, and gives them to all ranks. Collective.
  virtual void update(const MpiCall& call, const std::function<void(const std::vector<at::Tensor>&)>& update) = 0;
};

struct Sharding {
  std::weak_ptr<ShardHost> host;
  std::shared_ptr<const Shares> shares;  ///< those that the state has now
};

/// Null unless the optimiser is sharded.
inline Sharding* sharding_of(torch::optim::Optimizer& optimizer) {
  const auto* const shardable = dynamic_cast<Shardable*>(&optimizer);
  return shardable != nullptr ? shardable->sharding.get() : nullptr;
}
inline std::shared_ptr<const Shares> shares_of(torch::optim::Optimizer& optimizer) {
  const Sharding* const sharding = sharding_of(optimizer);
  return sharding != nullptr ? sharding->shares : nullptr;
}

/// Null for a parameter that is whole.
inline const Runs* runs_of(const at::Tensor& parameter, const Shares* shares) {
  if (shares == nullptr) return nullptr;
  const auto found = shares->find(parameter.unsafeGetTensorImpl());
  return found == shares->end() ? nullptr : &found->second;
}

inline at::Tensor empty_state(const at::Tensor& parameter, const Shares* shares, at::ScalarType type) {
  const Runs* const runs = runs_of(parameter, shares);
  const at::TensorOptions options = parameter.options().dtype(type);
  return runs != nullptr ? at::empty({count_in(*runs)}, options) : at::empty_like(parameter, options);
}

inline at::Tensor own_share(const at::Tensor& parameter, const Shares* shares, const at::Tensor& whole) {
  const Runs* const runs = runs_of(parameter, shares);
  return runs != nullptr ? take_runs(whole, *runs, parameter) : whole;
}

/// Puts tensors of state together again, in every rank's host memory. All its calls are collective.
class ShareCollector {
 public:
  ShareCollector(const MpiCall& call, const torch::optim::Optimizer& optimizer, const Shares& shares)
      : call_(call), shares_(shares) {
    const std::vector<at::Tensor> parameters = parameters_of(optimizer);
    std::string own;
    for (std::size_t index = 0; index < parameters.size(); ++index) {
      const Runs* const runs = runs_of(parameters[index], &shares);
      for (const Run& run : runs != nullptr ? *runs : Runs()) put(own, OwnedRun{index, run});
    }
    const std::vector<std::string> all = call.all_gather(own);
    for (std::size_t rank = 0; rank < all.size(); ++rank) {
      for (WireReader wire(all[rank]); !wire.empty();) {
        const auto owned = wire.get<OwnedRun>();
        owners_[parameters.at(owned.parameter).unsafeGetTensorImpl()][rank].push_back(owned.run);
      }
    }
  }

  at::Tensor operator()(const at::Tensor& parameter, const at::Tensor& share) {
    if (runs_of(parameter, &shares_) == nullptr) return share;
    const auto& owners = owners_[parameter.unsafeGetTensorImpl()];
    std::vector<std::size_t> sizes(static_cast<std::size_t>(call_.size()));
    std::vector<at::Tensor> parts(sizes.size());
    for (const auto& [rank, runs] : owners) {
      sizes[rank] = static_cast<std::size_t>(count_in(runs) * share.element_size());
      parts[rank] = at::empty({count_in(runs)}, share.scalar_type());
    }
    gather_host(call_, on_host(share), sizes, parts, all_ranks);
    at::Tensor whole = at::empty_strided(parameter.sizes(), parameter.strides(), share.scalar_type());
    for (const auto& [rank, runs] : owners) put_runs(whole, runs, parts[rank]);
    return whole;
  }

 private:
  struct OwnedRun {
    std::size_t parameter;
    Run run;
  };

  const MpiCall& call_;
  const Shares& shares_;
  std::map<const void*, std::map<std::size_t, Runs>> owners_;  // by parameter, then by rank
};

/// Replaces each tensor of a fused optimiser's state with `change(parameter, tensor)`, on the parameter's device.
inline void change_state(torch::optim::Optimizer& optimizer,
                         const std::function<at::Tensor(const at::Tensor&, const at::Tensor&)>& change) {
  for (const at::Tensor& parameter : parameters_of(optimizer)) {
    const auto change_all = [&](auto* state) {
      if (state == nullptr) return;
      for_each_field(*state, [&]<class Field>(const char*, Field& field) {
        if constexpr (std::is_same_v<Field, at::Tensor>) {
          if (field.defined()) field = change(parameter, field).to(parameter.device());
        }
      });
    };
    auto* const state = find_state(optimizer, parameter);
    change_all(dynamic_cast<torch::optim::AdamWParamState*>(state));
    change_all(dynamic_cast<torch::optim::AdamParamState*>(state));
    change_all(dynamic_cast<torch::optim::SGDParamState*>(state));
  }
}

/// Moves the state to other shares, a tensor at a time. Collective.
inline void reshard(const MpiCall& call, torch::optim::Optimizer& optimizer, Sharding& sharding,
                    std::shared_ptr<const Shares> shares) {
  std::optional<ShareCollector> collect;
  if (sharding.shares) collect.emplace(call, optimizer, *sharding.shares);
  change_state(optimizer, [&](const at::Tensor& parameter, const at::Tensor& state) {
    return own_share(parameter, shares.get(), collect ? (*collect)(parameter, state) : state);
  });
  sharding.shares = std::move(shares);
}

}  // namespace ddpnode::detail
