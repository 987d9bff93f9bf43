// What one look at all threads of a rank tells about it.
#pragma once

#include <ddpnode/detail/report/keeper_pipe.hpp>
#include <map>

#include "blocked_call.hpp"
#include "health.hpp"
#include "process_tree.hpp"

namespace ddpnode::detail {

class RankCensus {
 public:
  /// `status` is the thread's file of that name. The keeper's own threads count only when they are `blocked` on a file.
  void add(const ThreadId& id, const std::string& status, bool blocked) {
    if (blocked) state_ = std::max(state_, RankState::blocked);
    if (id.process == ::getpid()) return;
    const std::string name = status_field(status, "Name");
    const std::string state = status_field(status, "State");
    ++threads_[id.process];
    if (state.starts_with('t')) state_ = RankState::traced;
    if (state.starts_with('T')) {
      state_ = std::max(state_, RankState::stopped);
      stopped_ = id.process;
    }
    if (name == "pt_gloo_runloop" && state.starts_with('S') && awaits_peers(id))
      add_wait(concat(id.thread, ' ', status_field(status, "voluntary_ctxt_switches")));
    // Heartbeats go on whatever the program does.
    if (name != heartbeat_thread_name && !name.starts_with("pt_tcpstore"))
      traffic_ += read_if_possible(id.folder() / "io");
  }

  /// The rank waits for others. `wait` is the same for as long as it is in one wait.
  void add_wait(const std::string& wait) {
    state_ = std::max(state_, RankState::waiting);
    waits_ += wait;
  }

  [[nodiscard]] RankState state() const { return state_; }

  /// Differs from that of the last look if the rank has got something done.
  [[nodiscard]] std::uint64_t mark() const { return text_hash(waits_.empty() ? traffic_ : waits_); }

  /// One that is stopped, or else the one with the most threads: a wrapper script has few.
  [[nodiscard]] pid_t main_process() const {
    if (stopped_ != 0 || threads_.empty()) return stopped_;
    return std::ranges::max_element(threads_, {}, [](const auto& one) { return std::pair(one.second, one.first); })
        ->first;
  }

 private:
  /// One of Gloo's workers waits for its peers with a time-out, and for work without one.
  static bool awaits_peers(const ThreadId& id) {
    const Words call = split_words(read_if_possible(id.folder() / "syscall"));
    return call.size() > 4 && call[0] == concat(SYS_futex) && call[4] != "0x0";
  }

  RankState state_ = RankState::running;
  std::string traffic_;
  std::string waits_;
  std::map<pid_t, int> threads_;
  pid_t stopped_ = 0;
};

}  // namespace ddpnode::detail
