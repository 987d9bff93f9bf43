// The mpiexec line that starts a layout. Pure functions.
#pragma once

#include <ddpnode/detail/cluster/allocation.hpp>
#include <ddpnode/detail/cluster/mpi_library.hpp>
#include <ddpnode/detail/launch/layout.hpp>
#include <string>

namespace ddpnode::detail {

/// How mpiexec is called in this allocation. Without MPI, the ddpnode command takes its place.
struct Mpiexec {
  Scheduler scheduler = Scheduler::none;
  MpiLibrary mpi{};
  std::string program = "mpiexec";
  std::string blaunch{};  ///< its remote agent; empty for its own choice
  bool as_root = false;

  /// Cray's MPI comes without an mpiexec, and other MPIs on such a system may use Cray's too.
  [[nodiscard]] bool is_pals() const {
    return mpi.family == MpiFamily::cray || program.find("/pals/") != std::string::npos;
  }
};

struct LaunchPlan {
  Words command{};
  Environment environment{};
};

inline std::int64_t threads_per_rank(const RankLayout& layout) {
  return std::max<std::int64_t>(1, amount_per_rank(layout, [](const Host& host) { return host.cores; }));
}

inline Environment environment_for_ranks(const RankLayout& layout, Environment env) {
  // What a surrounding launcher told this one process, the new ranks must not take for their own.
  erase_variables(env, pmi_variables);
  erase_variables(env, "LSF_PM_TASKID TORCHELASTIC_RUN_ID TORCHELASTIC_ERROR_FILE TORCHELASTIC_USE_AGENT_STORE");
  std::erase_if(env, [](const auto& variable) {
    return variable.first.starts_with("PMIX_") && !variable.first.starts_with("PMIX_MCA_");
  });
  // Unbound ranks would each start a thread for every core of the host.
  if (std::ranges::any_of(layout, [](const HostShare& share) { return share.ranks > 1; }) &&
      !lookup(env, "OMP_NUM_THREADS")) {
    env["OMP_NUM_THREADS"] = concat(threads_per_rank(layout));
  }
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

inline Words open_mpi_options(const Mpiexec& mpiexec, const RankLayout& layout, const Words& forwarded) {
  Words line{"-n", concat(count_ranks(layout)), "--map-by", "slot:OVERSUBSCRIBE", "--bind-to", "none"};
  if (mpiexec.as_root) line.emplace_back("--allow-run-as-root");
  if (!mpiexec.blaunch.empty()) {
    const std::string option = mpiexec.mpi.major >= 5 ? "--prtemca" : "--mca";
    const std::string agent = mpiexec.mpi.major >= 5 ? "plm_ssh_" : "plm_rsh_";
    add_words(line, {option, agent + "agent", mpiexec.blaunch, option, agent + "no_tree_spawn", "1"});
  }
  if (mpiexec.scheduler == Scheduler::none) return line;
  add_words(line, {"--host", list_hosts(layout, true)});
  for (const std::string& name : forwarded) add_words(line, {"-x", name});
  return line;
}

inline Words hydra_options(const Mpiexec& mpiexec, const RankLayout& layout, const Words& forwarded) {
  Words line{"-n", concat(count_ranks(layout)), "-bind-to", "none"};
  if (!mpiexec.blaunch.empty()) add_words(line, {"-launcher", "lsf", "-launcher-exec", mpiexec.blaunch});
  if (mpiexec.scheduler == Scheduler::none) return line;
  add_words(line, {"-hosts", list_hosts(layout, true), "-genvlist", join_words(forwarded, ",")});
  return line;
}

/// Intel's -hosts takes no counts, so an uneven layout is a set of arguments for each host. The last is left open.
inline Words intel_options(const Mpiexec& mpiexec, const RankLayout& layout, const Words& forwarded,
                           const Words& each_rank) {
  if (mpiexec.scheduler == Scheduler::none) return {"-n", concat(count_ranks(layout))};
  Words line{"-genvlist", join_words(forwarded, ",")};
  if (!mpiexec.blaunch.empty()) add_words(line, {"-bootstrap", "lsf", "-bootstrap-exec", mpiexec.blaunch});
  if (mpiexec.scheduler == Scheduler::slurm) add_words(line, {"-bootstrap", "slurm"});  // named hosts would mean ssh
  if (is_even(layout)) {
    add_words(line, {"-hosts", list_hosts(layout, false), "-ppn", concat(layout[0].ranks)});
    add_words(line, {"-n", concat(count_ranks(layout))});
    return line;
  }
  for (const HostShare& share : layout) {
    add_words(line, {"-host", share.host.name, "-n", concat(share.ranks)});
    if (&share == &layout.back()) break;
    add_words(line, each_rank);
    line.emplace_back(":");
  }
  return line;
}

/// PALS would copy the program to each host, away from its libraries, and bind each rank to one core.
inline Words pals_options(const RankLayout& layout, const Words& forwarded) {
  if (!is_even(layout)) {
    fail("Cray PALS starts the same number of ranks on each host, and cannot start ", list_hosts(layout, true),
         ". Give --nproc-per-node");
  }
  Words line{"-n", concat(count_ranks(layout)), "--ppn", concat(layout[0].ranks), "--hosts", list_hosts(layout, false)};
  add_words(line, {"--cpu-bind", "none", "--no-transfer", "--envlist", join_words(forwarded, ",")});
  return line;
}

inline Words options_without_mpi(const Mpiexec& mpiexec, const RankLayout& layout) {
  Words line{"start-ranks", "--hosts", list_hosts(layout, true)};
  if (!mpiexec.blaunch.empty()) add_words(line, {"--agent", mpiexec.blaunch});
  line.emplace_back("--");
  return line;
}

/// Starts `each_rank`, whose words mpiexec must not be able to take for its own (a lone colon, --mca). Throws if this
/// mpiexec cannot start such a layout.
inline LaunchPlan plan_mpiexec(const Mpiexec& mpiexec, const RankLayout& layout, const Environment& env,
                               const Words& each_rank) {
  LaunchPlan plan{{mpiexec.program}, environment_for_ranks(layout, env)};
  const MpiFamily family = mpiexec.mpi.family;
  if (family == MpiFamily::intel) {
    plan.environment.try_emplace("I_MPI_PIN", "off");
    plan.environment["I_MPI_JOB_RESPECT_PROCESS_PLACEMENT"] = "off";  // or the scheduler's counts replace ours
  }
  const Words forwarded = forwarded_variables(plan.environment);
  add_words(plan.command, family == MpiFamily::none       ? options_without_mpi(mpiexec, layout)
                          : mpiexec.is_pals()             ? pals_options(layout, forwarded)
                          : family == MpiFamily::open_mpi ? open_mpi_options(mpiexec, layout, forwarded)
                          : family == MpiFamily::intel    ? intel_options(mpiexec, layout, forwarded, each_rank)
                                                          : hydra_options(mpiexec, layout, forwarded));
  add_words(plan.command, each_rank);
  return plan;
}

}  // namespace ddpnode::detail
