// From the options of `ddpnode run` and the allocation to the line that starts the job.
#pragma once

#include <ddpnode/detail/cluster/login.hpp>
#include <ddpnode/detail/launch/prepare.hpp>
#include <ddpnode/detail/report/log_sink.hpp>

#include "layout.hpp"
#include "pbs.hpp"
#include "slurm.hpp"

namespace ddpnode::detail {

struct LaunchOptions {
  LayoutOptions layout{};
  std::string host_file{};
  std::string slurm_pmi{};  ///< the user's choice for `srun --mpi`; "none" is no MPI under any scheduler
  bool dry_run = false;
  bool standalone = false;  ///< this host alone
};

struct Launch {
  Mpiexec mpiexec{};
  std::string slurm_pmi{};  ///< the value of `srun --mpi`; empty to use mpiexec
  std::string own_host{};
  RankLayout layout{};
  RankLayout spares{};
  RankLayout whole{};             ///< if `layout` is only this host's share, since each host starts its own
  std::size_t own_share = 0;      ///< in `whole`
  bool is_restart = false;        ///< the last launch may still hold these hosts, and others may be lost
  bool replaces_threads = false;  ///< OMP_NUM_THREADS is the scheduler's, and made for other ranks
  bool hides_gpus = false;        ///< the job has none, but its ranks might see other jobs'
  bool is_on_later_host = false;  ///< this host is one of the job's, and not the first
  bool sees_whole_job = false;    ///< a scheduler or a host file has named all hosts, and no step has left some out
};

/// Slurm knows each host's GPUs. Elsewhere the hosts are asked. Where neither can be, they count as this one does.
inline void find_gpus(std::vector<Host>& hosts, const Mpiexec& mpiexec, const LaunchOptions& options, const PbsJob& pbs,
                      const Environment& env, const LogSink& log) {
  const auto here = lookup_number(env, "SLURM_GPUS_ON_NODE").value_or(std::ssize(own_gpus(env, mpiexec.scheduler)));
  const bool is_needed =
      options.layout.needs_gpu_counts() || has_gpus(pbs.chunks) || (mpiexec.scheduler == Scheduler::pbs && here > 0);
  for (Host& host : hosts) host.gpus = static_cast<int>(here);
  const std::string guess = concat("taking each host to have ", counted(here, "GPU"), " as this one has");
  if (mpiexec.scheduler == Scheduler::slurm) {
    const std::string job = lookup(slurm_parts(env).front(), "SLURM_JOB_ID").value_or("0");
    const std::string output = output_of({"scontrol", "show", "job", "-d", job}, env, query_timeout);
    if (const auto problem = set_gpu_counts(hosts, parse_slurm_gpus(output, job), output)) {
      log.write(LogLevel::warning, concat("scontrol did not list the job's GPUs (", *problem, "): ", guess));
    }
  } else if (is_needed && (hosts.size() > 1 || !is_own_host(hosts[0]))) {
    options.dry_run ? log.write(LogLevel::info, "a dry run asks no other host: " + guess)
                    : count_gpus(hosts, mpiexec, env);
  }
}

/// A process that reaches a host by ssh is outside the PBS job there, and sees the GPUs of other jobs too. PBS does not
/// say which are whose, so this throws if a host of the layout shows more than it was granted.
inline void keep_to_pbs_grant(std::vector<Host>& hosts, const PbsJob& job, const LayoutOptions& options,
                              const Environment& env) {
  const Words showing_more = apply_pbs_grant(hosts, job, static_cast<int>(own_gpus(env, Scheduler::pbs).size()), env);
  if (!has_gpus(hosts)) return;  // all are hidden from such a job
  Words used;
  for (const HostShare& share : choose_layout(hosts, options)) {
    if (std::ranges::count(showing_more, share.host.name) > 0) used.push_back(share.host.name);
  }
  if (used.empty()) return;
  fail("more GPUs can be seen on ", join_some(used), " than PBS gave this job, so a rank could take another job's. ",
       "Use an mpiexec that was built for PBS, or ask for whole nodes. On this host, CUDA_VISIBLE_DEVICES must name ",
       "the job's own");
}

/// Slurm's name for a node need not be the host's own.
inline bool is_this_node(const Host& host, const Environment& env) {
  return is_own_host(host) || host.name == lookup(env, "SLURMD_NODENAME");
}

/// The value for `srun --mpi`, or "" if only mpiexec can start this layout. Throws if neither can.
inline std::string choose_pmi(const LaunchOptions& options, const MpiLibrary& mpi, const RankLayout& layout,
                              const Environment& env) {
  if (!options.slurm_pmi.empty()) return options.slurm_pmi;
  std::string pmi = choose_slurm_pmi(mpi, output_of({"srun", "--mpi=list"}, env, query_timeout), env);
  const std::vector<RankLayout> shares = split_by_part(layout, slurm_parts(env));
  // An uneven layout needs srun's arbitrary distribution, for which PMI-2 tells MPI that each rank is a node.
  if (!pmi.empty() && (pmi != "pmi2" || std::ranges::all_of(shares, is_even))) return pmi;
  if (shares.front().size() == layout.size()) return "";
  fail("only srun reaches all parts of a heterogeneous job, and it cannot start ", mpi.name,
       pmi.empty() ? " here: name a type with --mpi" : " with unequal ranks in one part: give --nproc-per-node");
}

/// Throws if the allocation cannot be read, or cannot give what is requested.
inline Launch prepare_launch(const LaunchOptions& options, const MpiLibrary& mpi, const Environment& env,
                             const LogSink& log) {
  auto [scheduler, hosts] = read_allocation(env);
  const std::size_t job_hosts = hosts.size();
  if (in_slurm_step(env) && lookup(env, "SLURM_STEP_NODELIST")) {
    hosts = slurm_hosts(env, "SLURM_STEP_NODELIST", "SLURM_STEP_TASKS_PER_NODE");
    if (slurm_parts(env).size() > 1 && hosts.size() < job_hosts) {
      log.write(LogLevel::warning, "srun covers only a part of this heterogeneous job. For all of it, leave srun out");
    }
  }
  if (const Words shared = hosts_in_several_parts(env); !shared.empty()) {
    log.write(LogLevel::warning, concat("several parts of this heterogeneous job are on ", join_words(shared, ", "),
                                        ". Only the first gets ranks there: submit with --exclusive to use them all"));
  }
  if (!options.host_file.empty()) {
    hosts = read_users_host_file(options.host_file, env);
    if (scheduler == Scheduler::none) scheduler = Scheduler::file;
  }
  Launch launch{.own_host = log.host()};
  launch.sees_whole_job = !options.host_file.empty() || (scheduler != Scheduler::none && hosts.size() == job_hosts);
  const auto own = std::ranges::find_if(hosts, [&](const Host& host) { return is_this_node(host, env); });
  launch.is_on_later_host = own != hosts.begin() && own != hosts.end();
  if (options.standalone) {
    if (own == hosts.end()) {
      fail("--standalone means this node alone, but ", log.host(), " is not one of the job's. Give --nnodes 1 instead");
    }
    hosts = {Host(*own)};
  }
  if (const auto warning = settle_logins(hosts, scheduler, mpi, log.host())) log.write(LogLevel::warning, *warning);
  const Mpiexec mpiexec = choose_mpiexec(scheduler, mpi, env, options.dry_run);
  const bool slurm = scheduler == Scheduler::slurm;
  const auto put_own_host_first = [&] { std::ranges::stable_partition(hosts, is_own_host); };
  if (!slurm) put_own_host_first();
  const auto pbs_id = scheduler == Scheduler::pbs ? lookup(env, "PBS_JOBID") : std::nullopt;
  const PbsJob job = pbs_id ? parse_pbs_job(output_of({"qstat", "-f", *pbs_id}, env, query_timeout)) : PbsJob();
  find_gpus(hosts, mpiexec, options, job, env, log);
  launch.mpiexec = mpiexec;
  if (pbs_id) {
    keep_to_pbs_grant(hosts, job, options.layout, env);
    launch.hides_gpus = !has_gpus(hosts) && !has_gpus(job.chunks);
    launch.replaces_threads = pbs_has_set_threads(env) && !job.names_threads;
  }
  if (slurm) launch.slurm_pmi = choose_pmi(options, mpi, choose_layout(hosts, options.layout), env);
  // Open MPI numbers the ranks of its own host first. Under Slurm, MPICH follows Slurm's order.
  if (slurm && launch.slurm_pmi.empty() && mpi.is_open_mpi()) put_own_host_first();
  launch.layout = choose_layout(hosts, options.layout, &launch.spares);
  return launch;
}

/// For a task of srun that cannot call srun itself, as in a container. Its layout is empty if its host gets no ranks.
inline Launch prepare_own_host(const LaunchOptions& options, const Environment& env) {
  std::vector<Host> hosts = slurm_hosts(env, "SLURM_STEP_NODELIST", "SLURM_STEP_TASKS_PER_NODE");
  const auto gpus = std::ssize(own_gpus(env, Scheduler::slurm));
  const std::int64_t granted = lookup_number(env, "SLURM_GPUS_ON_NODE").value_or(0);
  if (options.layout.needs_gpu_counts() && gpus < granted) {
    fail("this task is to start all of its host's ranks, but it sees ", gpus, " of the host's ", granted,
         " GPUs. Start one task on each node, and let its container have them all");
  }
  for (Host& host : hosts) host.gpus = static_cast<int>(gpus);
  Launch launch{.mpiexec = choose_mpiexec(Scheduler::none, {MpiFamily::none}, env), .own_host = host_name()};
  launch.whole = choose_layout(hosts, options.layout);
  launch.own_share = static_cast<std::size_t>(lookup_number(env, "SLURM_NODEID").value_or(0));
  if (launch.own_share >= launch.whole.size()) return launch;
  launch.layout = {launch.whole[launch.own_share]};
  launch.layout[0].host.name = launch.own_host;
  if (launch.whole.size() == 1) launch.whole.clear();
  return launch;
}

/// After a change of hosts. Under Slurm, only srun's arbitrary distribution puts ranks in another order than Slurm's,
/// and PMI-2 cannot use that, nor can it cross the parts of a heterogeneous job.
inline void restart_with(Launch& launch, RankLayout layout, RankLayout spares, const Environment& env) {
  const bool keeps_order = launch.slurm_pmi.empty() ? launch.mpiexec.mpi.is_open_mpi() : launch.slurm_pmi != "pmi2";
  if (launch.mpiexec.scheduler == Scheduler::slurm && (!keeps_order || slurm_parts(env).size() > 1))
    layout = in_slurm_order(std::move(layout), env);
  launch.layout = std::move(layout);
  launch.spares = std::move(spares);
  launch.is_restart = true;
}

inline LaunchPlan plan_launch(const Launch& launch, Environment env, const Words& each_rank) {
  if (!launch.slurm_pmi.empty()) return plan_srun(launch.slurm_pmi, launch.layout, env, each_rank, launch.is_restart);
  if (launch.replaces_threads) env["OMP_NUM_THREADS"] = concat(threads_per_rank(launch.layout));
  if (launch.mpiexec.scheduler == Scheduler::slurm) {
    env = for_mpiexec_in_slurm(launch.mpiexec.mpi, launch.own_host, launch.layout, env);
    if (launch.is_restart) env["SLURM_OVERLAP"] = "1";
  }
  return plan_mpiexec(launch.mpiexec, launch.layout, env, each_rank);
}

/// The plan as a line that does the same in a shell that has `env`.
inline std::string plan_as_shell_line(const LaunchPlan& plan, const Environment& env) {
  Words changes;
  for (const auto& [name, value] : env) {
    if (!plan.environment.contains(name)) add_words(changes, {"-u", name});
  }
  for (const auto& [name, value] : plan.environment) {
    if ((env.contains(name) ? env.at(name) : "") != value) changes.push_back(concat(name, '=', value));
  }
  return concat(changes.empty() ? "" : concat("env ", shell_line(changes), ' '), shell_line(plan.command));
}

}  // namespace ddpnode::detail
