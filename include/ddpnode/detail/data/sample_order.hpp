// Which samples a rank takes, and in which batches. It needs neither MPI nor LibTorch, as Python's loader uses it too.
#pragma once

#include <algorithm>
#include <array>
#include <ddpnode/sampler_options.hpp>
#include <ddpnode/topology.hpp>
#include <span>
#include <vector>

namespace ddpnode::detail {

/// SplitMix64's mixing step. It leaves 0 as it is.
inline std::uint64_t mix_bits(std::uint64_t bits) {
  bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 31U);
}

/// The arithmetic of DistributedSampler, which describes the members. `trains` decides Remainder::pad_to_train.
class SampleOrder {
 public:
  SampleOrder(const Topology& topology, const std::vector<std::size_t>& sizes, const SamplerOptions& options)
      : options_(options),
        ranks_(topology.size()),
        own_shard_(static_cast<std::size_t>(options.node_local ? topology.node_rank() : 0)),
        reader_(options.node_local ? topology.local_rank() : topology.rank()) {
    const auto expected = static_cast<std::size_t>(options.node_local ? topology.node_count() : 1);
    if (sizes.size() != expected) fail("the sampler needs ", expected, " sizes, but got ", sizes.size());
    for (std::size_t node = 0; node < sizes.size(); ++node) {
      const std::vector<int>& ranks = topology.ranks_on(static_cast<int>(node));
      shards_.push_back({static_cast<std::int64_t>(sizes[node]), options.node_local ? std::ssize(ranks) : ranks_});
      if (sizes[node] == 0 && options.remainder != Remainder::uneven && std::ranges::max(sizes) > 0) {
        throw CollectiveError(topology.place(ranks.front()).hostname +
                              " has no samples; use fewer nodes, or in C++ Remainder::uneven");
      }
    }
  }

  [[nodiscard]] const SamplerOptions& options() const { return options_; }
  [[nodiscard]] std::int64_t size() const { return shards_[own_shard_].size; }

  [[nodiscard]] std::int64_t most_per_rank(std::int64_t position) const {
    return count_per_rank(position, options_.remainder != Remainder::drop);
  }
  [[nodiscard]] std::int64_t fewest_per_rank(std::int64_t position, bool trains) const {
    return count_per_rank(position, remainder(trains) == Remainder::pad);
  }
  [[nodiscard]] std::int64_t own_count(std::int64_t position, bool trains) const {
    if (remainder(trains) != Remainder::uneven) return most_per_rank(position);
    return shards_[own_shard_].per_reader(place_of(position, 0), true);
  }

  [[nodiscard]] std::int64_t advance(std::int64_t position, std::int64_t count) const {
    return count >= most_per_rank(position) ? end_position() : position + count * ranks_;
  }
  [[nodiscard]] std::int64_t end_position() const { return options_.node_local ? most_per_rank(0) * ranks_ : size(); }

  /// Where in the epoch's permutation this rank's sample `number` after `position` is. Padding lies past the end.
  [[nodiscard]] std::int64_t place_of(std::int64_t position, std::int64_t number) const {
    const Shard& shard = shards_[own_shard_];
    return start_in(shard, position) + reader_ + number * shard.readers;
  }

  /// `permutation` is torch's randperm of size() under shuffle_seed(), or empty without shuffling.
  [[nodiscard]] std::vector<std::size_t> indices(std::span<const std::int64_t> permutation, std::int64_t position,
                                                 bool trains) const {
    std::vector<std::size_t> result(static_cast<std::size_t>(own_count(position, trains)));
    for (std::int64_t place = place_of(position, 0); std::size_t& index : result) {
      index = static_cast<std::size_t>(place % size());
      if (!permutation.empty()) index = static_cast<std::size_t>(permutation[index]);
      place += shards_[own_shard_].readers;
    }
    return result;
  }

  [[nodiscard]] std::uint64_t shuffle_seed(std::int64_t epoch) const {
    return options_.seed + static_cast<std::uint64_t>(epoch) + mix_bits(own_shard_);
  }

  /// For augmenting what `key` stands for in this rank's data set.
  [[nodiscard]] std::uint64_t augmentation_seed(std::int64_t epoch, std::uint64_t key) const {
    const std::array<std::uint64_t, 3> words{static_cast<std::uint64_t>(epoch), own_shard_, key};
    std::uint64_t state = options_.seed;
    for (const std::uint64_t word : words) state = mix_bits(state + 0x9e3779b97f4a7c15U) + word;
    return mix_bits(state);
  }

 private:
  /// A data set, and how many ranks divide it.
  struct Shard {
    std::int64_t size;
    std::int64_t readers;

    [[nodiscard]] std::int64_t per_reader(std::int64_t first, bool round_up) const {
      return (std::max<std::int64_t>(size - first, 0) + (round_up ? readers - 1 : 0)) / readers;
    }
  };

  [[nodiscard]] Remainder remainder(bool trains) const {
    if (options_.remainder != Remainder::pad_to_train) return options_.remainder;
    return trains ? Remainder::pad : Remainder::uneven;
  }

  [[nodiscard]] std::int64_t start_in(const Shard& shard, std::int64_t position) const {
    if (position < 0) fail("a position in an epoch cannot be ", position);
    return options_.node_local ? position / ranks_ * shard.readers : position;
  }

  /// The largest count of any rank if `most`, else the smallest.
  [[nodiscard]] std::int64_t count_per_rank(std::int64_t position, bool most) const {
    const auto count = [&](const Shard& shard) { return shard.per_reader(start_in(shard, position), most); };
    return count(most ? std::ranges::max(shards_, {}, count) : std::ranges::min(shards_, {}, count));
  }

  SamplerOptions options_;
  std::int64_t ranks_;
  std::vector<Shard> shards_;
  std::size_t own_shard_;
  std::int64_t reader_;  // this rank's number among those that read its shard
};

/// How a rank's samples from `position` on are cut into batches.
class BatchPlan {
 public:
  BatchPlan(const SampleOrder& order, std::int64_t batch_size, bool drop_last, std::int64_t position, bool trains)
      : order_(order),
        batch_size_(batch_size),
        position_(position),
        own_(order.own_count(position, trains)),
        fewest_(order.fewest_per_rank(position, trains)),
        spreads_(order.options().remainder == Remainder::pad_to_train && !drop_last) {
    const std::int64_t most = order.most_per_rank(position);
    const std::int64_t count = most == 0 ? 0 : (most - 1) / batch_size + 1;
    steps_ = drop_last ? fewest_ / batch_size : spreads_ ? std::min(count, own_) : count;
  }

  [[nodiscard]] std::int64_t steps() const { return steps_; }

  /// The part of `indices`, which are SampleOrder's from the same position, that makes batch `step`.
  [[nodiscard]] std::vector<std::size_t> batch(const std::vector<std::size_t>& indices, std::int64_t step) const {
    return {indices.begin() + start_of(step), indices.begin() + start_of(step + 1)};
  }

  [[nodiscard]] std::int64_t position_after(std::int64_t step) const {
    return step + 1 == steps_ ? order_.end_position() : order_.advance(position_, taken_before(step + 1, fewest_));
  }

  /// For augmenting a batch as a whole. It differs between ranks, and not with the position that the plan starts at.
  [[nodiscard]] std::uint64_t seed(std::int64_t epoch, std::int64_t step) const {
    return order_.augmentation_seed(epoch, static_cast<std::uint64_t>(order_.place_of(position_, start_of(step))));
  }

 private:
  /// By a rank that has `samples`.
  [[nodiscard]] std::int64_t taken_before(std::int64_t step, std::int64_t samples) const {
    return spreads_ ? std::clamp<std::int64_t>(samples - (steps_ - step), 0, step * batch_size_) : step * batch_size_;
  }
  [[nodiscard]] std::int64_t start_of(std::int64_t step) const { return std::min(taken_before(step, own_), own_); }

  SampleOrder order_;
  std::int64_t batch_size_;
  std::int64_t position_;
  std::int64_t own_;
  std::int64_t fewest_;
  bool spreads_;  // then no batch is empty: a rank with fewer samples than others leaves one for each later batch
  std::int64_t steps_ = 0;
};

}  // namespace ddpnode::detail
