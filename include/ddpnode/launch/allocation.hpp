// The hosts that the scheduler gave this job.
#pragma once

#include <ddpnode/base/file.hpp>
#include <ddpnode/base/stall.hpp>
#include <ddpnode/launch/host_list.hpp>
#include <string>
#include <vector>

namespace ddpnode::detail {

/// `none` is one machine, and `file` the hosts of a host file, which mpiexec reaches by itself.
enum class Scheduler : std::uint8_t { none, slurm, lsf, pbs, file };

inline std::string_view scheduler_name(Scheduler scheduler) {
  constexpr std::array<std::string_view, 5> names{"no scheduler", "Slurm", "LSF", "PBS", "a host file"};
  return names[static_cast<std::size_t>(scheduler)];
}

struct Allocation {
  Scheduler scheduler = Scheduler::none;
  std::vector<Host> hosts{};
};

/// Schedulers keep host files in home folders, which can hang.
inline std::vector<Host> read_host_file(const std::string& path, bool first_word_only = false) {
  const std::string text = run_watched(LogSink(), stall_timeout_or_default(std::nullopt), [path](Activity& activity) {
    return activity.step("read", path, [&] { return read_stream(File(path, O_RDONLY)); });
  });
  try {
    return parse_host_file(text, first_word_only);
  } catch (const Error& error) {
    fail("cannot use the host file ", path, ": ", error.what());
  }
}

/// `parse` of the variable's value. Its errors name the variable.
template <class Parse>
auto parse_variable(const Environment& env, const char* name, Parse parse) {
  const std::string value = lookup(env, name).value_or("");
  try {
    return parse(value);
  } catch (const Error& error) {
    fail("cannot use ", name, "='", value.substr(0, 200), value.size() > 200 ? "..." : "", "': ", error.what());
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

/// From the first source that can be read. LSB_HOSTS is absent in a large job, LSB_MCPU_HOSTS has been seen in
/// reverse order, and the files need not be visible on every host.
inline std::vector<Host> lsf_hosts(const Environment& env) {
  std::string unreadable;
  for (const char* name :
       {"LSB_DJOB_HOSTFILE", "LSB_DJOB_RANKFILE", "LSB_HOSTS", "LSB_MCPU_HOSTS", "LSB_AFFINITY_HOSTFILE"}) {
    const auto value = lookup(env, name);
    if (!value) continue;
    if (!std::string_view(name).ends_with("FILE")) {
      return parse_variable(env, name, [](const std::string& text) { return parse_host_file(text); });
    }
    try {
      return read_host_file(*value, std::string_view(name) == "LSB_AFFINITY_HOSTFILE");
    } catch (const SystemError& error) {
      unreadable += concat(name, ": ", error.what(), "; ");
    }
  }
  fail("cannot find this LSF job's hosts: ", unreadable, "LSB_HOSTS and LSB_MCPU_HOSTS are not set");
}

/// On systems with jsrun, the first host only runs the job script, and the others have no LSF daemons.
inline bool has_launch_node(const Environment& env) { return lookup(env, "CSM_ALLOCATION_ID").has_value(); }

/// Outside any job, this host with one slot. Throws if what the scheduler says cannot be read.
inline Allocation read_allocation(const Environment& env) {
  for (const char* name : {"SLURM_JOB_NODELIST", "SLURM_NODELIST"}) {
    if (lookup(env, name)) return {Scheduler::slurm, slurm_hosts(env, name, "SLURM_TASKS_PER_NODE")};
  }
  const auto marks_lsf = [](const auto& variable) {
    return !variable.second.empty() && matches_any(variable.first,
                                                   "LSB_JOBID LSB_HOSTS LSB_MCPU_HOSTS LSB_DJOB_HOSTFILE "
                                                   "LSB_DJOB_RANKFILE LSB_AFFINITY_HOSTFILE");
  };
  if (std::ranges::any_of(env, marks_lsf)) {
    std::vector<Host> hosts = lsf_hosts(env);
    if (has_launch_node(env) && hosts.size() > 1) hosts.erase(hosts.begin());
    return {Scheduler::lsf, hosts};
  }
  if (const auto path = lookup(env, "PBS_NODEFILE")) return {Scheduler::pbs, read_host_file(*path)};
  return {Scheduler::none, {{host_name(), 1, static_cast<int>(allowed_cores().size())}}};
}

}  // namespace ddpnode::detail
