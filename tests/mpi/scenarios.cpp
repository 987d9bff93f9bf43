// Whole programs that go wrong, or own MPI, for job_faults.sh.     job_scenarios NAME
#include <csignal>
#include <ddpnode/detail/mpi/context.hpp>
#include <ddpnode/once.hpp>
#include <stdexcept>
#include <string>
#include <support/say.hpp>
#include <thread>

namespace {

using test::say;

/// Two jobs side by side, the even and the odd ranks, which outlive MPI_Finalize.
int guest(int argc, char** argv, bool one_goes_silent) {
  int provided = 0;
  int rank = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
  const ddpnode::Job job(half);
  try {
    if (one_goes_silent && rank == 2) std::this_thread::sleep_for(ddpnode::Seconds(600));
    const int master = ddpnode::once_per_node(job, [&] { return rank; });
    say(ddpnode::detail::concat(rank, " has master ", master, " of ", job.topology().local_size()));
  } catch (const ddpnode::Error& error) {
    say(std::string("caught: ") + error.what());
    ddpnode::detail::abort_job(ddpnode::detail::LogSink(), 9);  // after a bare MPI_Abort, mpiexec can hang
  }
  if (one_goes_silent) std::this_thread::sleep_for(ddpnode::Seconds(600));  // the other job works on
  MPI_Comm_free(&half);
  return MPI_Finalize();
}

}  // namespace

int main(int argc, char** argv) {
  const std::string name = argv[1];
  if (name.starts_with("guest")) return guest(argc, argv, name == "guest-silent");

  ddpnode::JobOptions options;
  if (name == "level-serialized") options.mpi_thread_level = MPI_THREAD_SERIALIZED;
  const ddpnode::Job job(argc, argv, options);
  if (name.starts_with("level")) {
    int level = 0;
    MPI_Query_thread(&level);
    say(level == MPI_THREAD_MULTIPLE ? "multiple" : level == MPI_THREAD_SERIALIZED ? "serialized" : "lower");
  }
  const int rank = job.topology().rank();
  const bool last = rank == job.topology().size() - 1;
  if (name == "throw" && last) throw std::runtime_error("bad batch");
  if (name == "throw-once") ddpnode::once_per_node(job, [] { throw std::runtime_error("no labels"); });
  if (name == "return" && last) return 0;
  if ((name == "freeze" && last) || (name == "freeze-first" && rank == 0)) static_cast<void>(std::raise(SIGSTOP));
  if (name == "slow" && last) std::this_thread::sleep_for(ddpnode::Seconds(6));
  if (name == "deadlock" && rank == 0) job.master_barrier();
  job.barrier();
  say("passed");
}
