// Times the network between pairs of nodes, in a time that does not grow with their number.
#pragma once

#include <ddpnode/detail/base/thread.hpp>
#include <ddpnode/detail/group/group.hpp>

#include "network.hpp"

namespace ddpnode::detail {

/// One direction of one pair. The sender sends messages, the other answers each with a byte, and an empty one ends it.
class LinkTest {
 public:
  LinkTest(Group& nodes, int partner, int tag, Seconds timeout)
      : nodes_(nodes), partner_(partner), tag_(tag), timeout_(timeout) {}

  LinkSpeed send() {
    LinkSpeed link{.from = nodes_.rank(), .to = partner_};
    if (time_message(1)) {  // which connects the two
      link.round_trip = shortest_round_trip();
      link.bytes_per_second = highest_rate();
    }
    wait(*nodes_.send(partner_, tag_, first(0), false));
    return link;
  }

  void answer() {
    while (wait(*nodes_.receive(partner_, tag_, first(largest))).value_or(0) > 0) {
      wait(*nodes_.send(partner_, tag_, first(1), false));
    }
  }

 private:
  static constexpr std::size_t largest = 16U << 20U;

  [[nodiscard]] Payload first(std::size_t bytes) const { return {{buffer_->data(), bytes}, buffer_}; }

  /// Nothing once the partner has been silent for too long.
  std::optional<std::size_t> wait(Transfer& transfer) {
    const auto start = Clock::now();
    for (const Backoff backoff(Pace::eager); !silent_; backoff.pause()) {
      if (const auto bytes = transfer.poll()) return bytes;
      silent_ = since(start) > timeout_;
    }
    return std::nullopt;
  }

  /// The seconds until the answer.
  std::optional<double> time_message(std::size_t bytes) {
    if (silent_) return std::nullopt;
    const auto start = Clock::now();
    if (!wait(*nodes_.send(partner_, tag_, first(bytes), false))) return std::nullopt;
    if (!wait(*nodes_.receive(partner_, tag_, first(1)))) return std::nullopt;
    return since(start).count();
  }

  double shortest_round_trip() {
    const auto start = Clock::now();
    double shortest = timeout_.count();
    for (int trip = 0; trip < 50 && since(start) < Seconds(0.5); ++trip) {
      shortest = std::min(shortest, time_message(1).value_or(shortest));
    }
    return shortest;
  }

  /// Messages double until they take long enough to outlast a burst. The best of three such counts, since a busy core
  /// can only make a link look slower.
  double highest_rate() {
    const auto start = Clock::now();
    std::size_t bytes = 16U << 10U;
    double highest = 0;
    for (int timed = 0; timed < 3 && (timed == 0 || since(start) < Seconds(5));) {
      const auto seconds = time_message(bytes);
      if (!seconds) return 0;
      if (*seconds < 0.25 && bytes < largest) {
        bytes *= 2;
        timed = 0;
        highest = 0;
      } else {
        ++timed;
        highest = std::max(highest, static_cast<double>(bytes) / *seconds);
      }
    }
    return highest;
  }

  Group& nodes_;
  int partner_;
  int tag_;
  Seconds timeout_;
  bool silent_ = false;
  std::shared_ptr<std::string> buffer_ = std::make_shared<std::string>(largest, '\0');
};

/// The links on which this node sent. `nodes` has one member for each. All pairs of a round run at once. Collective.
inline std::vector<LinkSpeed> test_network(Group& nodes, Seconds timeout) {
  std::vector<LinkSpeed> links;
  int tag = 0;
  for (const int partner : network_partners(nodes.rank(), nodes.size())) {
    for (const bool sends : {nodes.rank() < partner, nodes.rank() > partner}) {
      ++tag;
      nodes.minimum({});  // so that no time-out runs during a partner's earlier test
      nodes.keep_in_touch(true);
      if (partner == nodes.rank()) continue;
      LinkTest test(nodes, partner, tag, timeout);
      sends ? links.push_back(test.send()) : test.answer();
    }
  }
  return links;
}

}  // namespace ddpnode::detail
