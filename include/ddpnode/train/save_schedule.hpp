// When to save, and when to stop. The ranks decide together, so all act at the same step.
#pragma once

#include <ddpnode/comm/messages.hpp>
#include <ddpnode/train/preemption.hpp>
#include <optional>
#include <string>

namespace ddpnode::detail {

class SaveSchedule {
 public:
  SaveSchedule(std::int64_t every_steps, std::optional<Seconds> every, bool preemption)
      : every_steps_(every_steps), every_(every) {
    if (every_steps < 0) fail("checkpoints cannot be saved every ", every_steps, " steps");
    if (every && !(every->count() > 0)) fail("checkpoints cannot be saved every ", every->count(), " seconds");
    if (!preemption) return;
    end_time_ = job_end_time(current_environment());
    signals_.emplace();
  }

  /// Collective, after an agreement. The rank that saves passes how long that takes, and its clock counts.
  bool is_due(const Call& call, std::int64_t step, std::optional<Seconds> save_time) {
    const Context& context = call.context();
    if (last_call_) longest_step_ = std::max(longest_step_, since(*last_call_));
    last_call_ = Clock::now();

    constexpr std::int64_t per_rank = 256;
    const int signal = signals_ ? SignalCatcher::take() : 0;
    const Seconds left = end_time_ ? *end_time_ - Seconds(since_epoch()) : Seconds(0);
    const bool is_late = save_time && end_time_ && left < time_needed_to_go_on(longest_step_, *save_time);
    const auto [signalled, seconds_left, by_count_or_time] =
        reduce_numbers<3>(call, context.world,
                          {signal == 0 ? 0 : context.topology.rank() * per_rank + signal,
                           is_late ? std::max<std::int64_t>(0, static_cast<std::int64_t>(left.count())) : -1,
                           save_time && step != last_step_ && is_regular(step) ? 1 : 0},
                          MPI_MAX);

    if (signalled != 0) {
      stop_reason_ = concat(context.topology.name_of(static_cast<int>(signalled / per_rank)), " got ",
                            stop_signal_name(static_cast<int>(signalled % per_rank)));
    } else if (seconds_left >= 0) {
      stop_reason_ = concat("the job's wall time ends in ", human_seconds(static_cast<double>(seconds_left)));
    }
    if (stop_reason_ && save_time)
      context.log.write(LogLevel::info, concat(*stop_reason_, ": saving step ", step, " and stopping"));
    return stop_reason_ || by_count_or_time != 0;
  }

  void note_save(std::int64_t step) {
    last_step_ = step;
    last_save_ = Clock::now();
  }

  std::optional<std::string> take_stop_reason() { return std::exchange(stop_reason_, std::nullopt); }

 private:
  [[nodiscard]] bool is_regular(std::int64_t step) const {
    return (every_steps_ > 0 && step % every_steps_ == 0) || (every_ && since(last_save_) >= *every_);
  }

  std::int64_t every_steps_;
  std::optional<Seconds> every_;
  std::optional<SignalCatcher> signals_;
  std::optional<Seconds> end_time_;
  std::optional<std::string> stop_reason_;
  std::optional<Clock::time_point> last_call_;
  Seconds longest_step_{0};
  std::int64_t last_step_ = -1;
  Clock::time_point last_save_ = Clock::now();
};

}  // namespace ddpnode::detail
