// How many ranks go on which host. Pure functions.
#pragma once

#include <ddpnode/detail/cluster/host_list.hpp>
#include <limits>
#include <set>
#include <vector>

namespace ddpnode::detail {

struct HostShare {
  Host host{};
  int ranks = 0;
};

/// Ranks are numbered host by host.
using RankLayout = std::vector<HostShare>;

inline bool has_gpus(const std::vector<Host>& hosts) { return std::ranges::any_of(hosts, &Host::gpus); }

/// Each host gets `ranks(host)` ranks. One that gets none is left out.
template <class Ranks>
RankLayout layout_with(const std::vector<Host>& hosts, Ranks ranks) {
  RankLayout layout;
  for (const Host& host : hosts) {
    if (ranks(host) > 0) layout.push_back({host, ranks(host)});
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

/// "a,b", or "a:4,b:2" `with_ranks`.
inline std::string list_hosts(const RankLayout& layout, bool with_ranks) {
  Words hosts;
  for (const auto& [host, ranks] : layout)
    hosts.push_back(concat(login_of(host), with_ranks ? concat(':', ranks) : ""));
  return join_words(hosts, ",");
}

inline std::string describe(const RankLayout& layout) {
  return concat(counted(count_ranks(layout), "rank"), " on ", counted(layout.size(), "host"));
}

/// "2 of 4 ranks, on node1", if some are not `present`.
inline std::optional<std::string> describe_missing(const RankLayout& layout, const std::set<std::int64_t>& present) {
  Words hosts;
  std::int64_t missing = 0;
  std::int64_t end = 0;
  for (const HostShare& share : layout) {
    const auto first = present.lower_bound(std::exchange(end, end + share.ranks));
    const std::int64_t count = share.ranks - std::distance(first, present.lower_bound(end));
    if (count > 0) hosts.push_back(share.host.name);
    missing += count;
  }
  if (missing == 0) return std::nullopt;
  return concat(missing, " of ", counted(end, "rank"), ", on ", join_some(hosts));
}

/// The largest part of each host's `amount(host)` that every rank can have.
template <class Amount>
std::int64_t amount_per_rank(const RankLayout& layout, Amount amount) {
  std::int64_t least = std::numeric_limits<std::int64_t>::max();
  for (const HostShare& share : layout) least = std::min<std::int64_t>(least, amount(share.host) / share.ranks);
  return least;
}

}  // namespace ddpnode::detail
