#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <torch/types.h>

#include <ddpnode/comm/values.hpp>
#include <ddpnode/job.hpp>
#include <vector>

namespace ddpnode {

/// What to do when the samples do not divide evenly among the ranks.
enum class Remainder : std::uint8_t {
  pad,    ///< repeat some, as Python's DistributedSampler does
  drop,   ///< leave some out, as with its drop_last
  uneven  ///< each sample exactly once, so some ranks get one fewer: for evaluation, or with sample counts
};

struct SamplerOptions {
  bool shuffle = true;
  std::uint64_t seed = 0;
  Remainder remainder = Remainder::pad;
  /// Each node has a data set of its own, as after sharded staging, and divides it among its ranks.
  /// `pad` and `drop` then give every rank as many samples as the best or the worst supplied one.
  bool node_local = false;
};

/// Which samples a rank takes in an epoch. A plain value without state.
///
/// A `position` counts the samples of an epoch that the whole job has consumed. The samples from there on are
/// divided afresh, so an epoch can go on with any number of ranks (unless node_local, where the shards change).
class DistributedSampler {
 public:
  /// For a data set of `size` samples. Collective. Throws CollectiveError if the ranks differ in options or size.
  DistributedSampler(const Job& job, std::size_t size, const SamplerOptions& options = {})
      : DistributedSampler(job.topology(), agree_on_sizes(job, size, options), options) {}

  /// The same without communication. `sizes` has the data set's size, or if node_local, each node's.
  DistributedSampler(const Topology& topology, const std::vector<std::size_t>& sizes,
                     const SamplerOptions& options = {})
      : options_(options), ranks_(topology.size()) {
    const auto expected = static_cast<std::size_t>(options.node_local ? topology.node_count() : 1);
    if (sizes.size() != expected) detail::fail("the sampler needs ", expected, " sizes, but got ", sizes.size());
    for (std::size_t node = 0; node < sizes.size(); ++node) {
      const std::vector<int>& ranks = topology.ranks_on(static_cast<int>(node));
      const auto readers = options.node_local ? static_cast<std::int64_t>(ranks.size()) : ranks_;
      shards_.push_back({static_cast<std::int64_t>(sizes[node]), readers});
      if (sizes[node] == 0 && options.remainder != Remainder::uneven && std::ranges::max(sizes) > 0) {
        throw CollectiveError(topology.place(ranks.front()).hostname +
                              " has no samples; use fewer nodes, or Remainder::uneven");
      }
    }
    own_shard_ = static_cast<std::size_t>(options.node_local ? topology.node_rank() : 0);
    reader_ = options.node_local ? topology.local_rank() : topology.rank();
  }

  /// This rank's samples in `epoch`, from `position` on.
  [[nodiscard]] std::vector<std::size_t> indices(std::int64_t epoch, std::int64_t position = 0) const {
    const Shard& shard = shards_[own_shard_];
    const std::int64_t first = start_in(shard, position) + reader_;
    std::int64_t count = most_per_rank(position);
    if (options_.remainder == Remainder::uneven) count = divide_up(shard.size - first, shard.readers);
    if (count == 0) return {};
    const std::uint64_t seed = options_.seed + static_cast<std::uint64_t>(epoch) + scramble(own_shard_);
    const at::Tensor order = options_.shuffle ? torch::randperm(shard.size, generator_from(seed), torch::kLong)
                                              : torch::arange(shard.size, torch::kLong);
    const auto* const values = order.data_ptr<std::int64_t>();
    std::vector<std::size_t> result;
    result.reserve(static_cast<std::size_t>(count));
    for (std::int64_t taken = 0; taken < count; ++taken) {
      result.push_back(static_cast<std::size_t>(values[(first + taken * shard.readers) % shard.size]));
    }
    return result;
  }

  /// The most samples that any rank has from `position` on. Unless the remainder is uneven, all have that many.
  [[nodiscard]] std::int64_t most_per_rank(std::int64_t position = 0) const {
    return count_per_rank(position, options_.remainder != Remainder::drop);
  }

  /// The fewest that any rank has.
  [[nodiscard]] std::int64_t fewest_per_rank(std::int64_t position = 0) const {
    return count_per_rank(position, options_.remainder == Remainder::pad);
  }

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
  [[nodiscard]] at::Generator generator(std::int64_t epoch, std::size_t index) const {
    std::uint64_t state = options_.seed;
    for (const std::uint64_t word :
         {static_cast<std::uint64_t>(epoch), std::uint64_t{own_shard_}, std::uint64_t{index}}) {
      state = scramble(state + 0x9e3779b97f4a7c15U) + word;
    }
    return generator_from(scramble(state));
  }

 private:
  struct Shard {
    std::int64_t size;
    std::int64_t readers;
  };

  static std::vector<std::size_t> agree_on_sizes(const Job& job, std::size_t size, const SamplerOptions& options) {
    using namespace detail;
    const Context& context = job.context();
    const Call call(job.context(), "DistributedSampler");
    const auto samples = [&](bool shown) { return shown ? " of " + counted(size, "sample") : " of a node's samples"; };
    agree(call, context.world,
          concat(call.name(), samples(!options.node_local), " (seed ", options.seed,
                 options.shuffle ? ", shuffled, " : ", in order, ",
                 std::array{"pad)", "drop)", "uneven)"}.at(static_cast<std::size_t>(options.remainder))));
    if (!options.node_local) return {size};
    agree(call, find_objection(call, context.node, call.name() + samples(true)));
    const std::vector<std::string> all = gather_bytes(call, context.world, encode_value(size));
    std::vector<std::size_t> sizes;
    for (const Place& place : job.topology().places()) {
      if (place.is_node_master()) sizes.push_back(decode_value<std::size_t>(all[static_cast<std::size_t>(place.rank)]));
    }
    return sizes;
  }

  static at::Generator generator_from(std::uint64_t seed) { return at::detail::createCPUGenerator(seed); }

  /// SplitMix64's mixing step. It leaves 0 as it is.
  static std::uint64_t scramble(std::uint64_t bits) {
    bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111ebU;
    return bits ^ (bits >> 31U);
  }

  static std::int64_t divide_up(std::int64_t count, std::int64_t parts) {
    return count <= 0 ? 0 : (count + parts - 1) / parts;
  }

  [[nodiscard]] std::int64_t start_in(const Shard& shard, std::int64_t position) const {
    if (position < 0) detail::fail("a position in an epoch cannot be ", position);
    return options_.node_local ? position / ranks_ * shard.readers : position;
  }

  /// The largest share of any rank if `round_up`, else the smallest.
  [[nodiscard]] std::int64_t count_per_rank(std::int64_t position, bool round_up) const {
    std::vector<std::int64_t> counts;
    counts.reserve(shards_.size());
    for (const Shard& shard : shards_) {
      const std::int64_t left = std::max<std::int64_t>(shard.size - start_in(shard, position), 0);
      counts.push_back(round_up ? divide_up(left, shard.readers) : left / shard.readers);
    }
    return round_up ? std::ranges::max(counts) : std::ranges::min(counts);
  }

  SamplerOptions options_;
  std::int64_t ranks_;
  std::vector<Shard> shards_;
  std::size_t own_shard_ = 0;
  std::int64_t reader_ = 0;  // this rank's number among those that read its shard
};

}  // namespace ddpnode
