// Under `ddpnode run`, a rank can tell its keeper what /proc does not show: that it waits for another rank, and where
// its Python code is.
#pragma once

#include <ddpnode/detail/base/file.hpp>
#include <ddpnode/detail/base/system.hpp>
#include <ddpnode/detail/base/words.hpp>

namespace ddpnode::detail {

/// "/proc/PID/fd/N pipe:[INODE]". A descriptor would not get through a wrapper that closes all.
inline constexpr const char* keeper_pipe_variable = "DDPNODE_RUN_PIPE";
/// A line of this and a number that tells one wait from the next. It is repeated at least once a second.
inline constexpr std::string_view waiting_note = "waiting ";
/// A real-time signal, on which a Python process writes its stack to the pipe.
inline constexpr int stack_signal = 59;
/// The name of a thread whose reads and writes are no progress of the program.
inline constexpr const char* heartbeat_thread_name = "ddpnode-beat";

/// A descriptor that is never closed, and whose writes neither block nor raise SIGPIPE. Without a keeper, -1.
inline int keeper_pipe() {
  static const int descriptor = [] {
    const Words words = split_words(lookup(keeper_pipe_variable).value_or(""));
    std::error_code gone;
    if (words.size() != 2 || fs::read_symlink(words[0], gone) != words[1]) return -1;
    return ::open(words[0].c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC);
  }();
  return descriptor;
}

inline void tell_keeper_of_wait(Clock::time_point began) {
  const std::string line = concat(waiting_note, began.time_since_epoch().count(), '\n');
  static_cast<void>(!::write(keeper_pipe(), line.data(), line.size()));
}

}  // namespace ddpnode::detail
