#pragma once

#include <ddpnode/job.hpp>

namespace test {

/// The job of all ranks, in tests that are registered with RANKS.
const ddpnode::Job& job();

/// A job as `rank` sees it, given the node of each rank. Hosts are called host0, host1 and so on.
inline ddpnode::Topology layout(int rank, const std::vector<int>& nodes) {
  std::vector<ddpnode::Topology::Member> members;
  members.reserve(nodes.size());
  for (const int node : nodes) members.push_back({node, "host" + std::to_string(node)});
  return {rank, members};
}

}  // namespace test
