#include <ddpnode/detail/launch/mistakes.hpp>
#include <ddpnode/detail/scratch/link.hpp>
#include <ddpnode/detail/source/file_system.hpp>
#include <ddpnode/detail/stage_in/tree_use.hpp>
#include <ddpnode/stage_alone.hpp>

#include "command.hpp"

namespace ddpnode::command {

struct StageArguments {
  Words sources;
  std::string overflow = "fail";
  std::string unpack = "auto";
  bool alone = false;
  bool json = false;
  StageOptions options;
};

static void print_staged(const StageArguments& arguments, const StagedData& data, Clock::time_point start) {
  const std::string path = arguments.options.link.empty() ? data.path() : source_path(arguments.options.link);
  if (!arguments.json) return print(path);
  print(json_object({{"path", path},
                     {"files", data.files().size()},
                     {"bytes", data.bytes()},
                     {"skipped", data.skipped()},
                     {"reused", data.reused()},
                     {"seconds", since(start).count()}}));
}

/// The job script goes on to use the tree and its link.
static void keep_for_scheduler_job(const StagedData& data, const StageOptions& options) {
  if (own_scheduler_job().empty()) return;
  const LogSink log;
  const Call call(log, stall_timeout_or_default(options.stall_timeout), "stage");
  claim_or_warn(call, [tree = data.path()](Activity& activity) { claims_on(tree).add_scheduler_job(activity); });
  if (options.link.empty()) return;
  claim_or_warn(call, [link = TreeLink(source_path(options.link), data.path())](Activity& activity) {
    link.claim(activity, [&](const Claims& claims) { claims.add_scheduler_job(activity); });
  });
}

/// For a launch without MPI that was probably meant to have it.
static std::optional<std::string> launch_warning(const Environment& env, const std::string& command) {
  const LauncherFacts start = read_launcher(env);
  if (lookup(env, "DDPNODE_RUN") && start.index == 0 && lookup_number(env, "GROUP_WORLD_SIZE") > 1) {
    return "this launch has no MPI, so each node reads the whole source, and each rank prints the folder. To read it "
           "once for the job, use a ddpnode that was built with MPI, or ddpnode.stage() in Python";
  }
  if (start.launcher != Launcher::srun) return forgotten_launcher_warning(env, command);
  if (start.index != 0 || lookup_number(env, "SLURM_STEP_NUM_NODES").value_or(1) < 2) return std::nullopt;
  return concat("under ", start.name, " each node reads the whole source, and each task prints the folder. ",
                "To read it once for the job: `ddpnode run -- ", command, '`');
}

/// Open MPI opens its libfabric driver in MPI_Init, and sleeps a second when it closes it unused.
static void skip_unused_network_drivers() {
  if (has_fast_network() || std::getenv("OMPI_MCA_btl") || std::getenv("OMPI_MCA_mtl")) return;
  ::setenv("OMPI_MCA_btl", "^ofi,openib,uct,usnic", 1);
  ::setenv("OMPI_MCA_mtl", "^ofi", 1);
}

static int run_stage(const StageArguments& arguments) {
  const auto start = Clock::now();
  StageOptions options = arguments.options;
  if (arguments.unpack != "auto") options.unpack = arguments.unpack == "never" ? Unpack::never : Unpack::nested;
  if (arguments.overflow == "link") options.overflow = Overflow::link;
  const std::vector<fs::path> sources(arguments.sources.begin(), arguments.sources.end());
  if (sources.empty() && options.from_file.empty()) throw CLI::RequiredError("SOURCE");

  const Environment environment = current_environment();
  if (arguments.alone || !started_by_mpi_launcher(environment)) {
    const auto warning = arguments.alone ? std::nullopt : launch_warning(environment, shown_line(own_command()));
    if (warning) LogSink().write(LogLevel::warning, *warning);
    const StagedData data = stage_alone(sources, options);
    keep_for_scheduler_job(data, options);
    print_staged(arguments, data, start);
    return 0;
  }
  skip_unused_network_drivers();
  return with_mpi().stage(
      sources, options, [&](const StagedData& data) { keep_for_scheduler_job(data, options); },
      [&](const StagedData& data) { print_staged(arguments, data, start); });
}

void add_stage(Program& program) {
  static StageArguments arguments;
  CLI::App& command = program.add("stage", "Copy or unpack a data set onto every node's disk, and print the folder",
                                  "data=$(ddpnode run -- ddpnode stage /lustre/imagenet.tar --unpack nested)",
                                  [] { return run_stage(arguments); });
  command.add_option("SOURCE", arguments.sources,
                     "Files, archives, folders or URLs, or patterns such as 'a-{00..99}.tar'");
  const auto add_path = [&](const char* flag, const char* type, fs::path& path, const char* help) {
    const auto set = [&path](const std::string& text) { path = text; };
    command.add_option_function<std::string>(flag, set, help)->type_name(type)->transform(typed_path());
  };
  add_path("--from-file", "LIST", arguments.options.from_file, "A file with more sources, one to a line");
  const auto add_patterns = [&](const char* flag, Words& patterns, const char* help) {
    // One word at a time: the parser would take [12] for a list.
    const auto add = [&patterns](const std::string& pattern) { patterns.push_back(pattern); };
    command.add_option_function<std::string>(flag, add, help)->type_name("PATTERN")->trigger_on_parse();
  };
  add_patterns("--include", arguments.options.include, "Stage only what matches, inside archives too. May be repeated");
  add_patterns("--exclude", arguments.options.exclude, "Leave out what matches. May be repeated");
  command.add_option("--join", arguments.options.join, "The sources are the parts of one file of this name")
      ->type_name("NAME");
  add_path("--scratch", "DIR", arguments.options.scratch, "The node-local folder to use");
  command.add_option("--unpack", arguments.unpack, "nested also unpacks the archives inside")
      ->check(CLI::IsMember({"auto", "never", "nested"}));
  command.add_flag("--shard", arguments.options.shard, "Give each node only its share of the files or sources");
  add_patterns("--everywhere", arguments.options.everywhere, "With --shard, stage what matches on every node");
  command.add_option("--overflow", arguments.overflow, "link makes what does not fit a link to the source")
      ->check(CLI::IsMember({"fail", "link"}));
  add_path("--link", "PATH", arguments.options.link, "Give the folder this name on each node, and print that");
  command.add_flag("--alone", arguments.alone, "Stage on this host only, without MPI");
  command.add_flag("--verify", arguments.options.verify, "Check a cached tree's checksums before reusing it");
  command.add_flag("--allow-unterminated", arguments.options.allow_unterminated, "Accept a tar without its end marker");
  command.add_option("--cache-limit", arguments.options.cache_limit, "Evict idle trees above this size, such as 500G")
      ->type_name("SIZE")
      ->transform(read_with(parse_size));
  add_stall_timeout(command, arguments.options.stall_timeout);
  command.add_flag("--json", arguments.json, "Print a JSON object");
}

}  // namespace ddpnode::command
