// The state behind a Job, which all parts of the library share.
#pragma once

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <ddpnode/detail/base/thread.hpp>
#include <ddpnode/detail/fs/grace.hpp>
#include <ddpnode/detail/fs/watched.hpp>
#include <ddpnode/detail/mpi/control_message.hpp>
#include <ddpnode/detail/mpi/monitor.hpp>
#include <ddpnode/detail/report/keeper_pipe.hpp>
#include <ddpnode/detail/report/log_sink.hpp>
#include <ddpnode/topology.hpp>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace ddpnode::detail {

/// Writes what the program has printed and the C library still holds. That hangs where the file system does.
inline std::future<void> flush_in_background() {
  return run_detached([] { static_cast<void>(std::fflush(nullptr)); });
}

/// Ends every process of the job, even if MPI_Abort itself hangs. Saves that are under way finish first.
[[noreturn]] inline void abort_job(const LogSink& log, int exit_code) {
  Grace::finish_all("ends the job");
  std::thread([exit_code] {
    std::this_thread::sleep_for(Seconds(10));
    ::_exit(exit_code);
  }).detach();
  log.finish(Seconds(1));
  is_ready(flush_in_background(), Seconds(1));
  StandardError::instance().flush(Seconds(2));
  std::this_thread::sleep_for(Seconds(0.2));  // launchers drop output that they have not forwarded yet
  // Open MPI 5's mpiexec can wait for ever after an MPI_Abort. It also ends the job when a rank just exits.
  if (mpi_is_running() && !lookup("PRTE_LAUNCHED")) MPI_Abort(MPI_COMM_WORLD, exit_code);
  ::_exit(exit_code);
}

inline Topology discover_topology(const Comm& world, const Comm& node) {
  struct Record {
    int master;
    std::array<char, 256> host;
  };
  Record own{world.rank(), {}};
  check_mpi(MPI_Bcast(&own.master, 1, MPI_INT, 0, node.get()), "MPI_Bcast");
  host_name().copy(own.host.data(), own.host.size() - 1);
  std::vector<Record> records(static_cast<std::size_t>(world.size()));
  check_mpi(MPI_Allgather(&own, sizeof own, MPI_BYTE, records.data(), sizeof own, MPI_BYTE, world.get()),
            "MPI_Allgather");
  std::vector<Topology::Member> members;
  members.reserve(records.size());
  for (const Record& record : records) members.push_back({record.master, record.host.data()});
  return {world.rank(), members};
}

inline std::string shared_random_token(const Comm& world) {
  std::string token = random_token();
  check_mpi(MPI_Bcast(token.data(), static_cast<int>(token.size()), MPI_CHAR, 0, world.get()), "MPI_Bcast");
  return token;
}

inline int mpi_thread_level() {
  int level = MPI_THREAD_SINGLE;
  check_mpi(MPI_Query_thread(&level), "MPI_Query_thread");
  return level;
}

inline int lowest_thread_level(const Comm& world) {
  int level = mpi_thread_level();
  check_mpi(MPI_Allreduce(MPI_IN_PLACE, &level, 1, MPI_INT, MPI_MIN, world.get()), "MPI_Allreduce");
  return level;
}

class QueuedSteps;
class Reducer;
class TwoLevelReduction;

struct Context : std::enable_shared_from_this<Context> {
  /// Collective. `owner` says whether this job started MPI, and so may abort it.
  Context(MPI_Comm comm, Seconds timeout, bool owner, const std::function<LogSink(int rank)>& log_for)
      : stall_timeout(timeout),
        owns_mpi(owner),
        world(Comm::duplicate(comm)),
        node(world.split_by_node()),
        masters(world.split(node.rank() == 0 ? 0 : -1)),
        topology(discover_topology(world, node)),
        log(log_for(world.rank())),
        monitor(Comm::duplicate(world.get())) {
    if (!threads_may_call_mpi || world.size() == 1) return;
    heartbeat.emplace(monitor.interval() / 2, [this] {
      ::pthread_setname_np(::pthread_self(), heartbeat_thread_name);
      beat();
    });
  }

  /// For a fault that the ranks cannot agree on, as when one is silent. Aborts the job if it owns MPI. Else it
  /// throws, and so do all later calls.
  [[noreturn]] void give_up(const std::string& reason) {
    if (owns_mpi) {
      log.write(LogLevel::error, reason + ". Ending the job");
      abort_job(log, 1);
    }
    break_off(reason);
    throw Error(reason);
  }

  /// Makes all later calls throw. For any thread.
  void break_off(const std::string& reason) {
    std::call_once(breaking_, [&] { breakage = reason; });
    broken = true;
  }

  Seconds stall_timeout;
  fs::path scratch_option;  ///< JobOptions::scratch
  bool owns_mpi;
  /// The only one that may call MPI at all, if there is such a limit.
  std::optional<std::thread::id> only_thread =
      mpi_thread_level() < MPI_THREAD_SERIALIZED ? std::optional(std::this_thread::get_id()) : std::nullopt;
  Comm world;
  Comm node;
  Comm masters;  ///< empty on other ranks
  /// The same on all ranks, since each judges the silence of the others by it.
  bool threads_may_call_mpi = lowest_thread_level(world) == MPI_THREAD_MULTIPLE;
  Topology topology;
  std::string id = shared_random_token(world);  ///< the same on all ranks, and in no other job
  LogSink log;
  Monitor monitor;
  ControlMessageType control_message_type;
  std::int64_t disagreements = 0;  ///< how often all ranks have found themselves in different calls
  /// The calls in which this rank has found that, since the ranks were last known to be in step. See agree().
  std::set<std::string> unpaired_calls;
  std::atomic<bool> broken{false};
  std::string breakage;  ///< why. Read it only once `broken`
  bool ended = false;

  fs::path timeline_file;                               ///< empty unless DDPNODE_TRACE asks for one
  fs::path job_folder;                                  ///< what scratch() gives, once it has been called
  std::shared_ptr<TwoLevelReduction> all_reduce_arena;  ///< made by the first all_reduce()
  int ddp_models = 0;                                   ///< how many have been made, to tell them apart in messages
  std::vector<Reducer*> reducers;          ///< of those that exist, oldest first. Each enters and removes itself
  std::vector<QueuedSteps*> queued_steps;  ///< the same
  struct DdpBuffer {
    std::shared_ptr<void> weak;  ///< a weak reference, which keeps the address from being used again
    bool is_broadcast;
  };
  std::map<const void*, DdpBuffer> ddp_buffers;  ///< those of all models that were ever wrapped, by address
  bool has_named_drift = false;                  ///< an error has said that the ranks' tensors differ
  bool looked_for_idle_gpus = false;
  std::optional<std::size_t> shard_files;  ///< on this node, if the job has staged a shard. Of the newest one

  /// Run once all ranks have met at the end, while there are still heartbeats.
  std::vector<std::function<void()>> before_end;
  /// Run when the job ends, newest first, after all ranks have met. Not collective.
  std::vector<std::function<void()>> at_end;

  std::optional<Ticker> heartbeat;

 private:
  std::once_flag breaking_;

  void beat() noexcept {
    try {
      monitor.pump();
    } catch (const std::exception& error) {
      log.write(LogLevel::debug, concat("a heartbeat failed: ", error.what()));  // peers will name this rank
    }
  }
};

}  // namespace ddpnode::detail
