// The keeper's end of the connection that rank_link.hpp describes.
#pragma once

#include <ddpnode/detail/base/stall.hpp>
#include <ddpnode/detail/base/thread.hpp>

#include "rank_link.hpp"

namespace ddpnode::detail {

/// It connects in the background, and the rank runs without it if it must. The heartbeats have a thread of their own,
/// so they go on whatever the keeper waits for. Thread-safe.
class KeeperLink {
 public:
  /// `ddpnode run` is lost when it hangs up, or when its host has not answered for the time of `patience`. Then the
  /// program gets SIGTERM, and after the time of `grace`, SIGKILL.
  KeeperLink(const std::string& address, int rank, Seconds patience = usual_stall_timeout, Seconds grace = usual_grace)
      : log_(rank),
        is_expected_(!address.empty()),
        grace_(grace),
        connecting_(run_detached([=] { return call_port(address, rank); })),
        unanswered_(patience) {}

  /// Sleeps for a moment at most. Returns the signals that have come for the program.
  std::vector<int> wait_for_signals() {
    std::unique_lock lock(mutex_);
    finish_connecting(Seconds(0));
    channel_.flush();
    pollfd ready{channel_.descriptor(), POLLIN, 0};
    const int milliseconds = connecting_.valid() ? 20 : 250;
    lock.unlock();
    ::poll(&ready, 1, milliseconds);
    lock.lock();
    channel_.read();
    std::vector<int> signals;
    while (const auto message = channel_.next()) {
      if (message->kind == "signal") signals.push_back(message->number<int>("number"));
      if (message->kind == "where") is_asked_where_ = true;
      if (message->kind == "confirm") is_confirmed_ = true;
      if (message->kind == "release") is_released_ = true;
    }
    if (!lost_at_ && has_connected_ && !is_released_ && (!channel_ || unanswered_.expired())) {
      lost_at_ = Clock::now();
      if (!is_told_to_stop_) signals.push_back(SIGTERM);
    }
    if (lost_at_ && since(*lost_at_) >= grace_ && !is_grace_over_) signals.push_back(SIGKILL);
    if (std::ranges::count(signals, SIGTERM) > 0) is_told_to_stop_ = true;
    if (std::ranges::count(signals, SIGKILL) > 0) is_grace_over_ = true;
    return signals;
  }

  /// False for the line of a dry run, which has no `ddpnode run` above it.
  [[nodiscard]] bool is_expected() const { return is_expected_; }
  [[nodiscard]] bool is_confirmed() const { return is_confirmed_; }
  [[nodiscard]] bool is_told_to_stop() const { return is_told_to_stop_; }
  [[nodiscard]] bool is_grace_over() const { return is_grace_over_; }
  /// True once for each request.
  [[nodiscard]] bool is_asked_where() { return is_asked_where_.exchange(false); }

  [[nodiscard]] bool is_lost() {
    const std::scoped_lock lock(mutex_);
    return lost_at_.has_value();
  }
  /// Lost, and its host has still not answered.
  [[nodiscard]] bool is_cut_off() {
    const std::scoped_lock lock(mutex_);
    return lost_at_ && unanswered_.expired();
  }

  /// Whether `ddpnode run` is there, and has yet to release this keeper. A connection can die in silence, so the report
  /// must be confirmed soon.
  [[nodiscard]] bool is_held() {
    const std::scoped_lock lock(mutex_);
    return channel_ && !is_released_ && !lost_at_ &&
           (is_confirmed_ || since(reported_at_.value_or(Clock::now())) < Seconds(5));
  }

  void set_pulse(const Pulse& pulse) {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(pulse_, pulse).state != pulse.state && channel_) send_beat();
  }

  /// False if there is no connection. Of the reports of how the program has ended, only the first is sent.
  bool send(const LaunchMessage& message) {
    const std::scoped_lock lock(mutex_);
    finish_connecting(Seconds(std::exchange(has_waited_, true) ? 0 : 2));
    if (!channel_ || lost_at_) return false;
    if (message.kind == "exit" || message.kind == "terminated") {
      if (reported_at_) return true;
      reported_at_ = Clock::now();
    }
    channel_.send(message);
    return true;
  }

  /// A record of the `kind` log or advice. Without a connection it goes to this process's stderr.
  void say(LogLevel level, const std::string& text, const char* kind = "log") {
    if (!send({kind, {{"level", static_cast<int>(level)}, {"text", cut_to(text, 8000)}}})) log_.write(level, text);
  }

 private:
  void finish_connecting(Seconds timeout) {
    if (!connecting_.valid() || !is_ready(connecting_, timeout)) return;
    channel_ = connecting_.get();
    has_connected_ = static_cast<bool>(channel_);
  }

  void send_beat() {
    channel_.send({"beat", {{"state", static_cast<int>(pulse_.state)}, {"progress", pulse_.progress}}});
  }

  void beat() {
    const std::scoped_lock lock(mutex_);
    finish_connecting(Seconds(0));
    if (!channel_) return;
    unanswered_.observe(is_unacknowledged(channel_.descriptor()) ? answers_ : ++answers_);
    send_beat();
  }

  LogSink log_;
  bool is_expected_;
  Seconds grace_;
  std::atomic<bool> is_confirmed_{false};
  std::atomic<bool> is_told_to_stop_{false};
  std::atomic<bool> is_grace_over_{false};
  std::atomic<bool> is_asked_where_{false};
  std::mutex mutex_;  // for all below
  std::future<Channel> connecting_;
  Channel channel_;
  bool has_waited_ = false;
  bool has_connected_ = false;
  std::optional<Clock::time_point> reported_at_;
  bool is_released_ = false;
  Pulse pulse_;
  StallClock unanswered_;
  std::uint64_t answers_ = 0;
  std::optional<Clock::time_point> lost_at_;
  Ticker ticker_{keeper_beat, [this] { static_cast<void>(failure_of([&] { beat(); })); }};
};

}  // namespace ddpnode::detail
