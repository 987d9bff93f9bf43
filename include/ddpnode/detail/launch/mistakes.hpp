// Launches that cannot work, or that leave most of the job idle, and what to tell the user.
#pragma once

#include <ddpnode/detail/cluster/allocation.hpp>
#include <ddpnode/detail/cluster/mpi_library.hpp>
#include <optional>
#include <string>

namespace ddpnode::detail {

/// The error for a launch whose processes would each be a job of their own, with the lines that work.
inline std::string wrong_launch_message(const Environment& env, const MpiLibrary& mpi, const std::string& command) {
  const LauncherFacts start = read_launcher(env);
  if (lookup(without_other_jobs(env), "DDPNODE_RUN") && !started_by_mpi_launcher(env)) {
    return concat("wrong launch: this program needs ", mpi.name, ", but `ddpnode run` started it without MPI, as ",
                  "the Python package's does. Use a ddpnode that was built with that MPI, and no `--mpi none`");
  }
  const Words types = lookup(env, "SLURM_JOB_ID") ? fitting_pmi_types(mpi, env) : Words();
  const std::string per_node = start.launcher == Launcher::torchrun && lookup_number(env, "LOCAL_WORLD_SIZE")
                                   ? concat("--nproc-per-node ", *lookup_number(env, "LOCAL_WORLD_SIZE"), ' ')
                                   : "";
  const std::string direct =
      !types.empty() ? "srun --mpi=" + types.front() : concat(shell_word(find_mpiexec(mpi, env)), " -n ", start.count);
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
