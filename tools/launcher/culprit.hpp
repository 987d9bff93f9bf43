// Which of the ranks that end together has caused the end of the others. Pure functions.
#pragma once

#include <algorithm>
#include <csignal>
#include <ddpnode/detail/base/words.hpp>
#include <optional>
#include <vector>

namespace ddpnode::detail {

inline constexpr int killed_code = 128 + SIGKILL;

/// MPI_ERR_UNKNOWN, with which Open MPI ends a rank whose connection to another has broken.
inline constexpr int lost_peer_code = 14;

struct RankFailure {
  std::string rank;  ///< "rank 3 on node1"
  int exit_code = 1;
  std::int64_t time = 0;
  /// False for a rank that was killed, until its keeper has outlived it. A launcher that ends a job kills both.
  bool certain = true;
  std::string cause{};  ///< for which its keeper has ended it
};

/// A peer can end of a rank's death before that death is seen, so the kind of end counts before its time.
inline void sort_by_blame(std::vector<RankFailure>& failures) {
  std::ranges::sort(failures, {}, [](const RankFailure& failure) {
    const int kind = !failure.certain                      ? 2
                     : failure.exit_code == killed_code    ? 0
                     : failure.exit_code == lost_peer_code ? 3
                                                           : 1;
    return std::pair(kind, failure.time);
  });
}

/// Whether the first of the sorted `failures` is the cause. When MPI_Abort makes the launcher kill all ranks, none is.
inline bool has_culprit(const std::vector<RankFailure>& failures, int launcher_code) {
  if (failures.empty()) return false;
  if (failures.front().certain) return true;
  const bool was_missed = launcher_code == lost_peer_code || failures.back().exit_code == lost_peer_code;
  return was_missed || (failures.size() == 1 && launcher_code == killed_code);
}

/// Of the sorted `failures`, the only one that was killed with its keeper before the culprit ended. Either a kill by
/// name has hit both, or the launcher has after an MPI_Abort.
inline std::optional<RankFailure> killed_before_culprit(const std::vector<RankFailure>& failures) {
  const auto is_suspect = [&](const RankFailure& one) { return !one.certain && one.time < failures.front().time; };
  if (failures.front().exit_code == killed_code || std::ranges::count_if(failures, is_suspect) != 1)
    return std::nullopt;
  return *std::ranges::find_if(failures, is_suspect);
}

/// "rank 3 on node1 ended with exit code 137 (signal 9, SIGKILL)"
inline std::string describe(const RankFailure& failure) {
  // From signal 1 on. glibc has sigabbrev_np() only since 2.32.
  const Words names = split_words(
      "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP TSTP TTIN TTOU URG "
      "XCPU XFSZ VTALRM PROF WINCH IO PWR SYS");
  const auto signal = static_cast<std::size_t>(std::max(failure.exit_code - 128, 0));
  const bool is_signal = signal > 0 && signal <= names.size();
  return concat(failure.rank, " ended with exit code ", failure.exit_code,
                is_signal ? concat(" (signal ", signal, ", SIG", names[signal - 1], ')') : "");
}

}  // namespace ddpnode::detail
