#include <ddpnode/detail/launch/slurm_fence.hpp>
#include <ddpnode/detail/report/terminal.hpp>

#include "launcher/step_anchor.hpp"
#include "launcher/supervisor.hpp"
#include "run/options.hpp"

namespace ddpnode::command {

/// The shell's name for the working directory, if it is right: the one without links may be true of this host only.
static std::string working_folder(const Environment& env) {
  const fs::path named = lookup(env, "PWD").value_or("");
  std::error_code ignored;
  return named.is_absolute() && fs::equivalent(named, ".", ignored) ? named : fs::current_path();
}

static int print_mpi_library() {
  const MpiLibrary mpi = with_mpi().library();
  print(message_line({"mpi",
                      {{"family", static_cast<int>(mpi.family)},
                       {"major", mpi.major},
                       {"name", mpi.name},
                       {"pmix", mpi.links_pmix},
                       {"file", mpi.file}}}));
  return 0;
}

/// The MPI that the command was built with, if it has one and that is wanted. `ddpnode run` itself does not load it.
static MpiLibrary ask_for_mpi_library(const LaunchOptions& options, Environment env) {
  const auto program = find_mpi_program();
  if (!program || options.slurm_pmi == "none") return {MpiFamily::none};
  env[ucx_hooks_variable] = "no";
  const Seconds timeout = std::max(query_timeout, stall_timeout_or_default(std::nullopt));
  const std::string output = output_of({*program, "which-mpi"}, env, timeout);
  for (std::string unread = output; const auto mpi = take_message(unread);) {
    if (mpi->kind != "mpi" || mpi->text("name").empty()) continue;  // libraries may print when they are loaded
    return {static_cast<MpiFamily>(mpi->number("family")), mpi->number<int>("major"), mpi->text("name"),
            mpi->flag("pmix"), mpi->text("file")};
  }
  fail(*program, " did not say which MPI it uses: ", join_words(split_words(output)));
}

/// Whether this process is to start the job. srun and blaunch may have started others, which have nothing to do.
/// Throws if a launcher of ranks started it.
static bool is_first_task(const LauncherFacts& start, const RunArguments& arguments, const Environment& env) {
  const bool repeated = start.launcher == Launcher::srun || start.launcher == Launcher::blaunch;
  if (lookup(env, "DDPNODE_RUN") || (!repeated && start.launcher != Launcher::none)) {
    fail("`ddpnode run` starts the ranks itself, but ",
         lookup(env, "DDPNODE_RUN") ? "another `ddpnode run`" : start.name,
         " started it as a rank. Call it once, from the job script");
  }
  if (arguments.launch.standalone && (start.count > 1 || start.index > 0)) {
    fail("--standalone would make each task of ", start.name, " a job of its own, but `ddpnode run` makes one job of ",
         "them all. Leave --standalone out, or start one task");
  }
  if (start.launcher == Launcher::srun && start.count > 1) {
    const StepAnchor anchor(env);
    const Words hosts = expand_node_list(lookup(env, "SLURM_STEP_NODELIST").value_or("localhost"));
    start.index == 0 ? anchor.hold() : anchor.wait_for(hosts.front());
  }
  return start.index == 0;
}

/// The keepers' orders, but for the command. `port` gets the claim on a MASTER_PORT, unless the options name one.
static LaunchMessage make_orders(const RunArguments& arguments, const Program& program, const Launch& launch,
                                 const Environment& env, std::optional<MasterPort>& port) {
  const Host& first = launch.layout[0].host;
  Endpoint master = named_master(arguments.rendezvous, arguments.launch.standalone, is_this_node(first, env));
  if (master.host.empty()) master.host = launch.mpiexec.scheduler == Scheduler::none ? "127.0.0.1" : first.name;
  if (master.port == 0) master.port = port.emplace(env).number();
  std::vector<int> ranks(launch.layout.size());
  std::ranges::transform(launch.layout, ranks.begin(), &HostShare::ranks);
  LaunchMessage orders{"orders",
                       {{"ranks", compress_counts(ranks)},
                        {"folder", working_folder(env)},
                        {"master", master.host},
                        {"port", master.port},
                        {"id", arguments.rendezvous.id.empty() ? random_token() : arguments.rendezvous.id},
                        {"launch", random_token().substr(0, 8)},
                        {"stall", arguments.stall_timeout.value_or(Seconds(0)).count()},
                        {"fill", !program.follows_dashes},
                        {"hide_gpus", launch.hides_gpus},
                        {"label", arguments.label}}};
  for (const auto& [field, text] : arguments.for_keepers) {
    if (!text.empty()) orders.fields.emplace_back(field, text);
  }
  return orders;
}

static LaunchPlan plan_keepers(const Launch& launch, const Environment& env, LaunchMessage orders,
                               const Words& command) {
  for (const std::string& word : command) orders.fields.emplace_back("command", word);
  Words keeper{own_program(), "keep-rank"};
  add_words(keeper, as_arguments(orders));
  return plan_launch(launch, env, keeper);
}

/// Runs the job to its end, and returns its exit code.
static int supervise(const RunArguments& arguments, const Launch& launch, const LaunchMessage& orders,
                     const Words& command, Environment env) {
  const bool local = launch.mpiexec.scheduler == Scheduler::none;
  if (::isatty(STDERR_FILENO) != 0 && !progress_setting()) env[progress_variable] = "bar";
  OutputHub output(local, stall_timeout_or_default(arguments.stall_timeout));
  env[output_hub_variable] = output.address();
  RankLink link(launch.layout, local, output.log());
  env[rank_link_variable] = link.address();
  // By this, Python's ranks know each other. Launchers carry the environment on no command line.
  if (!lookup(env, "DDPNODE_SECRET")) env["DDPNODE_SECRET"] = random_token() + random_token();
  for (const char* name : search_variables) env[saved_name(name)] = lookup(env, name).value_or("");

  // No rule finds every password among a program's arguments, so the log has none.
  output.log().write(LogLevel::debug,
                     concat("starting ", shown_line(plan_keepers(launch, env, orders, {command[0]}).command), " and ",
                            counted(command.size() - 1, "argument")));
  const auto stalled_output = [&] {
    return output.has_stalled() && arguments.stall_timeout ? std::optional(output.stall()) : std::nullopt;
  };
  const LaunchPlan plan = plan_keepers(launch, env, orders, command);
  return output.finish(LinkedSupervisor(plan, link, output.log(), arguments.stop, stalled_output).run());
}

static int run_job(const RunArguments& arguments, const Program& program) {
  const LogSink log;
  const Environment given = without_other_jobs(current_environment());
  const LauncherFacts start = read_launcher(given);
  if (!is_first_task(start, arguments, given)) return 0;
  const Launch launch = prepare_launch(arguments.launch, ask_for_mpi_library(arguments.launch, given), given, log);
  const File claim = refuse_copies(arguments.rendezvous, arguments.launch, launch, given);
  if (start.launcher == Launcher::blaunch || start.count > 1) {
    log.write(LogLevel::info, concat(start.name, " started `ddpnode run` once per task, so the first hands over to ",
                                     launch.slurm_pmi.empty() ? "a new launch" : "a new srun", " for ",
                                     describe(launch.layout), ", and the other tasks exit"));
  }
  constexpr const char* no_restart =
      "--max-restarts is refused: a failed job is not started again. Let the scheduler requeue it";
  if (arguments.max_restarts > 0) log.write(LogLevel::warning, no_restart);

  std::optional<MasterPort> port;
  const LaunchMessage orders = make_orders(arguments, program, launch, given, port);
  const Words command = with_interpreter(arguments.interpreter, program.foreign, program.follows_dashes,
                                         stall_timeout_or_default(arguments.stall_timeout), given);
  Environment env = given;
  if (launch.slurm_pmi.starts_with("pmix") && needs_ring_fence(launch.mpiexec.mpi, env))
    env[slurm_fence_variable] = "ring";
  // A site's WaitTime would end rank 0 while it still saves, after the others have finished.
  if (!launch.slurm_pmi.empty()) env.try_emplace("SLURM_WAIT", "0");
  if (!arguments.stop_signals.empty()) env["TORCHELASTIC_SIGNALS_TO_HANDLE"] = arguments.stop_signals;
  if (arguments.launch.dry_run) {
    print(plan_as_shell_line(plan_keepers(launch, env, orders, command), current_environment()));
    return 0;
  }
  const int code = supervise(arguments, launch, orders, command, env);
  if (code != 0 && code != preempted_code && arguments.max_restarts > 0) log.write(LogLevel::error, no_restart);
  return code;
}

void add_run(Program& program) {
  static RunArguments arguments;
  CLI::App& command =
      program.add("run", "Start a program across this allocation: ddpnode run [OPTIONS] -- PROGRAM [ARGUMENT...]",
                  "ddpnode run -- python train.py --epochs 3", [&program] {
                    if (program.foreign.empty()) throw CLI::RequiredError("A program to start, after --,");
                    complete_arguments(*program.app.get_subcommand("run"), arguments, current_environment());
                    return run_job(arguments, program);
                  });
  add_run_options(command, arguments);

  program
      .add("keep-rank", "Runs one rank for `ddpnode run`", "ddpnode run --dry-run -- hostname",
           [&program] { return keep_rank(from_arguments(program.foreign), current_environment()); })
      .group("");
  program.add("which-mpi", "Names the MPI for `ddpnode run`", "ddpnode run --dry-run -- hostname", print_mpi_library)
      .group("");
}

}  // namespace ddpnode::command
