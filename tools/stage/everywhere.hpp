// Stages on all nodes of whatever launch this process is a rank of: through MPI, through the Python package, or alone.
#pragma once

#include <ddpnode/detail/launch/mistakes.hpp>
#include <ddpnode/detail/source/file_system.hpp>
#include <ddpnode/detail/stage_in/tree_use.hpp>
#include <ddpnode/stage_alone.hpp>

#include "../command.hpp"
#include "../run/interpreter.hpp"

namespace ddpnode::command {

/// The job script goes on to use the tree and its link.
inline void keep_for_scheduler_job(const StageRequest& request, const StagedTree& tree) {
  if (own_scheduler_job().empty()) return;
  const LogSink log;
  const Call call(log, stall_timeout_or_default(request.options.stall_timeout), "stage");
  claim_or_warn(call, [path = tree.path](Activity& activity) { claims_on(path).add_scheduler_job(activity); });
  if (request.options.link.empty()) return;
  claim_or_warn(call, [link = TreeLink(source_path(request.options.link), tree.path)](Activity& activity) {
    link.claim(activity, [&](const Claims& claims) { claims.add_scheduler_job(activity); });
  });
}

/// Open MPI opens its libfabric driver in MPI_Init, and sleeps a second when it closes it unused.
inline void skip_unused_network_drivers() {
  if (has_fast_network() || std::getenv("OMPI_MCA_btl") || std::getenv("OMPI_MCA_mtl")) return;
  ::setenv("OMPI_MCA_btl", "^ofi,openib,uct,usnic", 1);
  ::setenv("OMPI_MCA_mtl", "^ofi", 1);
}

/// Runs python/ddpnode/_stage_command.py, and returns its exit code: none if this Python lacks it or PyTorch.
inline std::optional<int> stage_through_python(const std::vector<StageRequest>& requests, const Environment& env,
                                               std::vector<StagedTree>& trees) {
  constexpr int lacks_a_package = 3;
  // Not from the working directory, whose modules would hide the installed ones.
  const std::string script =
      concat("import sys\nsys.path[:] = filter(None, sys.path)\ntry:\n from ddpnode._stage_command import main\n",
             " import torch\nexcept ImportError:\n sys.exit(", lacks_a_package, ")\nmain()");
  Words command{choose_python(env), "-c", script};
  for (const StageRequest& request : requests) command.push_back(request.line());
  auto [output, output_end] = make_pipe();
  std::optional<ChildProcess> python;
  if (failure_of([&, end = output_end.descriptor()] { python.emplace(command, env, ChildOptions{.output = end}); }))
    return std::nullopt;
  output_end.close();
  std::string said;
  while (read_available(output.descriptor(), -1, said) != 0) continue;
  while (const auto message = take_message(said)) {
    if (message->kind != "tree") continue;
    const auto number = [&](const char* name) { return message->number<std::uint64_t>(name); };
    trees.push_back(
        {message->text("path"), number("files"), number("size"), number("skipped"), message->flag("reused")});
  }
  const int code = python->wait();
  return code == lacks_a_package ? std::nullopt : std::optional(code);
}

/// For a launch that was probably meant to read the source only once.
inline std::optional<std::string> launch_warning(const Environment& env, const std::string& command) {
  const LauncherFacts start = read_launcher(env);
  if (lookup(env, "DDPNODE_RUN")) {
    if (lookup(env, "RANK") != "0" || lookup_number(env, "GROUP_WORLD_SIZE") < 2) return std::nullopt;
    return concat("each node reads the whole source, since this launch has no MPI, and ", choose_python(env),
                  " cannot import both ddpnode and torch");
  }
  if (start.launcher != Launcher::srun) return forgotten_launcher_warning(env, command);
  if (start.index != 0 || lookup_number(env, "SLURM_STEP_NUM_NODES").value_or(1) < 2) return std::nullopt;
  return concat("under ", start.name, " each node reads the whole source, and each task prints the folder. ",
                "To read it once for the job: `ddpnode run -- ", command, '`');
}

/// For each request, a rank of each node calls `claim`, and then rank 0 calls `report`. Ranks that are `alone`, or know
/// nothing of each other, all count as rank 0. Returns the exit code.
inline int stage_everywhere(const std::vector<StageRequest>& requests, bool alone, const WithTree& claim,
                            const WithTree& report) {
  const Environment env = current_environment();
  if (!alone && started_by_mpi_launcher(env)) {
    skip_unused_network_drivers();
    return with_mpi().stage(requests, claim, report);
  }
  const bool is_rank = !alone && lookup(env, "DDPNODE_RUN");
  const bool has_one_node = is_rank && lookup_number(env, "GROUP_WORLD_SIZE") == 1;
  std::vector<StagedTree> trees;
  const auto code = is_rank && !has_one_node ? stage_through_python(requests, env, trees) : std::nullopt;
  if (code.value_or(0) != 0) return *code;
  const auto warning = alone || code ? std::nullopt : launch_warning(env, shown_line(own_command()));
  if (warning) LogSink().write(LogLevel::warning, *warning);
  for (std::size_t number = 0; number < requests.size(); ++number) {
    const StageRequest& request = requests[number];
    StageOptions options = request.options;
    if (has_one_node && std::exchange(options.shard, false)) options.everywhere.clear();  // its share is all
    const StagedTree tree = code ? trees.at(number) : StagedTree::of(stage_alone(request.paths(), options));
    if (!is_rank || lookup(env, "LOCAL_RANK") == "0") claim(request, tree);
    if (!is_rank || lookup(env, "RANK") == "0") report(request, tree);
  }
  return 0;
}

}  // namespace ddpnode::command
