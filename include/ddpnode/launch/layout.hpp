// How many ranks go on which host. Pure functions.
#pragma once

#include <ddpnode/launch/host_list.hpp>
#include <limits>
#include <vector>

namespace ddpnode::detail {

enum class RankPer : std::uint8_t { gpu_or_slot, gpu_or_core, gpu, core, count };

struct LayoutWish {
  int least_nodes = 1;
  int most_nodes = std::numeric_limits<int>::max();
  RankPer per = RankPer::gpu_or_slot;
  int count = 0;  ///< of ranks on each node, with RankPer::count

  [[nodiscard]] bool needs_gpu_counts() const { return per != RankPer::count && per != RankPer::core; }
};

/// From torchrun's "N" or "MIN:MAX" nodes, and "N", "gpu", "cpu" or "auto" ranks on each. Either may be empty.
inline LayoutWish parse_layout_wish(const std::string& nodes, const std::string& per_node) {
  LayoutWish wish;
  if (!nodes.empty()) {
    const auto colon = nodes.find(':');
    wish.least_nodes = parse_count(nodes.substr(0, colon));
    wish.most_nodes = colon == std::string::npos ? wish.least_nodes : parse_count(nodes.substr(colon + 1));
    if (wish.most_nodes < wish.least_nodes) fail('\'', nodes, "' is not a rising range");
  }
  if (per_node == "gpu") {
    wish.per = RankPer::gpu;
  } else if (per_node == "cpu") {
    wish.per = RankPer::core;
  } else if (per_node == "auto") {
    wish.per = RankPer::gpu_or_core;
  } else if (!per_node.empty()) {
    wish.per = RankPer::count;
    wish.count = parse_count(per_node);
  }
  return wish;
}

struct HostShare {
  Host host{};
  int ranks = 0;
};

/// Ranks are numbered host by host.
using RankLayout = std::vector<HostShare>;

/// With one rank per GPU, hosts without any are left out. Throws if the hosts cannot give what is wished.
inline RankLayout choose_layout(const std::vector<Host>& hosts, const LayoutWish& wish) {
  const bool per_gpu = wish.needs_gpu_counts() && std::ranges::any_of(hosts, &Host::gpus);
  if (wish.per == RankPer::gpu && !per_gpu) fail("--nproc-per-node is 'gpu', but this job has no GPU");
  RankLayout layout;
  for (const Host& host : hosts) {
    int ranks = wish.per == RankPer::count ? wish.count : wish.per == RankPer::gpu_or_slot ? host.slots : host.cores;
    if (per_gpu) ranks = host.gpus;
    if (ranks > 0 && std::ssize(layout) < wish.most_nodes) layout.push_back({host, ranks});
  }
  if (std::ssize(layout) < wish.least_nodes) {
    fail("--nnodes asks for ", wish.least_nodes, " nodes, but this job has ", layout.size(),
         per_gpu ? " with GPUs" : "", ". Ask the scheduler for more, or name the hosts with --hostfile");
  }
  return layout;
}

inline std::int64_t count_ranks(const RankLayout& layout) {
  std::int64_t total = 0;
  for (const HostShare& share : layout) total += share.ranks;
  return total;
}

inline bool is_even(const RankLayout& layout) {
  return std::ranges::all_of(layout, [&](const HostShare& share) { return share.ranks == layout[0].ranks; });
}

/// The largest part of each host's `amount(host)` that every rank can have.
template <class Amount>
std::int64_t amount_per_rank(const RankLayout& layout, Amount amount) {
  std::int64_t least = std::numeric_limits<std::int64_t>::max();
  for (const HostShare& share : layout) least = std::min<std::int64_t>(least, amount(share.host) / share.ranks);
  return least;
}

}  // namespace ddpnode::detail
