// When a job must stop before the end of its wall time.
#pragma once

#include <algorithm>
#include <ddpnode/detail/base/fail.hpp>
#include <ddpnode/detail/base/system.hpp>
#include <deque>
#include <optional>
#include <vector>

namespace ddpnode::detail {

/// When the job ends, in seconds since the Unix epoch, if that is known.
inline std::optional<Seconds> job_end_time(const Environment& env) {
  if (const auto text = lookup(env, "DDPNODE_END_TIME")) {
    const std::int64_t seconds = parse_number<std::int64_t>(*text).value_or(0);
    if (seconds <= 0) fail("DDPNODE_END_TIME must be a time as `date +%s` prints it, not '", *text, "'");
    return Seconds(seconds);
  }
  const std::int64_t seconds = lookup_number(env, "SLURM_JOB_END_TIME").value_or(0);
  return seconds > 0 ? std::optional(Seconds(seconds)) : std::nullopt;
}

/// How long a save takes until it is safe: the median of the last few, so that one stall does not set it.
/// Before the first, the time that `bytes` take at 50 MB/s.
inline Seconds expected_save_time(const std::deque<Seconds>& measured, std::uint64_t bytes) {
  if (measured.empty()) return Seconds(static_cast<double>(bytes) / 50e6);
  std::vector<Seconds> sorted(measured.begin(), measured.end());
  std::ranges::sort(sorted);
  return sorted[sorted.size() / 2];
}

/// What the rank that saves knows of that.
struct SaveTime {
  Seconds expected{0};
  bool has_saved = false;  ///< in this run. Until then, neither the file system's speed nor perhaps the size is known
};

/// A run that has not saved when its end is this near saves once, to measure how long that takes.
inline constexpr Seconds measure_save_within{3600};

/// Another step is begun only with time left for it, for a save that is under way, for the last save and to exit.
inline Seconds time_needed_to_go_on(Seconds step, Seconds save) { return 2 * step + 2 * save + Seconds(5); }

}  // namespace ddpnode::detail
