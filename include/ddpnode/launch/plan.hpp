// The srun or mpiexec line that starts a layout. Pure functions.
#pragma once

#include <ddpnode/launch/launcher.hpp>
#include <ddpnode/launch/layout.hpp>
#include <string>

namespace ddpnode::detail {

/// What a launch line depends on, besides the layout.
struct LaunchSite {
  Scheduler scheduler = Scheduler::none;
  MpiLibrary mpi{};
  std::string mpiexec = "mpiexec";
  std::string blaunch{};    ///< mpiexec's remote agent; empty for its own choice
  std::string slurm_pmi{};  ///< the value of `srun --mpi`; empty to use mpiexec
  bool as_root = false;
  std::string host{};  ///< that the line runs on
};

struct LaunchPlan {
  Words command{};
  Environment environment{};
};

/// Drops what a surrounding launcher told this one process, which the new ranks must not take for their own.
inline Environment without_launcher_variables(Environment env) {
  std::erase_if(env, [](const auto& variable) {
    return !variable.first.starts_with("PMIX_MCA_") &&
           matches_any(variable.first,
                       "PMI_FD PMI_PORT PMI_RANK PMI_SIZE PMI_JOBID PMIX_* LSF_PM_TASKID TORCHELASTIC_*");
  });
  return env;
}

/// Variables whose value is true of one host or shell only. Each host's ranks get that host's.
inline bool belongs_to_host(std::string_view name) {
  return matches_any(
      name,
      "CUDA_VISIBLE_DEVICES* NVIDIA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES HIP_VISIBLE_DEVICES "
      "GPU_DEVICE_ORDINAL ZE_AFFINITY_MASK CUDA_MPS_PIPE_DIRECTORY TMPDIR TMP TEMP LOCAL_SCRATCH PBS_JOBFS "
      "__LSF_JOB_TMPDIR__ XDG_RUNTIME_DIR HOSTNAME HOST SSH_* _ SHLVL PWD OLDPWD SLURM_* SLURMD_* LSF_PM_* "
      "LSB_BIND_* PBS_NODENUM PBS_VNODENUM PBS_TASKNUM");
}

/// Names only: values, which may be secrets, stay off the command line.
inline Words forwarded_variables(const Environment& env) {
  Words names;
  for (const auto& [name, value] : env) {
    const bool plain = std::ranges::all_of(name, [](char c) { return is_alphanumeric_or(c, "_%.-()"); });
    if (plain && !name.empty() && name[0] != '-' && !belongs_to_host(name)) names.push_back(name);
  }
  return names;
}

/// The GPUs that a Slurm step has to ask for, or 0. It would otherwise apply the job's GPUs per task to its own tasks,
/// and hide the node's other GPUs from each.
inline std::int64_t step_gpus(const RankLayout& layout, const Environment& env) {
  const bool counted_gpus = has_any(env, "SLURM_GPUS SLURM_GPUS_PER_TASK SLURM_NTASKS_PER_GPU") ||
                            lookup(env, "SLURM_TRES_PER_TASK").value_or("").find("gpu") != std::string::npos;
  std::int64_t gpus = 0;
  for (const HostShare& share : layout) gpus += share.host.gpus;
  return counted_gpus ? gpus : 0;
}

/// Variables that srun reads as options, and that describe the job's tasks instead of our ranks.
inline bool shapes_slurm_tasks(std::string_view name) {
  return matches_any(name,
                     "SRUN_CPUS_PER_TASK SLURM_TRES_PER_TASK SLURM_GPUS_PER_TASK SLURM_NTASKS_PER_GPU SLURM_GPU_BIND "
                     "SLURM_TRES_BIND SLURM_NTASKS_PER_CORE SLURM_NTASKS_PER_SOCKET SLURM_CPU_BIND* SLURM_HOSTFILE");
}

/// In a Slurm job, mpiexec starts a daemon on each node with an srun of its own. The ranks inherit what that gets: it
/// must be all of the node's share, and no second PMI.
inline Environment for_mpiexec_in_slurm(const LaunchSite& site, RankLayout layout, Environment env) {
  if (site.mpi.is_open_mpi()) {  // it is its own host's daemon
    std::erase_if(layout, [&](const HostShare& share) { return same_host(share.host.name, site.host); });
  }
  if (const auto gpus = step_gpus(layout, env)) env["SLURM_GPUS"] = concat(gpus);
  std::erase_if(env, [](const auto& variable) {
    return shapes_slurm_tasks(variable.first) ||
           matches_any(variable.first, "SLURM_CPUS_PER_TASK SLURM_NTASKS_PER_NODE");
  });
  if (in_slurm_step(env)) env["SLURM_OVERLAP"] = "1";
  env["SLURM_MPI_TYPE"] = "none";
  env["SLURM_CPU_BIND"] = "none";
  return env;
}

inline LaunchPlan plan_srun(const LaunchSite& site, const RankLayout& layout, const Environment& env) {
  const bool even = is_even(layout);
  Words line{"srun", "--mpi=" + site.slurm_pmi, "--kill-on-bad-exit=1", concat("--nodes=", layout.size()),
             concat("--ntasks=", count_ranks(layout))};
  Words names;
  for (const HostShare& share : layout) {
    names.insert(names.end(), even ? 1 : static_cast<std::size_t>(share.ranks), share.host.name);
  }
  add_words(line, even ? Words{concat("--ntasks-per-node=", layout[0].ranks), "--distribution=block"}
                       : Words{"--distribution=arbitrary"});
  if (!even || in_slurm_step(env) || lookup_number(env, "SLURM_JOB_NUM_NODES") != std::ssize(layout)) {
    line.push_back("--nodelist=" + join_words(names, ","));
  }

  // The ranks divide the CPUs that the job's tasks asked for, and share them where they are too few.
  const auto task_cpus = lookup_number(env, "SLURM_CPUS_PER_TASK");
  const auto cpus = amount_per_rank(layout, [&](const Host& host) { return host.slots * task_cpus.value_or(1); });
  if (cpus == 0) line.emplace_back("--overcommit");
  if (cpus > 0 && task_cpus) line.push_back(concat("--cpus-per-task=", cpus));
  if (const auto gpus = step_gpus(layout, env)) line.push_back(concat("--gpus=", gpus));
  if (in_slurm_step(env)) line.emplace_back("--overlap");
  add_words(line, {"--cpu-bind=none", "--export=ALL"});

  LaunchPlan plan{line, env};
  std::erase_if(plan.environment, [&](const auto& variable) {
    return (!even && variable.first == "SLURM_NTASKS_PER_NODE") ||
           (cpus == 0 && variable.first == "SLURM_CPUS_PER_TASK") || shapes_slurm_tasks(variable.first);
  });
  return plan;
}

inline LaunchPlan plan_mpiexec(const LaunchSite& site, const RankLayout& layout, const Environment& env) {
  const bool remote = site.scheduler != Scheduler::none;
  Words line{site.mpiexec, "-n", concat(count_ranks(layout))};
  Words hosts;
  for (const HostShare& share : layout) hosts.push_back(concat(share.host.name, ':', share.ranks));
  if (!site.mpi.is_open_mpi()) {
    add_words(line, {"-bind-to", "none"});
    if (!site.blaunch.empty()) add_words(line, {"-launcher", "lsf", "-launcher-exec", site.blaunch});
    if (remote)
      add_words(line, {"-hosts", join_words(hosts, ","), "-genvlist", join_words(forwarded_variables(env), ",")});
    return {line, env};
  }
  add_words(line, {"--map-by", "slot:OVERSUBSCRIBE", "--bind-to", "none"});
  if (site.as_root) line.emplace_back("--allow-run-as-root");
  if (!site.blaunch.empty()) {
    const std::string option = site.mpi.major >= 5 ? "--prtemca" : "--mca";
    const std::string agent = site.mpi.major >= 5 ? "plm_ssh_" : "plm_rsh_";
    add_words(line, {option, agent + "agent", site.blaunch, option, agent + "no_tree_spawn", "1"});
  }
  if (!remote) return {line, env};
  add_words(line, {"--host", join_words(hosts, ",")});
  for (const std::string& name : forwarded_variables(env)) add_words(line, {"-x", name});
  return {line, env};
}

/// Starts `each_rank`, whose words mpiexec must not be able to take for its own (a lone colon, --mca).
inline LaunchPlan plan_launch(const LaunchSite& site, const RankLayout& layout, const Environment& env,
                              const Words& each_rank) {
  Environment own = without_launcher_variables(env);
  // Unbound ranks would each start a thread for every core of the host.
  if (std::ranges::any_of(layout, [](const HostShare& share) { return share.ranks > 1; }) &&
      !lookup(own, "OMP_NUM_THREADS")) {
    own["OMP_NUM_THREADS"] =
        concat(std::max<std::int64_t>(1, amount_per_rank(layout, [](const Host& host) { return host.cores; })));
  }
  if (site.scheduler == Scheduler::slurm && site.slurm_pmi.empty()) own = for_mpiexec_in_slurm(site, layout, own);
  LaunchPlan plan = site.slurm_pmi.empty() ? plan_mpiexec(site, layout, own) : plan_srun(site, layout, own);
  add_words(plan.command, each_rank);
  return plan;
}

/// The plan as a line that does the same in a shell that has `env`.
inline std::string plan_as_shell_line(const LaunchPlan& plan, const Environment& env) {
  Words changes;
  for (const auto& [name, value] : env) {
    if (!plan.environment.contains(name)) add_words(changes, {"-u", name});
  }
  for (const auto& [name, value] : plan.environment) {
    if (lookup(env, name).value_or("") != value) changes.push_back(concat(name, '=', value));
  }
  return concat(changes.empty() ? "" : concat("env ", shell_line(changes), ' '), shell_line(plan.command));
}

}  // namespace ddpnode::detail
