// Weighting gradients by sample counts. A rank accumulates in units of its first batch, which keeps the numbers
// near their usual size, and scales by unit / (all ranks' samples) on the way into the sum.
#pragma once

#include <ddpnode/comm/messages.hpp>

namespace ddpnode::detail {

/// The batches of one rank since the last reduction.
class SampleWeights {
 public:
  struct Share {
    double factor = 1;
    std::int64_t samples = 0;  ///< of all ranks; 0 if they are not counted
  };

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

  /// This rank's share of the mean. Ranks that count nothing weigh the same, and may stand beside empty ones.
  /// Collective.
  [[nodiscard]] Share share(const Call& call) const {
    const Context& context = call.context();
    const auto [samples, plain_ranks] = reduce_numbers<2>(call, context.world, {samples_, counted_ ? 0 : 1}, MPI_SUM);
    if (samples > 0 && plain_ranks > 0) {
      const std::int64_t rank = context.world.rank();
      const std::int64_t nobody = context.world.size();
      const auto [with, without] =
          reduce_numbers<2>(call, context.world, {samples_ > 0 ? rank : nobody, counted_ ? nobody : rank}, MPI_MIN);
      throw CollectiveError(concat("ranks disagree in ", call.name(), ": ",
                                   context.topology.name_of(static_cast<int>(with)), " gives a sample count, but ",
                                   context.topology.name_of(static_cast<int>(without)), " does not"));
    }
    if (samples > 0) return {static_cast<double>(unit_) / static_cast<double>(samples), samples};
    return {counted_ ? 0 : 1 / static_cast<double>(plain_ranks), 0};
  }

 private:
  bool counted_ = false;
  std::int64_t unit_ = 0;
  std::int64_t samples_ = 0;
};

}  // namespace ddpnode::detail
