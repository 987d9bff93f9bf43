#pragma once

#include <ddpnode/comm/launch_check.hpp>
#include <ddpnode/launch/keeper.hpp>
#include <ddpnode/launch/slurm_fence.hpp>
#include <memory>
#include <string>

#include "command.hpp"

namespace ddpnode::command {

struct RunArguments {
  std::string nodes;
  std::string per_node;
  detail::LaunchRequest request;
  std::string master_address;
  int master_port = 0;
  int max_restarts = 0;
  bool module = false;
  bool no_python = false;
};

/// As with torchrun, a script needs no interpreter before it.
inline detail::Words with_interpreter(const RunArguments& arguments, const detail::Words& command,
                                      const detail::Environment& env) {
  using namespace detail;
  const bool script = command[0].ends_with(".py") && fs::exists(command[0]) &&
                      (::access(command[0].c_str(), X_OK) != 0 || command[0].find('/') == std::string::npos);
  if (arguments.no_python || !(script || arguments.module)) return command;
  Words line{find_program("python", search_path(env)) ? "python" : "python3"};
  if (arguments.module) line.emplace_back("-m");
  add_words(line, command);
  return line;
}

/// The shell's name for the working directory, if it is right: the one without links may be true of this host only.
inline std::string working_folder(const detail::Environment& env) {
  const std::filesystem::path named = detail::lookup(env, "PWD").value_or("");
  std::error_code ignored;
  return named.is_absolute() && std::filesystem::equivalent(named, ".", ignored) ? named
                                                                                 : std::filesystem::current_path();
}

inline int run_job(const RunArguments& arguments, const detail::Words& command) {
  using namespace detail;
  const LogSink log;
  const Environment given = current_environment();
  const LauncherFacts start = read_launcher(given);
  const bool repeated = start.launcher == Launcher::srun || start.launcher == Launcher::blaunch;
  if (lookup(given, "DDPNODE_RUN") || (!repeated && start.launcher != Launcher::none)) {
    fail("`ddpnode run` starts the ranks itself, but ",
         lookup(given, "DDPNODE_RUN") ? "another `ddpnode run`" : start.name,
         " started it as a rank. Call it once, from the job script");
  }
  if (start.index != 0) return 0;
  if (arguments.max_restarts > 0)
    log.write(LogLevel::warning, "--max-restarts is ignored: let the scheduler requeue the job");

  const auto [site, layout] = survey_launch(arguments.request, own_mpi_library(), given, log);
  if (start.launcher == Launcher::blaunch || start.count > 1) {
    log.write(LogLevel::info, concat(start.name, " started `ddpnode run` once per task, so the first hands over to ",
                                     site.slurm_pmi.empty() ? "mpiexec" : "a new srun", " for ", describe(layout),
                                     ", and the other tasks exit"));
  }
  const bool local = site.scheduler == Scheduler::none;
  const MasterPort port(given);
  KeeperOrders orders{.master_address = layout.size() == 1 && local ? "127.0.0.1" : layout[0].host.name,
                      .master_port = concat(arguments.master_port != 0 ? arguments.master_port : port.number()),
                      .folder = working_folder(given),
                      .command = with_interpreter(arguments, command, given)};
  if (!arguments.master_address.empty()) orders.master_address = arguments.master_address;
  for (const HostShare& share : layout) orders.ranks_per_host.push_back(share.ranks);
  Words keeper{own_program(), "keep-rank"};
  add_words(keeper, encode_orders(orders));
  Environment env = given;
  if (site.slurm_pmi.starts_with("pmix") && needs_ring_fence(site.mpi, env)) env[slurm_fence_variable] = "ring";
  if (arguments.request.start_nothing) {
    print(plan_as_shell_line(plan_launch(site, layout, env, keeper), given));
    return 0;
  }

  RankLink link(layout, local);
  env[rank_link_variable] = link.address();
  for (const char* name : search_variables) env[saved_name(name)] = lookup(given, name).value_or("");
  const LaunchPlan plan = plan_launch(site, layout, env, keeper);
  log.write(LogLevel::debug, "starting " + shell_line(plan.command));
  return LaunchSupervisor(plan, link, log).run();
}

inline void add_run(Program& program) {
  const auto arguments = std::make_shared<RunArguments>();
  CLI::App& command =
      program.add("run", "Start a program across this allocation: ddpnode run [OPTIONS] -- PROGRAM [ARGUMENT...]",
                  "ddpnode run -- python train.py --epochs 3", [&program, arguments] {
                    if (program.foreign.empty()) throw CLI::RequiredError("A program to start, after --,");
                    arguments->request.wish = detail::parse_layout_wish(arguments->nodes, arguments->per_node);
                    return run_job(*arguments, program.foreign);
                  });
  command.option_defaults()->take_last();
  command.add_option("--nnodes", arguments->nodes, "Nodes to use, or MIN:MAX. Default: all")
      ->type_name("N")
      ->check([](const std::string& text) {
        return detail::failure_of([&] { detail::parse_layout_wish(text, ""); }).value_or("");
      });
  command
      .add_option("--nproc-per-node,--nproc_per_node", arguments->per_node,
                  "Ranks on each node, or gpu, cpu or auto. Default: one per GPU, else per task or slot")
      ->type_name("K")
      ->check([](const std::string& text) {
        return detail::failure_of([&] { detail::parse_layout_wish("", text); }).value_or("");
      });
  command.add_flag("--dry-run", arguments->request.start_nothing, "Print the command and start nothing");
  command.add_option("--hostfile", arguments->request.host_file, "Use these hosts")->type_name("FILE");
  command.add_option("--mpi", arguments->request.slurm_pmi, "The value for srun --mpi. Default: what fits this MPI")
      ->type_name("TYPE");
  command.add_option("--master-addr,--master_addr", arguments->master_address, "MASTER_ADDR. Default: rank 0's host")
      ->type_name("HOST");
  command.add_option("--master-port,--master_port", arguments->master_port, "MASTER_PORT. Default: a free one")
      ->check(CLI::Range(0, 65535));
  command.add_flag("-m,--module", arguments->module, "PROGRAM is a Python module");
  command.add_flag("--no-python,--no_python", arguments->no_python,
                   "Never put python before a PROGRAM that ends in .py");

  const std::string ignored = "Accepted from torchrun, and not needed";
  command.add_flag("--standalone")->group(ignored);
  command.add_option("--max-restarts,--max_restarts", arguments->max_restarts)->group(ignored);
  for (std::string name : {"rdzv-backend", "rdzv-endpoint", "rdzv-id", "rdzv-conf", "node-rank", "local-addr",
                           "monitor-interval", "start-method"}) {
    const std::string dashed = name;
    std::ranges::replace(name, '-', '_');
    command.add_option(detail::concat("--", dashed, ",--", name))->group(ignored);
  }

  program
      .add("keep-rank", "Runs one rank for `ddpnode run`", "ddpnode run --dry-run -- hostname",
           [&program] {
             return detail::keep_rank(detail::decode_orders(program.foreign), detail::current_environment());
           })
      .group("");
}

}  // namespace ddpnode::command
