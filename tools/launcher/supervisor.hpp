// Supervises a launch whose ranks have keepers: signals arrive as themselves, and one failed rank ends all,
// once the others have had their grace time.
#pragma once

#include <ddpnode/detail/launch/supervise.hpp>

#include "rank_link.hpp"

namespace ddpnode::detail {

/// That of a rank which was told to stop, or ran out of time, and has saved.
inline constexpr int preempted_code = 75;

class LinkedSupervisor final : public LaunchSupervisor {
 public:
  /// `fatal_problem` is asked now and then. What it returns ends the job, with exit code 1.
  LinkedSupervisor(const LaunchPlan& plan, RankLink& link, const LogSink& log, StopRules rules = {},
                   std::function<std::optional<std::string>()> fatal_problem = {})
      : LaunchSupervisor(plan, link.layout(), log, std::move(rules)),
        link_(link),
        launcher_name_(plan.command.front()),
        fatal_problem_(std::move(fatal_problem)) {}

 private:
  [[nodiscard]] Reach reach() const override { return link_.reaches_all() ? Reach::all : Reach::some_so_far; }
  [[nodiscard]] std::set<std::int64_t> successes() const override { return link_.successes(); }

  void signal_ranks(int number) override {
    if (number == SIGKILL && !link_.running().empty() && !std::exchange(has_killed_, true)) {
      log().write(LogLevel::warning, concat("the time to stop is over: killing ", join_some(link_.running()),
                                            ". --shutdown-timeout sets that time"));
    }
    link_.signal(number);
  }

  void watch_ranks(int milliseconds) override {
    link_.wait(milliseconds);
    note_absentees();
    note_problem();
    if (failures_have_settled()) note_failures(0);
    wind_down();
    end_idle_launcher();
  }

  /// That of the rank that caused the end.
  std::optional<int> exit_code_of_ranks(int launcher_code) override {
    for (int round = 0; round < 3; ++round) link_.wait(0);  // a call, a report and the end of the connection
    note_failures(launcher_code);
    if (const auto failures = link_.failures();
        exit_codes_.empty() && launcher_code == killed_code && !failures.empty()) {
      log().write(LogLevel::error, concat("the ranks were killed together. The first was ", failures.front().rank));
    }
    if (exit_codes_.empty()) return has_ended_launcher_ ? std::optional(0) : std::nullopt;
    if (!link_.advice().empty()) log().write(LogLevel::error, link_.advice());
    return exit_codes_.front();
  }

  void note_problem() {
    const auto problem = fatal_problem_ ? fatal_problem_() : std::nullopt;
    if (!problem || !exit_codes_.empty()) return;
    log().write(LogLevel::error, *problem + ", which ends the job");
    exit_codes_.push_back(1);
    end_within(Seconds(0));
  }

  /// A launcher that cannot reach a host may wait for ever and say nothing. This only warns, and only once, since ranks
  /// behind a firewall run well without the link.
  void note_absentees() {
    if (!start_clock_) return;
    start_clock_->observe(0);
    if (!start_clock_->warning_is_due()) return;
    if (const auto absent = link_.absentees()) {
      log().write(LogLevel::warning,
                  concat("no word after ", human_seconds(start_clock_->idle().count()), " from ", *absent, ": ",
                         launcher_name_, " has not started them yet, or a firewall keeps them from ", log().host()));
    }
    start_clock_.reset();
  }

  /// The cause can be heard of after its effects, so the first failure is followed by a short wait for others, and a
  /// longer one if there are signs of more.
  bool failures_have_settled() {
    const std::vector<RankFailure> failures = link_.failures();
    if (!std::ranges::any_of(failures, &RankFailure::certain)) return false;
    if (!failed_at_) failed_at_ = Clock::now();
    const bool is_plain =
        failures.front().exit_code != lost_peer_code && std::ranges::all_of(failures, &RankFailure::certain);
    return since(*failed_at_) > Seconds(is_plain ? 0.3 : 3);
  }

  /// MPICH's mpiexec lets the others run on when a rank that never started MPI fails. The hosts' clocks may differ, so
  /// each other exit code that may be the cause gets a record too, until we end the ranks ourselves.
  void note_failures(int launcher_code) {
    const std::vector<RankFailure> failures = link_.failures();
    if (exit_codes_.empty()) {
      if (!has_culprit(failures, launcher_code)) return;
      const bool was_killed = failures.front().exit_code == killed_code && !is_forcing();
      log().write(LogLevel::error,
                  concat(describe(failures.front()), ", which ends the job",
                         was_killed ? ". If nobody killed it, its host or its job ran out of memory" : ""));
      if (const auto suspect = killed_before_culprit(failures)) {
        log().write(LogLevel::error, describe(*suspect) + " just before, with its keeper, and may be the cause");
      }
      exit_codes_.push_back(failures.front().exit_code);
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
    if (!is_forcing() && !link_.running().empty()) return;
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
  std::function<std::optional<std::string>()> fatal_problem_;
  std::optional<Clock::time_point> failed_at_;
  std::optional<StallClock> start_clock_{stall_timeout()};
  std::optional<StallClock> end_clock_;
  std::optional<Clock::time_point> winding_since_;
  bool is_released_ = false;
  bool has_killed_ = false;
  bool has_ended_launcher_ = false;
  std::vector<int> exit_codes_;
};

}  // namespace ddpnode::detail
