#pragma once

#include <ddpnode/launch/hand_over.hpp>
#include <ddpnode/launch/launcher.hpp>
#include <ddpnode/staging.hpp>
#include <memory>

#include "../quick_start.hpp"
#include "command.hpp"

namespace ddpnode::command {

struct StageArguments {
  std::string source;
  std::string scratch;
  std::string link;
  std::string unpack = "auto";
  std::string cache_limit;
  bool alone = false;
  bool json = false;
  StageOptions options;
};

inline void print_staged(const StageArguments& arguments, const StagedData& data, detail::Clock::time_point start) {
  const std::string path = arguments.link.empty() ? data.path() : detail::source_path(arguments.link);
  if (!arguments.json) return print(path);
  print_json({{"path", path},
              {"files", data.files().size()},
              {"bytes", data.bytes()},
              {"skipped", data.skipped()},
              {"reused", data.reused()},
              {"seconds", detail::since(start).count()}});
}

/// The job script goes on to use the tree and its link.
inline void keep_for_scheduler_job(const StagedData& data, const StageOptions& options) {
  using namespace detail;
  if (own_scheduler_job().empty()) return;
  const LogSink log;
  const Crew crew(log, stall_timeout_or_default(options.stall_timeout), "stage");
  claim_or_warn(crew, [tree = data.path()](Activity& activity) { claims_on(tree).add_scheduler_job(activity); });
  if (options.link.empty()) return;
  claim_or_warn(crew, [link = TreeLink(source_path(options.link), data.path())](Activity& activity) {
    link.claim(activity, [&](const Claims& claims) { claims.add_scheduler_job(activity); });
  });
}

/// For a launch without MPI that was probably meant to have it.
inline std::optional<std::string> launch_warning(const detail::Environment& env, const std::string& command) {
  using namespace detail;
  const LauncherFacts start = read_launcher(env);
  if (start.launcher != Launcher::srun) return forgotten_launcher_warning(env, command);
  if (start.index != 0 || lookup_number(env, "SLURM_STEP_NUM_NODES").value_or(1) < 2) return std::nullopt;
  return concat("under ", start.name, " each node reads the whole source, and each task prints the folder. ",
                "To read it once for the job: `ddpnode run -- ", command, '`');
}

inline int run_stage(const Program& program, const StageArguments& arguments) {
  const auto start = detail::Clock::now();
  StageOptions options = arguments.options;
  options.scratch = arguments.scratch;
  options.link = arguments.link;
  if (arguments.unpack != "auto") options.unpack = arguments.unpack == "never" ? Unpack::never : Unpack::nested;
  options.cache_limit = detail::parse_size(arguments.cache_limit);

  const detail::Environment environment = detail::current_environment();
  if (arguments.alone || !detail::started_by_mpi_launcher(environment)) {
    const auto warning = launch_warning(environment, detail::shell_line(detail::own_command()));
    if (warning && !arguments.alone) detail::LogSink().write(LogLevel::warning, *warning);
    const StagedData data = stage_alone(arguments.source, options);
    keep_for_scheduler_job(data, options);
    print_staged(arguments, data, start);
    return 0;
  }
  skip_unused_network_drivers();
  const Job job(program.argc, program.argv, {.stall_timeout = options.stall_timeout});
  try {
    const StagedData data = stage(job, arguments.source, options);
    if (job.topology().is_node_master()) keep_for_scheduler_job(data, options);
    const std::string first = once_per_job(job, [&] { return data.path().native(); });
    if (first != data.path() && arguments.link.empty() && job.topology().is_node_master()) {
      job.log().warning("on this node the folder is ", data.path(), "; --link gives it one name on all nodes");
    }
    if (job.topology().is_global_master()) print_staged(arguments, data, start);
    return 0;
  } catch (const CollectiveError& error) {
    detail::log_collective_error(job.context(), error);
    return 1;
  }
}

inline void add_stage(Program& program) {
  const auto arguments = std::make_shared<StageArguments>();
  CLI::App& command = program.add("stage", "Copy or unpack a data set onto every node's disk, and print the folder",
                                  "data=$(ddpnode run -- ddpnode stage /lustre/imagenet.tar --unpack nested)",
                                  [&program, arguments] { return run_stage(program, *arguments); });
  command.add_option("SOURCE", arguments->source, "A file, an archive or a folder")->required();
  command.add_option("--scratch", arguments->scratch, "The node-local folder to use")->type_name("DIR");
  command.add_option("--unpack", arguments->unpack, "nested also unpacks the archives inside")
      ->check(CLI::IsMember({"auto", "never", "nested"}));
  command.add_flag("--shard", arguments->options.shard, "Give each node only its share of a folder's files");
  command.add_option("--link", arguments->link, "Give the folder this name on each node, and print that")
      ->type_name("PATH");
  command.add_flag("--alone", arguments->alone, "Stage on this host only, without MPI");
  command.add_flag("--verify", arguments->options.verify, "Check a cached tree's checksums before reusing it");
  command.add_flag("--allow-unterminated", arguments->options.allow_unterminated,
                   "Accept a tar without its end marker");
  command.add_option("--cache-limit", arguments->cache_limit, "Evict idle trees above this size, such as 500G")
      ->type_name("SIZE")
      ->check([](const std::string& text) { return detail::parse_size(text) ? "" : "not a size such as 500G"; });
  add_stall_timeout(command, arguments->options.stall_timeout);
  command.add_flag("--json", arguments->json, "Print a JSON object");
}

}  // namespace ddpnode::command
