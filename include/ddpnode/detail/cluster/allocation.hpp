// The hosts that the scheduler gave this job.
#pragma once

#include <ddpnode/detail/base/file.hpp>
#include <ddpnode/detail/cluster/host_file.hpp>
#include <ddpnode/detail/cluster/launcher.hpp>
#include <ddpnode/detail/fs/watched.hpp>
#include <set>
#include <string>
#include <vector>

namespace ddpnode::detail {

/// `none` is one machine, and `file` the hosts of a host file, which mpiexec reaches by itself.
enum class Scheduler : std::uint8_t { none, slurm, lsf, pbs, file };

struct Allocation {
  Scheduler scheduler = Scheduler::none;
  std::vector<Host> hosts{};
};

/// `parse` of the file's text. Schedulers keep host files in home folders, which can hang.
template <class Parse>
std::vector<Host> read_host_file(const std::string& path, Parse parse) {
  const std::string text = run_watched(LogSink(), stall_timeout_or_default(std::nullopt), [path](Activity& activity) {
    return activity.step("read", path, [&] { return read_stream(File(path, O_RDONLY)); });
  });
  try {
    return parse(text);
  } catch (const Error& error) {
    fail("cannot use the host file ", path, ": ", error.what());
  }
}

/// The hosts of a node-list variable, with the counts of a tasks variable if that describes the same list.
inline std::vector<Host> slurm_hosts(const Environment& env, const char* node_list, const char* tasks_per_node) {
  const std::vector<int> tasks = parse_variable(env, tasks_per_node, expand_counts);
  std::vector<Host> hosts = parse_variable(env, node_list, [&](const std::string& value) {
    const Words names = expand_node_list(value);
    if (names.empty()) fail("it names no host");
    HostList list;
    for (std::size_t i = 0; i < names.size(); ++i) list.add(names[i], tasks.size() == names.size() ? tasks[i] : 1);
    return list.hosts();
  });
  const std::vector<int> cores = parse_variable(env, "SLURM_JOB_CPUS_PER_NODE", expand_counts);
  for (std::size_t i = 0; cores.size() == hosts.size() && i < hosts.size(); ++i) hosts[i].cores = cores[i];
  return hosts;
}

/// What a variable is called in a Slurm job of one part: that of a heterogeneous job ends in _HET_GROUP_1 or the like.
inline std::string_view without_slurm_part(std::string_view name) {
  return name.substr(0, std::min(name.rfind("_HET_GROUP_"), name.rfind("_PACK_GROUP_")));
}

/// For each part of a heterogeneous Slurm job, `env` as if that were the whole job. For any other job, `env` alone.
inline std::vector<Environment> slurm_parts(const Environment& env) {
  std::vector<Environment> parts;
  while (lookup(env, concat("SLURM_JOB_NODELIST_HET_GROUP_", parts.size()))) {
    const std::string suffix = concat("_HET_GROUP_", parts.size());
    Environment& part = parts.emplace_back(env);
    for (const auto& [name, value] : env) {
      if (without_slurm_part(name) != name) part.erase(std::string(without_slurm_part(name)));
    }
    for (const auto& [name, value] : env) {
      if (name.ends_with(suffix)) part[std::string(without_slurm_part(name))] = value;
    }
  }
  return parts.empty() ? std::vector{env} : parts;
}

/// Those of all parts. A host that is in several counts for the first.
inline std::vector<Host> slurm_job_hosts(const Environment& env) {
  std::vector<Host> hosts;
  std::set<std::string> seen;
  for (const Environment& part : slurm_parts(env)) {
    const char* list = lookup(part, "SLURM_JOB_NODELIST") ? "SLURM_JOB_NODELIST" : "SLURM_NODELIST";
    for (const Host& host : slurm_hosts(part, list, "SLURM_TASKS_PER_NODE")) {
      if (seen.insert(host.name).second) hosts.push_back(host);
    }
  }
  return hosts;
}

/// LSB_HOSTS is "a a b". LSB_MCPU_HOSTS is "a 2 b 1", and so `has_counts`.
inline std::vector<Host> parse_lsf_hosts(const std::string& text, bool has_counts) {
  const Words words = split_words(text);
  if (has_counts && words.size() % 2 != 0) fail("it is not pairs of a host and a count");
  HostList list;
  for (std::size_t i = 0; i < words.size(); i += has_counts ? 2 : 1) {
    list.add(words[i], has_counts ? parse_count(words[i + 1]) : 1);
  }
  return list.hosts();
}

/// From the first source that names a host. LSB_HOSTS is absent in a large job, LSB_MCPU_HOSTS has been seen in
/// reverse order, and the files need not be visible on every host.
inline std::vector<Host> lsf_hosts(const Environment& env) {
  std::string useless;
  for (const std::string_view name :
       {"LSB_DJOB_HOSTFILE", "LSB_DJOB_RANKFILE", "LSB_HOSTS", "LSB_MCPU_HOSTS", "LSB_AFFINITY_HOSTFILE"}) {
    if (!lookup(env, name)) continue;
    const auto parse_file = [&](const auto& text) {
      return parse_scheduler_hosts(text, name == "LSB_AFFINITY_HOSTFILE");
    };
    const auto parse_value = [&](const auto& text) { return parse_lsf_hosts(text, name == "LSB_MCPU_HOSTS"); };
    try {
      std::vector<Host> hosts = name.ends_with("FILE") ? read_host_file(*lookup_path(env, name), parse_file)
                                                       : parse_variable(env, name, parse_value);
      if (!hosts.empty()) return hosts;
      useless += concat(name, " names no host; ");
    } catch (const SystemError& error) {
      useless += concat(name, ": ", error.what(), "; ");
    }
  }
  fail("cannot find this LSF job's hosts: ", useless, "LSB_HOSTS and LSB_MCPU_HOSTS are not set");
}

/// On systems with jsrun, the first host only runs the job script, and the others have no LSF daemons.
inline bool has_launch_node(const Environment& env) { return lookup(env, "CSM_ALLOCATION_ID").has_value(); }

/// Outside any job, this host with one slot. Throws if what the scheduler says cannot be read.
inline Allocation read_allocation(const Environment& env) {
  if (has_any(env, "SLURM_JOB_NODELIST* SLURM_NODELIST"))
    return {Scheduler::slurm, slurm_job_hosts(without_other_jobs(env))};
  if (has_any(env, "LSB_JOBID LSB_HOSTS LSB_MCPU_HOSTS LSB_DJOB_HOSTFILE LSB_DJOB_RANKFILE LSB_AFFINITY_HOSTFILE")) {
    std::vector<Host> hosts = lsf_hosts(env);
    if (has_launch_node(env) && hosts.size() > 1) hosts.erase(hosts.begin());
    return {Scheduler::lsf, hosts};
  }
  if (const auto path = lookup_path(env, "PBS_NODEFILE")) {
    const auto hosts = read_host_file(*path, [](const std::string& text) { return parse_scheduler_hosts(text); });
    if (hosts.empty()) fail("cannot use the host file ", *path, ": it names no host");
    return {Scheduler::pbs, hosts};
  }
  return {Scheduler::none, {{host_name(), 1, static_cast<int>(allowed_cores().size())}}};
}

/// The file of --hostfile, which may refer to the allocation's hosts.
inline std::vector<Host> read_users_host_file(const std::string& path, const Environment& env) {
  const auto allocated = [&] {
    const Allocation allocation = read_allocation(env);
    return allocation.scheduler == Scheduler::none ? std::vector<Host>() : allocation.hosts;
  };
  return read_host_file(path, [&](const std::string& text) { return parse_host_file(text, {host_name(), allocated}); });
}

}  // namespace ddpnode::detail
