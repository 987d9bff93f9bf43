// What this process knows about itself: time, host, cores.
#pragma once

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <ddpnode/detail/base/text.hpp>
#include <ddpnode/detail/base/variables.hpp>
#include <ddpnode/seconds.hpp>
#include <random>
#include <string>
#include <vector>

namespace ddpnode::detail {

using Clock = std::chrono::steady_clock;

inline Seconds since(Clock::time_point start) { return Clock::now() - start; }

/// The time of day, for what outlasts this process. Durations come from Clock.
inline std::chrono::nanoseconds since_epoch() { return std::chrono::system_clock::now().time_since_epoch(); }

inline std::int64_t microseconds_since_epoch() { return since_epoch() / std::chrono::microseconds(1); }

/// The process's one T. It is never destroyed, since abandoned threads may use it at any time. The child of a fork gets
/// a new one: it has none of the old one's threads, and cannot trust its mutexes.
template <class T>
T& of_this_process() {
  static T* current = [] {
    ::pthread_atfork(nullptr, nullptr, [] { current = new T; });
    return new T;
  }();
  return *current;
}

inline std::string host_name() {
  std::array<char, 256> name{};
  return ::gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "unknown";
}

/// Sixteen random hexadecimal digits, for names that no other process picks.
inline std::string random_token() {
  std::random_device source;
  return hex(std::uint64_t{source()} << 32U | source());
}

/// The cores that the calling thread may run on.
inline std::vector<int> allowed_cores() {
  cpu_set_t set;
  CPU_ZERO(&set);
  if (::sched_getaffinity(0, sizeof set, &set) != 0) return {0};
  std::vector<int> cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &set)) cores.push_back(core);
  }
  return cores;
}

/// Lets the calling thread, and those that it starts, run on `cores`, as far as the scheduler permits.
inline void run_on_cores(const std::vector<int>& cores) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int core : cores) CPU_SET(core, &set);
  ::sched_setaffinity(0, sizeof set, &set);  // if refused, the thread keeps the cores that it has
}

}  // namespace ddpnode::detail
