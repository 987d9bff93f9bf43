#pragma once

#include <torch/types.h>

#include <algorithm>
#include <ddpnode/detail/base/optional_flag.hpp>
#include <ddpnode/job.hpp>
#include <vector>

namespace ddpnode {

/// What to do when the samples do not divide evenly among the ranks.
enum class Remainder : std::uint8_t {
  pad,          ///< repeat some, as Python's DistributedSampler does
  drop,         ///< leave some out, as with its drop_last
  uneven,       ///< each sample exactly once, so some ranks get one fewer: for evaluation, or with sample counts
  pad_to_train  ///< `pad`, but while gradients are off, as under NoGradGuard, each sample once
};

struct SamplerOptions {
  bool shuffle = true;
  std::uint64_t seed = 0;
  Remainder remainder = Remainder::pad_to_train;
  /// Each node has a data set of its own, as after sharded staging, and divides it among its ranks.
  /// `pad` and `drop` then give every rank as many samples as the best or the worst supplied one.
  /// Unless it is set, it follows the data: see docs/loading.md#shards.
  detail::OptionalFlag node_local{};
};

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
                     const SamplerOptions& options = {});

  /// This rank's samples in `epoch`, from `position` on.
  [[nodiscard]] std::vector<std::size_t> indices(std::int64_t epoch, std::int64_t position = 0) const;

  /// The most samples that any rank has from `position` on. Unless the remainder is uneven, all have that many.
  [[nodiscard]] std::int64_t most_per_rank(std::int64_t position = 0) const {
    return count_per_rank(position, options_.remainder != Remainder::drop);
  }

  /// The fewest that any rank has.
  [[nodiscard]] std::int64_t fewest_per_rank(std::int64_t position = 0) const {
    return count_per_rank(position, remainder() == Remainder::pad);
  }

  /// This rank's.
  [[nodiscard]] std::int64_t own_count(std::int64_t position = 0) const;

  [[nodiscard]] bool is_node_local() const { return options_.node_local; }

  /// The position after each rank has taken `count` more samples.
  [[nodiscard]] std::int64_t advance(std::int64_t position, std::int64_t count) const {
    return count >= most_per_rank(position) ? end_position() : position + count * ranks_;
  }

  /// The position at which an epoch is over: the size of the data set, unless node_local.
  [[nodiscard]] std::int64_t end_position() const {
    return options_.node_local ? most_per_rank() * ranks_ : shards_.front().size;
  }

  /// The size of this rank's data set.
  [[nodiscard]] std::size_t size() const { return static_cast<std::size_t>(shards_[own_shard_].size); }

  /// Random numbers for augmenting a sample. They depend on the seed, the epoch and the index, and not on the rank.
  [[nodiscard]] at::Generator generator(std::int64_t epoch, std::size_t index) const;

 private:
  /// A data set, and how many ranks divide it.
  struct Shard {
    std::int64_t size;
    std::int64_t readers;

    [[nodiscard]] std::int64_t per_reader(std::int64_t first, bool round_up) const {
      return (std::max<std::int64_t>(size - first, 0) + (round_up ? readers - 1 : 0)) / readers;
    }
  };

  /// With pad_to_train decided, for this thread.
  [[nodiscard]] Remainder remainder() const;
  [[nodiscard]] std::int64_t start_in(const Shard& shard, std::int64_t position) const;
  /// The largest count of any rank if `most`, else the smallest.
  [[nodiscard]] std::int64_t count_per_rank(std::int64_t position, bool most) const;

  SamplerOptions options_;
  std::int64_t ranks_;
  std::vector<Shard> shards_;
  std::size_t own_shard_;
  std::int64_t reader_;  // this rank's number among those that read its shard
};

}  // namespace ddpnode

#ifndef DDPNODE_PRECOMPILED
#include <ddpnode/detail/data/sampler_impl.hpp>
#endif
