// The bodies of ddp.hpp.
#pragma once

#include <ddpnode/ddp.hpp>
#include <ddpnode/detail/reducer/reducer.hpp>

namespace ddpnode::detail {

DDPNODE_INLINE std::shared_ptr<Reducer> make_reducer(const Job& job, std::shared_ptr<const torch::nn::Module> model,
                                                     const DdpOptions& options) {
  const BucketOptions buckets{options.bucket_bytes, options.compression == Compression::bf16, options.backend.connect};
  return std::make_shared<Reducer>(job.context(), std::move(model), buckets, options.broadcast_buffers);
}

DDPNODE_INLINE void watch_for_drift(Reducer& reducer) { reducer.watch_for_drift(); }
DDPNODE_INLINE void refresh_model(Reducer& reducer) { reducer.refresh_model(); }
DDPNODE_INLINE void run_backward(Reducer& reducer, const torch::Tensor& loss, std::optional<std::int64_t> samples) {
  reducer.backward(loss, samples);
}
DDPNODE_INLINE void shard(Reducer& reducer, torch::optim::Optimizer& optimizer) { reducer.shard(optimizer, false); }
DDPNODE_INLINE torch::Tensor clip(Reducer& reducer, double most) {
  if (!(most > 0)) fail("the largest norm must be above 0, not ", most);
  return reducer.clip(most);
}
DDPNODE_INLINE std::shared_ptr<void> pause_token(const Reducer& reducer) { return reducer.pause_token; }
DDPNODE_INLINE std::int64_t& step_of(Reducer& reducer) { return reducer.step; }
DDPNODE_INLINE std::int64_t samples_of(const Reducer& reducer) { return reducer.reduced_samples; }

}  // namespace ddpnode::detail
