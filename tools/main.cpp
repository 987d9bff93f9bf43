// The ddpnode command. Results go to stdout, all else to stderr. Exit codes: 0 done, 1 failed, 2 wrong usage.
#include <ddpnode/detail/fs/trace_file.hpp>

#include "run/argparse.hpp"

namespace ddpnode::command {

/// The arguments after the program's name, for a subcommand whose values are paths and numbers.
static void protect_paths(Words& words) {
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (words[i].empty()) {
      throw CLI::ValidationError(concat("the argument after ",
                                        i == 0 ? "ddpnode" : printable(without_secrets(words[i - 1])),
                                        " is empty, as from a variable that is not set"));
    }
    if (words[i].starts_with("--") &&
        words[i].find('=') == words[i].size() - 1) {  // the parser would take the next word
      throw CLI::ValidationError(
          concat("the value of ", printable(words[i]), " is empty, as from a variable that is not set"));
    }
    // The parser would take these for lists. That of a pattern takes one word, and leaves it alone.
    if (i > 0 && matches_any(words[i - 1], "--include --exclude --everywhere --join")) continue;
    if ((words[i].starts_with('[') && words[i].ends_with(']')) || words[i] == "{}") words[i].insert(0, "./");
  }
}

/// Says which subcommands there are, if one is missing.
static std::string explain_usage(const CLI::App* app, const CLI::Error& error) {
  const CLI::App* last = app;
  while (!last->get_subcommands().empty()) last = last->get_subcommands().front();
  Words names;
  for (const CLI::App* one : last->get_subcommands([](const CLI::App* each) { return !each->get_group().empty(); })) {
    names.push_back(one->get_name());
  }
  if (names.empty() || error.get_name() != "RequiredError")
    return without_secrets(CLI::FailureMessage::simple(app, error));
  const Words unknown = app->remaining(/*recurse=*/true);
  return concat(unknown.empty() ? "A subcommand is required"
                                : "'" + printable(without_secrets(unknown.front())) + "' is no subcommand",
                ": use one of ", join_words(names, ", "), "\nRun with --help for more information.\n");
}

/// Sets Program::chosen, or throws CLI::ParseError.
static void parse(Program& program, Words words) {
  const bool starts_a_program = !words.empty() && matches_any(words.front(), "run keep-rank stage-for-run start-ranks");
  program.app.failure_message(explain_usage);
  starts_a_program ? set_foreign_arguments_aside(program, words) : protect_paths(words);
  std::ranges::reverse(words);  // as the parser wants them
  program.app.parse(words);
}

/// Writes the spans that no Job has written, as those of `ddpnode stage --alone`. Processes that a launcher started
/// side by side know nothing of each other, so each adds its host and process id to the file's name.
static void write_trace() {
  const auto events = Trace::instance().take();
  const auto wanted = lookup_path("DDPNODE_TRACE");
  if (!wanted || events.empty()) return;
  fs::path path = *wanted;
  if (const LauncherFacts start = read_launcher(current_environment());
      start.count > 1 || start.launcher == Launcher::blaunch) {
    path.replace_filename(concat(path.stem(), '-', host_name(), '-', ::getpid(), path.extension()));
  }
  const std::string track = trace_track(::getpid(), "ddpnode on " + host_name(), events, std::string::npos);
  run_watched(LogSink(), stall_timeout_or_default(std::nullopt),
              [=](Activity& activity) { write_trace_file(path, {track}, activity); });
}

static int run_command(const Words& words) {
  Program program;
  program.app.name("ddpnode");
  program.app.description("Gets a training job's data to every node, starts the job, and gets its results back.");
  program.app.set_version_flag("--version", "ddpnode " DDPNODE_VERSION);
  program.app.require_subcommand(1);
  add_stage(program);
  add_stage_out(program);
  add_pack(program);
  add_index(program);
  add_cache(program);
  add_topology(program);
  add_run(program);
  add_start_ranks(program);
  add_hosts(program);
  add_doctor(program);
  add_logs(program);

  try {
    parse(program, words);
    return program.chosen();
  } catch (const CLI::ParseError& error) {
    return program.app.exit(error) == 0 ? 0 : 2;
  } catch (const std::exception& error) {
    const std::string host = host_name() + ": ";
    std::string_view message = error.what();
    if (message.starts_with(host)) message.remove_prefix(host.size());
    write_to_stderr(concat("ddpnode on ", host, "error: ", printable(without_url_secrets(message)), '\n'));
    return 1;
  }
}

}  // namespace ddpnode::command

int main(int argc, char** argv) {
  using namespace ddpnode::command;
  MpiParts::argc = argc;
  MpiParts::argv = argv;
  const int code = run_command({argv + 1, argv + argc});
  if (const auto failure = failure_of(write_trace)) {
    write_to_stderr("ddpnode: warning: no timeline for DDPNODE_TRACE: " + printable(*failure) + '\n');
  }
  return code;
}
