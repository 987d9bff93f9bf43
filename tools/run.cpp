#include <ddpnode/detail/launch/slurm_fence.hpp>

#include "launcher/step_anchor.hpp"
#include "run/attempts.hpp"

namespace ddpnode::command {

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

/// Whether this process is to start the job, or `per_host` its host's ranks. srun and blaunch may have started others,
/// which have nothing to do. Throws if a launcher of ranks started it.
static bool is_first_task(const LauncherFacts& start, bool per_host, const RunArguments& arguments,
                          const Environment& env) {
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
  const bool is_first = (per_host ? start.local_index.value_or(0) : start.index) == 0;
  if (start.launcher == Launcher::srun && start.count > 1) {
    const StepAnchor anchor(env);
    const Words hosts = expand_node_list(lookup(env, "SLURM_STEP_NODELIST").value_or("localhost"));
    is_first ? anchor.hold() : anchor.wait_for(per_host ? "localhost" : hosts.front());
  }
  return is_first;
}

static int run_job(const RunArguments& arguments, const Program& program) {
  const LogSink log;
  const Environment given = without_other_jobs(current_environment());
  const LauncherFacts start = read_launcher(given);
  const bool per_host = start.launcher == Launcher::srun && !find_program("srun", search_path(given));
  if (!is_first_task(start, per_host, arguments, given)) return 0;
  const Launch launch =
      per_host ? prepare_own_host(arguments.launch, given)
               : prepare_launch(arguments.launch, ask_for_mpi_library(arguments.launch, given), given, log);
  if (launch.layout.empty()) return 0;
  if (per_host && (arguments.requeue || (arguments.max_restarts > 0 && !launch.whole.empty()))) {
    fail(arguments.requeue ? "--requeue" : "--max-restarts", " needs Slurm's commands, which are not on PATH. For a ",
         "container, put `ddpnode run` outside it: ddpnode run -- apptainer exec IMAGE PROGRAM");
  }
  const File claim = per_host ? File() : refuse_copies(arguments.rendezvous, arguments.launch, launch, given);
  if (!per_host && (start.launcher == Launcher::blaunch || start.count > 1)) {
    log.write(LogLevel::info, concat(start.name, " started `ddpnode run` once per task, so the first hands over to ",
                                     launch.slurm_pmi.empty() ? "a new launch" : "a new srun", " for ",
                                     describe(launch.layout), ", and the other tasks exit"));
  }
  if (arguments.requeue && !arguments.launch.dry_run) check_requeue(given);
  const bool may_lose_a_node = !launch.spares.empty() || arguments.least_hosts(launch.layout) < launch.layout.size();
  if (arguments.max_restarts > 0 && may_lose_a_node) {
    if (const auto reason = why_node_loss_is_fatal(launch.mpiexec.scheduler, given))
      log.write(LogLevel::warning, *reason);
  }

  Environment for_python = given;
  if (!arguments.environment.empty()) for_python["PYTHON_EXEC"] = "python";
  Words command = with_interpreter(arguments.interpreter, program.foreign, program.follows_dashes,
                                   stall_timeout_or_default(arguments.stall_timeout), for_python);
  Environment env = given;
  if (launch.slurm_pmi.starts_with("pmix") && needs_ring_fence(launch.mpiexec.mpi, env))
    env[slurm_fence_variable] = "ring";
  // A site's WaitTime would end rank 0 while it still saves, after the others have finished.
  if (!launch.slurm_pmi.empty()) env.try_emplace("SLURM_WAIT", "0");
  if (!arguments.stop_signals.empty()) env["TORCHELASTIC_SIGNALS_TO_HANDLE"] = arguments.stop_signals;
  Attempts attempts(arguments, launch, std::move(command), !program.follows_dashes, std::move(env));
  if (!arguments.launch.dry_run) return attempts.run();
  if (!arguments.stage_requests().empty())
    log.write(LogLevel::warning, "a dry run stages nothing, so the ranks of this line would not find their data");
  print(plan_as_shell_line(attempts.first_plan(), current_environment()));
  return 0;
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
