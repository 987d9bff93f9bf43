// What Slurm says about a job's GPUs and PMIs, and how to start a layout there. Pure functions.
#pragma once

#include <ddpnode/detail/launch/plan.hpp>

namespace ddpnode::detail {

/// The GPUs in one value of GRES=, such as "gpu:a100:2(IDX:0,2),nvme:100" or "gpu(IDX:0-3)".
inline int count_gres_gpus(const std::string& gres) {
  int count = 0;
  for (auto at = gres.find("(IDX:"); at != std::string::npos; at = gres.find("(IDX:", at + 1)) {
    const auto name = gres.rfind(',', at) + 1;
    if (!matches_any(gres.substr(name, at - name), "gpu gpu:*")) continue;
    const std::string indices = gres.substr(at + 5, gres.find(')', at) - at - 5);
    if (!indices.empty() && indices != "N/A") count += static_cast<int>(expand_ranges(indices).size());
  }
  return count;
}

/// Each node's GPUs, from `scontrol show job -d`, which lists a whole array when asked for its last job. A node
/// in several parts of a job counts for the first.
inline std::map<std::string, int> parse_slurm_gpus(std::string_view output, const std::string& job_id) {
  std::map<std::string, int> counts;
  bool ours = false;
  for (const std::string& line : split_words(output, "\n")) {
    const Words fields = split_words(line);
    if (line.starts_with("JobId=")) {
      ours = fields[0] == "JobId=" + job_id || (fields.size() > 1 && fields[1] == "HetJobId=" + job_id);
    }
    if (!ours || fields.size() < 2 || !fields[0].starts_with("Nodes=") || !fields[1].starts_with("CPU_IDs=")) continue;
    const int count =
        fields.back().starts_with("GRES") ? count_gres_gpus(fields.back().substr(fields.back().find('=') + 1)) : 0;
    for (const std::string& name : expand_node_list(fields[0].substr(6))) counts.try_emplace(name, count);
  }
  return counts;
}

/// The best fitting type in the output of `srun --mpi=list`, or "" if this Slurm has none. Output that is no such
/// list proves nothing.
inline std::string choose_slurm_pmi(const MpiLibrary& mpi, std::string_view listing, const Environment& env) {
  const Words offered = split_words(listing);
  const auto offers = [&](const std::string& type) { return std::ranges::find(offered, type) != offered.end(); };
  for (const std::string& type : fitting_pmi_types(mpi, env)) {
    if (offers(type) || !offers("none")) return type;
  }
  return "";
}

/// The layout's hosts in each of slurm_parts(). The last takes any that Slurm does not know.
inline std::vector<RankLayout> split_by_part(RankLayout layout, const std::vector<Environment>& parts) {
  std::vector<RankLayout> shares(parts.size());
  for (std::size_t i = 0; i + 1 < parts.size(); ++i) {
    const Words names = expand_node_list(parts[i].at("SLURM_JOB_NODELIST"));
    const auto is_there = [&](const HostShare& share) { return std::ranges::count(names, share.host.name) > 0; };
    std::ranges::copy_if(layout, std::back_inserter(shares[i]), is_there);
    std::erase_if(layout, is_there);
  }
  shares.back() = layout;
  return shares;
}

inline Words hosts_in_several_parts(const Environment& env) {
  const std::vector<Environment> parts = slurm_parts(env);
  std::map<std::string, int> counts;
  Words shared;
  for (std::size_t i = 0; parts.size() > 1 && i < parts.size(); ++i) {
    for (const std::string& name : expand_node_list(parts[i].at("SLURM_JOB_NODELIST"))) {
      if (++counts[name] == 2) shared.push_back(name);
    }
  }
  return shared;
}

/// The GPUs that a Slurm step has to ask for, or 0. It would otherwise apply the job's GPUs per task to its own tasks,
/// and hide the node's other GPUs from each.
inline std::int64_t step_gpus(const RankLayout& layout, const Environment& env) {
  const bool counted_gpus = has_any(env, "SLURM_GPUS SLURM_GPUS_PER_TASK SLURM_NTASKS_PER_GPU SLURM_NTASKS_PER_TRES") ||
                            lookup(env, "SLURM_TRES_PER_TASK").value_or("").find("gpu") != std::string::npos;
  std::int64_t gpus = 0;
  for (const HostShare& share : layout) gpus += share.host.gpus;
  return counted_gpus ? gpus : 0;
}

/// Variables that srun reads as options, and that describe the job's tasks instead of our ranks.
inline bool shapes_slurm_tasks(std::string_view name) {
  return matches_any(
      without_slurm_part(name),
      "SRUN_CPUS_PER_TASK SLURM_TRES_PER_TASK SLURM_GPUS_PER_TASK SLURM_NTASKS_PER_GPU SLURM_GPU_BIND "
      "SLURM_TRES_BIND SLURMD_TRES_BIND SLURM_NTASKS_PER_TRES SLURM_NTASKS_PER_CORE SLURM_NTASKS_PER_SOCKET "
      "SLURM_CPU_BIND* SLURM_HOSTFILE");
}

/// In a Slurm job, mpiexec starts a daemon on each node with an srun of its own. The ranks inherit what that gets: it
/// must be all of the node's share, and no second PMI.
inline Environment for_mpiexec_in_slurm(const MpiLibrary& mpi, const std::string& own_host, RankLayout layout,
                                        Environment env) {
  if (mpi.is_open_mpi()) {  // it is its own host's daemon
    std::erase_if(layout, [&](const HostShare& share) { return same_host(share.host.name, own_host); });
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

inline RankLayout in_slurm_order(RankLayout layout, const Environment& env) {
  std::map<std::string, std::size_t> places;
  for (const Host& host : slurm_job_hosts(env)) places.try_emplace(host.name, places.size());
  std::ranges::stable_sort(layout, {}, [&](const HostShare& share) { return places[share.host.name]; });
  return layout;
}

/// The options of srun that place a layout in a job of one part. A restart does not wait for the step before it.
inline Words srun_placement(const RankLayout& layout, const Environment& env, bool is_restart) {
  const bool overlaps = is_restart || in_slurm_step(env);
  const bool even =
      is_even(layout) && (!is_restart || list_hosts(layout, false) == list_hosts(in_slurm_order(layout, env), false));
  Words line{concat("--nodes=", layout.size()), concat("--ntasks=", count_ranks(layout))};
  Words names;
  for (const HostShare& share : layout) {
    names.insert(names.end(), even ? 1 : static_cast<std::size_t>(share.ranks), share.host.name);
  }
  add_words(line, even ? Words{concat("--ntasks-per-node=", layout[0].ranks), "--distribution=block"}
                       : Words{"--distribution=arbitrary"});
  if (!even || overlaps || lookup_number(env, "SLURM_JOB_NUM_NODES") != std::ssize(layout)) {
    line.push_back("--nodelist=" + join_words(names, ","));
  }

  // The ranks divide the CPUs that the job's tasks asked for, and share them where they are too few.
  const auto task_cpus = lookup_number(env, "SLURM_CPUS_PER_TASK");
  const auto cpus = amount_per_rank(layout, [&](const Host& host) { return host.slots * task_cpus.value_or(1); });
  if (cpus == 0) line.emplace_back("--overcommit");
  if (cpus > 0 && task_cpus) line.push_back(concat("--cpus-per-task=", cpus));
  if (const auto gpus = step_gpus(layout, env)) {
    // Slurm 22.05 divides a total wrongly among the nodes of a step that overlaps another, and some get one GPU.
    const auto has_as_many = [&](const HostShare& share) { return share.host.gpus == layout[0].host.gpus; };
    const bool per_node = overlaps && std::ranges::all_of(layout, has_as_many);
    line.push_back(per_node ? concat("--gres=gpu:", layout[0].host.gpus) : concat("--gpus=", gpus));
  }
  if (overlaps) line.emplace_back("--overlap");
  add_words(line, {"--cpu-bind=none", "--export=ALL"});
  return line;
}

/// The parts of a heterogeneous job get their options between colons, and make one step.
inline LaunchPlan plan_srun(const std::string& pmi, const RankLayout& layout, const Environment& env,
                            const Words& each_rank, bool is_restart = false) {
  const std::vector<Environment> parts = slurm_parts(env);
  const std::vector<RankLayout> shares = split_by_part(layout, parts);
  Words line;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (shares[i].empty()) continue;
    add_words(line, {line.empty() ? "srun" : ":", "--mpi=" + pmi, "--kill-on-bad-exit=1"});
    if (parts.size() > 1) line.push_back(concat("--het-group=", i));
    add_words(line, srun_placement(shares[i], parts[i], is_restart));
  }

  LaunchPlan plan{line, environment_for_ranks(layout, env)};
  add_words(plan.command, each_rank);
  const auto has = [&](const char* option) { return std::ranges::count(line, option) > 0; };
  std::erase_if(plan.environment, [&](const auto& variable) {
    const std::string_view name = without_slurm_part(variable.first);
    return (name == "SLURM_NTASKS_PER_NODE" && has("--distribution=arbitrary")) ||
           (name == "SLURM_CPUS_PER_TASK" && has("--overcommit")) || (name == "SLURM_GPUS" && has("--overlap")) ||
           shapes_slurm_tasks(name);
  });
  return plan;
}

}  // namespace ddpnode::detail
