// Catches a wrong launch around MPI_Init, before N processes train as N jobs.
#pragma once

#include <mpi.h>

#include <ddpnode/detail/base/url.hpp>
#include <ddpnode/detail/launch/hand_over.hpp>
#include <ddpnode/detail/launch/mistakes.hpp>
#include <ddpnode/detail/launch/slurm_fence.hpp>
#include <ddpnode/detail/mpi/lifetime.hpp>
#include <ddpnode/topology.hpp>
#include <map>
#include <string>

namespace ddpnode::detail {

/// Also works before MPI_Init.
inline MpiLibrary own_mpi_library() {
  std::string version(MPI_MAX_LIBRARY_VERSION_STRING + 1, '\0');
  int length = 0;
  MPI_Get_library_version(version.data(), &length);
  MpiLibrary mpi = identify_mpi(version.c_str());  // NOLINT(readability-redundant-string-cstr): cuts at the first zero
  mpi.links_pmix = !loaded_library("libpmix.so*").empty();
  mpi.file = loaded_library("libmpi.so* libmpich.so* libmpi_ibm.so*");
  return mpi;
}

/// The warning for a host whose ranks MPI puts on several nodes, if there is one.
inline std::optional<std::string> split_host_warning(const Topology& topology) {
  std::map<std::string, int> nodes;
  for (const Place& place : topology.places()) nodes[place.hostname] += place.is_node_master() ? 1 : 0;
  for (const auto& [host, count] : nodes) {
    if (count == 1) continue;
    return concat(
        "MPI splits the host ", host, " into ", count, " nodes, so it has ", count,
        " node masters, and ranks with the same local rank choose the same GPU. Check for MPIR_CVAR_NOLOCAL or "
        "MPIR_CVAR_NUM_CLIQUES, srun --mpi=pmi2 with --distribution=arbitrary, a container per rank, or Open MPI 4.1.5 "
        "with PMIx 4.2.3");
  }
  return std::nullopt;
}

class LaunchCheck {
 public:
  /// Before MPI_Init. Throws on a wrong launch. Under bare blaunch it does not return.
  [[gnu::cold]] LaunchCheck() {
    keep_records_whole(start_);
    const std::string setting = lower_case(lookup(env_, "DDPNODE_LAUNCH_CHECK").value_or("on"));
    if (!matches_any(setting, "on 1 off 0")) fail("DDPNODE_LAUNCH_CHECK is '", setting, "'; use on or off");
    enabled_ = matches_any(setting, "on 1");
    if (!enabled_) return;
    if (start_.launcher == Launcher::blaunch) hand_over(start_, mpi_, env_);
    if (launch_cannot_work(env_, mpi_)) refuse();
    // Only some builds of Open MPI 4 speak PMI-2. The others abort inside MPI_Init.
    if (mpi_.is_open_mpi() && mpi_.major < 5 && start_.name == "srun --mpi=pmi2" && start_.index == 0) {
      LogSink().write(LogLevel::warning,
                      concat(mpi_.name, " may not start under ", start_.name, ". If it fails, use `ddpnode run -- ",
                             command(), "` or `srun --mpi=pmix ", command(), '`'));
    }
    if (const auto warning = forgotten_launcher_warning(env_, command(), OnEach::task)) {
      LogSink().write(LogLevel::warning, *warning);
    }
  }

  /// After MPI_Init, and before any message. If MPI has left one of several processes alone, ends MPI and throws.
  [[gnu::cold]] void confirm() const {
    int size = 0;
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (size > 1 && start_.launcher == Launcher::srun && needs_ring_fence(mpi_, env_)) meet_through_pmix();
    if (!enabled_ || size > 1 || start_.count <= 1) return;
    MPI_Finalize();
    refuse();
  }

 private:
  struct WrongLaunch : Error {
    using Error::Error;
  };

  static std::string command() { return shown_line(own_command()); }

  /// If nobody catches the error, the process logs it and exits with 1 rather than dump core.
  [[noreturn]] void refuse() const {
    on_uncaught<WrongLaunch>([](const WrongLaunch& error) {
      LogSink().write(LogLevel::error, error.what());
      flush_and_exit(1);
    });
    throw WrongLaunch(wrong_launch_message(env_, mpi_, command()));
  }

  Environment env_ = current_environment();
  MpiLibrary mpi_ = own_mpi_library();
  LauncherFacts start_ = read_launcher(env_);
  bool enabled_ = true;
};

}  // namespace ddpnode::detail
