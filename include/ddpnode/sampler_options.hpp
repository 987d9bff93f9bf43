#pragma once

#include <cstdint>
#include <ddpnode/detail/base/compiler.hpp>
#include <ddpnode/detail/base/optional_flag.hpp>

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

}  // namespace ddpnode
