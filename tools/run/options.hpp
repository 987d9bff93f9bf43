// The options of `ddpnode run`. Each of torchrun's means the same here, or is refused.
#pragma once

#include "../launcher/keeper.hpp"
#include "../launcher/launch.hpp"
#include "../stage/options.hpp"
#include "argparse.hpp"
#include "interpreter.hpp"
#include "rendezvous.hpp"

namespace ddpnode::command {

struct RunArguments {
  std::string nodes;
  std::string per_node;
  LaunchOptions launch;
  Rendezvous rendezvous;
  InterpreterChoice interpreter;
  int max_restarts = 0;
  bool requeue = false;
  std::string stop_signals;
  StopRules stop;
  bool label = false;
  std::map<std::string, std::string> for_keepers;  ///< texts that go into their orders as typed, by field
  std::optional<Seconds> stall_timeout;
  Words stages;  ///< each NAME=SOURCE
  std::string environment;
  StageOptions staging;

  /// Sources of one name make one tree. The options that choose and unpack are not meant for the environment.
  [[nodiscard]] std::vector<StageRequest> stage_requests() const {
    std::vector<StageRequest> requests;
    if (!environment.empty()) {
      StageOptions& options = requests.emplace_back(environment_name, Words{environment}).options;
      options.scratch = staging.scratch;
      options.verify = staging.verify;
    }
    for (const std::string& stage : stages) {
      const std::string name = stage.substr(0, stage.find('='));
      auto request = std::ranges::find(requests, name, &StageRequest::name);
      if (request == requests.end()) request = requests.insert(request, {name, {}, staging});
      request->sources.push_back(stage.substr(name.size() + 1));
    }
    for (StageRequest& request : requests) request.options.stall_timeout = stall_timeout;
    return requests;
  }

  /// The fewest hosts with which a job may go on that has begun with `first`.
  [[nodiscard]] std::size_t least_hosts(const RankLayout& first) const {
    return nodes.empty() ? first.size() : static_cast<std::size_t>(launch.layout.least_nodes);
  }
};

/// From the value of --signals-to-handle. The others that it may name always reach the ranks, and end the job.
inline std::set<int> parse_stop_signals(const std::string& list) {
  const std::map<std::string, int> warnings{{"SIGUSR1", SIGUSR1}, {"SIGUSR2", SIGUSR2}, {"SIGURG", SIGURG}};
  std::set<int> signals{SIGTERM};
  for (const std::string& name : split_words(list, ", ")) {
    if (warnings.contains(name)) {
      signals.insert(warnings.at(name));
    } else if (!matches_any(name, "SIGTERM SIGINT SIGHUP SIGQUIT")) {
      fail("`ddpnode run` passes on SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2 and SIGURG, but not ", name);
    }
  }
  return signals;
}

/// A check that `read` takes the option's text.
inline CLI::Validator accepted_by(const std::function<void(const std::string&)>& read) {
  return {[read](std::string& text) { return printable(failure_of([&] { read(text); }).value_or("")); }, ""};
}

/// For an option whose default would be a wrong guess at a value that got lost.
inline CLI::Validator not_empty() {
  return accepted_by([](const std::string& text) {
    if (text.empty()) fail("the value is empty, as from a variable that is not set");
  });
}

/// "--a-b,--a_b"
inline std::string both_spellings(const std::string& name) {
  std::string other = name;
  std::ranges::replace(other, '-', '_');
  return concat("--", name, ",--", other);
}

inline void add_layout_options(CLI::App& command, RunArguments& arguments) {
  command.add_option("--nnodes", arguments.nodes, "Nodes to use, or MIN:MAX. Any others are spares. Default: all")
      ->type_name("N")
      ->check(not_empty())
      ->check(accepted_by([](const std::string& text) { parse_layout_options(text, ""); }));
  command
      .add_option(both_spellings("nproc-per-node"), arguments.per_node,
                  "Ranks on each node, or gpu, cpu or auto. Default: one per GPU, else per task or slot")
      ->type_name("K")
      ->check(not_empty())
      ->check(accepted_by([](const std::string& text) { parse_layout_options("", text); }));
  command.add_flag("--standalone", arguments.launch.standalone, "Use this node alone");
  command.add_flag("--dry-run", arguments.launch.dry_run, "Print the command and start nothing");
  command.add_option("--hostfile", arguments.launch.host_file, "Use these hosts")
      ->type_name("FILE")
      ->check(not_empty())
      ->transform(typed_path());
  command
      .add_option("--mpi", arguments.launch.slurm_pmi,
                  "The value for srun --mpi, or anywhere, none for no MPI. Default: what fits this MPI")
      ->type_name("TYPE")
      ->check(not_empty());
}

inline void add_program_options(CLI::App& command, RunArguments& arguments) {
  InterpreterChoice& choice = arguments.interpreter;
  command.add_flag("-m,--module", choice.module, "PROGRAM is a Python module");
  command.add_flag(both_spellings("no-python"), choice.no_python, "PROGRAM is no Python script, whatever its name");
  command.add_flag(both_spellings("run-path"), choice.run_path, "PROGRAM is a Python script, whatever its name");
  add_duration(
      command, "--stall-timeout", [&arguments](Seconds given) { arguments.stall_timeout = given; },
      "End the ranks when one has hung this long, on a file or in its own code, such as 10m. Default: only warn");
  command
      .add_option_function<int>(
          both_spellings("shutdown-timeout"), [&arguments](int given) { arguments.stop.grace = Seconds(given); },
          "How long ranks have to stop before SIGKILL. Default: 30 after a failure, 600 after SIGTERM")
      ->type_name("SECONDS")
      ->transform(whole_number(0, INT_MAX));
  command
      .add_option(both_spellings("signals-to-handle"), arguments.stop_signals,
                  "Signals that end the job as SIGTERM does, such as SIGUSR1,SIGUSR2")
      ->type_name("LIST")
      ->check(accepted_by(parse_stop_signals));
  command
      .add_option(both_spellings("max-restarts"), arguments.max_restarts,
                  "How often to start all ranks again after a crash, a freeze or a lost node. Default: 0")
      ->type_name("N")
      ->transform(whole_number(0, INT_MAX));
  command.add_flag("--requeue", arguments.requeue, "Requeue the job on exit code 75, or when too few nodes are left");
}

inline void check_stage_argument(const std::string& text) {
  const std::string name = text.substr(0, text.find('='));
  const bool is_name = std::ranges::all_of(name, [](char c) { return is_alphanumeric_or(c, "_"); });
  if (name.empty() || name == text || !is_name || std::isdigit(name[0]) != 0)
    fail("write NAME=SOURCE, where NAME is that of a variable, as in DATA=/lustre/imagenet.tar");
  if (text.size() == name.size() + 1) fail("the source is empty, as from a variable that is not set");
}

inline void add_stage_options(CLI::App& command, RunArguments& arguments) {
  const std::string group = command.option_defaults()->get_group();
  command.option_defaults()->group("Staging");
  add_repeated(command, "--stage", "NAME=SOURCE", arguments.stages,
               "Stage first. The folder becomes $NAME, and replaces {NAME} in the arguments. May be repeated")
      ->check(accepted_by(check_stage_argument));
  command.add_option("--env", arguments.environment, "Stage this archive of conda-pack or venv-pack, and run in it")
      ->type_name("ARCHIVE")
      ->check(not_empty());
  add_staging_options(command, arguments.staging);
  command.option_defaults()->group(group);
}

inline void add_rendezvous_options(CLI::App& command, Rendezvous& rendezvous) {
  const auto add = [&](const char* name, auto& value, const char* type, const char* help) {
    return command.add_option(both_spellings(name), value, help)->type_name(type)->group("Rendezvous");
  };
  add("master-addr", rendezvous.master_address, "HOST", "MASTER_ADDR. Default: rank 0's host")
      ->transform(read_with(without_strays));
  add("master-port", rendezvous.master_port, "PORT", "MASTER_PORT. Default: a free one")
      ->transform(whole_number(0, 65535));
  add("rdzv-id", rendezvous.id, "ID", "TORCHELASTIC_RUN_ID, which starts the names of the log folders");
  add("rdzv-backend", rendezvous.backend, "NAME", "static, which is the default, or another, such as c10d");
  add("rdzv-endpoint", rendezvous.endpoint, "HOST:PORT", "With static: MASTER_ADDR and MASTER_PORT")
      ->transform(read_with(without_strays))
      ->check(accepted_by(parse_endpoint));
  add("local-addr", rendezvous.local_address, "HOST", "Without static: MASTER_ADDR, if this is rank 0's host")
      ->transform(read_with(without_strays));
  add("node-rank", rendezvous.node_rank, "N", "0, but for the tasks of one srun or blaunch")
      ->transform(whole_number(0, INT_MAX));
}

inline void add_output_options(CLI::App& command, RunArguments& arguments) {
  const auto add = [&](const std::string& names, const char* field, const char* type, const char* help) {
    return command.add_option(names, arguments.for_keepers[field], help)->type_name(type)->group("Output");
  };
  const CLI::Validator streams = accepted_by([](const std::string& text) { chosen_streams(text, 0); });
  command.add_flag("--label", arguments.label, "Start each line with its time, host and rank, for `ddpnode logs`")
      ->group("Output");
  add(both_spellings("log-dir"), "logs", "FOLDER", "Where --redirects and --tee write. Default: in each host's TMPDIR")
      ->transform(typed_path());
  add("-r,--redirects", "redirects", "STREAMS", "Send to files: 1 is stdout, 2 stderr, 3 both. By local rank: 0:1,1:3")
      ->check(streams);
  add("-t,--tee", "tee", "STREAMS", "The same, but show them too")->check(streams);
  add(both_spellings("local-ranks-filter"), "shown", "LIST", "Show only these local ranks, such as 0,1")
      ->check(accepted_by([](const std::string& text) { is_shown(text, 0); }));
  add(both_spellings("log-line-prefix-template"), "prefix", "TEXT",
      "Starts the lines that --tee shows. Default: [${role_name}${local_rank}]:");
  add("--role", "role", "NAME", "ROLE_NAME. Default: default");
}

inline constexpr std::string_view not_supported = "`ddpnode run` does not have this feature of torchrun's";

/// torchrun's remaining options tune its agents, which a rank cannot notice, or ask for what is refused.
inline void add_other_options(CLI::App& command) {
  for (const char* name : {"rdzv-conf", "monitor-interval", "start-method"}) {
    command.add_option(both_spellings(name))->group("Accepted from torchrun, and not needed");
  }
  const std::string refused = "Refused: torchrun alone has these";
  const auto refuse = [&](const char* name, const std::string& harmless) {
    command.add_option(both_spellings(name))->group(refused)->check(accepted_by([harmless](const std::string& text) {
      if (!text.empty() && text != harmless) fail(not_supported);
    }));
  };
  refuse("event-log-handler", "null");
  refuse("logs-specs", "default");
  for (const char* name :
       {"duplicate-stdout-filters", "duplicate-stderr-filters", "numa-binding", "print-completion"}) {
    refuse(name, "");
  }
  const auto refuse_flag = [] { throw CLI::ValidationError("--virtual-local-rank", std::string(not_supported)); };
  command.add_flag_callback(both_spellings("virtual-local-rank"), refuse_flag)->group(refused);
}

inline void add_run_options(CLI::App& command, RunArguments& arguments) {
  command.option_defaults()->take_last();
  add_layout_options(command, arguments);
  add_program_options(command, arguments);
  add_stage_options(command, arguments);
  add_rendezvous_options(command, arguments.rendezvous);
  add_output_options(command, arguments);
  add_other_options(command);
}

/// Adds what torchrun's variables say, and checks the options against each other. Throws CLI::ParseError.
inline void complete_arguments(CLI::App& command, RunArguments& arguments, const Environment& env) {
  read_pet_variables(command, env);
  const auto failure = failure_of([&] {
    arguments.launch.layout = parse_layout_options(arguments.nodes, arguments.per_node);
    arguments.stop.signals = parse_stop_signals(arguments.stop_signals);
    if (!arguments.stop.grace) {
      arguments.stop.grace = lookup_parsed(env, "TORCH_ELASTIC_SHUTDOWN_TIMEOUT", [](const std::string& text) {
        return Seconds(parse_whole(text, 0, INT_MAX));
      });
    }
    if (std::string& prefix = arguments.for_keepers["prefix"]; prefix.empty()) {
      prefix = lookup(env, "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE").value_or("");
    }
    if (arguments.launch.standalone && arguments.launch.layout.least_nodes > 1) {
      fail("--standalone means this node alone, but --nnodes asks for more. Leave one of them out");
    }
    for (const CLI::Option* option : command.get_options()) {
      const bool serves_both = matches_any(option->get_name(), "--env --scratch --verify");
      if (option->get_group() != "Staging" || option->count() == 0 || !arguments.stages.empty()) continue;
      if (!serves_both || arguments.environment.empty()) fail(option->get_name(), " needs --stage");
    }
    const InterpreterChoice& choice = arguments.interpreter;
    if (choice.module && choice.no_python && !choice.run_path) fail("--module needs Python, but --no-python is given");
    if (lookup(env, "TORCHELASTIC_ENABLE_FILE_TIMER") == "1") fail("TORCHELASTIC_ENABLE_FILE_TIMER: ", not_supported);
    if (const char* name = "TORCHELASTIC_UNINTERRUPTIBLE_STATE_TIMEOUT";
        parse_number<double>(lookup(env, name).value_or("")) > 0 && !arguments.stall_timeout) {
      fail(name, ": ", not_supported, ". Give --stall-timeout, which ends a job that hangs on a file");
    }
  });
  if (failure) throw CLI::ValidationError(printable(*failure));
}

}  // namespace ddpnode::command
