// What a keeper makes of its orders: its program's variables and arguments. Pure functions.
//
// The orders are one message on its command line, and the same for all ranks. Their fields:
//
//   ranks                     of each host, as in 2(x3),1
//   first                     if each host has a `ddpnode run` of its own, the first rank of this one
//   staged, scratch           a list of the names of staged trees, and the value of --scratch
//   command, folder           a list of the program's words, and its working directory
//   master, port, id, role    for torchrun's variables
//   launch                    tells this launch from others
//   attempt, restarts         how many restarts there have been, and how many may be
//   patience, grace           the seconds after which a keeper gives up on `ddpnode run`, and then on its program
//   requeue                   whether it then requeues the job
//   stall                     the seconds after which a stalled call ends the job, if it is to
//   fill                      whether ${local_rank} in the arguments is replaced
//   hide_gpus                 whether any GPU that a rank could see is another job's
//   label, logs, redirects, tee, shown, prefix    the options for output, as they were typed
#pragma once

#include <ddpnode/detail/cluster/gpus.hpp>

#include "output_hub.hpp"
#include "output_plan.hpp"
#include "rank_link.hpp"

namespace ddpnode::detail {

/// Open MPI puts its own folders first in these, which would make `python` the system's. The user's values travel
/// under other names.
inline constexpr std::array<const char*, 2> search_variables{"PATH", "LD_LIBRARY_PATH"};
inline std::string saved_name(const char* variable) { return concat("DDPNODE_RUN_", variable); }

/// The program's environment, from the keeper's. Throws if the launcher did not place this rank as ordered.
inline Environment rank_environment(const LaunchMessage& orders, Environment env) {
  const std::vector<int> ranks_per_host = expand_counts(orders.text("ranks"));
  LauncherFacts start = read_launcher(env);
  start.index += orders.number("first");
  std::int64_t size = 0;
  std::int64_t local_rank = -1;
  std::size_t node = 0;
  for (std::size_t host = 0; host < ranks_per_host.size(); size += ranks_per_host[host++]) {
    if (size > start.index) continue;
    node = host;
    local_rank = start.index - size;
  }
  if (!orders.text("first").empty()) start.count = size;
  if ((start.count != size && (start.gives_count || start.launcher != Launcher::pals)) ||
      start.local_index.value_or(local_rank) != local_rank) {
    fail(start.name, " did not place the ranks as asked (", orders.text("ranks"), " per host): this is rank ",
         start.index, " of ", start.count, " with local rank ",
         start.local_index ? concat(*start.local_index) : "unknown",
         ". Check that no host is listed under two names, and that DDPNODE_MPIEXEC is this MPI's");
  }
  env["RANK"] = concat(start.index);
  env["WORLD_SIZE"] = concat(size);
  env["LOCAL_RANK"] = concat(local_rank);
  env["LOCAL_WORLD_SIZE"] = concat(ranks_per_host.at(node));
  env["GROUP_RANK"] = concat(node);
  env["GROUP_WORLD_SIZE"] = concat(ranks_per_host.size());
  env["MASTER_ADDR"] = orders.text("master");
  env["MASTER_PORT"] = orders.text("port");
  env["ROLE_NAME"] = orders.text("role").empty() ? "default" : orders.text("role");
  env["ROLE_RANK"] = env["RANK"];
  env["ROLE_WORLD_SIZE"] = env["WORLD_SIZE"];
  env["TORCHELASTIC_RUN_ID"] = env["DDPNODE_RUN_ID"] = orders.text("id");
  env["TORCHELASTIC_RESTART_COUNT"] = concat(orders.number("attempt"));
  env["TORCHELASTIC_MAX_RESTARTS"] = concat(orders.number("restarts"));
  env["TORCHELASTIC_USE_AGENT_STORE"] = "False";
  env.try_emplace("TORCHELASTIC_SIGNALS_TO_HANDLE", "SIGTERM,SIGINT,SIGHUP,SIGQUIT");
  env.try_emplace("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1");
  env["PYTHONUNBUFFERED"] = "1";
  env["PWD"] = orders.text("folder");
  if (orders.flag("hide_gpus") && !own_gpus(env, Scheduler::pbs).empty()) env["CUDA_VISIBLE_DEVICES"] = "";
  env["DDPNODE_RUN"] = rank_stamp(env);
  env.erase("LSF_PM_TASKID");  // that of the launcher's daemon, which a job submitted from here would take for its own
  env.erase(rank_link_variable);
  env.erase(output_hub_variable);
  for (const char* name : search_variables) {
    // Open MPI's value ends in an empty entry, by which each program would look for libraries in the working directory.
    if (env.contains(name)) env[name] = join_words(split_words(env[name], ":"), ":");
    if (const auto saved = lookup(env, saved_name(name))) env[name] = *saved;
    env.erase(saved_name(name));
  }
  return env;
}

inline Words rank_command(const LaunchMessage& orders, const Environment& env) {
  Words command = orders.list("command");
  if (!orders.flag("fill")) return command;
  for (std::string& word : command) {
    if (word.find("${local_rank}") == std::string::npos && word.find("$local_rank") == std::string::npos) continue;
    word = fill_template(word, {{"local_rank", env.at("LOCAL_RANK")}});
  }
  return command;
}

/// For a script that starts workers of its own, as with mp.spawn: all ranks' workers then want one port. Empty for
/// a rank that has its host to itself.
inline std::string spawn_advice(const LaunchMessage& orders, const Environment& env) {
  if (env.at("LOCAL_WORLD_SIZE") == "1") return "";
  return concat("a port was in use. If the script starts its own workers, as mp.spawn does, then each of this host's ",
                env.at("LOCAL_WORLD_SIZE"), " ranks has started them all. Start it once per host: `ddpnode run ",
                "--nproc-per-node 1 -- ", shown_line(orders.list("command")), '`',
                env.at("GROUP_WORLD_SIZE") != "1" ? ". If the script knows of one host only, add --nnodes 1" : "");
}

}  // namespace ddpnode::detail
