// What to do after a launch has ended. Pure functions.
#pragma once

#include <ddpnode/detail/launch/layout.hpp>

namespace ddpnode::detail {

/// That of a rank which was told to stop, or ran out of time, and has saved.
inline constexpr int preempted_code = 75;

/// How one launch of all ranks has ended.
struct AttemptEnd {
  int exit_code = 0;
  std::string cause{};              ///< "rank 3 on node1 has been silent for 15 s"; empty unless something has failed
  bool is_final = false;            ///< a signal has asked for the end, or a restart would fail in the same way
  bool is_interrupted = false;      ///< by Ctrl-C or the like
  std::set<std::string> lost{};     ///< hosts that do not answer
  std::set<std::string> suspect{};  ///< hosts that answer, but whose keepers have all fallen silent
};

struct RecoveryRules {
  int restarts_left = 0;
  bool requeue = false;
  std::size_t least_hosts = 1;
};

struct Recovery {
  enum class Action : std::uint8_t { end, restart, requeue };

  Action action = Action::end;
  RankLayout layout{};
  RankLayout spares{};
  std::string remark{};  ///< "node3 takes the place of node1", or why there is no restart
};

/// A spare takes the very place of a host that is `gone`, so that all others keep their ranks. Best one of that size.
inline Recovery replace_hosts(const RankLayout& layout, RankLayout spares, const std::set<std::string>& gone) {
  Recovery next{Recovery::Action::restart};
  Words changes;
  for (const HostShare& share : layout) {
    if (!gone.contains(share.host.name)) {
      next.layout.push_back(share);
    } else if (spares.empty()) {
      changes.push_back(share.host.name + " is left out");
    } else {
      const auto spare =
          std::ranges::min_element(spares, {}, [&](const auto& one) { return one.ranks != share.ranks; });
      changes.push_back(concat(spare->host.name, " takes the place of ", share.host.name));
      next.layout.push_back(*spare);
      spares.erase(spare);
    }
  }
  next.spares = std::move(spares);
  next.remark = join_some(changes);
  return next;
}

inline Recovery choose_recovery(const AttemptEnd& last, const RankLayout& layout, const RankLayout& spares,
                                const RecoveryRules& rules) {
  using enum Recovery::Action;
  if (last.exit_code == preempted_code && rules.requeue && !last.is_interrupted) return {requeue};
  if (last.exit_code == 0 || last.exit_code == preempted_code || last.is_final) return {};
  std::set<std::string> doubtful = last.lost;
  doubtful.insert(last.suspect.begin(), last.suspect.end());
  Recovery next = replace_hosts(layout, spares, doubtful);
  if (next.layout.size() < rules.least_hosts) next = replace_hosts(layout, spares, last.lost);
  const bool has_enough = next.layout.size() >= rules.least_hosts;
  if (has_enough && rules.restarts_left > 0) return next;
  return {.action = rules.requeue && !doubtful.empty() ? requeue : end,
          .remark = has_enough ? "no restart is left"
                               : concat("the job needs ", counted(rules.least_hosts, "node"), " and has only ",
                                        next.layout.size(), " left")};
}

}  // namespace ddpnode::detail
