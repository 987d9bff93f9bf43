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

  /// For this rank's gradients, on their way into the sum. Ranks that give no count weigh the same.
  [[nodiscard]] double factor(double guess, int ranks) const {
    return counted_ ? static_cast<double>(unit_) / guess : 1.0 / ranks;
  }

  /// It takes the counts, and the last two votes.
  void enter_into(Ballot& ballot, int rank) const {
    ballot.counts = {samples_, counted_ ? 0 : 1};
    ballot.votes[with_count] = samples_ > 0 ? rank : abstention;
    ballot.votes[without_count] = counted_ ? abstention : rank;
  }

  /// From all ranks' ballots: their samples, or 0 if they are not counted.
  static std::int64_t total(const Ballot& all) { return all.counts[0]; }

  /// What turns the sums into the mean.
  static double correction(const Ballot& all, double guess, int ranks) {
    const auto [samples, plain_ranks] = all.counts;
    if (samples > 0) return guess / static_cast<double>(samples);
    return plain_ranks > 0 ? ranks / static_cast<double>(plain_ranks) : 1;
  }

  /// Beside a rank that gives no count, the others may only give 0.
  static std::optional<std::string> objection(const Ballot& all, const Call& call) {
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

/// The gradients that the last reduction has left. Weights for several batches would scale those too.
class ReducedGradients {
 public:
  void remember(const std::vector<NamedTensor>& parameters) { marks_ = c10::fmap(parameters, mark_of); }

  void require_zeroed(const std::vector<NamedTensor>& parameters) const {
    const auto has_values = [](const NamedTensor& parameter) {
      const at::Tensor& gradient = parameter.tensor.grad();
      return gradient.defined() && (gradient.is_sparse() ? gradient._values() : gradient).ne(0).any().item<bool>();
    };
    if (marks_ == c10::fmap(parameters, mark_of) && std::ranges::any_of(parameters, has_values))
      fail("batches with sample counts cannot be added to reduced gradients under no_sync(): call zero_grad() first");
  }

 private:
  std::vector<GradientMark> marks_;
};

}  // namespace ddpnode::detail
