// Where one rank's time goes while it trains. It only reads a clock: it neither waits nor talks to other ranks.
#pragma once

#include <ddpnode/detail/base/system.hpp>
#include <deque>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

namespace ddpnode::detail {

/// `blocked` is any wait for a collective call. One rank cannot tell whether the network or a peer is the cause.
enum class TimeUse : std::uint8_t { data, compute, blocked, checkpoint, uncounted };

/// The length of a lap. A GPU works later than the host, so this gives nothing until it has come to the lap's end.
using Lap = std::function<std::optional<double>()>;

/// Each call ends a lap and begins the next.
using Stopwatch = std::function<Lap()>;

inline Stopwatch host_stopwatch() {
  return [start = Clock::now()]() mutable -> Lap {
    const Clock::time_point now = Clock::now();
    return [seconds = Seconds(now - std::exchange(start, now)).count()] { return seconds; };
  };
}

/// In seconds.
struct OwnTimes {
  double data = 0;
  double compute = 0;
  double checkpoint = 0;
  std::vector<double> blocked{0};  ///< in each step, and after the last
};

/// Does nothing until it is started. For one thread at a time.
class StepTimer {
 public:
  /// Forgets all that it has counted.
  void start(Stopwatch stopwatch) {
    *this = {};
    stopwatch_ = std::move(stopwatch);
  }

  /// Returns the use until now.
  TimeUse enter(TimeUse use) {
    if (use != use_) end_lap(false);
    return std::exchange(use_, use);
  }

  void end_step() { end_lap(true); }

  /// Counts the laps whose lengths are known by now. True if that is all.
  bool settle() {
    for (; !laps_.empty(); laps_.pop_front()) {
      const auto& [lap, use, ends_step] = laps_.front();
      const std::optional<double> seconds = lap();
      if (!seconds) return false;
      if (use == TimeUse::data) times_.data += *seconds;
      if (use == TimeUse::compute) times_.compute += *seconds;
      if (use == TimeUse::blocked) times_.blocked.back() += *seconds;
      if (use == TimeUse::checkpoint) times_.checkpoint += *seconds;
      if (ends_step) times_.blocked.push_back(0);
    }
    return true;
  }

  /// What has been counted since the last call.
  OwnTimes take() { return std::exchange(times_, {}); }

 private:
  struct Pending {
    Lap lap;
    TimeUse use;
    bool ends_step;
  };

  void end_lap(bool ends_step) {
    if (!stopwatch_) return;
    laps_.push_back({stopwatch_(), use_, ends_step});
    if (ends_step) settle();
  }

  Stopwatch stopwatch_;
  TimeUse use_ = TimeUse::uncounted;
  std::deque<Pending> laps_;
  OwnTimes times_;
};

/// Counts its own lifetime as `use`.
class Timed : NonCopyable {
 public:
  Timed(StepTimer& timer, TimeUse use) : timer_(timer), outer_(timer.enter(use)) {}
  ~Timed() { timer_.enter(outer_); }

 private:
  StepTimer& timer_;
  TimeUse outer_;
};

}  // namespace ddpnode::detail
