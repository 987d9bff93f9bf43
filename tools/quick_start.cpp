#include "quick_start.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>
#include <utility>

namespace {

/// InfiniBand, RoCE and EFA; Slingshot; Omni-Path; Aries.
bool has_fast_network() {
  constexpr std::array devices{"/dev/infiniband", "/sys/class/cxi", "/dev/hfi1_0", "/dev/kgni0"};
  return std::ranges::any_of(devices, [](const char* device) { return ::access(device, F_OK) == 0; });
}

char** find_variable(char** environment, std::string_view prefix) {
  while (*environment != nullptr && !std::string_view(*environment).starts_with(prefix)) ++environment;
  return *environment != nullptr ? environment : nullptr;
}

char* path = nullptr;

/// UCX, which many MPIs link, hooks the memory calls as soon as it is loaded, and that waits 0.4 s in every process.
/// The hooks serve only MPI over a fast network. For all other runs of the command they are turned off here.
///
/// This has to happen before the libraries' constructors run, when setenv() does not last yet. So the setting
/// borrows the place of PATH in the environment, until just before main(). No child process inherits it.
void turn_hooks_off(int argc, char** argv, char** environment) {
  const std::string_view subcommand = argc > 1 ? argv[1] : "";
  const bool may_start_mpi = subcommand == "topology" || subcommand == "doctor" || find_variable(environment, "PMI");
  if (may_start_mpi && has_fast_network()) return;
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

void ddpnode::command::skip_unused_network_drivers() {
  if (has_fast_network() || std::getenv("OMPI_MCA_btl") || std::getenv("OMPI_MCA_mtl")) return;
  ::setenv("OMPI_MCA_btl", "^ofi,openib,uct,usnic", 1);
  ::setenv("OMPI_MCA_mtl", "^ofi", 1);
}
