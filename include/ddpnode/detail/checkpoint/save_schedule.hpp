// When to save, and when to stop. The ranks decide together, so all act at the same step.
#pragma once

#include <ddpnode/detail/base/stop_signals.hpp>
#include <ddpnode/detail/checkpoint/preemption.hpp>
#include <ddpnode/detail/group/call.hpp>
#include <optional>
#include <string>

namespace ddpnode::detail {

class SaveSchedule {
 public:
  static constexpr std::int64_t none = std::numeric_limits<std::int64_t>::max();  ///< in place of a reason

  SaveSchedule(std::int64_t every_steps, std::optional<Seconds> every, bool preemption)
      : every_steps_(every_steps), every_(every) {
    if (every_steps < 0) throw ArgumentError(concat("every_steps must be at least 0, not ", every_steps));
    if (every && !(every->count() > 0))
      throw ArgumentError(concat("every must be above 0 seconds, not ", every->count()));
    if (!preemption) return;
    end_time_ = job_end_time(current_environment());
    signals_.emplace();
  }

  /// This rank's reasons to save `step`: a signal, the wall time, and the options. The lowest of all ranks' go to
  /// is_due(). The rank that saves passes how long that takes, and its clock counts.
  /// `first_step` counts as a step's time just this once: it includes the program's start.
  Group::Numbers reasons_to_save(int rank, std::int64_t step, std::optional<SaveTime> save_time,
                                 Seconds first_step = Seconds(0)) {
    if (last_call_) longest_step_ = std::max(longest_step_, since(*last_call_));
    last_call_ = Clock::now();
    if (signals_ && signal_ == 0) signal_ = StopSignals::Catcher::take();
    const Seconds left = end_time_ ? std::max(*end_time_ - Seconds(since_epoch()), Seconds(0)) : Seconds::max();
    const bool is_late =
        save_time && left < time_needed_to_go_on(std::max(longest_step_, first_step), save_time->expected);
    const bool must_measure = save_time && !save_time->has_saved && left < measure_save_within;
    return {signal_ != 0 ? std::int64_t{rank} * NSIG + signal_ : none,
            is_late ? static_cast<std::int64_t>(left.count()) : none,
            must_measure || (save_time && (is_regular_step(step) || is_regular_time(step))) ? 0 : none};
  }

  bool is_due(const Group::Numbers& reasons, std::int64_t step, const Topology& job, const LogSink& log) {
    const auto [rank_and_signal, seconds_left, regular] = reasons;
    signal_ = 0;
    if (stop_reason_) return true;
    if (rank_and_signal != none) {
      stop_reason_ = concat(job.name_of(static_cast<int>(rank_and_signal / NSIG)), " got ",
                            stop_signal_name(static_cast<int>(rank_and_signal % NSIG)));
    } else if (seconds_left != none) {
      stop_reason_ = concat("the job's wall time ends in ", human_seconds(static_cast<double>(seconds_left)));
    }
    if (stop_reason_ && job.is_global_master())
      log.write(LogLevel::info, concat(*stop_reason_, ": saving step ", step, " and stopping"));
    return stop_reason_ || (regular != none && step != last_step_);  // it may have been saved meanwhile
  }

  /// Whether `step` is due for a reason that every rank knows by itself.
  [[nodiscard]] bool is_surely_due(std::int64_t step) const { return stop_reason_ || is_regular_step(step); }

  void note_save(std::int64_t step) {
    last_step_ = step;
    last_save_ = Clock::now();
  }

  /// If the job must stop after the last save: what to say once that is safe.
  std::optional<std::string> take_stop_message() {
    const auto reason = std::exchange(stop_reason_, std::nullopt);
    if (!reason) return std::nullopt;
    return concat("preempted at step ", last_step_, ": ", *reason, ". The checkpoint is safe; run again to resume");
  }

  /// note_save() and take_stop_message(), with is_due() between them, as a program may save without ever asking whether
  /// that is due. Its steps are then the times between its saves. Collective.
  std::optional<std::string> after_save(const Call& call, std::int64_t step, std::optional<SaveTime> save_time) {
    const Seconds first_step = last_call_ ? Seconds(0) : since(last_save_);
    note_save(step);
    if (!signals_) return std::nullopt;
    const Group::Numbers own = reasons_to_save(call.rank(), step, save_time, first_step);
    is_due(call.group().minimum(own), step, call.topology(), call.log());
    return take_stop_message();
  }

 private:
  [[nodiscard]] bool is_regular_step(std::int64_t step) const {
    return step != last_step_ && every_steps_ > 0 && step % every_steps_ == 0;
  }
  [[nodiscard]] bool is_regular_time(std::int64_t step) const {
    return step != last_step_ && every_ && since(last_save_) >= *every_;
  }

  std::int64_t every_steps_;
  std::optional<Seconds> every_;
  std::optional<StopSignals::Catcher> signals_;
  int signal_ = 0;  // of which the other ranks have yet to hear
  std::optional<Seconds> end_time_;
  std::optional<std::string> stop_reason_;
  std::optional<Clock::time_point> last_call_;
  Seconds longest_step_{0};
  std::int64_t last_step_ = -1;
  Clock::time_point last_save_ = Clock::now();
};

}  // namespace ddpnode::detail
