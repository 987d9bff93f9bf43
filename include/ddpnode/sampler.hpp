#pragma once

#include <torch/types.h>

#include <ddpnode/detail/base/compiler.hpp>
#include <ddpnode/detail/data/sample_order.hpp>
#include <ddpnode/job.hpp>
#include <ddpnode/sampler_options.hpp>
#include <vector>

namespace ddpnode {

/// Which samples a rank takes in an epoch. A plain value without state.
///
/// A `position` counts the samples of an epoch that the whole job has consumed. The samples from there on are
/// divided afresh, so an epoch can go on with any number of ranks (unless node_local, where the shards change).
class DistributedSampler {
 public:
  /// For a data set of `size` samples. Collective. Throws CollectiveError if the ranks differ in options or size.
  DistributedSampler(const Job& job, std::size_t size, const SamplerOptions& options = {});

  /// The same without communication. `sizes` has the data set's size, or if node_local, each node's.
  DistributedSampler(const Topology& topology, const std::vector<std::size_t>& sizes,
                     const SamplerOptions& options = {})
      : order_(topology, sizes, options) {}

  /// This rank's samples in `epoch`, from `position` on.
  [[nodiscard]] std::vector<std::size_t> indices(std::int64_t epoch, std::int64_t position = 0) const;

  /// The most samples that any rank has from `position` on. Unless the remainder is uneven, all have that many.
  [[nodiscard]] std::int64_t most_per_rank(std::int64_t position = 0) const { return order_.most_per_rank(position); }

  /// The fewest that any rank has.
  [[nodiscard]] std::int64_t fewest_per_rank(std::int64_t position = 0) const {
    return order_.fewest_per_rank(position, at::GradMode::is_enabled());
  }

  /// This rank's.
  [[nodiscard]] std::int64_t own_count(std::int64_t position = 0) const {
    return order_.own_count(position, at::GradMode::is_enabled());
  }

  [[nodiscard]] bool is_node_local() const { return order_.options().node_local; }

  /// The position after each rank has taken `count` more samples.
  [[nodiscard]] std::int64_t advance(std::int64_t position, std::int64_t count) const {
    return order_.advance(position, count);
  }

  /// The position at which an epoch is over: the size of the data set, unless node_local.
  [[nodiscard]] std::int64_t end_position() const { return order_.end_position(); }

  /// The size of this rank's data set.
  [[nodiscard]] std::size_t size() const { return static_cast<std::size_t>(order_.size()); }

  /// Random numbers for augmenting a sample. They depend on the seed, the epoch and the index, and not on the rank.
  [[nodiscard]] at::Generator generator(std::int64_t epoch, std::size_t index) const;

  /// For the library's own use.
  [[nodiscard]] const detail::SampleOrder& order() const { return order_; }

 private:
  detail::SampleOrder order_;
};

}  // namespace ddpnode

#ifndef DDPNODE_PRECOMPILED
#include <ddpnode/detail/data/sampler_impl.hpp>
#endif
