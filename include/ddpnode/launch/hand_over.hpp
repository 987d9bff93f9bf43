// Bare blaunch starts one copy of a program per slot and gives MPI no wire-up. One copy makes up for that.
#pragma once

#include <cstdio>
#include <ddpnode/launch/supervise.hpp>
#include <ddpnode/launch/survey.hpp>
#include <string>

namespace ddpnode::detail {

/// This process's command as it was typed, whatever the program has done to argv since.
inline Words own_command() {
  Words words(1);
  for (const char c : read_file("/proc/self/cmdline")) {
    if (c == '\0') {
      words.emplace_back();
    } else {
      words.back() += c;
    }
  }
  if (words.size() > 1) words.pop_back();
  return words;
}

inline std::string own_program() { return fs::read_symlink("/proc/self/exe"); }

inline std::string describe(const RankLayout& layout) {
  return concat(counted(count_ranks(layout), "rank"), " on ", counted(layout.size(), "host"));
}

/// What each rank of a hand-over runs. MPICH's mpiexec lets the others wait for ever for a rank that exits without
/// MPI_Finalize, so there a shell stays to send it PMI's abort. After MPI_Finalize that connection is closed.
inline Words rank_script(const MpiLibrary& mpi, const std::string& folder, const Words& command) {
  const std::string enter = concat("cd ", shell_word(folder), " && ");
  if (mpi.is_open_mpi()) return {"/bin/sh", "-c", concat(enter, "exec ", shell_line(command))};
  return {"/bin/bash", "--norc", "-c",
          concat("trap : USR1 PIPE; ", enter, shell_line(command),
                 "; c=$?; [ $c = 0 ] || echo cmd=abort exitcode=$c 2>/dev/null >&$PMI_FD; exit $c")};
}

/// Task 1 starts this program again as one MPI job and exits as that does. The other tasks exit at once.
template <class = WhenUsed>
[[noreturn, gnu::cold]] void hand_over(const LauncherFacts& start, const MpiLibrary& mpi, const Environment& env) {
  static_cast<void>(std::fflush(nullptr));
  if (start.index != 0) ::_exit(0);
  const LogSink log;
  try {
    const LaunchSurvey survey = survey_launch({}, mpi, env, log);
    log.write(LogLevel::info, concat("blaunch does not connect MPI ranks, so task 1 hands over to mpiexec for ",
                                     describe(survey.layout), ", and the other tasks exit"));
    Words command = own_command();
    command[0] = own_program();
    const LaunchPlan plan = plan_launch(survey.site, survey.layout, env, rank_script(mpi, fs::current_path(), command));
    RankChannel none;
    exit_at_once(LaunchSupervisor(plan, none, log).run());
  } catch (const std::exception& error) {
    log.write(LogLevel::error, error.what());
    exit_at_once(1);
  }
}

}  // namespace ddpnode::detail
