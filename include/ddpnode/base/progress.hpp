#pragma once

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <ddpnode/base/log_sink.hpp>
#include <string>

namespace ddpnode::detail {

/// "45%  203.0 MB of 451.0 MB, 99.2 MB/s, 2.5 s left"
inline std::string describe_progress(std::uint64_t done, std::uint64_t total, Seconds elapsed) {
  const double rate = static_cast<double>(done) / elapsed.count();
  const double left = static_cast<double>(total - done);
  return concat(static_cast<int>(100 * static_cast<double>(done) / static_cast<double>(total)), "%  ",
                human_bytes(done), " of ", human_bytes(total), ", ", human_bytes(static_cast<std::uint64_t>(rate)),
                "/s", done > 0 ? concat(", ", human_seconds(left / rate), " left") : "");
}

/// A bar on a terminal; elsewhere a log record every five seconds, while there is news.
class ProgressMeter {
 public:
  /// With a `total` of 0 it shows nothing.
  ProgressMeter(const LogSink& log, std::string label, std::uint64_t total)
      : log_(log), label_(std::move(label)), total_(log.enabled(LogLevel::info) ? total : 0) {}
  ProgressMeter(const ProgressMeter&) = delete;
  ProgressMeter& operator=(const ProgressMeter&) = delete;
  ~ProgressMeter() {
    if (terminal_ && shown_ > 0) write_to_stderr("\x1b[K");
  }

  void update(std::uint64_t done) {
    done = std::min(done, total_);
    if (done == shown_ || since(shown_at_) < Seconds(terminal_ ? 0.1 : 5)) return;
    shown_ = done;
    shown_at_ = Clock::now();
    const std::string figures = describe_progress(done, total_, since(start_));
    if (!terminal_) return log_.write(LogLevel::info, concat(label_, ": ", figures));
    constexpr int width = 20;
    std::string bar(static_cast<std::size_t>(width * static_cast<double>(done) / static_cast<double>(total_)), '#');
    bar.resize(width, '.');
    winsize window{};
    const bool sized = ::ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0;
    // The cursor goes back to the start, so that a log record overwrites the bar.
    write_to_stderr(concat('[', bar, "] ", figures).substr(0, sized ? window.ws_col - 1 : 79) + "\x1b[K\r");
  }

 private:
  const LogSink& log_;
  std::string label_;
  std::uint64_t total_;
  bool terminal_ = ::isatty(STDERR_FILENO) != 0;
  std::uint64_t shown_ = 0;
  Clock::time_point start_ = Clock::now();
  Clock::time_point shown_at_ = start_;
};

}  // namespace ddpnode::detail
