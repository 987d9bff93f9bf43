// Where each gradient lies, and which ones travel together. A pure function.
#pragma once

#include <ddpnode/detail/transport/tensors.hpp>
#include <map>
#include <vector>

namespace ddpnode::detail {

struct GradientSize {
  at::ScalarType type = at::kFloat;
  std::size_t bytes = 0;
  bool needs_place = true;  ///< false for a frozen parameter
};

struct BucketPlan {
  /// The gradients of each bucket, which have one type and lie side by side. Buckets are reduced in this order.
  std::vector<std::vector<std::size_t>> buckets;
  /// For each gradient, in bytes.
  std::vector<std::size_t> offsets;
  /// Where each bucket ends, in bytes. The next begins there.
  std::vector<std::size_t> ends;
  std::size_t bytes = 0;
};

/// Takes the gradients last to first, which is roughly how backward makes them. A bucket is closed once it has
/// `bucket_bytes`. Nothing observed at run time enters, so a resumed run sums in the same order. Each bucket can be cut
/// into so many equal `shares`.
inline BucketPlan plan_buckets(const std::vector<GradientSize>& gradients, std::size_t bucket_bytes,
                               std::size_t shares = 1) {
  BucketPlan plan;
  std::map<at::ScalarType, std::pair<std::size_t, std::size_t>> open;  // each type's last bucket, and its bytes
  for (std::size_t index = gradients.size(); index-- > 0;) {
    if (!gradients[index].needs_place) continue;
    auto& [bucket, bytes] = open.try_emplace(gradients[index].type, plan.buckets.size(), 0).first->second;
    if (bucket == plan.buckets.size()) plan.buckets.emplace_back();
    plan.buckets[bucket].push_back(index);
    bytes += gradients[index].bytes;
    if (bytes >= bucket_bytes) open.erase(gradients[index].type);
  }
  std::ranges::sort(plan.buckets, std::greater(), [](const auto& members) { return members.back(); });

  plan.offsets.resize(gradients.size());
  for (const auto& members : plan.buckets) {
    for (const std::size_t index : members) {
      plan.offsets[index] = plan.bytes;
      plan.bytes += round_up(gradients[index].bytes, cache_line);
    }
    plan.bytes = plan.ends.emplace_back(round_up(plan.bytes, shares * cache_line));
  }
  return plan;
}

}  // namespace ddpnode::detail
