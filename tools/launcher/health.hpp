// From the keepers' heartbeats to the ranks that hold a job up. It does no I/O, and reads no clock.
#pragma once

#include <algorithm>
#include <ddpnode/detail/base/system.hpp>
#include <map>
#include <optional>
#include <vector>

namespace ddpnode::detail {

inline constexpr Seconds keeper_beat{1};
/// A rank that is silent or stopped for this long has failed.
inline constexpr Seconds silence_limit{15};

enum class RankState : std::uint8_t {
  running,
  waiting,  ///< for another rank
  blocked,  ///< in a call on a file, which its keeper reports itself
  stopped,  ///< by a signal
  traced    ///< by a debugger
};

/// What a keeper sees of its rank.
struct Pulse {
  RankState state = RankState::running;
  std::uint64_t progress = 0;  ///< grows when the rank reads, writes, or begins or ends a wait

  bool operator==(const Pulse&) const = default;
};

struct Trouble {
  enum class Kind : std::uint8_t {
    silent,   ///< their keepers send nothing
    stopped,  ///< by a signal
    stuck,    ///< other ranks wait, and these read and write nothing
    deadlock  ///< all ranks wait
  };

  Kind kind = Kind::silent;
  std::vector<std::int64_t> ranks{};
  Seconds lasted{0};
  bool is_final = false;  ///< their connections are closed, so they will not answer again
};

class JobHealth {
 public:
  /// A shorter time is no sign of anything: heartbeats can be late.
  static constexpr Seconds usual_delay = 2.5 * keeper_beat;

  void hear(std::int64_t number, const Pulse& pulse) {
    Rank& rank = ranks_[number];
    if (pulse != rank.pulse) without_progress_ = Seconds(0);
    rank = {pulse, pulse.state == RankState::stopped ? rank.stopped : Seconds(0)};
  }

  /// Its keeper's host does not acknowledge, or does again.
  void set_unreachable(std::int64_t number, bool is_unreachable) {
    if (ranks_.contains(number)) ranks_[number].is_unreachable = is_unreachable;
  }
  void note_closed(std::int64_t number) {
    if (ranks_.contains(number)) ranks_[number].is_closed = true;
  }
  void forget(std::int64_t number) { ranks_.erase(number); }

  /// Call it at least once a second: a longer gap means that this process was suspended, and counts as one second.
  void pass(Seconds time) {
    time = std::min(time, Seconds(1));
    const bool is_paused = is_suspended();
    for (auto& [number, rank] : ranks_) {
      rank.silent = is_paused ? std::min(rank.silent, usual_delay) : rank.silent + time;
      rank.stopped = is_paused || rank.pulse.state != RankState::stopped ? Seconds(0) : rank.stopped + time;
    }
    const auto is_excused = [](const Rank& one) { return one.is_quiet() || one.pulse.state > RankState::waiting; };
    const bool is_held_up = !those(is_waiting).empty() && those(is_excused).empty();
    without_progress_ = is_held_up ? without_progress_ + time : Seconds(0);
  }

  [[nodiscard]] bool is_unreachable(std::int64_t number) const {
    return ranks_.contains(number) && ranks_.at(number).is_quiet() && ranks_.at(number).is_unreachable;
  }

  /// Of silent and stopped ranks, those that have been so for longest.
  [[nodiscard]] std::optional<Trouble> trouble() const {
    if (ranks_.empty() || is_suspended()) return std::nullopt;
    const Trouble silent = longest(Trouble::Kind::silent, &Rank::silent);
    const Trouble stopped = longest(Trouble::Kind::stopped, &Rank::stopped);
    if (std::max(silent.lasted, stopped.lasted) >= usual_delay)
      return silent.lasted >= stopped.lasted ? silent : stopped;
    if (without_progress_ < usual_delay) return std::nullopt;
    const std::vector<std::int64_t> stuck = those([](const Rank& one) { return !is_waiting(one); });
    if (stuck.empty()) return Trouble{Trouble::Kind::deadlock, those(is_waiting), without_progress_};
    return Trouble{Trouble::Kind::stuck, stuck, without_progress_};
  }

  /// Whether any rank has got something done since the last call.
  bool take_progress() {
    std::uint64_t sum = 0;
    for (const auto& [number, rank] : ranks_) sum += rank.pulse.progress;
    return std::exchange(taken_progress_, sum) < sum;
  }

 private:
  struct Rank {
    Pulse pulse{};
    Seconds stopped{0};
    Seconds silent{0};
    bool is_unreachable = false;
    bool is_closed = false;

    [[nodiscard]] bool is_quiet() const { return silent >= usual_delay; }
  };

  static bool is_waiting(const Rank& rank) { return rank.pulse.state == RankState::waiting; }

  template <class Test>
  [[nodiscard]] std::vector<std::int64_t> those(Test test) const {
    std::vector<std::int64_t> numbers;
    for (const auto& [number, rank] : ranks_) {
      if (test(rank)) numbers.push_back(number);
    }
    return numbers;
  }

  /// All stand still on hosts that are alive. A single rank that is stopped without its keeper is no such job.
  [[nodiscard]] bool is_suspended() const {
    return std::ranges::all_of(ranks_, [&](const auto& entry) {
      const Rank& one = entry.second;
      if (one.is_quiet()) return !one.is_unreachable && !one.is_closed;
      return one.pulse.state == RankState::stopped && ranks_.size() > 1;
    });
  }

  [[nodiscard]] Trouble longest(Trouble::Kind kind, Seconds Rank::* time) const {
    Trouble found{kind};
    for (const auto& [number, rank] : ranks_) found.lasted = std::max(found.lasted, rank.*time);
    found.ranks = those([&](const Rank& one) { return one.*time > found.lasted - 2 * keeper_beat; });
    found.is_final = std::ranges::all_of(found.ranks, [&](std::int64_t one) { return ranks_.at(one).is_closed; });
    return found;
  }

  std::map<std::int64_t, Rank> ranks_;  // that have a keeper, and have not ended
  Seconds without_progress_{0};
  std::uint64_t taken_progress_ = 0;
};

}  // namespace ddpnode::detail
