#include "stage/everywhere.hpp"
#include "stage/for_launch.hpp"
#include "stage/options.hpp"

namespace ddpnode::command {

struct StageArguments {
  StageRequest request;
  bool alone = false;
  bool json = false;
};

static int run_stage(const StageArguments& arguments) {
  const StageOptions& options = arguments.request.options;
  if (arguments.request.sources.empty() && options.from_file.empty()) throw CLI::RequiredError("SOURCE");
  const auto print_staged = [&, start = Clock::now()](const StageRequest&, const StagedTree& tree) {
    const std::string path = options.link.empty() ? tree.path : source_path(options.link);
    if (!arguments.json) return print(path);
    print(json_object({{"path", path},
                       {"files", tree.files},
                       {"bytes", tree.bytes},
                       {"skipped", tree.skipped},
                       {"reused", tree.reused},
                       {"seconds", since(start).count()}}));
  };
  return stage_everywhere({arguments.request}, arguments.alone, keep_for_scheduler_job, print_staged);
}

void add_stage(Program& program) {
  static StageArguments arguments;
  StageOptions& options = arguments.request.options;
  CLI::App& command = program.add("stage", "Copy or unpack a data set onto every node's disk, and print the folder",
                                  "data=$(ddpnode run -- ddpnode stage /lustre/imagenet.tar --unpack nested)",
                                  [] { return run_stage(arguments); });
  command.add_option("SOURCE", arguments.request.sources,
                     "Files, archives, folders or URLs, or patterns such as 'a-{00..99}.tar'");
  add_path(command, "--from-file", "LIST", options.from_file, "A file with more sources, one to a line");
  add_staging_options(command, options);
  add_path(command, "--link", "PATH", options.link, "Give the folder this name on each node, and print that");
  command.add_flag("--alone", arguments.alone, "Stage on this host only, without MPI");
  add_stall_timeout(command, options.stall_timeout);
  command.add_flag("--json", arguments.json, "Print a JSON object");

  program
      .add("stage-for-run", "Stages on one node for `ddpnode run`", "ddpnode run --stage DATA=a.tar -- ls {DATA}",
           [&program] { return stage_for_launch(from_arguments(program.foreign)); })
      .group("");
}

}  // namespace ddpnode::command
