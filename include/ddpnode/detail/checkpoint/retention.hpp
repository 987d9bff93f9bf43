// Which checkpoints are kept. Pure functions.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

namespace ddpnode::detail {

struct CheckpointSummary {
  std::string name{};
  std::int64_t step = 0;
  std::int64_t time_us = 0;
  std::optional<double> score{};
};

inline bool is_newer(const CheckpointSummary& a, const CheckpointSummary& b) {
  return std::tie(a.step, a.time_us, a.name) > std::tie(b.step, b.time_us, b.name);
}

struct Retention {
  int keep = 1;
  bool higher_is_better = false;
  bool counts_best = false;  ///< the best is one of `keep`, though never in place of the newest

  /// The one with the best score, if any has one. Of equal scores the newest wins.
  [[nodiscard]] std::optional<CheckpointSummary> best(const std::vector<CheckpointSummary>& all) const {
    std::optional<CheckpointSummary> best;
    for (const CheckpointSummary& one : all) {
      if (!one.score) continue;
      const bool better =
          !best || (one.score == best->score ? is_newer(one, *best) : (one.score > best->score) == higher_is_better);
      if (better) best = one;
    }
    return best;
  }

  /// The names of the best one, and of the newest one of each of the last `keep` steps.
  [[nodiscard]] std::set<std::string> kept(std::vector<CheckpointSummary> all) const {
    std::ranges::sort(all, is_newer);
    std::set<std::string> names;
    std::set<std::int64_t> steps;
    const std::optional<CheckpointSummary> chosen = best(all);
    if (chosen) names.insert(chosen->name);
    if (chosen && counts_best) steps.insert(chosen->step);
    for (const CheckpointSummary& one : all) {
      if ((std::ssize(steps) < keep && steps.insert(one.step).second) || &one == all.data()) names.insert(one.name);
    }
    return names;
  }
};

}  // namespace ddpnode::detail
