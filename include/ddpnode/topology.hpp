#pragma once

#include <cstddef>
#include <ddpnode/detail/base/compiler.hpp>
#include <ddpnode/detail/base/fail.hpp>
#include <map>
#include <string>
#include <vector>

namespace ddpnode {

/// Where one rank runs.
struct Place {
  int rank = 0;
  int local_rank = 0;
  int node_rank = 0;
  std::string hostname{};

  [[nodiscard]] bool is_node_master() const { return local_rank == 0; }
  [[nodiscard]] bool is_global_master() const { return rank == 0; }
};

/// The layout of a job as one rank sees it. A node is a group of ranks that MPI says can share memory.
/// Nodes are numbered in the order of their lowest ranks, which are their masters. A plain value.
class Topology {
 public:
  /// What is known of each rank: any number that only its node's ranks have in common, and its host's name.
  struct Member {
    int node_id = 0;
    std::string hostname{};
  };

  Topology(int rank, const std::vector<Member>& members) : rank_(rank) {
    std::map<int, std::size_t> node_ranks;
    for (const Member& member : members) {
      const std::size_t node = node_ranks.try_emplace(member.node_id, nodes_.size()).first->second;
      if (node == nodes_.size()) nodes_.emplace_back();
      places_.push_back({size(), static_cast<int>(nodes_[node].size()), static_cast<int>(node), member.hostname});
      nodes_[node].push_back(places_.back().rank);
    }
    check(rank, size(), "rank");
  }

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return static_cast<int>(places_.size()); }
  [[nodiscard]] int local_rank() const { return place(rank_).local_rank; }
  [[nodiscard]] int local_size() const { return static_cast<int>(ranks_on(node_rank()).size()); }
  [[nodiscard]] int node_rank() const { return place(rank_).node_rank; }
  [[nodiscard]] int node_count() const { return static_cast<int>(nodes_.size()); }
  [[nodiscard]] const std::string& hostname() const { return place(rank_).hostname; }
  [[nodiscard]] bool is_node_master() const { return place(rank_).is_node_master(); }
  [[nodiscard]] bool is_global_master() const { return place(rank_).is_global_master(); }

  /// Every rank's place, in rank order.
  [[nodiscard]] const std::vector<Place>& places() const { return places_; }

  /// Throws if there is no such rank.
  [[nodiscard]] const Place& place(int rank) const { return places_[check(rank, size(), "rank")]; }

  /// A node's ranks, its master first. Throws if there is no such node.
  [[nodiscard]] const std::vector<int>& ranks_on(int node) const { return nodes_[check(node, node_count(), "node")]; }

  /// "rank 3 on node1", for messages.
  [[nodiscard]] std::string name_of(int rank) const {
    return detail::concat("rank ", rank, " on ", place(rank).hostname);
  }

 private:
  static std::size_t check(int index, int count, const char* noun) {
    if (index < 0 || index >= count) {
      detail::fail("there is no ", noun, ' ', index, " in a job of ", detail::counted(count, noun));
    }
    return static_cast<std::size_t>(index);
  }

  int rank_;
  std::vector<Place> places_;
  std::vector<std::vector<int>> nodes_;
};

}  // namespace ddpnode
