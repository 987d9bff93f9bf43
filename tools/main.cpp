// The ddpnode command. Results go to stdout, all else to stderr. Exit codes: 0 done, 1 failed, 2 wrong usage.
#include <ddpnode/base/log_sink.hpp>
#include <exception>

#include "arguments.hpp"
#include "commands/cache.hpp"
#include "commands/command.hpp"
#include "commands/doctor.hpp"
#include "commands/hosts.hpp"
#include "commands/logs.hpp"
#include "commands/pack.hpp"
#include "commands/run.hpp"
#include "commands/stage.hpp"
#include "commands/stage_out.hpp"
#include "commands/topology.hpp"
#include "commands/trace.hpp"

int main(int argc, char** argv) {
  using namespace ddpnode;
  command::Program program;
  program.argc = argc;
  program.argv = argv;
  program.app.name("ddpnode");
  program.app.description("Gets a training job's data to every node, starts the job, and gets its results back.");
  program.app.set_version_flag("--version", "ddpnode " DDPNODE_VERSION);
  program.app.require_subcommand(1);
  command::add_stage(program);
  command::add_stage_out(program);
  command::add_pack(program);
  command::add_cache(program);
  command::add_topology(program);
  command::add_run(program);
  command::add_hosts(program);
  command::add_doctor(program);
  command::add_logs(program);

  try {
    const command::TraceWithoutJob trace;
    command::parse(program);
    return program.chosen();
  } catch (const CLI::ParseError& error) {
    return program.app.exit(error) == 0 ? 0 : 2;
  } catch (const std::exception& error) {
    const std::string host = detail::host_name() + ": ";
    std::string_view message = error.what();
    if (message.starts_with(host)) message.remove_prefix(host.size());
    detail::write_to_stderr(detail::concat("ddpnode on ", host, "error: ", detail::printable(message), '\n'));
    return 1;
  }
}
