// Which ranks hold a job up, and what follows a failure. Part of parts.cpp.
#pragma once

#include <support/helpers.hpp>

#include "../../tools/launcher/health.hpp"
#include "../../tools/launcher/recovery.hpp"
#include "../../tools/launcher/requeue.hpp"

namespace test::failures {

using namespace ddpnode::detail;
using ddpnode::Seconds;

/// Each letter is one rank's state for that many seconds: running with progress, idle, waiting, blocked, stopped or
/// traced. A rank with `-` is silent on a host that answers, and one with `x` on a host that does not.
inline std::string trouble_after(const std::vector<std::pair<std::string, int>>& phases) {
  JobHealth health;
  std::uint64_t progress = 0;
  for (std::int64_t rank = 0; rank < std::ssize(phases.front().first); ++rank) health.hear(rank, {});
  for (const auto& [states, seconds] : phases) {
    for (int second = 0; second < seconds; ++second) {
      for (std::int64_t rank = 0; const char state : states) {
        if (state == 'r') health.hear(rank, {RankState::running, ++progress});
        if (const auto index = std::string_view("iwbst").find(state); index != std::string_view::npos)
          health.hear(rank, {static_cast<RankState>(index)});
        health.set_unreachable(rank++, state == 'x');
      }
      health.pass(Seconds(1));
    }
  }
  const auto trouble = health.trouble();
  if (!trouble) return "none";
  std::string text = split_words("silent stopped stuck deadlock").at(static_cast<std::size_t>(trouble->kind));
  for (const std::int64_t rank : trouble->ranks) text += concat(' ', rank);
  return concat(text, " for ", static_cast<int>(trouble->lasted.count()));
}

TEST_CASE("who holds a job up") {
  CHECK(trouble_after({{"wxx", 15}}) == "silent 1 2 for 15");
  CHECK(trouble_after({{"xx", 15}}) == "silent 0 1 for 15");
  CHECK(trouble_after({{"w-", 15}}) == "silent 1 for 15");
  CHECK(trouble_after({{"wsw", 10}, {"wsx", 5}}) == "stopped 1 for 15");
  CHECK(trouble_after({{"s", 15}}) == "stopped 0 for 15");
  CHECK(trouble_after({{"wiw", 40}}) == "stuck 1 for 40");
  CHECK(trouble_after({{"wi", 30}, {"wr", 1}, {"wi", 9}}) == "stuck 1 for 9");
  CHECK(trouble_after({{"ww", 40}}) == "deadlock 0 1 for 40");
}

TEST_CASE("what is no failure") {
  for (const char* states : {"ii", "wr", "wt", "wb", "--", "ss", "s-"}) CHECK(trouble_after({{states, 999}}) == "none");
  CHECK(trouble_after({{"rx", 14}, {"rr", 1}}) == "none");
  CHECK(trouble_after({{"--", 999}, {"r-", 2}}) == "silent 1 for 4");  // they do not all wake at once

  JobHealth health;
  health.hear(0, {RankState::stopped});
  health.pass(Seconds(3600));  // this process was suspended too
  CHECK_FALSE(health.trouble());
}

TEST_CASE("what follows a failure") {
  const auto recovery = [](const AttemptEnd& end, const RankLayout& spares, const RecoveryRules& rules) {
    const Recovery next = choose_recovery(end, {{{"a"}, 2}, {{"b"}, 2}, {{"c"}, 2}}, spares, rules);
    if (next.action == Recovery::Action::restart) return list_hosts(next.layout, true);
    return std::string(next.action == Recovery::Action::end ? "end" : "requeue");
  };
  const AttemptEnd lost{.exit_code = 1, .lost = {"b"}};
  const AttemptEnd frozen{.exit_code = 1, .suspect = {"b"}};
  const RankLayout spares{{{"d"}, 1}, {{"e"}, 2}};
  CHECK(recovery({1}, spares, {1, true, 3}) == "a:2,b:2,c:2");
  CHECK(recovery(lost, spares, {1, true, 3}) == "a:2,e:2,c:2");
  CHECK(recovery(lost, {}, {1, true, 2}) == "a:2,c:2");
  CHECK(recovery(lost, {}, {1, true, 3}) == "requeue");
  CHECK(recovery(lost, {}, {1, false, 3}) == "end");
  CHECK(recovery(lost, spares, {0, true, 3}) == "requeue");
  CHECK(recovery(frozen, spares, {1, true, 3}) == "a:2,e:2,c:2");
  CHECK(recovery(frozen, {}, {1, true, 3}) == "a:2,b:2,c:2");
  CHECK(recovery({1}, spares, {0, true, 3}) == "end");
  CHECK(recovery({0}, spares, {1, true, 3}) == "end");
  CHECK(recovery({.exit_code = 143, .is_final = true}, spares, {1, true, 3}) == "end");
  CHECK(recovery({75}, spares, {1, false, 3}) == "end");
  CHECK(recovery({75}, spares, {1, true, 3}) == "requeue");
  CHECK(recovery({.exit_code = 75, .is_final = true, .is_interrupted = true}, spares, {1, true, 3}) == "end");
}

TEST_CASE("whether a batch script asks to outlive a node") {
  CHECK(asks_for_no_kill("#!/bin/sh\r\n#SBATCH -N4 --no-kill\r\n"));
  CHECK(asks_for_no_kill("#SBATCH -k\n"));
  CHECK_FALSE(asks_for_no_kill("##SBATCH --no-kill\n#SBATCH --no-kill=off\nsort -k 2\n"));
}

}  // namespace test::failures
