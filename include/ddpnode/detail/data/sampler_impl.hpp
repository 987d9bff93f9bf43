// The bodies of sampler.hpp.
#pragma once

#include <ATen/CPUGeneratorImpl.h>

#include <ddpnode/detail/data/shards.hpp>
#include <ddpnode/detail/group/values.hpp>
#include <ddpnode/sampler.hpp>

namespace ddpnode {
namespace detail {

/// The size of the job's data set, or if node_local, of each node's. Collective.
inline std::vector<std::size_t> agree_on_sizes(Context& context, std::size_t size, const SamplerOptions& options) {
  const MpiCall call(context, "DistributedSampler");
  const std::string with_size = call.name() + " of " + counted(size, "sample");
  call.agree(
      concat(options.node_local ? call.name() + " of a node's samples" : with_size, " (seed ", options.seed,
             options.shuffle ? ", shuffled, " : ", in order, ",
             std::array{"pad)", "drop)", "uneven)", "pad to train)"}.at(static_cast<std::size_t>(options.remainder))));
  if (!options.node_local) return {size};
  call.agree(call.name(), call.node().try_agree(with_size));
  const std::vector<std::string> all = call.all_gather(encode_value(size));
  std::vector<std::size_t> sizes;
  for (const Place& place : context.topology.places()) {
    if (place.is_node_master()) sizes.push_back(decode_value<std::size_t>(all[static_cast<std::size_t>(place.rank)]));
  }
  return sizes;
}

/// Collective.
inline DistributedSampler make_sampler(Context& context, std::size_t size, SamplerOptions options) {
  if (!options.node_local.stated()) options.node_local = is_found_node_local(context, size);
  return {context.topology, agree_on_sizes(context, size, options), options};
}

/// SplitMix64's mixing step. It leaves 0 as it is.
inline std::uint64_t mix_bits(std::uint64_t bits) {
  bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 31U);
}

}  // namespace detail

DDPNODE_INLINE DistributedSampler::DistributedSampler(const Job& job, std::size_t size, const SamplerOptions& options)
    : DistributedSampler(detail::make_sampler(job.context(), size, options)) {}

DDPNODE_INLINE DistributedSampler::DistributedSampler(const Topology& topology, const std::vector<std::size_t>& sizes,
                                                      const SamplerOptions& options)
    : options_(options),
      ranks_(topology.size()),
      own_shard_(static_cast<std::size_t>(options.node_local ? topology.node_rank() : 0)),
      reader_(options.node_local ? topology.local_rank() : topology.rank()) {
  const auto expected = static_cast<std::size_t>(options.node_local ? topology.node_count() : 1);
  if (sizes.size() != expected) detail::fail("the sampler needs ", expected, " sizes, but got ", sizes.size());
  for (std::size_t node = 0; node < sizes.size(); ++node) {
    const std::vector<int>& ranks = topology.ranks_on(static_cast<int>(node));
    shards_.push_back({static_cast<std::int64_t>(sizes[node]), options.node_local ? std::ssize(ranks) : ranks_});
    if (sizes[node] == 0 && options.remainder != Remainder::uneven && std::ranges::max(sizes) > 0) {
      throw CollectiveError(topology.place(ranks.front()).hostname +
                            " has no samples; use fewer nodes, or Remainder::uneven");
    }
  }
}

DDPNODE_INLINE std::vector<std::size_t> DistributedSampler::indices(std::int64_t epoch, std::int64_t position) const {
  const Shard& shard = shards_[own_shard_];
  const std::int64_t first = start_in(shard, position) + reader_;
  const std::int64_t count = own_count(position);
  if (count == 0) return {};
  const std::uint64_t seed = options_.seed + static_cast<std::uint64_t>(epoch) + detail::mix_bits(own_shard_);
  const at::Tensor order = options_.shuffle
                               ? torch::randperm(shard.size, at::detail::createCPUGenerator(seed), torch::kLong)
                               : torch::arange(shard.size, torch::kLong);
  const auto* const values = order.data_ptr<std::int64_t>();
  std::vector<std::size_t> result(static_cast<std::size_t>(count));
  for (std::int64_t place = first; std::size_t& index : result) {
    index = static_cast<std::size_t>(values[place % shard.size]);
    place += shard.readers;
  }
  return result;
}

DDPNODE_INLINE std::int64_t DistributedSampler::own_count(std::int64_t position) const {
  const Shard& shard = shards_[own_shard_];
  if (remainder() != Remainder::uneven) return most_per_rank(position);
  return shard.per_reader(start_in(shard, position) + reader_, true);
}

DDPNODE_INLINE Remainder DistributedSampler::remainder() const {
  if (options_.remainder != Remainder::pad_to_train) return options_.remainder;
  return at::GradMode::is_enabled() ? Remainder::pad : Remainder::uneven;
}

DDPNODE_INLINE at::Generator DistributedSampler::generator(std::int64_t epoch, std::size_t index) const {
  const std::array<std::uint64_t, 3> words{static_cast<std::uint64_t>(epoch), own_shard_, index};
  std::uint64_t state = options_.seed;
  for (const std::uint64_t word : words) state = detail::mix_bits(state + 0x9e3779b97f4a7c15U) + word;
  return at::detail::createCPUGenerator(detail::mix_bits(state));
}

DDPNODE_INLINE std::int64_t DistributedSampler::start_in(const Shard& shard, std::int64_t position) const {
  if (position < 0) detail::fail("a position in an epoch cannot be ", position);
  return options_.node_local ? position / ranks_ * shard.readers : position;
}

DDPNODE_INLINE std::int64_t DistributedSampler::count_per_rank(std::int64_t position, bool most) const {
  const auto count = [&](const Shard& shard) { return shard.per_reader(start_in(shard, position), most); };
  return count(most ? std::ranges::max(shards_, {}, count) : std::ranges::min(shards_, {}, count));
}

}  // namespace ddpnode
