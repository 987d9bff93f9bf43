// Supervises a launch whose ranks have keepers: signals arrive as themselves, and one failed rank ends all,
// once the others have had their grace time.
#pragma once

#include <ddpnode/detail/launch/supervise.hpp>

#include "hang_watch.hpp"
#include "recovery.hpp"

namespace ddpnode::detail {

struct SupervisorOptions {
  StopRules stop{};
  std::optional<Seconds> stall_timeout{};  ///< if the user has given one
  bool may_restart = false;
  bool may_requeue = false;
  bool expects_keepers = false;  ///< those of an earlier launch have connected, so no firewall is in the way
  /// Asked now and then. What it returns ends the job, with exit code 1.
  std::function<std::optional<std::string>()> fatal_problem{};
};

class LinkedSupervisor final : public LaunchSupervisor {
 public:
  LinkedSupervisor(const LaunchPlan& plan, RankLink& link, const LogSink& log, SupervisorOptions options = {})
      : LaunchSupervisor(plan, link.layout(), log, options.stop),
        link_(link),
        launcher_name_(plan.command.front()),
        options_(std::move(options)),
        hangs_(link, log, options_.stall_timeout) {}

  /// run(), with all that is known of the end.
  AttemptEnd run_attempt() {
    end_.exit_code = run();
    const int signal = end_.exit_code - 128;
    end_.is_interrupted = is_interrupted();
    end_.is_final = end_.is_final || is_told_to_end() || received().contains(signal) ||
                    (is_released_ ? all_were_signalled_ : exit_codes_.empty() && link_.all_got(signal));
    if (end_.cause.empty() && end_.exit_code != 0 && end_.exit_code != preempted_code && !end_.is_final)
      end_.cause = concat(launcher_name_, " ended with exit code ", end_.exit_code);
    note_missing_hosts();
    return end_;
  }

  /// When the failure began, and when all ranks had been started.
  [[nodiscard]] Clock::time_point failed_at() const { return failed_at_.value_or(Clock::now()); }
  [[nodiscard]] std::optional<Clock::time_point> started_at() const { return started_at_; }

 private:
  /// Before a restart, ranks that neither read nor write for this long are not saving, and get no more grace time.
  static constexpr Seconds idle_grace{2};
  /// How long a restart waits for ranks that have got SIGKILL, which may need seconds to give back their GPUs.
  static constexpr Seconds dying_time{4};
  static constexpr Seconds restart_timeout{60};

  [[nodiscard]] Reach reach() const override { return link_.reaches_all() ? Reach::all : Reach::some_so_far; }
  [[nodiscard]] std::set<std::int64_t> successes() const override { return link_.successes(); }

  void signal_ranks(int number) override {
    if (number == SIGKILL && !link_.running().empty() && !killed_at_) {
      killed_at_ = Clock::now();
      log().write(LogLevel::warning, concat("the time to stop is over: killing ", join_some(link_.running()),
                                            ". --shutdown-timeout sets that time"));
    }
    link_.signal(number);
  }

  void watch_ranks(int milliseconds) override {
    link_.wait(milliseconds);
    if (!started_at_ && link_.reaches_all()) started_at_ = Clock::now();
    note_absentees();
    note_problem();
    note_hang();
    if (failures_have_settled()) note_failures(link_.failures(), 0);
    wind_down();
    if (link_.all_succeeded() && !std::exchange(is_released_, true)) link_.release();
    end_idle_launcher();
  }

  [[nodiscard]] bool leaves_launcher() const override {
    if (!is_released_ || exit_codes_.empty() || (!will_restart() && silent_.empty())) return false;
    return link_.running().empty() || (killed_at_ && since(*killed_at_) > dying_time && !has_silent_rank());
  }

  [[nodiscard]] bool will_restart() const {
    return options_.may_restart && !end_.is_final && !is_told_to_end() && !exit_codes_.empty() &&
           exit_codes_.front() != preempted_code;
  }
  [[nodiscard]] bool has_silent_rank() const {
    const auto trouble = link_.health().trouble();
    return trouble && trouble->kind == Trouble::Kind::silent;
  }

  void note_onset(Seconds ago) { failed_at_ = Clock::now() - std::chrono::duration_cast<Clock::duration>(ago); }

  /// The first call gives the launch its exit code.
  void note_cause(int exit_code, const std::string& cause, const std::string& remark = "") {
    exit_codes_.push_back(exit_code);
    if (exit_code == preempted_code) return log().write(LogLevel::info, cause + ", so the job stops to be resumed");
    if (!failed_at_) failed_at_ = Clock::now();
    end_.cause = cause;
    log().write(LogLevel::error,
                concat(cause, will_restart() ? ", which ends this attempt" : ", which ends the job", remark));
  }

  /// That of the rank that caused the end.
  std::optional<int> exit_code_of_ranks(int launcher_code) override {
    for (int round = 0; round < 3; ++round) link_.wait(0);       // a call, a report and the end of the connection
    const std::vector<RankFailure> failures = link_.failures();  // later ones are effects of the launcher's end
    if (exit_codes_.empty() && !is_told_to_end()) note_lost_hosts();
    note_failures(failures, launcher_code);
    if (exit_codes_.empty() && launcher_code == killed_code && !failures.empty()) {
      log().write(LogLevel::error, concat("the ranks were killed together. The first was ", failures.front().rank));
    }
    if (exit_codes_.empty()) return has_ended_launcher_ ? std::optional(0) : std::nullopt;
    if (!link_.advice().empty()) log().write(LogLevel::error, link_.advice());
    return exit_codes_.front();
  }

  /// A launcher that loses a host may end before the silence is noticed. The keepers on the other hosts then hang up.
  void note_lost_hosts() {
    const auto start = Clock::now();
    while (!link_.running().empty() && since(start) < dying_time) link_.wait(100);
    if (!has_silent_rank()) return;
    Trouble lost{Trouble::Kind::silent, {}, link_.health().trouble()->lasted};
    std::ranges::copy_if(link_.connected(), std::back_inserter(lost.ranks),
                         [&](std::int64_t rank) { return link_.health().is_unreachable(rank); });
    if (lost.ranks.empty()) return;
    winding_since_ = start;
    note_onset(lost.lasted);
    note_cause(1, hangs_.describe(lost));
  }

  void note_problem() {
    const auto problem = options_.fatal_problem ? options_.fatal_problem() : std::nullopt;
    if (!problem || !exit_codes_.empty()) return;
    end_.is_final = true;
    note_cause(1, *problem);
    end_within(Seconds(0));
  }

  /// A rank that fails while another is silent or stopped has most likely given up waiting for that one.
  void note_hang() {
    const std::vector<RankFailure> failures = link_.failures();
    const bool has_failure = !exit_codes_.empty() || std::ranges::any_of(failures, &RankFailure::certain);
    auto trouble = hangs_.look(has_failure || is_stopping() || options_.may_restart || options_.may_requeue);
    if (const auto any = link_.health().trouble(); has_failure && any && any->kind == Trouble::Kind::stopped)
      trouble = any;
    if (!trouble || (!exit_codes_.empty() && trouble->kind > Trouble::Kind::stopped)) return;
    const bool is_planned = !failures.empty() && failures.front().exit_code == preempted_code;
    if (exit_codes_.empty() && !is_planned) {
      note_onset(trouble->lasted);
      note_cause(1, hangs_.describe(*trouble));
      hangs_.show_where(*trouble);
      winding_since_ = Clock::now();
    } else if (trouble->kind == Trouble::Kind::silent) {
      log().write(LogLevel::error, hangs_.describe(*trouble));
    }
    for (const std::int64_t rank : trouble->ranks) {
      if (trouble->kind == Trouble::Kind::stopped) link_.kill(rank);
      if (trouble->kind != Trouble::Kind::silent) continue;
      silent_[rank] = link_.health().is_unreachable(rank);
      link_.give_up(rank);
    }
  }

  /// A host counts only if all of its ranks do.
  void note_missing_hosts() {
    const bool some_came = !link_.connected().empty();
    for (std::int64_t end = 0; const HostShare& share : link_.layout()) {
      int lost = 0;
      int silent = 0;
      for (std::int64_t rank = std::exchange(end, end + share.ranks); rank < end; ++rank) {
        const bool is_absent = some_came && has_given_up_on_start_ && !link_.connected().contains(rank);
        lost += (silent_.contains(rank) ? silent_.at(rank) : is_absent || link_.health().is_unreachable(rank)) ? 1 : 0;
        silent += silent_.contains(rank) ? 1 : 0;
      }
      if (lost == share.ranks) end_.lost.insert(share.host.name);
      if (lost < share.ranks && silent == share.ranks) end_.suspect.insert(share.host.name);
    }
  }

  /// A launcher that cannot reach a host may wait for ever and say nothing. At first this only warns, and only once,
  /// since ranks behind a firewall run well without the link.
  void note_absentees() {
    if (started_at_) return;
    start_clock_.observe(0);
    const auto absent = [&] {
      return concat("no word after ", human_seconds(start_clock_.idle().count()), " from ", *link_.absentees());
    };
    if (start_clock_.warning_is_due() && !std::exchange(has_named_absentees_, true)) {
      log().write(LogLevel::warning, concat(absent(), ": ", launcher_name_,
                                            " has not started them yet, or a firewall keeps them from ", log().host()));
    }
    if (!options_.expects_keepers || !exit_codes_.empty() ||
        start_clock_.idle() < std::min(restart_timeout, stall_timeout()))
      return;
    has_given_up_on_start_ = true;
    note_onset(start_clock_.idle());
    note_cause(1, "there was " + absent());
  }

  /// The cause can be heard of after its effects, so the first failure is followed by a short wait for others, and a
  /// longer one if there are signs of more.
  bool failures_have_settled() {
    const std::vector<RankFailure> failures = link_.failures();
    if (!std::ranges::any_of(failures, &RankFailure::certain)) return false;
    if (!failed_at_) failed_at_ = Clock::now();
    if (exit_codes_.empty() && has_silent_rank() && !link_.health().trouble()->is_final) return false;
    if (failures.front().exit_code == killed_code) return true;  // nothing is a likelier cause
    const bool is_plain =
        failures.front().exit_code != lost_peer_code && std::ranges::all_of(failures, &RankFailure::certain);
    // Open MPI 4 ends ranks as soon as it loses a host, before that host's silence shows.
    const bool is_launchers_doing = winding_since_ && !is_told_to_end();
    return since(*failed_at_) > Seconds(is_plain && !is_launchers_doing ? 0.3 : 3);
  }

  /// MPICH's mpiexec lets the others run on when a rank that never started MPI fails. The hosts' clocks may differ, so
  /// each other exit code that may be the cause gets a record too, until we end the ranks ourselves.
  void note_failures(const std::vector<RankFailure>& failures, int launcher_code) {
    if (exit_codes_.empty()) {
      if (!has_culprit(failures, launcher_code)) return;
      const bool was_killed = failures.front().exit_code == killed_code && !is_forcing();
      note_cause(failures.front().exit_code, describe(failures.front()),
                 was_killed ? ". If nobody killed it, its host or its job ran out of memory" : "");
      if (!failures.front().cause.empty()) end_.cause = concat(failures.front().rank, ": ", failures.front().cause);
      if (const auto suspect = killed_before_culprit(failures)) {
        log().write(LogLevel::error, describe(*suspect) + " just before, with its keeper, and may be the cause");
      }
    }
    if (is_forcing() || winding_since_ || exit_codes_.front() == killed_code) return;
    for (const RankFailure& failure : failures) {
      if (!failure.certain || failure.exit_code == lost_peer_code ||
          std::ranges::count(exit_codes_, failure.exit_code) > 0)
        continue;
      exit_codes_.push_back(failure.exit_code);
      log().write(LogLevel::error, describe(failure) + " at about the same time, and may be the cause");
    }
  }

  /// Once a rank has ended badly, the others are asked to stop. A launcher kills all ranks as soon as one keeper exits
  /// with a failure, so those keepers are held until no rank runs, or the grace time is over.
  void wind_down() {
    if (is_released_ || (exit_codes_.empty() && (failed_at_ || !link_.has_terminated_rank()))) return;
    if (!winding_since_) winding_since_ = Clock::now();
    const int code = exit_codes_.empty() ? 128 + SIGTERM : exit_codes_.front();
    const bool is_planned = code == preempted_code || (is_stopping() && code == 128 + SIGTERM);
    end_after_grace(is_planned ? stall_timeout() : usual_grace);
    // After a preemption the others are stopping by themselves, and SIGTERM may end one that saves in its own way.
    if (code != preempted_code || since(*winding_since_) > usual_grace) ask_to_stop();
    if (link_.health().take_progress() || !moved_at_) moved_at_ = Clock::now();
    if (will_restart() && !stop_rules().grace && since(*moved_at_) > idle_grace) end_within(Seconds(0));
    if (!is_forcing() && !link_.running().empty()) return;
    all_were_signalled_ = link_.all_got(code - 128);
    is_released_ = true;
    link_.release();
    end_within(Seconds(2));
  }

  /// Open MPI 5's mpiexec now and then misses the end of short-lived ranks, and waits for ever. One whose output nobody
  /// reads yet is left alone.
  void end_idle_launcher() {
    if (has_ended_launcher_ || !link_.all_succeeded()) return;
    std::array<pollfd, 2> outputs{{{STDOUT_FILENO, POLLOUT, 0}, {STDERR_FILENO, POLLOUT, 0}}};
    if (!end_clock_ || ::poll(outputs.data(), outputs.size(), 0) < std::ssize(outputs))
      end_clock_.emplace(stall_timeout());
    end_clock_->observe(0);
    if (!end_clock_->warning_is_due()) return;
    log().write(LogLevel::warning, concat("all ranks ended well ", human_seconds(end_clock_->idle().count()),
                                          " ago, but ", launcher_name_, " has not: ending it"));
    has_ended_launcher_ = true;
    launcher().signal(SIGTERM);
    end_within(Seconds(5));
  }

  RankLink& link_;
  std::string launcher_name_;
  SupervisorOptions options_;
  HangWatch hangs_;
  AttemptEnd end_;
  std::vector<int> exit_codes_;
  std::map<std::int64_t, bool> silent_;  // the ranks that are given up, and whether their hosts are unreachable
  StallClock start_clock_{stall_timeout()};
  std::optional<StallClock> end_clock_;
  std::optional<Clock::time_point> started_at_;
  std::optional<Clock::time_point> failed_at_;
  std::optional<Clock::time_point> winding_since_;
  std::optional<Clock::time_point> moved_at_;  // when a rank last read or wrote, in that time
  std::optional<Clock::time_point> killed_at_;
  bool has_named_absentees_ = false;
  bool has_given_up_on_start_ = false;
  bool all_were_signalled_ = false;  // before the launcher had reason to
  bool is_released_ = false;
  bool has_ended_launcher_ = false;
};

}  // namespace ddpnode::detail
