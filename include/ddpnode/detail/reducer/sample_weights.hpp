// Weighting gradients by sample counts. A rank accumulates in units of its first batch, which keeps the numbers near
// their usual size. Buckets are sent before the ranks know each other's counts, so all divide them by the same estimate
// of the total, and correct the sums if it was wrong.
#pragma once

#include <ddpnode/detail/reducer/watched_tensor.hpp>

namespace ddpnode::detail {

/// The batches of one rank since the last reduction.
class SampleWeights {
 public:
  /// Counts a batch, and returns the weight of its mean loss in backward.
  double add(std::int64_t samples) {
    if (samples < 0) fail("the sample count is ", samples);
    counted_ = true;
    if (samples == 0) return 0;
    if (unit_ == 0) unit_ = samples;
    samples_ += samples;
    return static_cast<double>(samples) / static_cast<double>(unit_);
  }

  [[nodiscard]] bool counted() const { return counted_; }
  [[nodiscard]] std::int64_t samples() const { return samples_; }
  /// The same in units of the first batch.
  [[nodiscard]] double batches() const {
    return unit_ == 0 ? 1 : static_cast<double>(samples_) / static_cast<double>(unit_);
  }

  /// For this rank's gradients, on their way into the sum. Ranks that give no count weigh the same.
  [[nodiscard]] double factor(double estimate, int ranks) const {
    return counted_ ? static_cast<double>(unit_) / estimate : 1.0 / ranks;
  }

  /// It uses the message's counts, and the last two of its minima.
  void write_to(ControlMessage& control, int rank) const {
    control.counts = {samples_, counted_ ? 0 : 1};
    control.minima[with_count] = samples_ > 0 ? rank : no_value;
    control.minima[without_count] = counted_ ? no_value : rank;
  }

  /// From all ranks' messages: their samples, or 0 if they are not counted.
  static std::int64_t total(const ControlMessage& all) { return all.counts[0]; }

  /// What turns the sums into the mean.
  static double correction(const ControlMessage& all, double estimate, int ranks) {
    const auto [samples, ranks_without_count] = all.counts;
    if (samples > 0) return estimate / static_cast<double>(samples);
    return ranks_without_count > 0 ? ranks / static_cast<double>(ranks_without_count) : 1;
  }

  /// An error if one rank gives no count while another gives one above 0.
  static std::optional<std::string> mismatch(const ControlMessage& all, const MpiCall& call) {
    if (all.minima[with_count] == no_value || all.minima[without_count] == no_value) return std::nullopt;
    const auto name = [&](std::size_t at) { return call.topology().name_of(static_cast<int>(all.minima[at])); };
    return concat("ranks disagree in ", call.name(), ": ", name(with_count), " gives a sample count, but ",
                  name(without_count), " does not");
  }

 private:
  static constexpr std::size_t with_count = 5;
  static constexpr std::size_t without_count = 6;

  bool counted_ = false;
  std::int64_t unit_ = 0;
  std::int64_t samples_ = 0;
};

/// Reduced gradients that the program has not zeroed, when a rank begins to accumulate batches with counts. Its sum is
/// later divided by the number of batches, which would shrink these too. So they are added again for each further
/// batch.
class CarriedGradients {
 public:
  /// `reduced` has the gradients' versions from the end of the last reduction.
  CarriedGradients(const std::vector<NamedTensor>& parameters, const std::vector<GradientVersion>& reduced) {
    for (std::size_t index = 0; index < reduced.size(); ++index) {
      const at::Tensor& gradient = parameters[index].tensor.grad();
      if (gradient.defined() && gradient_version(parameters[index]) == reduced[index])
        copies_.push_back({index, parameters[index].tensor, gradient.clone()});
    }
  }

  void add_for(const SampleWeights& weights) const {
    for (const Copy& copy : copies_) {
      if (copy.parameter.grad().defined()) copy.parameter.mutable_grad().add_(copy.gradient, weights.batches() - 1);
    }
  }

  /// After the reduction, which leaves alone the parameters that no rank has `used`.
  void put_back(const std::vector<bool>& used) const {
    for (const Copy& copy : copies_) {
      if (!used[copy.index] && copy.parameter.grad().defined()) copy.parameter.mutable_grad() = copy.gradient;
    }
  }

 private:
  struct Copy {
    std::size_t index;
    at::Tensor parameter;
    at::Tensor gradient;
  };
  std::vector<Copy> copies_;
};

}  // namespace ddpnode::detail
