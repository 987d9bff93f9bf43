#pragma once

#include <mpi.h>

#include <ddpnode/base/error.hpp>
#include <ddpnode/comm/agreement.hpp>
#include <ddpnode/comm/context.hpp>
#include <ddpnode/comm/launch_check.hpp>
#include <ddpnode/comm/lifetime.hpp>
#include <ddpnode/log.hpp>
#include <ddpnode/topology.hpp>
#include <memory>
#include <optional>

namespace ddpnode {

/// The ranks that work together. It must outlive everything that is made from it.
/// Make collective calls from one thread at a time, in the same order on all ranks.
class Job {
 public:
  /// Starts MPI and ends it again when destroyed. Meanwhile an uncaught exception on any rank prints itself and
  /// ends the whole job. If the program has started MPI already, this is Job(MPI_COMM_WORLD). Collective.
  /// Throws if the launcher cannot join the processes into one job. Under bare blaunch it starts the program again
  /// through mpiexec, and exits instead of returning.
  template <class = detail::WhenUsed>
  Job(int argc, char** argv, const JobOptions& options = {}) {
    if (detail::mpi_is_running()) {
      join(MPI_COMM_WORLD, options, false);
      return;
    }
    start_mpi(argc, argv, options);
    join(MPI_COMM_WORLD, options, true);
    terminate_handler_.emplace(*context_);
    if (const auto warning = topology().is_global_master() ? detail::split_host_warning(topology()) : std::nullopt) {
      log().warning(*warning);
    }
  }

  /// Works on duplicates of `comm`, inside a program that owns MPI, at any thread level. It never finalises or
  /// aborts: where the other constructor's job would, it throws. Collective over `comm`.
  explicit Job(MPI_Comm comm, const JobOptions& options = {}) {
    if (!detail::mpi_is_running()) detail::fail("Job(MPI_Comm) needs MPI: call MPI_Init, or use Job(argc, argv)");
    if (comm == MPI_COMM_NULL) detail::fail("Job(MPI_Comm) was given MPI_COMM_NULL");
    join(comm, options, false);
  }

  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  /// Collective: meets the other ranks, under the stall time-out.
  ~Job() {
    detail::end_job(*context_);
    finalize_hook_.reset();
    terminate_handler_.reset();
    const bool owns_mpi = context_->owns_mpi;
    const Seconds timeout = context_->stall_timeout;
    if (context_->broken) static_cast<void>(context_.release());  // MPI may still use the heartbeats' buffers
    context_.reset();
    if (!owns_mpi) return;
    detail::finalize_mpi(timeout);
    detail::flush_output(timeout);
  }

  [[nodiscard]] const Topology& topology() const { return context_->topology; }
  [[nodiscard]] Log log() const { return Log(context_->log); }

  /// Communicators for your own MPI calls: all ranks, this node's, and the node masters (MPI_COMM_NULL on other
  /// ranks). The Job owns them. They return errors instead of aborting.
  [[nodiscard]] MPI_Comm comm() const { return context_->world.get(); }
  [[nodiscard]] MPI_Comm node_comm() const { return context_->node.get(); }
  [[nodiscard]] MPI_Comm master_comm() const { return context_->masters.get(); }

  /// Sleeps until all ranks have called it. Throws CollectiveError if some are in another collective call.
  void barrier() const { meet(context_->world, "barrier"); }
  /// The same among this node's ranks.
  void node_barrier() const { meet(context_->node, "node_barrier"); }
  /// The same among the node masters. Other ranks return at once.
  void master_barrier() const { meet(context_->masters, "master_barrier"); }

  /// For the library's own use.
  [[nodiscard]] detail::Context& context() const { return *context_; }

 private:
  template <class = detail::WhenUsed>
  static void start_mpi(int argc, char** argv, const JobOptions& options) {
    int ended = 0;
    MPI_Finalized(&ended);
    if (ended != 0) detail::fail("MPI has ended and cannot start twice: keep one Job for the whole program");
    const detail::LaunchCheck launch;
    const detail::BlockingCallWatch watch(
        "in MPI_Init for the other ranks: check that the launcher started all of them, and that the hosts can "
        "reach each other",
        detail::stall_timeout_or_default(options.stall_timeout), true);
    int provided = 0;
    detail::check_mpi(MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided), "MPI_Init_thread");
    launch.confirm();
  }

  void join(MPI_Comm comm, const JobOptions& options, bool owns_mpi) {
    const detail::BlockingCallWatch watch("for the other ranks to construct their ddpnode::Job",
                                          detail::stall_timeout_or_default(options.stall_timeout), owns_mpi);
    context_ = std::make_unique<detail::Context>(comm, options, owns_mpi);
    detail::start_timeline(*context_);
    finalize_hook_.emplace(*context_);
  }

  void meet(const detail::Comm& comm, const char* name) const {
    if (comm) detail::agree(detail::Call(*context_, name), comm, name);
  }

  std::unique_ptr<detail::Context> context_;
  std::optional<detail::FinalizeHook> finalize_hook_;
  std::optional<detail::TerminateHandler> terminate_handler_;
};

}  // namespace ddpnode
