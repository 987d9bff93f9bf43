// Log records on their way to Python's logging. A handler may hang on a file system, and needs the GIL, so the threads
// that make records only queue them. A thread of Python's takes them out.
#pragma once

#include <condition_variable>
#include <ddpnode/detail/report/log_sink.hpp>
#include <deque>

namespace ddpnode::detail {

/// Thread-safe.
class Records {
 public:
  using Record = std::pair<LogLevel, std::string>;

  static Records& instance() { return of_this_process<Records>(); }

  static LogCallback callback() {
    return [](LogLevel level, std::string_view message) { instance().add({level, std::string(message)}); };
  }

  /// A log that outlasts any call.
  static const LogSink& log() {
    static const auto* const sink = new CallLog(LogSink(), callback());
    return *sink;
  }

  /// Waits for a record. The one before then counts as logged. Nothing after close().
  std::optional<Record> next() {
    std::unique_lock lock(mutex_);
    if (std::exchange(is_logging_, false)) waiting_.pop_front();
    moved_at_ = Clock::now();
    changed_.notify_all();
    changed_.wait(lock, [&] { return closed_ || !waiting_.empty(); });
    if (closed_) return std::nullopt;
    is_logging_ = true;
    return waiting_.front();
  }

  /// Waits until all are logged, unless one takes longer than `timeout`.
  void flush(Seconds timeout) {
    std::unique_lock lock(mutex_);
    while (!waiting_.empty() && since(moved_at_) < timeout) changed_.wait_until(lock, moved_at_ + timeout);
  }

  /// What logging has not taken, and all later records, go to stderr.
  void close() {
    std::unique_lock lock(mutex_);
    closed_ = true;
    is_logging_ = false;
    const auto left = std::exchange(waiting_, {});
    changed_.notify_all();
    lock.unlock();
    for (const auto& [level, message] : left) LogSink().write(level, message);
  }

 private:
  /// A LogSink writes to stderr what this refuses.
  void add(Record record) {
    const std::scoped_lock lock(mutex_);
    if (closed_ || waiting_.size() >= 10'000) fail("logging takes no records");
    if (waiting_.empty()) moved_at_ = Clock::now();
    waiting_.push_back(std::move(record));
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Record> waiting_;
  Clock::time_point moved_at_;
  bool is_logging_ = false;  // the first of those
  bool closed_ = false;
};

}  // namespace ddpnode::detail
