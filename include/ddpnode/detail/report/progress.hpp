#pragma once

#include <unistd.h>

#include <algorithm>
#include <ddpnode/detail/base/linux.hpp>
#include <ddpnode/detail/report/log_sink.hpp>
#include <ddpnode/detail/report/terminal.hpp>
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

/// One line on a terminal that is written over again and again. The cursor rests at its start, so that a log record
/// takes its place.
class ProgressBar : NonCopyable {
 public:
  explicit ProgressBar(const LogSink& log)
      : terminal_(log.enabled(LogLevel::info) && !log.has_callback() ? terminal_of_stderr() : Terminal::none) {}
  ~ProgressBar() { clear(); }

  [[nodiscard]] bool has_terminal() const { return terminal_ != Terminal::none; }
  [[nodiscard]] bool is_due() const { return has_terminal() && since(shown_at_) >= Seconds(0.1); }

  void show(double fraction, const std::string& figures) {
    constexpr int width = 20;
    std::string bar(static_cast<std::size_t>(width * fraction), '#');
    bar.resize(width, '.');
    struct {
      std::uint16_t rows, columns, width, height;
    } window{};
    const bool sized = sys::ioctl(STDERR_FILENO, sys::tiocgwinsz, &window) == 0 && window.columns > 0;
    draw(concat('[', bar, "] ", figures).substr(0, sized ? window.columns - 1 : 79));
    is_shown_ = true;
    shown_at_ = Clock::now();
  }

  void clear() {
    if (std::exchange(is_shown_, false)) draw("");
  }

 private:
  /// A launcher holds text back until its newline, so there the cursor goes up a line first.
  void draw(const std::string& line) const {
    write_to_stderr(line + (terminal_ == Terminal::relayed ? "\x1b[K\x1b[A\n" : "\x1b[K\r"));
  }

  Terminal terminal_;
  bool is_shown_ = false;
  Clock::time_point shown_at_ = Clock::now();
};

/// A bar on a terminal; elsewhere a log record every five seconds, while there is news.
class ProgressMeter {
 public:
  /// With a `total` of 0 it shows nothing.
  ProgressMeter(const LogSink& log, std::string label, std::uint64_t total)
      : log_(log), bar_(log), label_(std::move(label)), total_(log.enabled(LogLevel::info) ? total : 0) {}

  void update(std::uint64_t done) {
    done = std::min(done, total_);
    if (done == shown_ || !(bar_.has_terminal() ? bar_.is_due() : since(logged_at_) >= Seconds(5))) return;
    shown_ = done;
    const std::string figures = describe_progress(done, total_, since(start_));
    if (bar_.has_terminal()) return bar_.show(static_cast<double>(done) / static_cast<double>(total_), figures);
    logged_at_ = Clock::now();
    log_.write(LogLevel::info, concat(label_, ": ", figures));
  }

 private:
  const LogSink& log_;
  ProgressBar bar_;
  std::string label_;
  std::uint64_t total_;
  std::uint64_t shown_ = 0;
  Clock::time_point start_ = Clock::now();
  Clock::time_point logged_at_ = start_;
};

}  // namespace ddpnode::detail
