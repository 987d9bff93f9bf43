// For a failure that nobody can catch, as in a destructor or an exit handler.
#pragma once

#include <unistd.h>

#include <atomic>
#include <cstdlib>

namespace ddpnode::detail {

/// If this process goes on to exit with 0, it exits with 1 instead. Any other code stays, and so does that of a forked
/// child. Log the reason first. Thread-safe, and may be called during the exit itself.
inline void forbid_exit_code_0() noexcept {
  static std::atomic<pid_t> failed{0};
  if (failed.exchange(::getpid()) != 0) return;
  // glibc lets an exit handler call exit(). The remaining handlers still run, so files lose nothing that is buffered.
  const auto replace_0 = [](int code, void*) {
    if (code == 0 && failed == ::getpid()) std::exit(1);
  };
  ::on_exit(replace_0, nullptr);
}

}  // namespace ddpnode::detail
