// What the ranks must agree on about a data set: whether it is the job's or each node's own, and its size.
#pragma once

#include <ddpnode/detail/group/call.hpp>
#include <ddpnode/detail/group/values.hpp>
#include <ddpnode/sampler_options.hpp>

namespace ddpnode::detail {

/// A digest of some samples. Nothing if they have no tensors, or are not the same each time.
using SampleProbe = std::function<std::optional<std::uint64_t>()>;

/// In a job that has staged a shard, a data set of unknown origin may or may not be made of it. It is each node's own
/// if the nodes have different sizes or samples, and the job's if they have the same. Throws where that proves nothing:
/// samples that are only numbers of files are the same everywhere. `shard_files` counts this node's files of the shard.
/// Collective.
inline bool is_found_node_local(const Call& call, std::optional<std::size_t> shard_files, std::size_t size,
                                const SampleProbe& probe = {}) {
  if (!shard_files) return false;
  const auto differs = [&](std::uint64_t own) {
    const auto number = static_cast<std::int64_t>(own >> 1U);
    const auto lowest = call.group().minimum({number, -number});
    return lowest[0] != -lowest[1];
  };
  call.agree("looking whether the data set is a shard");
  if (differs(2 * size)) return true;
  std::optional<std::uint64_t> digest;
  call.together([&] { digest = probe && size > 0 ? probe() : std::nullopt; });
  const bool could_look = !call.any(!digest);
  if (could_look && differs(*digest)) return true;
  if (size == 0 || (could_look && call.any(size != shard_files))) return false;
  throw CollectiveError(concat("this job has staged a shard, and each node has a data set of ", counted(size, "sample"),
                               ". Set node_local: to true if those come from the shard, else to false"));
}

/// The size of the job's data set, or if node_local, of each node's. Collective.
inline std::vector<std::size_t> agree_on_sizes(const Call& call, std::size_t size, const SamplerOptions& options) {
  const std::string with_size = call.name() + " of " + counted(size, "sample");
  call.agree(
      concat(options.node_local ? call.name() + " of a node's samples" : with_size, " (seed ", options.seed,
             options.shuffle ? ", shuffled, " : ", in order, ",
             std::array{"pad)", "drop)", "uneven)", "pad to train)"}.at(static_cast<std::size_t>(options.remainder))));
  if (!options.node_local) return {size};
  call.agree(call.name(), call.node().try_agree(with_size));
  const std::vector<std::string> all = call.all_gather(encode_value(size));
  std::vector<std::size_t> sizes;
  for (const Place& place : call.topology().places()) {
    if (place.is_node_master()) sizes.push_back(decode_value<std::size_t>(all[static_cast<std::size_t>(place.rank)]));
  }
  return sizes;
}

/// The options of a loader that all ranks must share, for Call::agree().
inline std::string loader_signature(std::int64_t batch_size, bool drop_last) {
  return concat("DataLoader (batches of ", batch_size, drop_last ? ", drop_last)" : ")");
}

}  // namespace ddpnode::detail
