// What this process knows about itself: time, host, environment, cores.
#pragma once

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <ddpnode/base/text.hpp>
#include <functional>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <vector>

namespace ddpnode {

/// A span of time. Any std::chrono duration converts to it.
using Seconds = std::chrono::duration<double>;

namespace detail {

using Clock = std::chrono::steady_clock;

inline Seconds since(Clock::time_point start) { return Clock::now() - start; }

/// The time of day, for what outlasts this process. Durations come from Clock.
inline std::chrono::nanoseconds since_epoch() { return std::chrono::system_clock::now().time_since_epoch(); }

inline std::int64_t microseconds_since_epoch() { return since_epoch() / std::chrono::microseconds(1); }

inline std::string host_name() {
  std::array<char, 256> name{};
  return ::gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "unknown";
}

/// Environment variables as a plain value, so that decisions can be tested without setting any.
using Environment = std::map<std::string, std::string, std::less<>>;

inline Environment current_environment() {
  Environment variables;
  for (char* const* entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const auto equals = text.find('=');
    if (equals != std::string_view::npos) variables.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return variables;
}

/// The variable's value. An empty one counts as unset.
inline std::optional<std::string> lookup(const Environment& variables, std::string_view name) {
  const auto found = variables.find(name);
  if (found == variables.end() || found->second.empty()) return std::nullopt;
  return found->second;
}

inline std::optional<std::string> lookup(std::string_view name) { return lookup(current_environment(), name); }

/// The variable's value, if it is a whole number.
inline std::optional<std::int64_t> lookup_number(const Environment& env, std::string_view name) {
  return parse_number<std::int64_t>(lookup(env, name).value_or(""));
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

}  // namespace detail
}  // namespace ddpnode
