#pragma once

#include <mpi.h>

#include <ddpnode/detail/base/call_site.hpp>
#include <ddpnode/detail/base/compiler.hpp>
#include <ddpnode/error.hpp>
#include <ddpnode/log.hpp>
#include <ddpnode/seconds.hpp>
#include <ddpnode/topology.hpp>
#include <filesystem>
#include <memory>
#include <optional>

namespace ddpnode {
namespace detail {
struct Context;
}

struct JobOptions {
  /// How long a call may go without progress. Default: DDPNODE_STALL_TIMEOUT, else ten minutes.
  std::optional<Seconds> stall_timeout{};
  /// The node-local folder to work under. Default: DDPNODE_SCRATCH, else the best one found on each node.
  std::filesystem::path scratch{};
  /// Default: DDPNODE_LOG_LEVEL, else info.
  std::optional<LogLevel> log_level{};
  /// A folder that also gets each rank's records, as rank-<rank>.log. Default: DDPNODE_LOG_DIR, else none.
  std::filesystem::path log_directory{};
  /// What Job(argc, argv) asks of MPI: MPI_THREAD_MULTIPLE, _SERIALIZED or _FUNNELED. Default:
  /// DDPNODE_MPI_THREAD_LEVEL, else the first. A lower one keeps a fast network whose driver has no threads, but
  /// nothing is then sent in the background: no heartbeats, gradients or staged data.
  std::optional<int> mpi_thread_level{};
};

/// The ranks that work together. It must outlive everything that is made from it.
/// Make collective calls from one thread at a time, in the same order on all ranks.
class Job {
 public:
  /// Starts MPI and ends it again when destroyed. Meanwhile an uncaught exception on any rank prints itself and
  /// ends the whole job. If the program has started MPI already, this is Job(MPI_COMM_WORLD). Collective.
  /// Throws if the launcher cannot join the processes into one job. Under bare blaunch it starts the program again
  /// through mpiexec, and exits instead of returning.
  Job(int argc, const char* const* argv, const JobOptions& options = {});

  /// Works on duplicates of `comm`, inside a program that owns MPI, at any thread level. It never finalises or
  /// aborts: where the other constructor's job would, it throws. Collective over `comm`.
  explicit Job(MPI_Comm comm, const JobOptions& options = {});

  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  /// Collective: meets the other ranks, under the stall time-out.
  ~Job();

  [[nodiscard]] const Topology& topology() const;
  [[nodiscard]] Log log() const;

  /// Communicators for your own MPI calls: all ranks, this node's, and the node masters (MPI_COMM_NULL on other
  /// ranks). The Job owns them. They return errors instead of aborting.
  [[nodiscard]] MPI_Comm comm() const;
  [[nodiscard]] MPI_Comm node_comm() const;
  [[nodiscard]] MPI_Comm master_comm() const;

  /// Sleeps until all ranks have called it. Throws CollectiveError if some are in another collective call.
  void barrier(detail::CallSite site = detail::CallSite::here()) const;
  /// The same among this node's ranks.
  void node_barrier() const;
  /// The same among the node masters. Other ranks return at once.
  void master_barrier() const;

  /// For the library's own use.
  [[nodiscard]] detail::Context& context() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ddpnode

#ifndef DDPNODE_PRECOMPILED
#include <ddpnode/detail/mpi/job_impl.hpp>
#endif
