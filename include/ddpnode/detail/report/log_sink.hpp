// Log records: one line and one write each.
#pragma once

#include <unistd.h>

#include <array>
#include <climits>
#include <ctime>
#include <ddpnode/detail/base/fail.hpp>
#include <ddpnode/detail/base/system.hpp>
#include <ddpnode/detail/report/line_file.hpp>
#include <ddpnode/detail/report/standard_error.hpp>
#include <ddpnode/log.hpp>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

namespace ddpnode::detail {

inline constexpr std::array<std::string_view, 4> log_level_names{"debug", "info", "warning", "error"};

inline LogLevel log_level_from_environment() {
  const std::string name = lower_case(lookup("DDPNODE_LOG_LEVEL").value_or("info"));
  for (std::size_t level = 0; level < log_level_names.size(); ++level) {
    if (name == log_level_names[level]) return static_cast<LogLevel>(level);
  }
  fail("DDPNODE_LOG_LEVEL is '", name, "'; use debug, info, warning or error");
}

/// "2026-01-31T09:30:00.123456Z": UTC and of fixed width, so that sorting lines sorts them by time.
inline std::string timestamp(std::chrono::system_clock::time_point time) {
  const auto micros = std::chrono::duration_cast<std::chrono::microseconds>(time.time_since_epoch()).count();
  const std::time_t seconds = micros / 1'000'000;
  std::tm parts{};
  ::gmtime_r(&seconds, &parts);
  std::array<char, 32> text{};
  const std::size_t length = std::strftime(text.data(), text.size(), "%Y-%m-%dT%H:%M:%S", &parts);
  return concat(std::string_view(text.data(), length), '.', concat(1'000'000 + micros % 1'000'000).substr(1), 'Z');
}

/// Where one process's records go. Thread-safe, and never held up by a file system.
/// Copies share the file, so a detached thread can own one.
class LogSink {
 public:
  /// Without a rank, for a process outside any job, records carry the process id.
  explicit LogSink(std::optional<int> rank = std::nullopt)
      : origin_(concat(' ', printable(host_), rank ? concat(" rank ", *rank) : concat(" pid ", ::getpid()), ' ')) {}

  void set_level(LogLevel level) { level_ = level; }
  void copy_to(const fs::path& file) { file_ = std::make_shared<LineFile>(file); }

  [[nodiscard]] LogLevel level() const { return level_; }
  [[nodiscard]] bool has_callback() const { return listener_ != nullptr; }
  [[nodiscard]] bool enabled(LogLevel level) const { return level >= level_; }
  [[nodiscard]] const std::string& host() const { return host_; }

  /// A pipe keeps only PIPE_BUF bytes together, so a longer message becomes several whole records.
  void write(LogLevel level, std::string_view message) const {
    if (!enabled(level)) return;
    const bool taken = listener_ && listener_->take(level, message);
    const std::string head = concat(timestamp(std::chrono::system_clock::now()), origin_,
                                    log_level_names[static_cast<std::size_t>(level)], ": ");
    const std::string text = printable(message);
    std::string_view rest = text;
    do {
      const std::string_view part = cut_to(rest, PIPE_BUF - head.size() - 1);
      std::string record = concat(head, part, '\n');
      if (file_) file_->append(record);
      if (!taken) write_to_stderr(std::move(record));
      rest.remove_prefix(part.size());
    } while (!rest.empty());
  }

  /// Ends the copy to a file, and says so if that lacks records. Later records reach stderr only.
  void finish(Seconds timeout) const {
    if (const auto problem = file_ ? file_->finish(timeout) : std::nullopt) write(LogLevel::warning, *problem);
  }

 private:
  friend class CallLog;

  struct Listener {
    std::mutex mutex;
    LogCallback callback;

    bool take(LogLevel level, std::string_view message) {
      const std::scoped_lock lock(mutex);
      return callback && !failure_of([&] { callback(level, message); });
    }
  };

  std::string host_ = host_name();
  std::string origin_;
  LogLevel level_ = log_level_from_environment();
  std::shared_ptr<LineFile> file_;
  std::shared_ptr<Listener> listener_;
};

/// The log of one call that was given a callback, which may be empty. Abandoned threads can outlive the call and all
/// that the callback refers to, so once this is destroyed, its copies write to stderr again.
class CallLog : public LogSink {
 public:
  CallLog(LogSink log, const LogCallback& callback) : LogSink(std::move(log)) {
    if (!callback) return;
    listener_ = std::make_shared<Listener>();
    listener_->callback = callback;
  }
  CallLog(const CallLog&) = delete;
  CallLog& operator=(const CallLog&) = delete;
  ~CallLog() {
    if (!listener_) return;
    const std::scoped_lock lock(listener_->mutex);
    listener_->callback = nullptr;
  }
};

}  // namespace ddpnode::detail
