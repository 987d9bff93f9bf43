// When a rank that waits for others logs a warning, and when it gives up.
#pragma once

#include <ddpnode/detail/base/stall.hpp>
#include <ddpnode/detail/group/diagnosis.hpp>
#include <ddpnode/detail/report/keeper_pipe.hpp>
#include <optional>

namespace ddpnode::detail {

/// Lasts for one wait. Not thread-safe.
class PeerWatch {
 public:
  /// The name of the call must outlive it.
  explicit PeerWatch(const Wait& wait) : wait_(wait), waited_(wait.timeout), idle_(wait.timeout) {}

  /// Call it at least once a second. Gives a warning when one is due, or a fatal diagnosis.
  std::optional<Diagnosis> check(const Digest& digest, const Topology& topology) {
    // While the user's code runs on some rank, the others are not deadlocked, however long it takes.
    if (digest.outside_count > 0 && !wait_.in_background) note_user_code();
    const std::uint64_t progress = wait_.in_background ? digest.background : digest.progress;
    if (digest.quietest.silent_for <= usual_silence(wait_.beat_interval)) last_progress_ = progress;
    waited_.observe(last_progress_);
    idle_.observe(progress + checks_with_user_code_);
    const bool warn = waited_.warning_is_due();
    if (!warn && !waited_.expired()) return std::nullopt;
    wait_.waited = waited_.idle();
    wait_.idle = idle_.idle();
    Diagnosis diagnosis = diagnose(digest, wait_, topology);
    return warn || diagnosis.fatal ? std::optional(std::move(diagnosis)) : std::nullopt;
  }

 private:
  /// Whether that code gets anywhere is for `ddpnode run` to judge, which sees its reads and writes.
  void note_user_code() {
    ++checks_with_user_code_;
    if (since(told_) < Seconds(0.5)) return;
    told_ = Clock::now();
    tell_keeper_of_wait(began_);
  }

  Wait wait_;
  Clock::time_point began_ = Clock::now();
  Clock::time_point told_ = began_;
  StallClock waited_;  // progress elsewhere does not reset it while a rank is silent
  StallClock idle_;
  std::uint64_t last_progress_ = 0;
  std::uint64_t checks_with_user_code_ = 0;
};

}  // namespace ddpnode::detail
