// UCX, which many MPIs link, hooks the memory calls as soon as it is loaded, and that waits 0.4 s in every process.
// The hooks serve only MPI over an RDMA network. For all other runs of the command they are turned off here.
//
// This has to happen before the libraries' constructors run, when setenv() does not last yet. So the setting
// borrows the place of PATH in the environment, until just before main(). No child process inherits it.
#include <unistd.h>

#include <string_view>
#include <utility>

namespace {

char* path = nullptr;

char** find_variable(char** environment, std::string_view prefix) {
  while (*environment != nullptr && !std::string_view(*environment).starts_with(prefix)) ++environment;
  return *environment != nullptr ? environment : nullptr;
}

void turn_hooks_off(int argc, char** argv, char** environment) {
  const std::string_view subcommand = argc > 1 ? argv[1] : "";
  const bool may_start_mpi = subcommand == "topology" || subcommand == "doctor" || find_variable(environment, "PMI");
  if (may_start_mpi && ::access("/dev/infiniband", F_OK) == 0) return;
  if (find_variable(environment, "UCX_MEM_") != nullptr) return;
  static char setting[] = "UCX_MEM_EVENTS=no";
  if (char** const place = find_variable(environment, "PATH=")) path = std::exchange(*place, setting);
}

[[gnu::used, gnu::section(".preinit_array")]] void (*const before_libraries)(int, char**, char**) = turn_hooks_off;

/// A library's own setenv() may have moved the environment meanwhile.
[[gnu::constructor]] void give_path_back() {
  if (path == nullptr) return;
  if (char** const place = find_variable(environ, "UCX_MEM_EVENTS=")) *place = path;
}

}  // namespace
