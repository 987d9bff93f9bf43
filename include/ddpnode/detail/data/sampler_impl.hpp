// The bodies of sampler.hpp.
#pragma once

#include <ATen/CPUGeneratorImpl.h>

#include <ddpnode/detail/data/shards.hpp>
#include <ddpnode/detail/mpi/call.hpp>
#include <ddpnode/sampler.hpp>

namespace ddpnode {
namespace detail {

/// Collective.
inline DistributedSampler make_sampler(Context& context, std::size_t size, SamplerOptions options) {
  const MpiCall call(context, "DistributedSampler");
  if (!options.node_local.stated()) options.node_local = is_found_node_local(call, context.shard_files, size);
  return {context.topology, agree_on_sizes(call, size, options), options};
}

}  // namespace detail

DDPNODE_INLINE DistributedSampler::DistributedSampler(const Job& job, std::size_t size, const SamplerOptions& options)
    : DistributedSampler(detail::make_sampler(job.context(), size, options)) {}

DDPNODE_INLINE std::vector<std::size_t> DistributedSampler::indices(std::int64_t epoch, std::int64_t position) const {
  const bool trains = at::GradMode::is_enabled();
  if (!order_.options().shuffle || own_count(position) == 0) return order_.indices({}, position, trains);
  const at::Tensor permutation =
      torch::randperm(order_.size(), at::detail::createCPUGenerator(order_.shuffle_seed(epoch)), torch::kLong);
  return order_.indices({permutation.data_ptr<std::int64_t>(), size()}, position, trains);
}

DDPNODE_INLINE at::Generator DistributedSampler::generator(std::int64_t epoch, std::size_t index) const {
  return at::detail::createCPUGenerator(order_.augmentation_seed(epoch, index));
}

}  // namespace ddpnode
