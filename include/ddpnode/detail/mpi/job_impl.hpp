// The bodies of job.hpp.
#pragma once

#include <ddpnode/detail/mpi/call.hpp>
#include <ddpnode/detail/mpi/launch_check.hpp>
#include <ddpnode/detail/mpi/lifetime.hpp>
#include <ddpnode/job.hpp>

namespace ddpnode {
namespace detail {

/// The option if it is set, else DDPNODE_MPI_THREAD_LEVEL, else the highest. The library has threads of its own, so
/// it cannot promise MPI_THREAD_SINGLE.
inline int thread_level_to_request(std::optional<int> option, const Environment& env) {
  if (option) {
    if (*option > MPI_THREAD_SINGLE && *option <= MPI_THREAD_MULTIPLE) return *option;
    fail("mpi_thread_level must be MPI_THREAD_MULTIPLE, MPI_THREAD_SERIALIZED or MPI_THREAD_FUNNELED, not ", *option);
  }
  return parse_variable(env, "DDPNODE_MPI_THREAD_LEVEL", [](const std::string& value) -> int {
    const std::string name = lower_case(value);
    if (name.empty() || matches_any(name, "multiple mpi_thread_multiple")) return MPI_THREAD_MULTIPLE;
    if (matches_any(name, "serialized serialised mpi_thread_serialized")) return MPI_THREAD_SERIALIZED;
    if (matches_any(name, "funneled funnelled mpi_thread_funneled")) return MPI_THREAD_FUNNELED;
    fail("it must be multiple, serialized or funneled, which is the lowest for a program with threads");
  });
}

inline void start_mpi(const JobOptions& options) {
  const Seconds timeout = stall_timeout_or_default(options.stall_timeout);
  const int thread_level = thread_level_to_request(options.mpi_thread_level, current_environment());
  int ended = 0;
  MPI_Finalized(&ended);
  if (ended != 0) fail("MPI has ended and cannot start twice: keep one Job for the whole program");
  const LaunchCheck launch;
  const BlockingCallWatch watch(
      "in MPI_Init for the other ranks: check that the launcher started all of them, and that the hosts can "
      "reach each other",
      timeout, true);
  int provided = 0;
  check_mpi(MPI_Init_thread(nullptr, nullptr, thread_level, &provided), "MPI_Init_thread");
  launch.confirm();
}

inline LogSink log_of_rank(int rank, const JobOptions& options) {
  LogSink log(rank);
  if (options.log_level) log.set_level(*options.log_level);
  const fs::path folder =
      options.log_directory.empty() ? fs::path(lookup_path("DDPNODE_LOG_DIR").value_or("")) : options.log_directory;
  if (!folder.empty()) log.copy_to(folder / concat("rank-", rank, ".log"));
  return log;
}

}  // namespace detail

struct Job::State {
  State(MPI_Comm comm, const JobOptions& options, bool owns_mpi) {
    using namespace detail;
    const Seconds timeout = stall_timeout_or_default(options.stall_timeout);
    const BlockingCallWatch watch("for the other ranks to construct their ddpnode::Job", timeout, owns_mpi);
    context = std::make_shared<Context>(comm, timeout, owns_mpi, [&](int rank) { return log_of_rank(rank, options); });
    context->scratch_option = options.scratch;
    start_timeline(*context);
    finalize_hook.emplace(*context);
    if (owns_mpi) terminate_handler.emplace(*context);
  }

  std::shared_ptr<detail::Context> context;
  std::optional<detail::FinalizeHook> finalize_hook;
  std::optional<detail::TerminateHandler> terminate_handler;
};

DDPNODE_INLINE Job::Job(int /*argc*/, const char* const* /*argv*/, const JobOptions& options) {
  const bool owns_mpi = !detail::mpi_is_running();
  if (owns_mpi) detail::start_mpi(options);
  state_ = std::make_unique<State>(MPI_COMM_WORLD, options, owns_mpi);
  if (owns_mpi) detail::rank_in_own_job = topology().rank();
  if (!owns_mpi || !topology().is_global_master()) return;
  if (const auto warning = detail::split_host_warning(topology())) log().warning(*warning);
}

DDPNODE_INLINE Job::Job(MPI_Comm comm, const JobOptions& options) {
  if (!detail::mpi_is_running()) detail::fail("Job(MPI_Comm) needs MPI: call MPI_Init, or use Job(argc, argv)");
  if (comm == MPI_COMM_NULL) detail::fail("Job(MPI_Comm) was given MPI_COMM_NULL");
  state_ = std::make_unique<State>(comm, options, false);
}

DDPNODE_INLINE Job::~Job() {
  detail::end_job(context());
  const bool owns_mpi = context().owns_mpi;
  const Seconds timeout = context().stall_timeout;
  if (context().broken) detail::keep_forever(state_->context);  // it holds the heartbeats' buffers
  state_.reset();
  if (!owns_mpi) return;
  detail::finalize_mpi(timeout);
  detail::flush_output(timeout);
}

DDPNODE_INLINE detail::Context& Job::context() const { return *state_->context; }
DDPNODE_INLINE const Topology& Job::topology() const { return context().topology; }

DDPNODE_INLINE Log Job::log() const {
  const detail::LogSink& sink = context().log;
  return {sink.level(), [sink](LogLevel level, std::string_view message) { sink.write(level, message); }};
}

DDPNODE_INLINE MPI_Comm Job::comm() const { return context().world.get(); }
DDPNODE_INLINE MPI_Comm Job::node_comm() const { return context().node.get(); }
DDPNODE_INLINE MPI_Comm Job::master_comm() const { return context().masters.get(); }

DDPNODE_INLINE void Job::barrier(detail::CallSite site) const { detail::MpiCall(context(), "barrier", site).agree(); }
DDPNODE_INLINE void Job::node_barrier() const { detail::MpiCall(context(), "node_barrier").node().agree(); }
DDPNODE_INLINE void Job::master_barrier() const {
  if (context().masters) detail::MpiCall(context(), "master_barrier").masters().agree();
}

}  // namespace ddpnode
