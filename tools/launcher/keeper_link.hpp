// The keeper's end of the link that rank_link.hpp describes.
#pragma once

#include <ddpnode/detail/base/thread.hpp>
#include <ddpnode/detail/report/log_sink.hpp>

#include "rank_link.hpp"

namespace ddpnode::detail {

/// It connects in the background, and the rank runs without it if it must. Thread-safe.
class KeeperLink {
 public:
  KeeperLink(const Words& address, const std::string& rank)
      : log_(parse_number<int>(rank)), is_expected_(address.size() == 3) {
    if (!is_expected_) return;
    connecting_ = run_detached([=] {
      File socket = connect_to(address[0], address[1]);
      if (socket) send_bytes(socket, concat(address[2], ' ', rank, ' ', host_name(), '\n'));
      return socket;
    });
  }

  /// Sleeps for a moment at most. Returns a byte for each signal that has come.
  std::string wait_for_signals() {
    std::unique_lock lock(mutex_);
    finish_connecting(Seconds(0));
    pollfd ready{socket_.descriptor(), POLLIN, 0};
    const int milliseconds = connecting_.valid() ? 20 : 250;
    lock.unlock();
    if (::poll(&ready, 1, milliseconds) <= 0) return "";
    lock.lock();
    const auto bytes = receive_bytes(socket_);
    if (!bytes) socket_ = File();
    std::string signals = bytes.value_or("");
    if (std::erase(signals, heard_byte) > 0) is_heard_ = true;
    if (std::erase(signals, release_byte) > 0) is_released_ = true;
    return signals;
  }

  /// False for the line of a dry run, which has no `ddpnode run` above it.
  [[nodiscard]] bool is_expected() const { return is_expected_; }

  /// Whether `ddpnode run` has confirmed the report of the program's end.
  [[nodiscard]] bool is_heard() const { return is_heard_; }

  /// Whether `ddpnode run` is there, and has yet to release this keeper. A connection can die in silence, so the report
  /// must be confirmed soon.
  [[nodiscard]] bool is_held() {
    const std::scoped_lock lock(mutex_);
    return socket_ && !is_released_ && (is_heard_ || since(reported_at_.value_or(Clock::now())) < Seconds(5));
  }

  /// Says how the program has ended, once. Also a rank that has succeeded must have been counted.
  void report(int exit_code, std::int64_t time = microseconds_since_epoch()) {
    send(concat(exit_code, ' ', time), true);
  }
  void report_possible_kill(std::int64_t time) { send(concat("killed ", time)); }
  void report_dismissal() { send("dismissed", true); }
  void report_end() { send("ended"); }

  void say(LogLevel level, const std::string& text) {
    if (!send(concat(log_level_names.at(static_cast<std::size_t>(level)), ' ', fitted(text)))) log_.write(level, text);
  }

  /// For the case that the job fails.
  void advise(const std::string& text) {
    if (!send("advice " + fitted(text))) log_.write(LogLevel::warning, text);
  }

 private:
  static std::string fitted(const std::string& text) { return printable(text).substr(0, longest_link_line / 2); }

  bool send(const std::string& line, bool is_report = false) {
    const std::scoped_lock lock(mutex_);
    finish_connecting(Seconds(std::exchange(has_waited_, true) ? 0 : 2));
    if (!socket_) return false;
    if (is_report && reported_at_) return true;
    if (is_report) reported_at_ = Clock::now();
    send_bytes(socket_, line + '\n');
    return true;
  }

  void finish_connecting(Seconds timeout) {
    if (connecting_.valid() && is_ready(connecting_, timeout)) socket_ = connecting_.get();
  }

  LogSink log_;
  bool is_expected_;
  std::mutex mutex_;
  std::future<File> connecting_;
  File socket_;
  bool has_waited_ = false;
  std::optional<Clock::time_point> reported_at_;
  std::atomic<bool> is_heard_{false};
  bool is_released_ = false;
};

}  // namespace ddpnode::detail
