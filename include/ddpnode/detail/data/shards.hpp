// Whether a data set is the job's, or each node's own, where the user has not said.
#pragma once

#include <ddpnode/detail/mpi/call.hpp>

namespace ddpnode::detail {

/// A digest of some samples. Nothing if they have no tensors, or are not the same each time.
using SampleProbe = std::function<std::optional<std::uint64_t>()>;

/// In a job that has staged a shard, a data set of unknown origin may or may not be made of it. It is each node's own
/// if the nodes have different sizes or samples, and the job's if they have the same. Throws where that proves nothing:
/// samples that are only numbers of files are the same everywhere. Collective.
inline bool is_found_node_local(Context& context, std::size_t size, const SampleProbe& probe = {}) {
  if (!context.shard_files) return false;
  const MpiCall call(context, "looking whether the data set is a shard");
  const auto differs = [&](std::uint64_t own) {
    const auto number = static_cast<std::int64_t>(own >> 1U);
    const auto lowest = call.group().minimum({number, -number});
    return lowest[0] != -lowest[1];
  };
  call.agree();
  if (differs(2 * size)) return true;
  std::optional<std::uint64_t> digest;
  call.together([&] { digest = probe && size > 0 ? probe() : std::nullopt; });
  const bool could_look = !call.any(!digest);
  if (could_look && differs(*digest)) return true;
  if (size == 0 || (could_look && call.any(size != context.shard_files))) return false;
  throw CollectiveError(concat("this job has staged a shard, and each node has a data set of ", counted(size, "sample"),
                               ". Set node_local: to true if those come from the shard, else to false"));
}

}  // namespace ddpnode::detail
