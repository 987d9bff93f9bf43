// Timed spans of this process, for the timeline that DDPNODE_TRACE asks for.
#pragma once

#include <unistd.h>

#include <atomic>
#include <ddpnode/detail/base/system.hpp>
#include <filesystem>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

namespace ddpnode::detail {

struct TraceEvent {
  std::string category;
  std::string name;
  std::int64_t start_us = 0;  ///< since the Unix epoch
  std::int64_t duration_us = 0;
  int thread = 0;
};

/// The spans recorded so far. Thread-safe.
class Trace {
 public:
  static constexpr std::size_t max_events = 1'000'000;

  /// Never destroyed, since abandoned threads may outlive main.
  static Trace& instance() {
    static Trace& trace = *new Trace;
    return trace;
  }

  [[nodiscard]] bool enabled() const { return enabled_.load(std::memory_order_relaxed); }
  void enable() { enabled_ = true; }

  void record(TraceEvent event) {
    const std::scoped_lock lock(mutex_);
    if (events_.size() < max_events) events_.push_back(std::move(event));
  }

  std::vector<TraceEvent> take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(events_, {});
  }

 private:
  std::atomic<bool> enabled_ = lookup("DDPNODE_TRACE").has_value();
  std::mutex mutex_;
  std::vector<TraceEvent> events_;
};

/// As profilers show it. glibc has gettid() only since 2.30.
inline int own_thread_id() {
  std::error_code ignored;
  thread_local const int id =
      parse_number<int>(std::filesystem::read_symlink("/proc/thread-self", ignored).filename().native()).value_or(0);
  return id;
}

/// Records its own lifetime, such as Span("staging", "publish"). Costs a branch when tracing is off.
class Span : NonCopyable {
 public:
  Span(std::string_view category, std::string_view name) {
    if (Trace::instance().enabled())
      event_ = {std::string(category), std::string(name), microseconds_since_epoch(), 0, own_thread_id()};
  }
  ~Span() {
    if (!event_) return;
    event_->duration_us = microseconds_since_epoch() - event_->start_us;
    Trace::instance().record(std::move(*event_));
  }

 private:
  std::optional<TraceEvent> event_;
};

}  // namespace ddpnode::detail
