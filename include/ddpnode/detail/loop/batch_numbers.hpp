// The loss and the metrics of one batch, on their way to the host.
#pragma once

#include <ddpnode/detail/loop/metric_log.hpp>
#include <ddpnode/detail/optim/queued_steps.hpp>

namespace ddpnode::detail {

class BatchNumbers {
 public:
  /// With a clock, it only queues their copy. Throws if the result is not as StepResult says.
  BatchNumbers(const StepResult& result, const std::vector<std::size_t>& indices, const DeviceClock& clock)
      : samples_(std::ssize(indices)), first_sample_(indices.front()) {
    if (!result.loss.defined() || result.loss.numel() != 1) fail("the step function must return a loss of one number");
    if (result.metrics.contains("loss")) fail("a metric cannot be called 'loss'");
    std::vector<at::Tensor> means{result.loss.detach().to(at::kDouble).reshape({})};
    for (const auto& [name, value] : result.metrics) {
      if (value.tensor_.defined() && value.tensor_.device() == result.loss.device()) {
        names_.push_back(name);
        means.push_back(value.tensor_.to(at::kDouble).mean());
      } else {
        known_[name] = value.mean();
      }
    }
    loss_ = means.front();
    means_ = pinned_for(loss_.device(), {std::ssize(means)}, at::kDouble)
                 .copy_(at::stack(means), /*non_blocking=*/bool(clock));
    if (clock) arrived_ = clock();
  }

  /// One double, on the device.
  [[nodiscard]] const at::Tensor& loss() const { return loss_; }
  [[nodiscard]] BatchLoss loss_on_host() const { return {means_, first_sample_}; }
  [[nodiscard]] bool has_arrived() const { return !arrived_ || arrived_(); }

  /// Only once they have arrived.
  void add_to(MetricSums& sums) const {
    const auto add = [&](const std::string& name, double mean) {
      sums.add(name, mean * static_cast<double>(samples_), samples_);
    };
    for (std::size_t index = 0; index < names_.size(); ++index) add(names_[index], means_.data_ptr<double>()[index]);
    for (const auto& [name, mean] : known_) add(name, mean);
  }

 private:
  std::int64_t samples_;
  std::size_t first_sample_;
  at::Tensor loss_;
  std::vector<std::string> names_{"loss"};
  at::Tensor means_;  // of those, on the host
  Metrics known_;
  Mark arrived_;
};

}  // namespace ddpnode::detail
