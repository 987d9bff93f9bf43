// Asks the scheduler and the hosts for what a launch plan depends on.
#pragma once

#include <ddpnode/base/log_sink.hpp>
#include <ddpnode/launch/gpus.hpp>
#include <ddpnode/launch/plan.hpp>
#include <ddpnode/launch/process.hpp>
#include <string>

namespace ddpnode::detail {

struct LaunchRequest {
  LayoutWish wish{};
  std::string host_file{};
  std::string slurm_pmi{};     ///< the user's choice for `srun --mpi`
  bool start_nothing = false;  ///< for a dry run
};

struct LaunchSurvey {
  LaunchSite site{};
  RankLayout layout{};
};

inline constexpr Seconds survey_patience{60};

/// The best fitting type in the output of `srun --mpi=list`, or "" if this Slurm has none. Output that is no such
/// list proves nothing.
inline std::string choose_slurm_pmi(const MpiLibrary& mpi, std::string_view listing) {
  const Words offered = split_words(listing);
  const auto offers = [&](const std::string& type) { return std::ranges::find(offered, type) != offered.end(); };
  for (const std::string& type : fitting_pmi_types(mpi)) {
    if (offers(type) || !offers("none")) return type;
  }
  return "";
}

inline LaunchSite survey_site(Scheduler scheduler, const MpiLibrary& mpi, const LaunchRequest& request,
                              const Environment& env) {
  LaunchSite site{.scheduler = scheduler,
                  .mpi = mpi,
                  .mpiexec = find_mpiexec(mpi, env),
                  .as_root = ::geteuid() == 0,
                  .host = host_name()};
  if (scheduler == Scheduler::slurm) {
    site.slurm_pmi = request.slurm_pmi.empty()
                         ? choose_slurm_pmi(mpi, output_of({"srun", "--mpi=list"}, env, survey_patience))
                         : request.slurm_pmi;
  }
  if (scheduler == Scheduler::lsf && !has_launch_node(env)) {
    Words folders = search_path(env);
    if (const auto own = lookup(env, "LSF_BINDIR")) folders.push_back(*own);
    const auto found = find_program("blaunch", folders);
    if (!found && !request.start_nothing) fail("this is an LSF job, but blaunch is neither on PATH nor in LSF_BINDIR");
    site.blaunch = found.value_or("blaunch");
  }
  return site;
}

/// Fills in each host's GPUs from the scheduler or from the host itself. If that fails, returns why.
inline std::optional<std::string> ask_for_gpus(std::vector<Host>& hosts, const LaunchSite& site,
                                               const Environment& env) {
  std::string output;
  std::map<std::string, int> counts;
  if (site.scheduler == Scheduler::slurm) {
    const std::string job = lookup(env, "SLURM_JOB_ID").value_or("0");
    output = output_of({"scontrol", "show", "job", "-d", job}, env, survey_patience);
    counts = parse_slurm_gpus(output, job);
  } else {
    const LaunchPlan plan = plan_launch(site, choose_layout(hosts, {.per = RankPer::count, .count = 1}), env,
                                        {"/bin/sh", "-c", gpu_survey_script(site.scheduler)});
    // Not until mpiexec ends, which it may never do: see LaunchSupervisor.
    output = output_of(plan.command, plan.environment, survey_patience, [&](const std::string& so_far) {
      return so_far.ends_with('\n') && std::ranges::count(so_far, '\n') >= std::ssize(hosts) &&
             parse_gpu_survey(so_far).size() >= hosts.size();
    });
    for (const auto& [rank, count] : parse_gpu_survey(output)) {
      if (rank >= 0 && rank < std::ssize(hosts)) counts[hosts[static_cast<std::size_t>(rank)].name] = count;
    }
  }
  for (const Host& host : hosts) {
    if (!counts.contains(host.name))
      return concat("no answer for ", host.name, ": ", join_words(split_words(output.substr(0, 600))));
  }
  for (Host& host : hosts) host.gpus = counts[host.name];
  return std::nullopt;
}

inline void count_gpus(std::vector<Host>& hosts, const LaunchSite& site, const LaunchRequest& request,
                       const Environment& env, const LogSink& log) {
  const bool slurm = site.scheduler == Scheduler::slurm;
  const auto here =
      static_cast<int>(lookup_number(env, "SLURM_GPUS_ON_NODE").value_or(std::ssize(own_gpus(env, site.scheduler))));
  for (Host& host : hosts) host.gpus = here;
  if (!slurm && (!request.wish.needs_gpu_counts() || (hosts.size() == 1 && same_host(hosts[0].name, log.host()))))
    return;
  const std::string guess = concat("taking each host to have ", counted(here, "GPU"), " as this one has");
  if (!slurm && request.start_nothing) {
    log.write(LogLevel::info, "a dry run asks no other host: " + guess);
  } else if (const auto problem = ask_for_gpus(hosts, site, env)) {
    if (!slurm) fail("cannot start a process on every host with ", site.mpiexec, ": ", *problem);
    log.write(LogLevel::warning, concat("scontrol did not list the job's GPUs (", *problem, "): ", guess));
  }
}

/// Throws if the allocation cannot be read, or cannot give what is requested.
template <class = WhenUsed>
LaunchSurvey survey_launch(const LaunchRequest& request, const MpiLibrary& mpi, const Environment& env,
                           const LogSink& log) {
  Allocation allocation = read_allocation(env);
  if (in_slurm_step(env) && lookup(env, "SLURM_STEP_NODELIST")) {
    allocation.hosts = slurm_hosts(env, "SLURM_STEP_NODELIST", "SLURM_STEP_TASKS_PER_NODE");
  }
  if (!request.host_file.empty()) {
    allocation.hosts = read_host_file(request.host_file);
    if (allocation.scheduler == Scheduler::none) allocation.scheduler = Scheduler::file;
  }
  LaunchSite site = survey_site(allocation.scheduler, mpi, request, env);
  std::vector<Host>& hosts = allocation.hosts;
  // Open MPI numbers the ranks of its own host first. Under Slurm, MPICH follows Slurm's order.
  if (site.slurm_pmi.empty() && (mpi.is_open_mpi() || site.scheduler != Scheduler::slurm)) {
    std::ranges::stable_partition(hosts, [&](const Host& host) { return same_host(host.name, log.host()); });
  }
  count_gpus(hosts, site, request, env, log);
  const RankLayout layout = choose_layout(hosts, request.wish);
  // An uneven layout needs srun's arbitrary distribution, for which PMI-2 tells MPI that each rank is a node.
  if (site.slurm_pmi == "pmi2" && request.slurm_pmi.empty() && !is_even(layout)) site.slurm_pmi.clear();
  return {site, layout};
}

}  // namespace ddpnode::detail
