// Runs a launch plan to its end, and passes signals on to the ranks.
#pragma once

#include <ddpnode/detail/base/process.hpp>
#include <ddpnode/detail/fs/watched.hpp>
#include <ddpnode/detail/launch/plan.hpp>
#include <ddpnode/detail/launch/receipts.hpp>
#include <ddpnode/detail/report/log_sink.hpp>
#include <optional>
#include <vector>

namespace ddpnode::detail {

struct StopRules {
  std::set<int> signals{SIGTERM};  ///< the warnings after which the job must end
  std::optional<Seconds> grace{};  ///< the time that ranks get to stop, if not the usual one for the cause
};

/// srun and Open MPI's mpiexec kill their ranks on SIGTERM, and MPICH's dies of SIGUSR2. So warnings become SIGUSR1,
/// which every launcher forwards, unless a subclass has connections to the ranks. `log` must outlive it.
class LaunchSupervisor {
 public:
  LaunchSupervisor(const LaunchPlan& plan, RankLayout layout, const LogSink& log, StopRules rules = {})
      : log_(log),
        layout_(std::move(layout)),
        rules_(std::move(rules)),
        // A process that reads the terminal must stay in its foreground group.
        launcher_(plan.command, plan.environment,
                  {.own_group = ::isatty(STDIN_FILENO) == 0,
                   .ignores_sigusr2 = true,
                   .if_orphaned = SIGTERM,
                   .error = receipts_.descriptor()}) {}
  virtual ~LaunchSupervisor() = default;

  /// Returns the exit code of the ranks if it is known, else the launcher's. It is 0 only if every rank has said
  /// that it succeeded.
  int run() {
    while (!launcher_.exit_code() && !leaves_launcher()) {
      watch_ranks(100);
      for (const int number : signals_.take()) receive(number);
      deliver_warnings();
      enforce_end();
    }
    launcher_.signal(SIGTERM);
    std::set<std::int64_t> succeeded = receipts_.finish();
    const int launcher_code = launcher_.exit_code().value_or(1);
    const int code = exit_code_of_ranks(launcher_code).value_or(launcher_code);
    if (code != 0 || interrupt_ != 0) return code != 0 ? code : 128 + interrupt_;
    succeeded.merge(successes());
    const auto missing = describe_missing(layout_, succeeded);
    if (!missing) return 0;
    log_.write(LogLevel::error, concat("the launcher has ended with exit code 0, but no success was reported by ",
                                       *missing, ". A host may be lost"));
    return 1;
  }

  /// For a launcher that run() has not waited for.
  void kill_launcher() {
    if (!launcher_.exit_code()) launcher_.signal_group(SIGKILL);
  }

 protected:
  /// Which ranks signal_ranks() gets to.
  enum class Reach : std::uint8_t { none, some_so_far, all };

  [[nodiscard]] virtual Reach reach() const { return Reach::none; }
  virtual void signal_ranks(int /*number*/) {}
  /// Sleeps until there is news of the ranks, a signal comes or the time has passed.
  virtual void watch_ranks(int milliseconds) { ::poll(nullptr, 0, milliseconds); }
  /// Whether the launch is over although the launcher runs: it may wait minutes for a lost host.
  [[nodiscard]] virtual bool leaves_launcher() const { return false; }
  virtual std::optional<int> exit_code_of_ranks(int /*launcher_code*/) { return std::nullopt; }
  /// The ranks that have reported success in some other way than by a receipt.
  [[nodiscard]] virtual std::set<std::int64_t> successes() const { return {}; }

  /// Gives the ranks their grace time, counted from the first such call.
  void end_after_grace(Seconds usual) { end_within(rules_.grace.value_or(usual)); }
  /// Sends SIGTERM, unless the ranks have had a signal that tells them to stop: a second may cut their handlers short.
  void ask_to_stop() {
    if (!std::exchange(is_stopping_, true)) signal_ranks(SIGTERM);
  }
  [[nodiscard]] bool is_stopping() const { return is_stopping_; }
  /// The signals that this process has got, and whether one of them says that the job must end.
  [[nodiscard]] const std::set<int>& received() const { return received_; }
  [[nodiscard]] bool is_told_to_end() const {
    return interrupt_ != 0 || std::ranges::any_of(received_, [&](int one) { return rules_.signals.contains(one); });
  }
  [[nodiscard]] bool is_interrupted() const { return interrupt_ != 0; }
  [[nodiscard]] const StopRules& stop_rules() const { return rules_; }

  /// After that time, ranks and launcher are ended by force.
  void end_within(Seconds time) {
    if (!is_forcing()) next_force_ = std::min(next_force_, since(started_) + time);
  }
  [[nodiscard]] bool is_forcing() const { return force_ > 0; }
  [[nodiscard]] const LogSink& log() const { return log_; }
  [[nodiscard]] const ChildProcess& launcher() const { return launcher_; }
  [[nodiscard]] Seconds stall_timeout() const { return stall_timeout_; }

 private:
  void receive(int number) {
    received_.insert(number);
    if (number == SIGINT || number == SIGQUIT || number == SIGHUP) {
      signal_ranks(number);
      reach() == Reach::all&& interrupt_ == 0 ? end_after_grace(Seconds(10)) : end_within(Seconds(0));
      interrupt_ = number;
      is_stopping_ = true;
      return;
    }
    if (warnings_.empty()) warned_at_ = Clock::now();
    warnings_.push_back(number);
    if (!rules_.signals.contains(number)) return;
    is_stopping_ = true;
    end_after_grace(stall_timeout_);
  }

  void deliver_warnings() {
    if (reach() == Reach::some_so_far && since(warned_at_) < Seconds(3)) return;  // still starting
    for (const int number : std::exchange(warnings_, {})) {
      log_.write(LogLevel::info,
                 concat("passing signal ", number, " on to the ranks", reach() == Reach::all ? "" : " as SIGUSR1"));
      reach() == Reach::all ? signal_ranks(number) : launcher_.signal(SIGUSR1);
    }
  }

  void enforce_end() {
    if (since(started_) < next_force_) return;
    next_force_ = since(started_) + Seconds(3);
    ++force_;
    signal_ranks(force_ == 1 && !is_stopping_ ? SIGTERM : SIGKILL);
    if (force_ == 1 || force_ > 4) launcher_.signal(force_ == 1 ? SIGTERM : SIGKILL);
  }

  const LogSink& log_;
  RankLayout layout_;
  StopRules rules_;
  Seconds stall_timeout_ = stall_timeout_or_default(std::nullopt);
  SignalInbox signals_;
  ReceiptReader receipts_;
  ChildProcess launcher_;
  Clock::time_point started_ = Clock::now();
  Clock::time_point warned_at_{};
  std::vector<int> warnings_;
  std::set<int> received_;
  int interrupt_ = 0;
  bool is_stopping_ = false;  // the ranks have had a signal that tells them to stop
  int force_ = 0;             // how often they have been told to end
  Seconds next_force_ = Seconds::max();
};

}  // namespace ddpnode::detail
