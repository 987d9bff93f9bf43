#pragma once

#include <ddpnode/base/log_sink.hpp>
#include <ddpnode/base/text.hpp>
#include <utility>

namespace ddpnode {

/// A rank's log, from `job.log()`. Each record is one line and one unbuffered write to stderr:
///
///     2026-01-31T09:30:00.123456Z node1 rank 3 info: ready
///
/// The calls join their arguments (strings, paths, numbers). They are thread-safe and not collective.
class Log {
 public:
  explicit Log(detail::LogSink sink) : sink_(std::move(sink)) {}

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
    if (enabled(level)) sink_.write(level, detail::concat(parts...));
  }

  [[nodiscard]] bool enabled(LogLevel level) const { return sink_.enabled(level); }

 private:
  detail::LogSink sink_;
};

}  // namespace ddpnode
