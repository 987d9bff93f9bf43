// Telling slow from stuck: time-outs count time without progress, never total time.
#pragma once

#include <algorithm>
#include <atomic>
#include <ddpnode/base/error.hpp>
#include <ddpnode/base/log_sink.hpp>
#include <ddpnode/base/system.hpp>
#include <ddpnode/base/thread.hpp>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

namespace ddpnode::detail {

inline constexpr Seconds usual_stall_timeout{600};

/// The option if it is set, else DDPNODE_STALL_TIMEOUT, else `usual`.
inline Seconds stall_timeout_or_default(std::optional<Seconds> option, Seconds usual = usual_stall_timeout) {
  if (option) {
    if (!(option->count() > 0)) fail("the stall time-out must be above 0 seconds, not ", option->count());
    return *option;
  }
  const auto text = lookup("DDPNODE_STALL_TIMEOUT");
  if (!text) return usual;
  const double seconds = parse_number<double>(*text).value_or(0);
  if (!(seconds > 0)) fail("DDPNODE_STALL_TIMEOUT must be a number of seconds above 0, not '", *text, "'");
  return Seconds(seconds);
}

/// Measures how long a progress counter has stood still. Poll it at least once a second: a longer gap means
/// that this process itself was suspended, and counts as one second.
class StallClock {
 public:
  explicit StallClock(Seconds timeout) : timeout_(timeout) {}

  void observe(std::uint64_t progress) {
    const auto now = Clock::now();
    idle_ += std::min(Seconds(now - last_), Seconds(1));
    last_ = now;
    if (progress == progress_) return;
    progress_ = progress;
    idle_ = Seconds(0);
    next_warning_ = first_warning();
  }

  /// True once per warning: after 30 s or half the time-out, then at doubling times up to ten minutes apart.
  bool warning_is_due() {
    if (idle_ < next_warning_) return false;
    next_warning_ += std::min(next_warning_, Seconds(600));
    return true;
  }

  [[nodiscard]] bool expired() const { return idle_ >= timeout_; }
  [[nodiscard]] Seconds idle() const { return idle_; }
  [[nodiscard]] Seconds timeout() const { return timeout_; }

 private:
  [[nodiscard]] Seconds first_warning() const { return std::min(Seconds(30), timeout_ / 2); }

  Seconds timeout_;
  Seconds idle_{0};
  Seconds next_warning_ = first_warning();
  Clock::time_point last_ = Clock::now();
  std::uint64_t progress_ = 0;
};

/// What some threads are doing on a file system, for another thread to watch. Thread-safe.
class Activity {
 public:
  /// Runs one system call, or a few, under a name such as ("read", path). Its end counts as progress.
  template <class Work>
  auto step(std::string_view call, std::string_view path, Work work) {
    const Step open(*this, concat(call, " of ", path));
    return work();
  }

  /// Counts as progress, and adds to bytes().
  void advance(std::uint64_t bytes = 0) {
    bytes_.fetch_add(bytes, std::memory_order_relaxed);
    progress_.fetch_add(1, std::memory_order_relaxed);
  }

  [[nodiscard]] std::uint64_t progress() const { return progress_.load(std::memory_order_relaxed); }
  [[nodiscard]] std::uint64_t bytes() const { return bytes_.load(std::memory_order_relaxed); }

  /// The oldest step that has not returned, such as "read of /lustre/a.tar".
  [[nodiscard]] std::optional<std::string> blocked_in() const {
    const std::scoped_lock lock(mutex_);
    return steps_.empty() ? std::nullopt : std::optional(steps_.front());
  }

  /// Asks the threads to stop. They see it in check_cancelled(), which throws.
  void cancel() { cancelled_ = true; }
  void check_cancelled() const {
    if (cancelled_) fail("cancelled");
  }

 private:
  class Step {
   public:
    Step(Activity& activity, std::string name) : activity_(activity) {
      activity.check_cancelled();
      const std::scoped_lock lock(activity.mutex_);
      entry_ = activity.steps_.insert(activity.steps_.end(), std::move(name));
    }
    Step(const Step&) = delete;
    Step& operator=(const Step&) = delete;
    ~Step() {
      const std::scoped_lock lock(activity_.mutex_);
      activity_.steps_.erase(entry_);
      activity_.advance();
    }

   private:
    Activity& activity_;
    std::list<std::string>::iterator entry_;
  };

  mutable std::mutex mutex_;
  std::list<std::string> steps_;
  std::atomic<std::uint64_t> progress_{0};
  std::atomic<std::uint64_t> bytes_{0};
  std::atomic<bool> cancelled_{false};
};

/// Measures how long a step of an Activity has stood still. Threads outside any step are not stalled.
class ActivityClock : public StallClock {
 public:
  using StallClock::StallClock;

  void watch(const Activity& activity) {
    if (!activity.blocked_in()) ++rests_;
    observe(activity.progress() + rests_);
  }

  [[nodiscard]] std::string describe(const Activity& activity, const std::string& host) const {
    return concat(activity.blocked_in().value_or("a call"), " has stalled for ", human_seconds(idle().count()), " on ",
                  host, ", with ", human_bytes(activity.bytes()), " done");
  }

 private:
  std::uint64_t rests_ = 0;
};

/// Watches an Activity from the thread that waits for it.
class ActivityWatch {
 public:
  ActivityWatch(const Activity& activity, const LogSink& log, Seconds timeout)
      : activity_(activity), log_(log), clock_(timeout) {}

  /// Warns while a step stands still, and throws after the time-out.
  void check() {
    clock_.watch(activity_);
    const auto stall = [&] { return clock_.describe(activity_, log_.host()); };
    if (clock_.expired()) fail(stall(), ": the file system does not answer. Check it, or raise the stall time-out");
    if (clock_.warning_is_due()) log_.write(LogLevel::warning, stall() + "; still waiting");
  }

 private:
  const Activity& activity_;
  const LogSink& log_;
  ActivityClock clock_;
};

/// run_watched() for a `task` that shares its `activity` with threads of its own.
inline void watch_to_end(const LogSink& log, Seconds timeout, const std::shared_ptr<Activity>& activity, Task task,
                         const std::function<void(const Activity&)>& meanwhile) {
  auto result = run_detached(std::move(task));
  ActivityWatch watch(*activity, log, timeout);
  try {
    while (!is_ready(result, Seconds(0.02))) {
      watch.check();
      if (meanwhile) meanwhile(*activity);
    }
  } catch (...) {
    activity->cancel();
    throw;
  }
  result.get();
}

/// Runs `work(Activity&)` on a thread of its own and returns its result. If it stalls, it is cancelled and
/// abandoned, so it must own all that it touches. `meanwhile` runs here, 50 times a second.
template <class Work>
auto run_watched(const LogSink& log, Seconds timeout, Work work,
                 const std::function<void(const Activity&)>& meanwhile = {}) {
  using Result = std::invoke_result_t<Work&, Activity&>;
  const auto activity = std::make_shared<Activity>();
  if constexpr (std::is_void_v<Result>) {
    watch_to_end(log, timeout, activity, Task([activity, work = std::move(work)]() mutable { work(*activity); }),
                 meanwhile);
  } else {
    const auto result = std::make_shared<std::optional<Result>>();
    Task task([activity, result, work = std::move(work)]() mutable { result->emplace(work(*activity)); });
    watch_to_end(log, timeout, activity, std::move(task), meanwhile);
    return std::move(**result);
  }
}

}  // namespace ddpnode::detail
