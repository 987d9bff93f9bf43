// The gradients of a model, kept in a transport's arena and summed a bucket at a time.
#pragma once

#include <ATen/ScalarOps.h>

#include <ddpnode/tensor/host_transport.hpp>
#include <ddpnode/tensor/module_state.hpp>
#include <ddpnode/train/bucket_plan.hpp>
#include <memory>
#include <optional>
#include <vector>

namespace ddpnode {

enum class Compression : std::uint8_t { none, bf16 };

struct DdpOptions {
  /// Gradients travel in buckets of about this size. Default: 4 MiB on a CPU, 25 MiB on a GPU.
  std::optional<std::size_t> bucket_bytes{};
  /// Whether all ranks take rank 0's buffers, such as BatchNorm's statistics, at the end of each reduction.
  bool broadcast_buffers = true;
  /// bf16 halves what float gradients send over the network, and keeps 8 bits of each.
  Compression compression = Compression::none;
  /// For GPUs, pass ddpnode::nccl().
  Backend backend{};
};

namespace detail {

/// The strides that autograd gives this parameter's gradient. None stand for row-major order.
inline at::IntArrayRef gradient_strides(const at::Tensor& parameter) {
  const bool own = parameter.is_non_overlapping_and_dense() && !parameter.is_contiguous();
  return own ? parameter.strides() : at::IntArrayRef();
}

/// Each gradient that autograd makes is freed once it is copied. glibc would return that memory to the kernel and fault
/// it in again at every step, unless it has seen a larger block freed, of under 32 MiB. This one is never touched.
inline void teach_malloc_to_keep(std::size_t bytes) {
  static_cast<void>(torch::empty({static_cast<std::int64_t>(std::min<std::size_t>(bytes, 31U << 20U))}, torch::kByte));
}

/// Parameters are known by their index in the list that it was made from. Call with gradients disabled.
class GradientBuckets {
 public:
  /// Makes room for the parameters that are `wanted`. Collective.
  GradientBuckets(const Call& call, const std::vector<NamedTensor>& parameters, const std::vector<bool>& wanted,
                  c10::Device device, const DdpOptions& options)
      : slots_(parameters.size()) {
    std::vector<std::size_t> indices;
    std::vector<GradientSize> sizes;
    for (std::size_t index = 0; index < parameters.size(); ++index) {
      if (!wanted[index]) continue;
      indices.push_back(index);
      sizes.push_back({parameters[index].tensor.scalar_type(), parameters[index].tensor.nbytes()});
    }
    const BucketPlan plan = plan_buckets(sizes, options.bucket_bytes.value_or((device.is_cpu() ? 4U : 25U) << 20U));
    transport_ = connect(call, options.backend, {device, plan.bytes, options.compression == Compression::bf16});
    if (transport_ && device.is_cpu()) teach_malloc_to_keep(plan.bytes);
    for (const auto& members : plan.buckets) {
      buckets_.emplace_back();
      for (const std::size_t member : members) {
        const at::Tensor& parameter = parameters[indices[member]].tensor;
        Slot& slot = slots_[indices[member]] = {parameter, {}, plan.offsets[member], buckets_.size() - 1};
        buckets_.back().members.push_back(indices[member]);
        if (!transport_) continue;
        slot.home = alias_of(transport_->arena(), slot.offset, parameter.scalar_type(), parameter.sizes(),
                             gradient_strides(parameter));
      }
    }
  }

  [[nodiscard]] bool holds(std::size_t index) const { return slots_[index].parameter.defined(); }
  [[nodiscard]] bool is_ready(std::size_t index) const { return slots_[index].ready; }

  /// Leaves the gradient, times `factor`, in the arena, and points .grad() there. An undefined one counts as zeros.
  void adopt(std::size_t index, double factor) {
    Slot& slot = slots_[index];
    at::Tensor& gradient = slot.parameter.mutable_grad();
    if (!transport_ || (gradient.defined() && is_same_memory(gradient, slot.home))) {
      if (factor != 1 && gradient.defined()) gradient.mul_(factor);
      return;
    }
    if (!gradient.defined()) {
      slot.home.zero_();
    } else if (gradient.is_sparse()) {
      slot.home.zero_().add_(gradient, factor);
    } else {
      at::mul_out(slot.home, gradient, at::native::wrapped_scalar_tensor(factor));
    }
    gradient = slot.home.detach();
  }

  /// Adopts a gradient that is final, and starts the sums of the buckets that are now next and complete.
  void submit(std::size_t index, double factor) {
    adopt(index, factor);
    slots_[index].ready = true;
    ++buckets_[slots_[index].bucket].ready;
    while (next_ < buckets_.size() && buckets_[next_].ready == buckets_[next_].members.size()) {
      start_sums(buckets_[next_++].members);
    }
  }

  /// Sums the remaining gradients that any rank has `used`, leaves the others untouched, and waits for all.
  /// A bucket with a gradient that no rank used has started on no rank, so all ranks cut it in the same way.
  void finish(const Call& call, const std::vector<std::uint8_t>& used, double factor) {
    for (; next_ < buckets_.size(); ++next_) {
      std::vector<std::size_t> run;
      for (const std::size_t index : buckets_[next_].members) {
        if (used[index] == 0) {
          start_sums(std::exchange(run, {}));
          continue;
        }
        if (!slots_[index].ready) adopt(index, factor);
        run.push_back(index);
      }
      start_sums(run);
    }
    if (transport_) transport_->finish(call);
    next_ = 0;
    for (Bucket& bucket : buckets_) bucket.ready = 0;
    for (Slot& slot : slots_) slot.ready = false;
  }

  /// Gives the tensors rank 0's values. Collective.
  void broadcast(const Call& call, const std::vector<at::Tensor>& tensors) {
    if (transport_ && !tensors.empty()) transport_->broadcast(call, tensors);
  }

 private:
  struct Slot {
    at::Tensor parameter{};
    at::Tensor home{};  // its gradient's place in the arena
    std::size_t offset = 0;
    std::size_t bucket = 0;
    bool ready = false;
  };
  struct Bucket {
    std::vector<std::size_t> members;
    std::size_t ready = 0;
  };

  static bool is_same_memory(const at::Tensor& gradient, const at::Tensor& home) {
    return gradient.layout() == at::kStrided && gradient.data_ptr() == home.data_ptr();
  }

  /// For gradients that lie side by side.
  void start_sums(const std::vector<std::size_t>& run) {
    if (!transport_ || run.empty()) return;
    const Slot& first = slots_[run.front()];
    const Slot& last = slots_[run.back()];
    const at::ScalarType type = c10::toRealValueType(first.home.scalar_type());
    const std::size_t count = (last.offset + last.home.nbytes() - first.offset) / c10::elementSize(type);
    if (count == 0) return;
    transport_->start_sum(alias_of(transport_->arena(), first.offset, type, {static_cast<std::int64_t>(count)}));
  }

  std::unique_ptr<Transport> transport_;
  std::vector<Slot> slots_;
  std::vector<Bucket> buckets_;
  std::size_t next_ = 0;  // the first bucket that has not started
};

}  // namespace detail
}  // namespace ddpnode
