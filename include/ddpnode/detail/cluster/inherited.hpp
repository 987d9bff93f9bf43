// A job gets the whole environment of whoever submitted it. If that was a task or a rank of another job, as after
// `srun --pty bash` or in a script that submits its own successor, the variables describe a launch that is not there.
#pragma once

#include <sys/stat.h>

#include <array>
#include <ddpnode/detail/cluster/scheduler_jobs.hpp>

namespace ddpnode::detail {

/// Whether a variable that matches (see matches_any) is set.
inline bool has_any(const Environment& env, std::string_view patterns) {
  return std::ranges::any_of(env,
                             [&](const auto& one) { return !one.second.empty() && matches_any(one.first, patterns); });
}

inline void erase_variables(Environment& env, std::string_view patterns) {
  std::erase_if(env, [&](const auto& variable) { return matches_any(variable.first, patterns); });
}

/// What a launcher's PMI or PMIx server tells one process.
inline constexpr std::string_view pmi_variables =
    "PMI_FD PMI_PORT PMI_RANK PMI_SIZE PMI_JOBID PMI_CONTROL_PORT PALS_RANKID PALS_LOCAL_* PALS_NODEID PALS_APID "
    "PALS_APINFO PALS_SPOOL_DIR PMIX_RANK PMIX_NAMESPACE PMIX_SERVER_*";

/// A batch script has SLURM_PROCID too, and the shell of salloc is a pseudo-step with a reserved number.
inline bool in_slurm_step(const Environment& env) {
  const std::int64_t step = lookup_number(env, "SLURM_STEP_ID").value_or(0);
  return lookup(env, "SLURM_STEP_NUM_TASKS") && step >= 0 && step <= 0xfffffff0;
}

/// In a Slurm step, whether the PMI rank is that of some other launcher, whose daemons are the step's tasks. A PMI rank
/// from Slurm itself may be left over from a surrounding step.
inline bool has_foreign_pmi_rank(const Environment& env) {
  if (lookup(env, "PMIX_RANK")) return !lookup(env, "PMIX_NAMESPACE").value_or("slurm.").starts_with("slurm.");
  return lookup(env, "PMI_RANK") && !lookup(env, "PMI_JOBID");
}

/// Hashes that tell one process of one launch from others: by torchrun's variables, and by an MPI launcher's.
inline std::array<std::string, 2> launch_hashes(const Environment& env) {
  const auto hash_of = [&](std::string_view names) {
    std::string text;
    for (const std::string& name : split_words(names)) text += concat(name, '=', lookup(env, name).value_or(""));
    return hex(text_hash(text));
  };
  return {hash_of("RANK WORLD_SIZE TORCHELASTIC_RUN_ID TORCHELASTIC_ERROR_FILE"),
          hash_of("OMPI_COMM_WORLD_RANK PMIX_NAMESPACE PMIX_RANK PMI_RANK PMI_SIZE PALS_APID")};
}

/// The value of DDPNODE_RUN for a rank with this environment: its launch_hashes(), and its scheduler's job.
inline std::string rank_stamp(const Environment& env) {
  return concat(launch_hashes(env)[0], ',', launch_hashes(env)[1], ',', scheduler_job_of(env));
}

/// The environment of the job script or step's task that this process is or descends from. Empty if it is not known.
inline Environment slurm_task_environment(const Environment& env) {
  const auto process = lookup_number(env, "SLURM_TASK_PID");
  if (!process) return {};
  Environment task;
  for (const std::string& entry : split_words(read_if_possible(concat("/proc/", *process, "/environ")), {"\0", 1})) {
    task.emplace(entry.substr(0, entry.find('=')), entry.substr(entry.find('=') + 1));
  }
  return lookup_number(task, "SLURM_TASK_PID") == process ? task : Environment();  // a container has other ids
}

/// Two launches of MPICH's mpiexec can set the same variables, but the socket of PMI_FD does not reach another job.
inline bool has_hydra_socket(const Environment& env) {
  struct stat status{};
  return lookup(env, "MPI_LOCALNRANKS") &&
         ::fstat(parse_number<int>(lookup(env, "PMI_FD").value_or("")).value_or(-1), &status) == 0 &&
         S_ISSOCK(status.st_mode);
}

/// `env` without what the launchers of another job have left in it. A launcher's variables are another job's if they
/// are still those that a rank of `ddpnode run` had there, or that Slurm's task had before any launcher ran in it.
inline Environment without_other_jobs(Environment env) {
  const std::string job = scheduler_job_of(env);
  if (job.empty()) return env;
  const Environment task = slurm_task_environment(env);
  std::string inherited = task.empty() ? "" : rank_stamp(task);
  if (const auto stamp = lookup(env, "DDPNODE_RUN"); stamp && !stamp->ends_with(',' + job)) {
    inherited += *stamp;
    env.erase("DDPNODE_RUN");
  }

  // Slurm gives SLURM_UMASK to a step's tasks, and takes it from a batch script. salloc starts no task at all.
  const bool is_script =
      lookup(env, "ENVIRONMENT") == "BATCH" && lookup(env, "SLURM_GTIDS") == "0" && !lookup(env, "SLURM_UMASK");
  if (is_script || (!task.empty() && scheduler_job_of(task) != job)) erase_variables(env, "SLURM_STEP_* SLURM_STEPID");
  const auto names_this_job = [&](const auto& variable) {
    return variable.first.starts_with("SLURM_JOB_ID_HET_GROUP_") && variable.second == lookup(env, "SLURM_JOB_ID");
  };
  if (lookup(env, "SLURM_JOB_ID_HET_GROUP_0") && std::ranges::none_of(env, names_this_job)) {
    std::erase_if(env, [](const auto& variable) { return variable.first.find("_HET_") != std::string::npos; });
  }

  const auto [of_torchrun, of_mpi] = launch_hashes(env);
  // Without a run id, RANK is the user's or the site's own doing, and a task may well start with it.
  if (lookup(env, "TORCHELASTIC_RUN_ID") && inherited.find(of_torchrun) != std::string::npos) {
    erase_variables(env,
                    "RANK WORLD_SIZE LOCAL_RANK LOCAL_WORLD_SIZE GROUP_RANK GROUP_WORLD_SIZE MASTER_ADDR MASTER_PORT "
                    "TORCHELASTIC_RUN_ID TORCHELASTIC_USE_AGENT_STORE DDPNODE_RUN_ID");
  }
  if (inherited.find(of_mpi) != std::string::npos && !has_hydra_socket(env)) {
    constexpr std::string_view of_mpiexec = "OMPI_COMM_WORLD_* MPI_LOCALNRANKS MPI_LOCALRANKID";
    const bool is_the_steps = in_slurm_step(env) && !(has_any(env, of_mpiexec) && has_foreign_pmi_rank(env));
    erase_variables(env, of_mpiexec);
    if (!is_the_steps) erase_variables(env, pmi_variables);
  }
  return env;
}

}  // namespace ddpnode::detail
