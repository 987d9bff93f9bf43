#pragma once

#include <atomic>
#include <ddpnode/base/queue.hpp>
#include <ddpnode/base/thread.hpp>
#include <exception>
#include <functional>
#include <future>
#include <limits>
#include <memory>
#include <thread>
#include <vector>

namespace ddpnode::detail {

/// Up to `threads` threads, started as tasks arrive. Destroying the pool drops the waiting tasks and abandons the
/// running ones, so a task must own all that it touches. Submit from one thread at a time.
class ThreadPool {
 public:
  explicit ThreadPool(std::size_t threads) : unstarted_(threads) {}
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool() { tasks_->cancel(); }

  template <class Work>
  std::future<std::invoke_result_t<Work&>> submit(Work work) {
    std::promise<std::invoke_result_t<Work&>> promise;
    auto result = promise.get_future();
    // The work lets go of what it owns before its result is there.
    push(fulfilling(std::move(promise), [work = std::move(work)]() mutable { return Work(std::move(work))(); }));
    return result;
  }

 private:
  using Tasks = Queue<Task>;

  void push(Task task) {
    if (unstarted_ > 0) {
      --unstarted_;
      std::thread(Task([tasks = tasks_] {
        while (const auto next = tasks->pop()) (*next)();
      })).detach();
    }
    tasks_->push(std::move(task));
  }

  std::shared_ptr<Tasks> tasks_ = std::make_shared<Tasks>(std::numeric_limits<std::size_t>::max());
  std::size_t unstarted_;
};

/// Calls `work(i)` for each i below `count`, on up to `threads` threads, and waits for them. Stops at the first
/// exception and rethrows it.
inline void parallel_for(std::size_t count, std::size_t threads, const std::function<void(std::size_t)>& work) {
  std::atomic<std::size_t> next = 0;
  std::atomic_flag failed;
  std::exception_ptr failure;
  const auto loop = [&] {
    try {
      for (std::size_t i = next++; i < count; i = next++) work(i);
    } catch (...) {
      next = count;
      if (!failed.test_and_set()) failure = std::current_exception();
    }
  };
  {
    std::vector<std::jthread> helpers;
    while (helpers.size() + 1 < std::min(count, threads)) helpers.emplace_back(Task(loop));
    loop();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace ddpnode::detail
