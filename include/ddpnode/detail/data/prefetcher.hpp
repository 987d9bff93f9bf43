// Items made ahead on threads, and handed out in order.
#pragma once

#include <algorithm>
#include <ddpnode/detail/base/ordered_pool.hpp>

namespace ddpnode::detail {

/// Makes items 0 to count - 1, at most `depth` ahead of the consumer. Without threads, next() makes them. The
/// destructor waits for those being made, since `make` may refer to the caller's variables. For one consumer.
template <class Value>
class Prefetcher {
 public:
  Prefetcher(std::function<Value(std::int64_t)> make, std::int64_t count, int threads, std::int64_t depth)
      : make_(std::move(make)), count_(count), pool_(static_cast<std::size_t>(threads), AtEnd::join) {
    while (asked_ < std::min(count, std::max<std::int64_t>(depth, 1))) ask();
  }

  /// The next item, or what making it threw. Calls `meanwhile` ten times a second while it waits. At most count times.
  Value next(const std::function<void()>& meanwhile) {
    while (!pool_.ready(Seconds(0.1))) meanwhile();
    if (asked_ < count_) ask();
    return pool_.take();
  }

 private:
  void ask() {
    pool_.submit([this, number = asked_++] { return make_(number); });
  }

  std::function<Value(std::int64_t)> make_;
  std::int64_t count_;
  std::int64_t asked_ = 0;
  OrderedPool<Value> pool_;  // last, so that its threads end before make_ does
};

}  // namespace ddpnode::detail
