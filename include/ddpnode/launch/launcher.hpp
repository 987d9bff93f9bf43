// What started this process, as far as its environment tells. Pure functions.
#pragma once

#include <ddpnode/base/system.hpp>
#include <ddpnode/launch/words.hpp>
#include <optional>
#include <set>
#include <string>

namespace ddpnode::detail {

/// The variable's value, if it is a whole number.
inline std::optional<std::int64_t> lookup_number(const Environment& env, std::string_view name) {
  return parse_number<std::int64_t>(lookup(env, name).value_or(""));
}

/// A batch script has SLURM_PROCID too, and the shell of salloc is a pseudo-step with a reserved number.
inline bool in_slurm_step(const Environment& env) {
  const auto step = lookup_number(env, "SLURM_STEP_ID");
  return lookup(env, "SLURM_STEP_NUM_TASKS") && step.value_or(0) >= 0 && step.value_or(0) <= 0xfffffff0;
}

inline bool started_by_torchrun(const Environment& env) { return lookup(env, "TORCHELASTIC_RUN_ID").has_value(); }

/// Whether a launcher with a PMI or PMIx server started this process. False in a shell or a batch script, under
/// `srun --mpi=none`, bare blaunch, and torchrun, whose workers may inherit the variables of its own launcher.
inline bool started_by_mpi_launcher(const Environment& env) {
  if (started_by_torchrun(env)) return false;
  return std::ranges::any_of(std::array{"PMIX_RANK", "PMI_FD", "PMI_PORT", "PMI_RANK", "OMPI_COMM_WORLD_RANK"},
                             [&](const char* name) { return lookup(env, name).has_value(); });
}

/// The warning for `command` if a job script with several nodes started it without any launcher.
inline std::optional<std::string> forgotten_launcher_warning(const Environment& env, const std::string& command) {
  if (started_by_mpi_launcher(env) || started_by_torchrun(env) || in_slurm_step(env) || lookup(env, "LSF_PM_TASKID")) {
    return std::nullopt;
  }
  const auto warning = [&](std::int64_t nodes, const std::string& launcher) -> std::optional<std::string> {
    if (nodes < 2) return std::nullopt;
    return concat("this job has ", nodes, " nodes, but this command was started without ", launcher,
                  " and runs on this node only. To use all of them: ", launcher, ' ', command);
  };
  if (lookup(env, "SLURM_JOB_ID")) return warning(lookup_number(env, "SLURM_JOB_NUM_NODES").value_or(1), "srun");
  const Words pairs = split_words(lookup(env, "LSB_MCPU_HOSTS").value_or(""));
  std::set<std::string> hosts;
  for (std::size_t i = 0; i < pairs.size(); i += 2) hosts.insert(pairs[i]);
  return warning(static_cast<std::int64_t>(hosts.size()), "blaunch");
}

}  // namespace ddpnode::detail
