// Runs a launch plan to its end: signals go to the ranks, and one failed rank ends all.
#pragma once

#include <array>
#include <ddpnode/base/log_sink.hpp>
#include <ddpnode/base/stall.hpp>
#include <ddpnode/launch/plan.hpp>
#include <ddpnode/launch/process.hpp>
#include <optional>
#include <string>
#include <vector>

namespace ddpnode::detail {

struct RankFailure {
  std::string rank;  ///< "rank 3 on node1"
  int exit_code = 1;
};

/// A way to the ranks that bypasses the launcher. This base has none.
class RankChannel {
 public:
  RankChannel() = default;
  RankChannel(const RankChannel&) = delete;
  RankChannel& operator=(const RankChannel&) = delete;
  virtual ~RankChannel() = default;

  /// Sleeps until there is news, a signal comes or a moment has passed.
  virtual void wait(int milliseconds) { ::poll(nullptr, 0, milliseconds); }
  /// Whether it exists, and so may be worth waiting for.
  [[nodiscard]] virtual bool is_open() const { return false; }
  [[nodiscard]] virtual bool reaches_all() const { return false; }
  /// "2 of 4 ranks, on node1", while some have not called in.
  [[nodiscard]] virtual std::optional<std::string> absentees() const { return std::nullopt; }
  virtual void signal(int /*number*/) {}
  [[nodiscard]] virtual bool all_succeeded() const { return false; }
  /// Those heard of since the last call, the earliest first.
  virtual std::vector<RankFailure> take_failures() { return {}; }
};

/// srun and Open MPI's mpiexec kill their ranks on SIGTERM, and MPICH's dies of SIGUSR2. So warnings go through the
/// channel. Without one they become SIGUSR1, which every launcher forwards.
class LaunchSupervisor {
 public:
  LaunchSupervisor(const LaunchPlan& plan, RankChannel& channel, const LogSink& log)
      : channel_(channel),
        log_(log),
        launcher_name_(plan.command.front()),
        // A process that reads the terminal must stay in its foreground group.
        launcher_(plan.command, plan.environment,
                  {.own_group = ::isatty(STDIN_FILENO) == 0, .shielded = true, .if_orphaned = SIGTERM}) {}

  /// Returns the exit code of the rank that failed first, else the launcher's.
  int run() {
    while (!launcher_.exit_code()) {
      channel_.wait(100);
      for (const int number : signals_.take()) receive(number);
      deliver_warnings();
      note_absentees();
      note_failures();
      dismiss_idle_launcher();
      enforce_end();
    }
    channel_.wait(0);
    note_failures();
    if (!exit_codes_.empty()) return exit_codes_.front();
    const int code = dismissed_ ? 0 : *launcher_.exit_code();
    return code == 0 && interrupt_ != 0 ? 128 + interrupt_ : code;
  }

 private:
  void receive(int number) {
    if (number == SIGINT || number == SIGQUIT || number == SIGHUP) {
      channel_.signal(number);
      end_within(Seconds(channel_.reaches_all() && interrupt_ == 0 ? 10 : 0));
      interrupt_ = number;
      return;
    }
    if (warnings_.empty()) warned_at_ = Clock::now();
    warnings_.push_back(number);
    if (number == SIGTERM) end_within(term_patience_);
  }

  void deliver_warnings() {
    if (channel_.is_open() && !channel_.reaches_all() && since(warned_at_) < Seconds(3)) return;  // still starting
    for (const int number : std::exchange(warnings_, {})) {
      log_.write(LogLevel::info,
                 concat("passing signal ", number, " on to the ranks", channel_.reaches_all() ? "" : " as SIGUSR1"));
      channel_.reaches_all() ? channel_.signal(number) : launcher_.signal(SIGUSR1);
    }
  }

  /// A launcher that cannot reach a host may wait for ever and say nothing. This only warns, and only once, since ranks
  /// behind a firewall run well without the channel.
  void note_absentees() {
    if (!start_clock_) return;
    start_clock_->observe(0);
    if (!start_clock_->warning_is_due()) return;
    if (const auto absent = channel_.absentees()) {
      log_.write(LogLevel::warning,
                 concat("no word after ", human_seconds(start_clock_->idle().count()), " from ", *absent, ": ",
                        launcher_name_, " has not started them yet, or a firewall keeps them from ", log_.host()));
    }
    start_clock_.reset();
  }

  /// MPICH's mpiexec lets the others run on when a rank that never started MPI fails. A rank that lost its peer can be
  /// heard of before that peer, so each exit code gets a record, until we end the ranks ourselves.
  void note_failures() {
    for (const auto& [rank, code] : channel_.take_failures()) {
      const bool first = exit_codes_.empty();
      if (!first && (force_ > 0 || std::ranges::count(exit_codes_, code) > 0)) continue;
      exit_codes_.push_back(code);
      log_.write(LogLevel::error,
                 concat(rank, " ended with exit code ", code,
                        code > 128 && code < 160 ? concat(" (signal ", code - 128, ')') : "",
                        first ? ", which ends the job" : " at about the same time, and may be the cause"));
      end_within(Seconds(2));
    }
  }

  /// Open MPI 5's mpiexec now and then misses the end of short-lived ranks, and waits for ever. One whose output nobody
  /// reads yet is left alone.
  void dismiss_idle_launcher() {
    if (dismissed_ || !channel_.all_succeeded()) return;
    std::array<pollfd, 2> outputs{{{STDOUT_FILENO, POLLOUT, 0}, {STDERR_FILENO, POLLOUT, 0}}};
    if (!end_clock_ || ::poll(outputs.data(), outputs.size(), 0) < std::ssize(outputs))
      end_clock_.emplace(term_patience_);
    end_clock_->observe(0);
    if (!end_clock_->warning_is_due()) return;
    log_.write(LogLevel::warning, concat("all ranks ended well ", human_seconds(end_clock_->idle().count()),
                                         " ago, but ", launcher_name_, " has not: ending it"));
    dismissed_ = true;
    launcher_.signal(SIGTERM);
    end_within(term_patience_);
  }

  void end_within(Seconds time) {
    if (force_ == 0) next_force_ = std::min(next_force_, since(started_) + time);
  }

  void enforce_end() {
    if (since(started_) < next_force_) return;
    next_force_ = since(started_) + Seconds(3);
    ++force_;
    channel_.signal(force_ == 1 ? SIGTERM : SIGKILL);
    if (force_ == 1 || force_ > 4) launcher_.signal(force_ == 1 ? SIGTERM : SIGKILL);
  }

  RankChannel& channel_;
  const LogSink& log_;
  std::string launcher_name_;
  Seconds term_patience_ = stall_timeout_or_default(std::nullopt);
  std::optional<StallClock> start_clock_{term_patience_};
  std::optional<StallClock> end_clock_;
  bool dismissed_ = false;
  SignalInbox signals_;
  ChildProcess launcher_;
  Clock::time_point started_ = Clock::now();
  Clock::time_point warned_at_{};
  std::vector<int> warnings_;
  std::vector<int> exit_codes_;
  int interrupt_ = 0;
  int force_ = 0;
  Seconds next_force_ = Seconds::max();
};

}  // namespace ddpnode::detail
