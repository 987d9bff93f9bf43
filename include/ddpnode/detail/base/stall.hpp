// Telling slow from stuck: time-outs count time without progress, never total time.
#pragma once

#include <algorithm>
#include <atomic>
#include <ddpnode/detail/base/fail.hpp>
#include <ddpnode/detail/base/quantities.hpp>
#include <ddpnode/detail/base/system.hpp>
#include <list>
#include <mutex>
#include <optional>
#include <string>

namespace ddpnode::detail {

inline constexpr Seconds usual_stall_timeout{600};

/// The option if it is set, else DDPNODE_STALL_TIMEOUT, else `usual`.
inline Seconds stall_timeout_or_default(std::optional<Seconds> option, Seconds usual = usual_stall_timeout) {
  if (option) {
    if (!(option->count() > 0))
      throw ArgumentError(concat("the stall time-out must be above 0 seconds, not ", option->count()));
    return *option;
  }
  return lookup_parsed(current_environment(), "DDPNODE_STALL_TIMEOUT", parse_positive_duration).value_or(usual);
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
    const Step open(*this, call, path);
    return work();
  }

  /// Counts as progress, and adds to bytes().
  void advance(std::uint64_t bytes = 0) {
    if (bytes > 0) bytes_.fetch_add(bytes, std::memory_order_relaxed);  // all writer threads contend for it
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
    if (cancelled_ && uncancellable_ == 0) fail("it was cancelled");
  }

  /// While one exists, this thread's steps go on after cancel(): to clean up, or to finish what cannot be undone.
  struct Uncancellable : NonCopyable {
    Uncancellable() { ++uncancellable_; }
    ~Uncancellable() { --uncancellable_; }
  };

 private:
  class Step : NonCopyable {
   public:
    [[gnu::noinline]] Step(Activity& activity, std::string_view call, std::string_view path) : activity_(activity) {
      activity.check_cancelled();
      std::string name = concat(call, " of ", path);
      const std::scoped_lock lock(activity.mutex_);
      entry_ = activity.steps_.insert(activity.steps_.end(), std::move(name));
    }
    [[gnu::noinline]] ~Step() {
      const std::scoped_lock lock(activity_.mutex_);
      activity_.steps_.erase(entry_);
      activity_.advance();
    }

   private:
    Activity& activity_;
    std::list<std::string>::iterator entry_;
  };

  static inline thread_local int uncancellable_ = 0;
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
    if (!activity.blocked_in()) ++idle_polls_;
    observe(activity.progress() + idle_polls_);
  }

  [[nodiscard]] std::string describe(const Activity& activity, const std::string& host) const {
    return concat(activity.blocked_in().value_or("a call"), " has stalled for ", human_seconds(idle().count()), " on ",
                  host, ", with ", human_bytes(activity.bytes()), " done");
  }

 private:
  std::uint64_t idle_polls_ = 0;
};

}  // namespace ddpnode::detail
