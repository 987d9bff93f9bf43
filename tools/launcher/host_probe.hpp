// A launcher that cannot reach one host may give up, and not say which host that was.
#pragma once

#include <ddpnode/detail/base/thread.hpp>

#include "health.hpp"
#include "launch.hpp"

namespace ddpnode::detail {

/// The hosts on which a launch of `echo` alone fails. None if it fails on all, since then no host is the cause.
inline std::set<std::string> unusable_hosts(Launch launch, const Environment& env) {
  constexpr std::size_t at_once = 64;
  const RankLayout layout = launch.layout;
  const std::string token = random_token();
  launch.is_restart = true;
  std::vector<std::future<bool>> answers;
  for (const HostShare& share : layout) {
    if (answers.size() >= at_once) answers[answers.size() - at_once].wait();
    launch.layout = {{share.host, 1}};
    answers.push_back(run_detached([token, plan = plan_launch(launch, env, {"echo", "from", token})] {
      const Words lines = split_words(output_of(plan.command, plan.environment, silence_limit), "\n");
      return std::ranges::count(lines, "from " + token) > 0;
    }));
  }
  std::set<std::string> names;
  for (std::size_t index = 0; index < layout.size(); ++index) {
    if (!answers[index].get()) names.insert(layout[index].host.name);
  }
  return names.size() < layout.size() ? names : std::set<std::string>();
}

}  // namespace ddpnode::detail
