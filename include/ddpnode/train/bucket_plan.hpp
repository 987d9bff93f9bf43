// Where each gradient lies, and which ones travel together. A pure function.
#pragma once

#include <ddpnode/tensor/tensors.hpp>
#include <map>
#include <vector>

namespace ddpnode::detail {

struct GradientSize {
  at::ScalarType type = at::kFloat;
  std::size_t bytes = 0;
};

struct BucketPlan {
  /// The gradients of each bucket, which have one type and lie side by side. Buckets are reduced in this order.
  std::vector<std::vector<std::size_t>> buckets;
  /// For each gradient, in bytes.
  std::vector<std::size_t> offsets;
  std::size_t bytes = 0;
};

/// Takes the gradients last to first, which is roughly how backward makes them. A bucket is closed once it has
/// `bucket_bytes`. Nothing observed at run time enters, so a resumed run sums in the same order.
inline BucketPlan plan_buckets(const std::vector<GradientSize>& gradients, std::size_t bucket_bytes) {
  struct Open {
    std::vector<std::size_t> members;
    std::size_t bytes = 0;
  };
  BucketPlan plan;
  std::map<at::ScalarType, Open> open;
  for (std::size_t index = gradients.size(); index-- > 0;) {
    Open& bucket = open[gradients[index].type];
    bucket.members.push_back(index);
    bucket.bytes += gradients[index].bytes;
    if (bucket.bytes >= bucket_bytes) plan.buckets.push_back(std::exchange(bucket, {}).members);
  }
  for (auto& [type, bucket] : open) {
    if (!bucket.members.empty()) plan.buckets.push_back(std::move(bucket.members));
  }
  std::ranges::sort(plan.buckets, std::greater(), [](const auto& members) { return members.back(); });

  plan.offsets.resize(gradients.size());
  for (const auto& members : plan.buckets) {
    for (const std::size_t index : members) {
      plan.offsets[index] = plan.bytes;
      plan.bytes += round_up(gradients[index].bytes, cache_line);
    }
  }
  return plan;
}

}  // namespace ddpnode::detail
