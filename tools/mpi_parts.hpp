// The command is two programs with the same subcommands. Only ddpnode-mpi has mpi_parts.cpp, and so links MPI.
#pragma once

#include <ddpnode/detail/launch/hand_over.hpp>
#include <ddpnode/topology.hpp>

#include "print.hpp"
#include "stage/request.hpp"

namespace ddpnode::command {

/// All that the subcommands do with MPI.
struct MpiParts {
  virtual ~MpiParts() = default;
  virtual MpiLibrary library() = 0;
  virtual void with_topology(const std::function<void(const Topology&)>& use) = 0;
  /// As stage_everywhere(). Returns the exit code, as doctor() does.
  virtual int stage(const std::vector<StageRequest>& requests, const WithTree& claim, const WithTree& report) = 0;
  virtual int doctor(const std::string& shared_folder, Seconds timeout) = 0;

  static inline MpiParts* linked = nullptr;  ///< set before main() in ddpnode-mpi
  static inline int argc = 0;
  static inline char** argv = nullptr;
};

/// InfiniBand, RoCE and EFA; Slingshot; Omni-Path; Aries.
inline bool has_fast_network() {
  constexpr std::array devices{"/dev/infiniband", "/sys/class/cxi", "/dev/hfi1_0", "/dev/kgni0"};
  return std::ranges::any_of(devices, [](const char* device) { return ::access(device, F_OK) == 0; });
}

/// UCX, which many MPIs link, hooks the memory calls as soon as it is loaded, and that waits 0.4 s. The hooks serve
/// only MPI over a fast network. "no" turns them off.
inline constexpr const char* ucx_hooks_variable = "UCX_MEM_EVENTS";

/// Beside this program, to which links have been followed. Else on PATH: the Python package's ddpnode comes without
/// it, and may hide one that has it.
inline std::optional<std::string> find_mpi_program() {
  Words folders{fs::path(own_program()).parent_path()};
  add_words(folders, search_path(current_environment()));
  return find_program("ddpnode-mpi", folders);
}

/// In ddpnode this does not return: the process becomes ddpnode-mpi, which parses the same arguments and comes here
/// again. That starts no program of the user's, so the environment may be changed for it.
inline MpiParts& with_mpi() {
  if (MpiParts::linked != nullptr) return *MpiParts::linked;
  if (!has_fast_network() && !has_any(current_environment(), "UCX_MEM_*")) ::setenv(ucx_hooks_variable, "no", 1);
  const auto path = find_mpi_program();
  if (!path) {
    fail("this needs MPI, and so ddpnode-mpi, which is neither beside ", own_program(), " nor on PATH. A build with ",
         "CMake has it, and the Python package does not. `ddpnode stage --alone` and Python's ddpnode.stage() need "
         "none");
  }
  ::execv(path->c_str(), MpiParts::argv);
  fail_errno("cannot start ", *path);
}

}  // namespace ddpnode::command
