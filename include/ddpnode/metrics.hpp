// What a step function returns, and what comes of it over all ranks.
#pragma once

#include <torch/torch.h>

#include <ddpnode/detail/base/compiler.hpp>
#include <map>
#include <string>
#include <utility>

namespace ddpnode {
namespace detail {
class BatchNumbers;
}

/// Means over the samples of all ranks, by name. "loss" is always among them.
using Metrics = std::map<std::string, double>;

/// A number, or a tensor whose mean is meant, such as `logits.argmax(1).eq(target)`.
class MetricValue {
 public:
  MetricValue(double number) : number_(number) {}
  MetricValue(const torch::Tensor& tensor) : tensor_(tensor.detach()) {}

  /// Waits for the GPU, if the tensor is on one.
  [[nodiscard]] double mean() const {
    return tensor_.defined() ? tensor_.to(torch::kDouble).mean().item<double>() : number_;
  }

 private:
  friend class detail::BatchNumbers;

  torch::Tensor tensor_;
  double number_ = 0;
};

/// The mean loss of a batch, and other means over it. A step function may also return the loss alone.
struct StepResult {
  StepResult() = default;
  StepResult(torch::Tensor mean_loss, std::map<std::string, MetricValue> others = {})
      : loss(std::move(mean_loss)), metrics(std::move(others)) {}

  torch::Tensor loss;
  std::map<std::string, MetricValue> metrics;
};

}  // namespace ddpnode
