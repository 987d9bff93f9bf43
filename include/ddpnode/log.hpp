#pragma once

#include <cstdint>
#include <ddpnode/detail/base/compiler.hpp>
#include <ddpnode/detail/base/text.hpp>
#include <functional>
#include <string_view>
#include <utility>

namespace ddpnode {

enum class LogLevel : std::uint8_t { debug, info, warning, error };

/// Takes a call's log records in place of stderr. It is called from any thread, but from one at a time, and never after
/// that call has ended. If it throws, the record goes to stderr.
using LogCallback = std::function<void(LogLevel level, std::string_view message)>;

/// A rank's log, from `job.log()`. Each record is one line and one unbuffered write to stderr:
///
///     2026-01-31T09:30:00.123456Z node1 rank 3 info: ready
///
/// The calls join their arguments (strings, paths, numbers). They are thread-safe and not collective.
class Log {
 public:
  /// For the library's own use.
  Log(LogLevel least, LogCallback sink) : least_(least), sink_(std::move(sink)) {}

  template <class... Parts>
  void debug(const Parts&... parts) const {
    write(LogLevel::debug, parts...);
  }
  template <class... Parts>
  void info(const Parts&... parts) const {
    write(LogLevel::info, parts...);
  }
  template <class... Parts>
  void warning(const Parts&... parts) const {
    write(LogLevel::warning, parts...);
  }
  template <class... Parts>
  void error(const Parts&... parts) const {
    write(LogLevel::error, parts...);
  }

  template <class... Parts>
  void write(LogLevel level, const Parts&... parts) const {
    if (enabled(level)) sink_(level, detail::concat(parts...));
  }

  [[nodiscard]] bool enabled(LogLevel level) const { return level >= least_; }

 private:
  LogLevel least_;
  LogCallback sink_;
};

}  // namespace ddpnode
