// Weighting gradients by sample counts. A rank accumulates in units of its first batch, which keeps the numbers near
// their usual size. Buckets leave before the ranks know each other's counts, so they are divided by a guess at the
// total that all ranks share, and the sums are corrected if it was wrong.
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
  [[nodiscard]] double factor(double guess, int ranks) const {
    return counted_ ? static_cast<double>(unit_) / guess : 1.0 / ranks;
  }

  /// It takes the counts, and the last two votes.
  void enter_into(ControlMessage& control, int rank) const {
    control.counts = {samples_, counted_ ? 0 : 1};
    control.votes[with_count] = samples_ > 0 ? rank : abstention;
    control.votes[without_count] = counted_ ? abstention : rank;
  }

  /// From all ranks' messages: their samples, or 0 if they are not counted.
  static std::int64_t total(const ControlMessage& all) { return all.counts[0]; }

  /// What turns the sums into the mean.
  static double correction(const ControlMessage& all, double guess, int ranks) {
    const auto [samples, plain_ranks] = all.counts;
    if (samples > 0) return guess / static_cast<double>(samples);
    return plain_ranks > 0 ? ranks / static_cast<double>(plain_ranks) : 1;
  }

  /// Beside a rank that gives no count, the others may only give 0.
  static std::optional<std::string> objection(const ControlMessage& all, const MpiCall& call) {
    if (all.votes[with_count] == abstention || all.votes[without_count] == abstention) return std::nullopt;
    const auto name = [&](std::size_t vote) {
      return call.context().topology.name_of(static_cast<int>(all.votes[vote]));
    };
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
/// later divided by so many batches, which would shrink these too. So they are first added once for each further batch.
class CarriedGradients {
 public:
  /// `reduced` has the gradients' marks from the end of the last reduction.
  CarriedGradients(const std::vector<NamedTensor>& parameters, const std::vector<GradientMark>& reduced) {
    for (std::size_t index = 0; index < reduced.size(); ++index) {
      const at::Tensor& gradient = parameters[index].tensor.grad();
      if (gradient.defined() && mark_of(parameters[index]) == reduced[index])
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
