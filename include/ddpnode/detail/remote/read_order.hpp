// Lets the threads that read one object go from its front to its back, so that one response can serve them all.
#pragma once

#include <condition_variable>
#include <ddpnode/detail/base/system.hpp>
#include <mutex>
#include <set>

namespace ddpnode::detail::remote {

/// Thread-safe.
class ReadOrder {
 public:
  /// One read, from its start to its end.
  class Turn : NonCopyable {
   public:
    Turn(ReadOrder& order, std::uint64_t offset, std::size_t size) : order_(order), offset_(offset), size_(size) {
      const std::scoped_lock lock(order_.mutex_);
      order_.offsets_.insert(offset_);
      order_.changed_.notify_all();
    }
    ~Turn() {
      const std::scoped_lock lock(order_.mutex_);
      order_.offsets_.erase(order_.offsets_.find(offset_));
      order_.changed_.notify_all();
    }

    /// Until no read is further to the front. Before it leaves a gap, it waits a moment for a read that fills it: a
    /// thread may take its bytes in several reads.
    void wait() const {
      std::unique_lock lock(order_.mutex_);
      const auto is_first = [&] { return *order_.offsets_.begin() == offset_; };
      do {
        order_.changed_.wait(lock, is_first);
      } while (offset_ > order_.end_ && order_.changed_.wait_for(lock, Seconds(0.1), [&] { return !is_first(); }));
      order_.end_ = offset_ + size_;
    }

   private:
    ReadOrder& order_;
    std::uint64_t offset_;
    std::size_t size_;
  };

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::multiset<std::uint64_t> offsets_;  // of the reads under way
  std::uint64_t end_ = 0;                 // of the last read whose turn came
};

}  // namespace ddpnode::detail::remote
