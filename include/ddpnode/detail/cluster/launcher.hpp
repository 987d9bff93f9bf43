// What started this process, as far as its environment tells. What another job has left there does not count.
#pragma once

#include <fcntl.h>

#include <atomic>
#include <climits>
#include <ddpnode/detail/base/system.hpp>
#include <ddpnode/detail/base/words.hpp>
#include <ddpnode/detail/cluster/inherited.hpp>
#include <optional>
#include <string>
#include <utility>

namespace ddpnode::detail {

/// `ddpnode run` sets torchrun's run id too, for scripts that look for it, and repeats its own in DDPNODE_RUN_ID.
inline bool started_by_torchrun(const Environment& env) {
  const auto id = lookup(env, "TORCHELASTIC_RUN_ID");
  return id && id != lookup(env, "DDPNODE_RUN_ID");
}

/// Whether a launcher with a PMI or PMIx server started this process. False in a shell or a batch script, under
/// `srun --mpi=none`, bare blaunch, and torchrun, whose workers may inherit the variables of its own launcher.
inline bool started_by_mpi_launcher(const Environment& given) {
  const Environment env = without_other_jobs(given);
  return !started_by_torchrun(env) &&
         has_any(env, "PMIX_RANK PMI_FD PMI_PORT PMI_RANK OMPI_COMM_WORLD_RANK PALS_RANKID");
}

enum class Launcher : std::uint8_t { none, torchrun, open_mpi, hydra, srun, pals, other_mpi, blaunch };

/// What the innermost launcher says.
struct LauncherFacts {
  Launcher launcher = Launcher::none;
  std::string name = "no launcher";
  std::int64_t index = 0;  ///< of this process, from 0
  std::int64_t count = 1;  ///< of processes; blaunch does not say, and PALS need not
  bool gives_index = false;
  bool gives_count = false;
  std::optional<std::int64_t> local_index{};  ///< among the processes of this host
};

inline std::optional<int> lookup_rank(const Environment& env, std::string_view name) {
  const std::int64_t value = lookup_number(env, name).value_or(-1);
  return value >= 0 && std::in_range<int>(value) ? std::optional(static_cast<int>(value)) : std::nullopt;
}

/// Launchers nest, as torchrun or mpiexec inside srun, and each leaves its variables to the processes below it.
inline LauncherFacts read_launcher(const Environment& given) {
  const Environment env = without_other_jobs(given);
  const auto start = [&](Launcher launcher, std::string name, const char* index, const char* count,
                         const char* local = "") {
    const std::optional<int> rank = lookup_rank(env, index);
    const std::optional<std::int64_t> size = lookup_number(env, count);
    return LauncherFacts{launcher,         std::move(name),  rank.value_or(0),         size.value_or(1),
                         rank.has_value(), size.has_value(), lookup_number(env, local)};
  };
  const bool wired = started_by_mpi_launcher(env);
  const char* const pmi_rank = lookup(env, "PMIX_RANK") ? "PMIX_RANK" : "PMI_RANK";
  if (started_by_torchrun(env)) return start(Launcher::torchrun, "torchrun", "RANK", "WORLD_SIZE");
  if (has_any(env, "OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_SIZE")) {
    return start(Launcher::open_mpi, "Open MPI's mpiexec", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                 "OMPI_COMM_WORLD_LOCAL_RANK");
  }
  if (lookup(env, "MPI_LOCALNRANKS"))
    return start(Launcher::hydra, "MPICH's mpiexec", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID");
  if (!wired && lookup(env, "RANK") && lookup(env, "LOCAL_RANK") && lookup(env, "WORLD_SIZE")) {
    return start(Launcher::torchrun, "torchrun", "RANK", "WORLD_SIZE");
  }
  if (in_slurm_step(env)) {
    const char* type = lookup(env, "PMIX_RANK") ? "pmix"
                       : lookup(env, "PMI_FD")  ? "pmi2"
                       : wired                  ? "cray_shasta"
                                                : "none";
    const char* const rank = has_foreign_pmi_rank(env) ? pmi_rank : "SLURM_PROCID";
    return start(Launcher::srun, concat("srun --mpi=", type), rank, "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID");
  }
  if (has_any(env, "JSM_NAMESPACE_RANK JSM_NAMESPACE_SIZE")) {
    return start(Launcher::other_mpi, "jsrun", "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE");
  }
  if (lookup(env, "PALS_RANKID"))
    return start(Launcher::pals, "Cray PALS", "PALS_RANKID", "PMI_SIZE", "PALS_LOCAL_RANKID");
  if (wired) return start(Launcher::other_mpi, "an MPI launcher", pmi_rank, "PMI_SIZE");
  if (const auto task = lookup_rank(env, "LSF_PM_TASKID"); task > 0) {
    return {.launcher = Launcher::blaunch, .name = "blaunch", .index = *task - 1, .gives_index = true};
  }
  return {};
}

/// PBS gives every job an OMP_NUM_THREADS, with the value of its NCPUS. That is no choice of the user's.
inline bool pbs_has_set_threads(const Environment& env) {
  return lookup(env, "PBS_JOBID") && lookup(env, "NCPUS") && lookup(env, "NCPUS") == lookup(env, "OMP_NUM_THREADS");
}

inline bool has_torchrun_rank(const Environment& given) {
  const Environment env = without_other_jobs(given);
  return lookup_rank(env, "RANK") && lookup_rank(env, "WORLD_SIZE");
}

/// Set by a Job that has started MPI, which gives a rank even to a program that no launcher has started.
inline std::atomic<int> rank_in_own_job{-1};

/// The rank that a program goes by when it has no Job. That is its launcher's, unless torchrun's variables give one:
/// a script that starts workers of its own sets just those.
inline std::optional<int> launcher_rank(const Environment& given) {
  const Environment env = without_other_jobs(given);
  if (has_torchrun_rank(env)) return lookup_rank(env, "RANK");
  if (const LauncherFacts start = read_launcher(env); start.gives_index) return static_cast<int>(start.index);
  for (const char* name : {"PMIX_RANK", "SLURM_PROCID", "RANK"}) {  // SLURM_PROCID is 0 in a batch script
    if (const auto rank = lookup_rank(env, name)) return rank;
  }
  return std::nullopt;
}

/// Open MPI's mpiexec forwards a rank's stderr 4,096 bytes at a time, and mixes the ranks' pieces in mid-line. A pipe
/// that holds no more than that only ever holds whole records.
inline void keep_records_whole(const LauncherFacts& start) {
  if (start.launcher == Launcher::open_mpi) ::fcntl(STDERR_FILENO, F_SETPIPE_SZ, PIPE_BUF);
}

}  // namespace ddpnode::detail
