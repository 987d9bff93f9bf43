// Asks this host and the others for what a launch with mpiexec depends on.
#pragma once

#include <ddpnode/detail/base/process.hpp>
#include <ddpnode/detail/cluster/gpus.hpp>
#include <ddpnode/detail/launch/plan.hpp>
#include <string>

namespace ddpnode::detail {

/// How long a launcher or a scheduler may be silent when it is asked a question.
inline constexpr Seconds query_timeout{60};

inline std::string own_program() { return fs::read_symlink("/proc/self/exe"); }

/// Throws if LSF's blaunch is missing, except for a `dry_run`.
inline Mpiexec choose_mpiexec(Scheduler scheduler, const MpiLibrary& mpi, const Environment& env,
                              bool dry_run = false) {
  const std::string program = mpi.family == MpiFamily::none ? own_program() : find_mpiexec(mpi, env);
  Mpiexec mpiexec{.scheduler = scheduler, .mpi = mpi, .program = program, .as_root = ::geteuid() == 0};
  if (scheduler != Scheduler::lsf || has_launch_node(env)) return mpiexec;
  Words folders = search_path(env);
  if (const auto own = lookup(env, "LSF_BINDIR")) folders.push_back(*own);
  const auto found = find_program("blaunch", folders);
  if (!found && !dry_run) fail("this is an LSF job, but blaunch is neither on PATH nor in LSF_BINDIR");
  mpiexec.blaunch = found.value_or("blaunch");
  return mpiexec;
}

inline bool is_own_host(const Host& host) { return is_loopback(host.name) || same_host(host.name, host_name()); }

/// Gives each host its count. If one has none, changes nothing and returns why, with the `output` that they came from.
inline std::optional<std::string> set_gpu_counts(std::vector<Host>& hosts, const std::map<std::string, int>& counts,
                                                 const std::string& output) {
  for (const Host& host : hosts) {
    if (counts.contains(host.name)) continue;
    return concat("no answer for ", host.name, ": ", join_words(split_words(cut_to(output, 600))));
  }
  for (Host& host : hosts) host.gpus = counts.at(host.name);
  return std::nullopt;
}

/// Fills in each host's GPUs, by starting a process there unless this host is the only one. Throws if that fails.
inline void count_gpus(std::vector<Host>& hosts, const Mpiexec& mpiexec, const Environment& env) {
  if (hosts.size() == 1 && is_own_host(hosts[0])) {
    hosts[0].gpus = static_cast<int>(own_gpus(env, mpiexec.scheduler).size());
    return;
  }
  const LaunchPlan plan = plan_mpiexec(mpiexec, layout_with(hosts, [](const Host&) { return 1; }), env,
                                       {"/bin/sh", "-c", gpu_listing_script(mpiexec.scheduler)});
  // Not until mpiexec ends: Open MPI 5's now and then misses the end of short-lived ranks.
  const auto all_have_answered = [&](const std::string& so_far) {
    return so_far.ends_with('\n') && std::ranges::count(so_far, '\n') >= std::ssize(hosts) &&
           parse_gpu_listing(so_far).size() >= hosts.size();
  };
  const std::string output = output_of(plan.command, plan.environment, query_timeout, all_have_answered);
  std::map<std::string, int> counts;
  for (const auto& [rank, count] : parse_gpu_listing(output)) {
    if (rank >= 0 && rank < std::ssize(hosts)) counts[hosts[static_cast<std::size_t>(rank)].name] = count;
  }
  if (const auto problem = set_gpu_counts(hosts, counts, output)) {
    fail("cannot start a process on every host with ", mpiexec.program, ": ", *problem);
  }
}

}  // namespace ddpnode::detail
