// What started this process, as far as its environment tells, and whether that can work.
#pragma once

#include <ddpnode/base/system.hpp>
#include <ddpnode/launch/allocation.hpp>
#include <ddpnode/launch/mpi_library.hpp>
#include <optional>
#include <string>

namespace ddpnode::detail {

/// Whether a variable that matches (see matches_any) is set.
inline bool has_any(const Environment& env, std::string_view patterns) {
  return std::ranges::any_of(env,
                             [&](const auto& one) { return !one.second.empty() && matches_any(one.first, patterns); });
}

/// A batch script has SLURM_PROCID too, and the shell of salloc is a pseudo-step with a reserved number.
inline bool in_slurm_step(const Environment& env) {
  const std::int64_t step = lookup_number(env, "SLURM_STEP_ID").value_or(0);
  return lookup(env, "SLURM_STEP_NUM_TASKS") && step >= 0 && step <= 0xfffffff0;
}

/// Whether a launcher with a PMI or PMIx server started this process. False in a shell or a batch script, under
/// `srun --mpi=none`, bare blaunch, and torchrun, whose workers may inherit the variables of its own launcher.
inline bool started_by_mpi_launcher(const Environment& env) {
  return !lookup(env, "TORCHELASTIC_RUN_ID") && has_any(env, "PMIX_RANK PMI_FD PMI_PORT PMI_RANK OMPI_COMM_WORLD_RANK");
}

enum class Launcher : std::uint8_t { none, torchrun, open_mpi, hydra, srun, other_mpi, blaunch };

/// What the innermost launcher says.
struct LauncherFacts {
  Launcher launcher = Launcher::none;
  std::string name = "no launcher";
  std::int64_t index = 0;  ///< of this process, from 0
  std::int64_t count = 1;  ///< of processes; blaunch does not say
};

inline LauncherFacts read_launcher(const Environment& env) {
  const auto start = [&](Launcher launcher, std::string name, const char* index, const char* count) {
    return LauncherFacts{launcher, std::move(name), lookup_number(env, index).value_or(0),
                         lookup_number(env, count).value_or(1)};
  };
  const bool wired = started_by_mpi_launcher(env);
  if (lookup(env, "TORCHELASTIC_RUN_ID")) return start(Launcher::torchrun, "torchrun", "RANK", "WORLD_SIZE");
  if (lookup(env, "OMPI_COMM_WORLD_SIZE")) {
    return start(Launcher::open_mpi, "Open MPI's mpiexec", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE");
  }
  if (lookup(env, "MPI_LOCALNRANKS")) return start(Launcher::hydra, "MPICH's mpiexec", "PMI_RANK", "PMI_SIZE");
  if (!wired && lookup(env, "RANK") && lookup(env, "LOCAL_RANK") && lookup(env, "WORLD_SIZE")) {
    return start(Launcher::torchrun, "torchrun", "RANK", "WORLD_SIZE");
  }
  if (in_slurm_step(env)) {
    const char* type = lookup(env, "PMIX_RANK") ? "pmix"
                       : lookup(env, "PMI_FD")  ? "pmi2"
                       : wired                  ? "cray_shasta"
                                                : "none";
    return start(Launcher::srun, concat("srun --mpi=", type), "SLURM_PROCID", "SLURM_STEP_NUM_TASKS");
  }
  if (lookup(env, "JSM_NAMESPACE_SIZE")) {
    return start(Launcher::other_mpi, "jsrun", "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE");
  }
  if (wired) {
    return start(Launcher::other_mpi, "an MPI launcher", lookup(env, "PMIX_RANK") ? "PMIX_RANK" : "PMI_RANK",
                 "PMI_SIZE");
  }
  if (const auto task = lookup_number(env, "LSF_PM_TASKID"); task.value_or(0) > 0) {
    return {Launcher::blaunch, "blaunch", *task - 1};
  }
  return {};
}

/// Open MPI's mpiexec forwards a rank's stderr 4,096 bytes at a time, and mixes the ranks' pieces in mid-line. A pipe
/// that holds no more than that only ever holds whole records.
inline void keep_records_whole(const LauncherFacts& start) {
  if (start.launcher == Launcher::open_mpi) ::fcntl(STDERR_FILENO, F_SETPIPE_SZ, PIPE_BUF);
}

/// The error for a launch whose processes would each be a job of their own, with the lines that work.
inline std::string wrong_launch_message(const Environment& env, const MpiLibrary& mpi, const std::string& command) {
  const LauncherFacts start = read_launcher(env);
  const std::string per_node = start.launcher == Launcher::torchrun && lookup_number(env, "LOCAL_WORLD_SIZE")
                                   ? concat("--nproc-per-node ", *lookup_number(env, "LOCAL_WORLD_SIZE"), ' ')
                                   : "";
  const std::string direct = lookup(env, "SLURM_JOB_ID")
                                 ? "srun --mpi=" + fitting_pmi_types(mpi).front()
                                 : concat(shell_word(find_mpiexec(mpi, env)), " -n ", start.count);
  return concat("wrong launch: ", start.name, " started ", start.count, start.count == 1 ? " process" : " processes",
                " that this program's MPI, ", mpi.name, ", cannot join into one job. Use `ddpnode run ", per_node,
                "-- ", command, "` or `", direct, ' ', command,
                "`. For separate jobs on purpose, set DDPNODE_LAUNCH_CHECK=off");
}

/// Whether MPI_Init is sure to abort, to hang, or to leave each of several processes alone.
inline bool launch_cannot_work(const Environment& env, const MpiLibrary& mpi) {
  const LauncherFacts start = read_launcher(env);
  const bool pmix = lookup(env, "PMIX_RANK").has_value();
  const bool old_open_mpi_in_step = mpi.is_open_mpi() && mpi.major < 5 && start.launcher == Launcher::srun;
  if (start.launcher == Launcher::none || start.launcher == Launcher::blaunch) return false;
  if (!started_by_mpi_launcher(env)) return start.count > 1 || old_open_mpi_in_step;
  if (mpi.family == MpiFamily::mpich) return pmix && !mpi.links_pmix && !has_any(env, "PMI_FD PMI_PORT");
  if (!mpi.is_open_mpi() || start.count == 1) return false;
  return start.launcher == Launcher::hydra || (!pmix && mpi.major >= 5);
}

/// What a command is meant to run on: every node of the job, or every task.
enum class OnEach : std::uint8_t { node, task };

/// The warning for `command` if a job script with several nodes, or tasks, started it without any launcher.
inline std::optional<std::string> forgotten_launcher_warning(const Environment& env, const std::string& command,
                                                             OnEach unit = OnEach::node) {
  if (read_launcher(env).launcher != Launcher::none) return std::nullopt;
  std::int64_t nodes = lookup_number(env, "SLURM_JOB_NUM_NODES").value_or(1);
  try {
    nodes = std::max(nodes, static_cast<std::int64_t>(read_allocation(env).hosts.size()));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a host list that nobody needs is no reason to stop
  }
  const bool slurm = has_any(env, "SLURM_JOB_ID SLURM_JOB_NODELIST");
  const std::int64_t tasks = slurm && unit == OnEach::task ? lookup_number(env, "SLURM_NTASKS").value_or(1) : 1;
  if (nodes < 2 && tasks < 2) return std::nullopt;
  const std::string own = slurm ? "srun" : unit == OnEach::node && has_any(env, "LSB_*") ? "blaunch" : "";
  return concat("this job has ", nodes > 1 ? counted(nodes, "node") : counted(tasks, "task"),
                ", but this command was started without ", own.empty() ? "a launcher" : own,
                " and runs as one process on one node. To use the whole job: ",
                own.empty() ? "" : concat('`', own, ' ', command, "` or "), "`ddpnode run -- ", command, '`');
}

}  // namespace ddpnode::detail
