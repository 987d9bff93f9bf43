// How many threads a rank should compute with. LibTorch's default is all of the node's cores, for every rank.
#pragma once

#include <ddpnode/detail/cluster/launcher.hpp>
#include <ddpnode/detail/cluster/memory_limit.hpp>
#include <ddpnode/detail/group/call.hpp>
#include <ddpnode/detail/group/values.hpp>
#include <set>

namespace ddpnode::detail {

/// A core counts for each rank that may run on it, in equal parts. `cores` has a set for each rank of a node.
inline int share_of_cores(const std::vector<std::set<int>>& cores, std::size_t rank, const Environment& env) {
  double share = 0;
  for (const int core : cores[rank]) {
    share +=
        1.0 / static_cast<double>(std::ranges::count_if(cores, [&](const auto& own) { return own.contains(core); }));
  }
  const int threads = std::max(1, static_cast<int>(share + 1e-6));
  if (lookup(env, "SLURM_HET_SIZE")) return threads;  // srun tells all parts the CPUs per task of one
  // A scheduler need not bind a rank to the CPUs that it grants.
  const auto granted = lookup_number(env, pbs_has_set_threads(env) ? "NCPUS" : "SLURM_CPUS_PER_TASK").value_or(0);
  return granted > 0 && granted < threads ? static_cast<int>(granted) : threads;
}

/// The hardware threads of a core count once. Collective.
inline int share_of_cores(const Call& call) {
  std::set<int> own;
  for (const int cpu : allowed_cores()) {
    const std::string siblings =
        read_if_possible(concat("/sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings_list"));
    own.insert(parse_number<int>(siblings.substr(0, siblings.find_first_of(",-\n"))).value_or(cpu));
  }
  const Call node = call.node();
  std::vector<std::set<int>> cores;
  for (const std::string& part : node.all_gather(encode_value(own))) cores.push_back(decode_value<std::set<int>>(part));
  return share_of_cores(cores, static_cast<std::size_t>(node.rank()), current_environment());
}

}  // namespace ddpnode::detail
