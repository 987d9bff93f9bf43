// Threads that can be abandoned, threads that tick, and the pace of polling.
#pragma once

#include <sched.h>

#include <algorithm>
#include <condition_variable>
#include <ddpnode/detail/base/system.hpp>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <thread>
#include <type_traits>
#include <utility>

namespace ddpnode::detail {

/// Any callable, also one that cannot be copied. With it, threads and queues are compiled once, not per lambda.
class Task {
 public:
  template <class Work>
  explicit Task(Work work) : work_(new Holder<Work>(std::move(work))) {}

  void operator()() const { work_->run(); }

 private:
  struct Runnable {
    virtual ~Runnable() = default;
    virtual void run() = 0;
  };
  template <class Work>
  struct Holder final : Runnable {
    explicit Holder(Work&& given) : work(std::move(given)) {}
    void run() override { work(); }
    Work work;
  };

  std::unique_ptr<Runnable> work_;
};

/// The end of some work, for another thread to wait for. It does the job of std::future<void>, and compiles much
/// faster.
class Completion {
 public:
  /// Runs `work`, and then wakes the waiter. Call it once, and share in the ownership of this object meanwhile.
  template <class Work>
  void after(Work&& work) noexcept {
    try {
      std::forward<Work>(work)();
    } catch (...) {
      failure_ = std::current_exception();
    }
    const std::scoped_lock lock(mutex_);
    done_ = true;
    wake_.notify_one();
  }

  /// Whether the work has ended, after waiting up to `timeout`.
  bool wait_for(Seconds timeout) {
    std::unique_lock lock(mutex_);
    return done_ || (timeout > Seconds(0) && wake_.wait_for(lock, timeout, [&] { return done_; }));
  }

  /// Waits, and throws what the work threw.
  void wait() {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [&] { return done_; });
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  std::mutex mutex_;
  std::condition_variable wake_;
  bool done_ = false;
  std::exception_ptr failure_;
};

/// A task that runs `work` and gives what it returns or throws to `promise`. std::packaged_task would do, but GCC
/// generates its code even for a file that only includes our headers.
template <class Result, class Work>
Task fulfilling(std::promise<Result> promise, Work work) {
  return Task([promise = std::move(promise), work = std::move(work)]() mutable {
    try {
      if constexpr (std::is_void_v<Result>) {
        work();
        promise.set_value();
      } else {
        promise.set_value(work());
      }
    } catch (...) {
      promise.set_exception(std::current_exception());
    }
  });
}

/// Runs `work` on a thread that nobody joins: dropping the future abandons it, as a hung file system requires.
/// So `work` must own all that it touches. Capture by value.
template <class Work>
std::future<std::invoke_result_t<Work&>> run_detached(Work work) {
  std::promise<std::invoke_result_t<Work&>> promise;
  auto result = promise.get_future();
  std::thread(fulfilling(std::move(promise), std::move(work))).detach();
  return result;
}

template <class Future>
bool is_ready(const Future& future, Seconds timeout = Seconds(0)) {
  return future.wait_for(timeout) == std::future_status::ready;
}

/// Calls `tick` on a thread of its own, once per `interval`, until it is destroyed. `tick` must not throw.
class Ticker : NonCopyable {
 public:
  Ticker(Seconds interval, std::function<void()> tick)
      : thread_(Task([this, interval, tick = std::move(tick)] {
          std::unique_lock lock(mutex_);
          while (!wake_.wait_for(lock, interval, [&] { return stopped_; })) tick();
        })) {}
  ~Ticker() {
    {
      const std::scoped_lock lock(mutex_);
      stopped_ = true;
    }
    wake_.notify_one();
    thread_.join();
  }

 private:
  std::mutex mutex_;
  std::condition_variable wake_;
  bool stopped_ = false;
  std::thread thread_;
};

enum class Pace : std::uint8_t {
  sleepy,  ///< for peers and disks: leaves the core to others almost at once
  steady,  ///< for a stream with buffers to bridge a late poll: few polls between two of its messages
  eager    ///< for a transfer under way, which MPI moves only while it is polled
};

/// The pause between two polls. It grows with the time waited, so it adds a few percent to a wait, or at a steady
/// pace, half of it at most.
class Backoff {
 public:
  explicit Backoff(Pace pace = Pace::sleepy)
      : spin_(pace == Pace::eager    ? 0.25
              : pace == Pace::steady ? 50e-6
                                     : 200e-6),
        share_(pace == Pace::steady ? 0.5 : 1.0 / 32) {}

  void pause() const {
    const Seconds waited = since(start_);
    if (waited < spin_) {
      ::sched_yield();
    } else {
      std::this_thread::sleep_for(std::clamp((waited - spin_) * share_, Seconds(20e-6), Seconds(4e-3)));
    }
  }

  /// Something moved: poll quickly again.
  void reset() { start_ = Clock::now(); }

 private:
  Seconds spin_;
  double share_;  // of the time waited
  Clock::time_point start_ = Clock::now();
};

}  // namespace ddpnode::detail
