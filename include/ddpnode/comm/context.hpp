// The state behind a Job, which all parts of the library share.
#pragma once

#include <unistd.h>

#include <any>
#include <atomic>
#include <cstdio>
#include <ddpnode/base/log_sink.hpp>
#include <ddpnode/base/stall.hpp>
#include <ddpnode/base/thread.hpp>
#include <ddpnode/comm/comm.hpp>
#include <ddpnode/comm/monitor.hpp>
#include <ddpnode/topology.hpp>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace ddpnode {

struct JobOptions {
  /// How long a call may go without progress. Default: DDPNODE_STALL_TIMEOUT, else ten minutes.
  std::optional<Seconds> stall_timeout{};
  /// The node-local folder to work under. Default: DDPNODE_SCRATCH, else the best one found on each node.
  std::filesystem::path scratch{};
  /// Default: DDPNODE_LOG_LEVEL, else info.
  std::optional<LogLevel> log_level{};
  /// A folder that also gets each rank's records, as rank-<rank>.log. Default: DDPNODE_LOG_DIR, else none.
  std::filesystem::path log_directory{};
};

namespace detail {

/// Writes what the program has printed and the C library still holds. That hangs where the file system does.
inline std::future<void> flush_in_background() {
  return run_detached([] { static_cast<void>(std::fflush(nullptr)); });
}

/// Ends every process of the job, even if MPI_Abort itself hangs.
[[noreturn]] inline void abort_job(const LogSink& log, int exit_code) {
  std::thread([exit_code] {
    std::this_thread::sleep_for(Seconds(10));
    ::_exit(exit_code);
  }).detach();
  log.finish(Seconds(1));
  is_ready(flush_in_background(), Seconds(1));
  StandardError::instance().flush(Seconds(2));
  std::this_thread::sleep_for(Seconds(0.2));  // launchers drop output that they have not forwarded yet
  if (mpi_is_running()) MPI_Abort(MPI_COMM_WORLD, exit_code);
  ::_exit(exit_code);
}

inline Topology discover_topology(const Comm& world, const Comm& node) {
  struct Record {
    int master;
    std::array<char, 256> host;
  };
  Record own{node.rank_in(world, 0), {}};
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

inline bool mpi_allows_threads() {
  int level = MPI_THREAD_SINGLE;
  check_mpi(MPI_Query_thread(&level), "MPI_Query_thread");
  return level == MPI_THREAD_MULTIPLE;
}

struct Context {
  /// Collective. `owner` says whether this job started MPI, and so may abort it.
  Context(MPI_Comm comm, JobOptions job_options, bool owner)
      : options(std::move(job_options)),
        owns_mpi(owner),
        world(Comm::duplicate(comm)),
        node(world.split_by_node()),
        masters(world.split(node.rank() == 0 ? 0 : -1)),
        topology(discover_topology(world, node)),
        log(world.rank()),
        monitor(Comm::duplicate(world.get())) {
    if (options.log_level) log.set_level(*options.log_level);
    const fs::path folder =
        options.log_directory.empty() ? fs::path(lookup("DDPNODE_LOG_DIR").value_or("")) : options.log_directory;
    if (!folder.empty()) log.copy_to(folder / concat("rank-", world.rank(), ".log"));
    if (threads_may_call_mpi && world.size() > 1) heartbeat.emplace(monitor.interval() / 2, [this] { beat(); });
  }

  /// For a fault that the ranks cannot agree on, as when one is silent. Aborts the job if it owns MPI. Else it
  /// throws, and so do all later calls.
  [[noreturn]] void give_up(const std::string& reason) {
    if (owns_mpi) {
      log.write(LogLevel::error, reason + ". Ending the job");
      abort_job(log, 1);
    }
    broken = true;
    throw Error(reason);
  }

  JobOptions options;
  Seconds stall_timeout = stall_timeout_or_default(options.stall_timeout);
  bool owns_mpi;
  bool threads_may_call_mpi = mpi_allows_threads();
  Comm world;
  Comm node;
  Comm masters;  ///< empty on other ranks
  Topology topology;
  std::string id = shared_random_token(world);  ///< the same on all ranks, and in no other job
  LogSink log;
  Monitor monitor;
  std::atomic<bool> broken{false};
  bool ended = false;

  /// What other layers keep for the job's lifetime, by name.
  std::map<std::string, std::any> state;
  /// Run when the job ends, newest first, after all ranks have met. Not collective.
  std::vector<std::function<void()>> at_end;

  std::optional<Ticker> heartbeat;

 private:
  void beat() noexcept {
    try {
      monitor.pump();
    } catch (const std::exception& error) {
      log.write(LogLevel::debug, concat("a heartbeat failed: ", error.what()));  // peers will name this rank
    }
  }
};

}  // namespace detail
}  // namespace ddpnode
