// Items made ahead on threads, and handed out in order.
#pragma once

#include <condition_variable>
#include <ddpnode/base/stall.hpp>
#include <functional>
#include <future>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

namespace ddpnode::detail {

/// Makes items 0 to count - 1, at most `depth` ahead of the consumer. Without threads, next() makes them.
template <class Item>
class Prefetcher {
 public:
  Prefetcher(std::function<Item(std::int64_t)> make, std::int64_t count, int threads, std::int64_t depth)
      : make_(std::move(make)), count_(count), depth_(depth) {
    for (int thread = 0; thread < threads && thread < count; ++thread) threads_.emplace_back([this] { work(); });
  }
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;

  /// Waits for the items that are being made, since `make` may refer to the caller's variables.
  ~Prefetcher() {
    {
      const std::scoped_lock lock(mutex_);
      count_ = 0;
    }
    has_room_.notify_all();
    for (std::thread& thread : threads_) thread.join();
  }

  /// The next item, or what making it threw. Calls `meanwhile` a few times a second while it waits.
  template <class Meanwhile>
  Item next(Meanwhile meanwhile) {
    if (threads_.empty()) return make_(taken_++);
    std::unique_lock lock(mutex_);
    while (!has_item_.wait_for(lock, Seconds(0.1), [&] { return made_.contains(taken_); })) meanwhile();
    std::future<Item> item = std::move(made_.extract(taken_++).mapped());
    lock.unlock();
    has_room_.notify_one();
    return item.get();
  }

 private:
  void work() {
    std::unique_lock lock(mutex_);
    while (true) {
      has_room_.wait(lock, [&] { return begun_ >= count_ || begun_ < taken_ + depth_; });
      if (begun_ >= count_) return;
      const std::int64_t number = begun_++;
      lock.unlock();
      std::packaged_task<Item()> task([&] { return make_(number); });
      task();
      lock.lock();
      made_.emplace(number, task.get_future());
      has_item_.notify_one();
    }
  }

  std::function<Item(std::int64_t)> make_;
  std::int64_t count_;
  std::int64_t depth_;
  std::mutex mutex_;
  std::condition_variable has_room_;
  std::condition_variable has_item_;
  std::int64_t begun_ = 0;
  std::int64_t taken_ = 0;
  std::map<std::int64_t, std::future<Item>> made_;
  std::vector<std::thread> threads_;
};

}  // namespace ddpnode::detail
