// Bare blaunch starts one copy of a program per slot and gives MPI no wire-up. One copy makes up for that.
#pragma once

#include <cstdio>
#include <ddpnode/detail/launch/prepare.hpp>
#include <ddpnode/detail/launch/supervise.hpp>
#include <string>

namespace ddpnode::detail {

/// This process's command as it was typed, whatever the program has done to argv since.
inline Words own_command() {
  const std::string line = read_file("/proc/self/cmdline");  // each word ends in a zero
  Words words;
  for (std::size_t start = 0; words.empty() || start < line.size(); start += words.back().size() + 1) {
    words.emplace_back(&line[start]);
  }
  return words;
}

/// What each rank of a hand-over runs. A shell stays to give the rank's receipt. MPICH's mpiexec lets the others wait
/// for ever for a rank that exits without MPI_Finalize, so there the shell also sends PMI's abort. After MPI_Finalize
/// that connection is closed.
inline Words rank_script(const MpiLibrary& mpi, const std::string& folder, const Words& command) {
  return {"/bin/bash", "--norc", "-c",
          concat("trap : USR1 USR2 TERM PIPE; cd ", shell_word(folder), " && ", shell_line(command),
                 "; c=$?; [ $c != 0 ] || echo ", shell_word(receipt_start),
                 mpi.is_open_mpi() ? "$OMPI_COMM_WORLD_RANK >&2"
                                   : "$PMI_RANK >&2; [ $c = 0 ] || echo cmd=abort exitcode=$c 2>/dev/null >&$PMI_FD",
                 "; exit $c")};
}

/// Task 1 starts this program again as one MPI job and exits as that does. The other tasks exit at once.
[[noreturn, gnu::cold]] inline void hand_over(const LauncherFacts& start, const MpiLibrary& mpi,
                                              const Environment& env) {
  static_cast<void>(std::fflush(nullptr));
  if (start.index != 0) ::_exit(0);
  const LogSink log;
  try {
    Allocation allocation = read_allocation(env);
    const Mpiexec mpiexec = choose_mpiexec(allocation.scheduler, mpi, env);
    std::ranges::stable_partition(allocation.hosts, is_own_host);  // Open MPI numbers its own host's ranks first
    count_gpus(allocation.hosts, mpiexec, env);
    const RankLayout layout =
        layout_with(allocation.hosts, std::mem_fn(has_gpus(allocation.hosts) ? &Host::gpus : &Host::slots));
    log.write(LogLevel::info, concat("blaunch does not connect MPI ranks, so task 1 hands over to mpiexec for ",
                                     describe(layout), ", and the other tasks exit"));
    Words command = own_command();
    command[0] = own_program();
    const LaunchPlan plan = plan_mpiexec(mpiexec, layout, env, rank_script(mpi, fs::current_path(), command));
    exit_at_once(LaunchSupervisor(plan, layout, log).run());
  } catch (const std::exception& error) {
    log.write(LogLevel::error, error.what());
    exit_at_once(1);
  }
}

}  // namespace ddpnode::detail
