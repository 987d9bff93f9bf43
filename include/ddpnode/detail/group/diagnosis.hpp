// From the ranks' heartbeats to "who waits for whom". Pure functions.
#pragma once

#include <algorithm>
#include <array>
#include <ddpnode/detail/base/system.hpp>
#include <ddpnode/topology.hpp>
#include <span>
#include <string>
#include <string_view>

namespace ddpnode::detail {

/// Rank 0 gets at most 2,000 beats a second.
inline Seconds beat_interval(int ranks) { return Seconds(std::max(0.2, ranks * 0.5e-3)); }

/// A rank that has not been heard from for up to this long is only late.
inline Seconds usual_silence(Seconds interval) { return 4 * interval; }

/// What a rank tells rank 0 about itself, as bytes.
struct Beat {
  std::uint64_t calls = 0;       ///< library calls begun
  std::uint64_t progress = 0;    ///< grows while the rank gets work done
  std::uint64_t background = 0;  ///< the same for background threads. A wait on the user's thread ignores it
  std::int64_t cancelled = 0;    ///< see Group::announce_cancelled()
  std::array<char, 240> call{};  ///< the library call that it is in; empty in the user's code
  bool last = false;             ///< the job is ending, and no answer is expected

  [[nodiscard]] std::string_view call_name() const { return call.data(); }
  void set_call(std::string_view name) {
    call = {};
    name.copy(call.data(), call.size() - 1);
  }
};

struct RankStatus {
  int rank = -1;  ///< negative: nobody
  Beat beat{};
  Seconds silent_for{0};
};

/// What rank 0 answers: the few ranks that can explain a wait, whatever the job's size.
struct Digest {
  std::uint64_t progress = 0;
  std::uint64_t background = 0;
  std::int64_t cancelled = 0;
  RankStatus quietest{};
  RankStatus outside{};  ///< a rank in the user's code
  RankStatus laggard{};  ///< the one that has begun the fewest calls
  RankStatus other{};    ///< one in another call than the laggard
  int outside_count = 0;
};

inline Digest summarise(std::span<const RankStatus> ranks) {
  Digest digest{.quietest = ranks.front(), .laggard = ranks.front()};
  for (const RankStatus& status : ranks) {
    digest.progress += status.beat.progress;
    digest.background += status.beat.background;
    digest.cancelled = std::max(digest.cancelled, status.beat.cancelled);
    if (status.silent_for > digest.quietest.silent_for) digest.quietest = status;
    if (status.beat.calls < digest.laggard.beat.calls) digest.laggard = status;
    if (status.beat.call_name().empty() && digest.outside_count++ == 0) digest.outside = status;
  }
  const auto other = std::ranges::find_if(
      ranks, [&](const RankStatus& status) { return status.beat.call_name() != digest.laggard.beat.call_name(); });
  if (other != ranks.end()) digest.other = *other;
  return digest;
}

/// One rank's wait.
struct Wait {
  std::string_view call;
  Seconds waited{0};
  Seconds idle{0};  ///< since any rank made progress
  Seconds timeout{0};
  Seconds beat_interval{0};
  bool heartbeats = true;      ///< whether ranks also answer from the user's code
  bool in_background = false;  ///< then it does not matter what the ranks' own threads do
};

struct Diagnosis {
  std::string text;
  bool fatal = false;
};

inline Diagnosis diagnose(const Digest& digest, const Wait& wait, const Topology& topology) {
  const std::string waiter =
      concat(topology.name_of(topology.rank()), " has waited ", human_seconds(wait.waited.count()), " in ", wait.call);
  if (const RankStatus& quiet = digest.quietest; quiet.silent_for > usual_silence(wait.beat_interval)) {
    const std::string_view call = quiet.beat.call_name();
    return {concat(waiter, " for ", topology.name_of(quiet.rank), ", which has been silent for ",
                   human_seconds(quiet.silent_for.count()), call.empty() ? "" : concat(" (last seen in ", call, ')'),
                   wait.heartbeats ? ": it is frozen, dead or cut off"
                                   : ": it is frozen, or busy in the program's own code (below MPI_THREAD_MULTIPLE "
                                     "there are no heartbeats to tell which; if it is busy, raise the stall time-out)"),
            wait.waited >= wait.timeout && quiet.silent_for >= wait.timeout};
  }
  if (!wait.in_background && digest.outside_count > 0 && digest.outside.rank != topology.rank()) {
    return {concat(waiter, " for ", topology.name_of(digest.outside.rank), ", which is alive in the program's own code",
                   digest.outside_count > 1 ? concat(" (", digest.outside_count, " ranks are)") : "")};
  }
  // A rank that is stuck on a file system says so itself after the time-out. Wait long enough for that.
  const bool fatal = wait.idle >= wait.timeout + usual_silence(wait.beat_interval) + Seconds(2);
  for (const RankStatus* status : {&digest.laggard, &digest.other}) {
    const std::string_view call = status->beat.call_name();
    if (wait.in_background || status->rank < 0 || status->rank == topology.rank() || wait.call.starts_with(call))
      continue;
    return {concat(waiter, " for ", topology.name_of(status->rank), ", which makes no progress in ", call), fatal};
  }
  return {waiter + ", like all other ranks, and none makes progress", fatal};
}

}  // namespace ddpnode::detail
