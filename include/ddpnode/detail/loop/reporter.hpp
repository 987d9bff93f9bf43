// Brings the ranks' metrics and times together, and reports them for some steps, for an epoch and for a whole fit().
#pragma once

#include <ddpnode/detail/loop/loop_state.hpp>
#include <ddpnode/detail/loop/time_accounts.hpp>
#include <ddpnode/detail/loop/time_left.hpp>

namespace ddpnode::detail {

class Reporter {
 public:
  /// All arguments but `file` must outlive this.
  Reporter(Context& context, const fs::path& file, StepTimer& timer, LoopState& state)
      : context_(context), timer_(timer), state_(state), log_(context, file) {}

  /// Counts time, and shows the time left, for as long as the result lives.
  [[nodiscard]] std::shared_ptr<void> start(Stopwatch stopwatch, std::int64_t last_step) {
    window_ = {};
    times_ = {};
    time_left_.emplace(context_.log, context_.topology.is_global_master(), state_.step, last_step);
    timer_.start(std::move(stopwatch));
    timer_.enter(TimeUse::compute);
    return {nullptr, [this](void*) {
              time_left_.reset();
              timer_ = {};
            }};
  }

  void note_step(std::int64_t epochs) {
    timer_.end_step();
    time_left_->note_step(state_.step, state_.epoch + 1, epochs);
  }

  /// Adds each rank's `own` sums, and its times, to the window and the epoch. Collective.
  void collect(const MetricSums& own) {
    {
      const Timed blocked(timer_, TimeUse::blocked);
      const MetricSums all = own.over_all_ranks(context_);
      window_.add(all);
      state_.epoch_sums.add(all);
    }  // its lap must end before the times are taken
    times_.collect(context_, timer_);
  }

  // These two report what has been collected, and return the values for Trainer::on_report().

  Metrics report_steps(std::optional<double> learning_rate) {
    const MetricSums sums = std::exchange(window_, {});
    const TimeAccounts::Ranks times = std::exchange(times_.window, {});
    return report({"steps", state_.epoch + 1, state_.step, sums.samples(), sums.means(), learning_rate,
                   static_cast<double>(sums.samples()) / times.front().total(), share_out(times, context_.topology)});
  }

  Metrics report_epoch(std::int64_t samples) {
    MetricRecord record{"epoch", state_.epoch, state_.step, samples, state_.last_epoch};
    record.time = share_out(std::exchange(times_.epoch, {}), context_.topology);
    return report(std::move(record));
  }

  void report_evaluation(const MetricSums& sums) const {
    log_.write({"evaluation", state_.epoch, state_.step, sums.samples(), sums.means()});
  }

  void log_verdict() const {
    const auto time = share_out(times_.fit, context_.topology);
    if (time && context_.topology.is_global_master())
      context_.log.write(LogLevel::info, "verdict: " + verdict_on(*time, context_.topology));
  }

 private:
  Metrics report(MetricRecord record) {
    record.seconds_left = time_left_->seconds();
    time_left_->clear_bar();
    log_.write(record);
    return record.all_values();
  }

  Context& context_;
  StepTimer& timer_;
  LoopState& state_;
  MetricLog log_;
  MetricSums window_;  // all ranks', since the last report of steps
  TimeAccounts times_;
  std::optional<TimeLeft> time_left_;  // while the result of start() lives
};

}  // namespace ddpnode::detail
