// Batch logs live on the shared file system, so a write to stderr can hang like any other. A thread of its own makes
// these writes, and nobody waits long for it.
#pragma once

#include <unistd.h>

#include <condition_variable>
#include <cstdlib>
#include <ddpnode/detail/base/file.hpp>
#include <ddpnode/detail/base/system.hpp>
#include <deque>
#include <mutex>
#include <string>
#include <thread>

namespace ddpnode::detail {

/// Thread-safe. Never destroyed, since its thread may be stuck in a write when the process ends.
class StandardError {
 public:
  /// How long the end of the process waits for a write that stands still.
  static constexpr Seconds exit_timeout{10};

  static StandardError& instance() {
    [[maybe_unused]] static const int registered = std::atexit([] { instance().flush(exit_timeout); });
    return of_this_process<StandardError>();
  }

  /// Writes `text` in one call. It is normally out on return, so that it outlives a crash and keeps its place among
  /// the program's own output. While stderr stands still, it is kept for later, or dropped and counted.
  void write(std::string text) {
    constexpr Seconds timeout(0.5);
    std::unique_lock lock(mutex_);
    if (waiting_bytes_ > most_waiting_bytes) {
      ++dropped_;
      return;
    }
    if (written_ == 0 && waiting_.empty() && failure_of([&] { std::thread([this] { serve(); }).detach(); })) {
      return write_whole(text);  // this may be the very record that says that no thread can start
    }
    if (waiting_.empty()) moved_at_ = Clock::now();
    waiting_bytes_ += text.size();
    waiting_.push_back(std::move(text));
    const std::uint64_t turn = written_ + waiting_.size();
    changed_.notify_all();
    changed_.wait_until(lock, moved_at_ + timeout, [&] { return written_ >= turn; });
  }

  /// Waits for all that was kept, unless one write takes longer than `timeout`.
  void flush(Seconds timeout) {
    std::unique_lock lock(mutex_);
    while (!waiting_.empty() && since(moved_at_) < timeout) changed_.wait_until(lock, moved_at_ + timeout);
  }

 private:
  static constexpr std::size_t most_waiting_bytes = 16U << 20U;

  [[noreturn]] void serve() {
    for (std::unique_lock lock(mutex_);;) {
      changed_.wait(lock, [&] { return !waiting_.empty(); });
      if (dropped_ > 0) {
        waiting_.push_back(
            concat("ddpnode: warning: stderr stood still, and lacks ", counted(dropped_, "record"), '\n'));
        waiting_bytes_ += waiting_.back().size();
        dropped_ = 0;
      }
      const std::string_view text = waiting_.front();  // only this thread removes any
      lock.unlock();
      write_whole(text);
      lock.lock();
      waiting_bytes_ -= text.size();
      waiting_.pop_front();
      ++written_;
      moved_at_ = Clock::now();
      changed_.notify_all();
    }
  }

  /// A log that cannot be written is no reason to stop.
  static void write_whole(std::string_view text) {
    while (!text.empty()) {
      const auto count = uninterrupted([&] { return ::write(STDERR_FILENO, text.data(), text.size()); });
      if (count < 0) return;
      text.remove_prefix(static_cast<std::size_t>(count));
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::string> waiting_;  // the first is being written
  std::size_t waiting_bytes_ = 0;
  std::uint64_t written_ = 0;
  std::uint64_t dropped_ = 0;
  Clock::time_point moved_at_;
};

inline void write_to_stderr(std::string text) { StandardError::instance().write(std::move(text)); }

/// Ends the process without its exit handlers, but with its last records.
[[noreturn]] inline void exit_at_once(int exit_code) {
  StandardError::instance().flush(StandardError::exit_timeout);
  ::_exit(exit_code);
}

}  // namespace ddpnode::detail
