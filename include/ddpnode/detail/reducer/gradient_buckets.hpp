// The gradients of a model, kept in a transport's arena and summed a bucket at a time.
#pragma once

#include <ATen/ScalarOps.h>

#include <ddpnode/detail/reducer/bucket_plan.hpp>
#include <ddpnode/detail/reducer/watched_tensor.hpp>
#include <ddpnode/detail/reducer/wrapped_model.hpp>
#include <ddpnode/detail/transport/bulk_copy.hpp>
#include <ddpnode/detail/transport/host_transport.hpp>
#include <memory>
#include <optional>
#include <vector>

namespace ddpnode::detail {

struct BucketOptions {
  std::optional<std::size_t> bytes;  ///< DdpOptions::bucket_bytes
  bool compress = false;
  Connect backend;
  bool sharded = false;  ///< the arena holds the parameters too, and each rank owns a share of each bucket
};

/// The strides that autograd gives this parameter's gradient. None stand for row-major order.
inline at::IntArrayRef gradient_strides(const at::Tensor& parameter) {
  const bool own = parameter.is_non_overlapping_and_dense() && !parameter.is_contiguous();
  return own ? parameter.strides() : at::IntArrayRef();
}

/// All that decides where the gradients lie, beyond names and shapes. The ranks must have the same.
inline std::vector<std::string> describe_gradients(const std::vector<NamedTensor>& parameters) {
  return c10::fmap(parameters, [](const NamedTensor& parameter) {
    const at::IntArrayRef strides = gradient_strides(parameter.tensor);
    return concat(parameter.tensor.requires_grad() ? "trainable " : "frozen ", parameter.name,
                  strides.empty() ? "" : " with strides " + list_of(strides));
  });
}

/// Autograd allocates each gradient anew at every step, and it is freed once it is copied to the arena. glibc would
/// give that memory back to the kernel, and the next step would fault every page in again. Freeing one block of up to
/// 32 MiB raises glibc's thresholds for giving memory back to that size (mallopt(3), M_MMAP_THRESHOLD). Unlike
/// mallopt(), this leaves a user's own settings in force. The block is never touched, so it takes no memory.
inline void keep_freed_gradients_mapped(std::size_t bytes) {
  static_cast<void>(torch::empty({static_cast<std::int64_t>(std::min<std::size_t>(bytes, 31U << 20U))}, torch::kByte));
}

/// Parameters are known by their index in the WrappedModel. Call with gradients disabled.
/// Every reduction sums every bucket, so a rank never has to hear from the others before it starts one. That matters on
/// a GPU, where a peer's host may be blocked until its sums have ended.
class GradientBuckets {
 public:
  /// Makes room for the model's trainable parameters, and for those that had room in the `previous` buckets, if any.
  /// Collective.
  GradientBuckets(const MpiCall& call, const WrappedModel& model, const GradientBuckets* previous, c10::Device device,
                  const BucketOptions& options) {
    std::vector<GradientSize> sizes;
    for (const auto& [name, tensor] : model.parameters()) {
      const std::size_t index = slots_.size();
      const bool needs_place =
          model.still_has(index) && (tensor.requires_grad() || (previous != nullptr && previous->holds(index)));
      slots_.push_back({needs_place ? tensor : at::Tensor()});
      sizes.push_back({tensor.scalar_type(), needs_place ? tensor.nbytes() : 0, needs_place});
    }
    const auto owners = static_cast<std::size_t>(options.sharded ? call.size() : 1);
    const BucketPlan plan = plan_buckets(sizes, options.bytes.value_or((device.is_cpu() ? 4U : 25U) << 20U), owners);
    const std::size_t bytes = plan.bytes * (options.sharded ? 2 : 1);
    transport_ = connect(call, options.backend, {device, bytes + cache_line, options.compress, options.sharded});
    for (const auto& members : plan.buckets) buckets_.push_back({members});
    if (!transport_) return;
    if (device.is_cpu()) keep_freed_gradients_mapped(plan.bytes);
    number_ = alias_of(transport_->arena(), bytes, at::kDouble, {1});
    if (options.sharded) shares_ = std::make_shared<Shares>();
    for (std::size_t bucket = 0; bucket < buckets_.size(); ++bucket) lay_out(plan, bucket);
  }

  [[nodiscard]] bool holds(std::size_t index) const {
    return index < slots_.size() && slots_[index].parameter.defined();
  }
  /// Whether it holds the parameter in the shape that this has now. A load can change that.
  [[nodiscard]] bool fits(std::size_t index) const {
    if (!holds(index)) return false;
    const Slot& slot = slots_[index];
    return !slot.gradient.defined() || (slot.gradient.sizes() == slot.parameter.sizes() &&
                                        gradient_strides(slot.gradient) == gradient_strides(slot.parameter));
  }
  [[nodiscard]] bool is_ready(std::size_t index) const { return slots_[index].ready; }
  /// Whether the parameter's .grad() is in the arena.
  [[nodiscard]] bool has_gradient_of(std::size_t index) const {
    if (!transport_ || !holds(index)) return false;
    const Slot& slot = slots_[index];
    const at::Tensor& gradient = slot.parameter.grad();
    return gradient.defined() && gradient.layout() == at::kStrided && gradient.data_ptr() == slot.gradient.data_ptr();
  }
  /// Null for a rank on its own that needs none, and after abandon().
  [[nodiscard]] Transport* transport() const { return transport_.get(); }
  /// Null unless sharded.
  [[nodiscard]] std::shared_ptr<const Shares> shares() const { return shares_; }

  /// Why the model needs new buckets, as the end of a call's signature. Empty if it does not.
  [[nodiscard]] std::string changes_in(const WrappedModel& model) const {
    std::string text;
    for (std::size_t index = 0; index < model.parameters().size(); ++index) {
      const auto& [name, tensor] = model.parameters()[index];
      if (model.is_new(index)) {
        text += concat(", having added ", name, ' ', describe(tensor));
      } else if (holds(index) && !fits(index)) {
        text +=
            concat(", having changed ", name, " to ", describe(tensor), " with strides ", list_of(tensor.strides()));
      } else if (!holds(index) && tensor.requires_grad() && model.still_has(index)) {
        text += concat(", having unfrozen ", name);
      }
    }
    return text;
  }

  /// Leaves the gradient, times `factor`, in the arena, and points .grad() there. An undefined one counts as zeros.
  void store(std::size_t index, double factor) {
    Slot& slot = slots_[index];
    at::Tensor& gradient = slot.parameter.mutable_grad();
    if (!transport_ || has_gradient_of(index)) {
      if (factor != 1 && gradient.defined()) gradient.mul_(factor);
      return;
    }
    if (!gradient.defined()) {
      slot.gradient.zero_();
    } else if (gradient.is_sparse()) {
      slot.gradient.zero_().add_(gradient, factor);
    } else if (is_for_one_core(gradient, slot.gradient)) {
      scale_past_caches(slot.gradient.data_ptr<float>(), gradient.data_ptr<float>(), gradient.nbytes() / sizeof(float),
                        static_cast<float>(factor));
    } else {
      at::mul_out(slot.gradient, gradient, at::native::wrapped_scalar_tensor(factor));
    }
    point_at_arena(index);
  }

  /// Stores a gradient that is final, and starts the sums of the buckets that are now next and complete.
  void submit(std::size_t index, double factor) {
    store(index, factor);
    slots_[index].ready = true;
    for (; next_ < buckets_.size() && is_complete(buckets_[next_]); ++next_) {
      start(buckets_[next_].gradients, shares_ ? Collective::scatter : Collective::all_reduce);
    }
  }

  /// Submits what backward has not. A parameter that this rank has not `used` keeps its gradient until finish().
  void submit_the_rest(const std::vector<bool>& used, double factor) {
    for (std::size_t index = slots_.size(); index-- > 0;) {
      if (!holds(index) || is_ready(index) || (!used[index] && !transport_)) continue;
      if (!used[index]) move_out(index);
      const at::Tensor kept = slots_[index].parameter.grad();
      submit(index, factor);
      if (!used[index]) slots_[index].parameter.mutable_grad() = kept;
    }
  }

  /// Gives each parameter that any rank has `used` its sum, times `correction`. If it is sharded, only this rank's runs
  /// are right, unless they are to be `whole`.
  void finish(const MpiCall& call, const std::vector<bool>& used, double correction, bool whole) {
    next_ = 0;
    for (Slot& slot : slots_) slot.ready = false;
    if (!transport_) return;
    transport_->finish(call);
    if (shares_ && whole) {
      for (const Bucket& bucket : buckets_) start(bucket.gradients, Collective::gather);
      transport_->finish(call);
    }
    for (Bucket& bucket : buckets_) {
      if (correction != 1) bucket.gradients.mul_(correction);
      for (const std::size_t index : bucket.members) {
        if (used[index] && (shares_ || !has_gradient_of(index))) point_at_arena(index);
      }
    }
  }

  /// For when other ranks have not started the same sums. Those may still write to the arena, so the gradients leave
  /// it.
  void abandon() {
    for (std::size_t index = 0; index < slots_.size(); ++index) move_out(index);
    transport_.reset();
  }

  /// The sum of a double over all ranks, on the device. Collective.
  at::Tensor sum_over_ranks(const MpiCall& call, const at::Tensor& number) {
    if (call.size() == 1) return number;
    transport_->start(number_.copy_(number), Collective::all_reduce, /*exact=*/true);
    transport_->finish(call);
    return number_.clone().squeeze();
  }

  /// Moves the parameters into the arena, as far as they are not there. Loading a model can take them out again.
  void adopt_parameters() {
    for (Slot& slot : slots_) {
      if (!slot.weights.defined() || slot.weights.data_ptr() == slot.parameter.data_ptr()) continue;
      slot.parameter.set_data(slot.weights.copy_(slot.parameter));
    }
  }

  /// ShardHost::update(), up to the transport's finish(). A bucket travels while the next is updated.
  void update_parameters(const std::function<void(const std::vector<at::Tensor>&)>& update) {
    for (const Bucket& bucket : buckets_) {
      update(c10::fmap(bucket.members, [&](std::size_t index) { return slots_[index].parameter; }));
      start(bucket.weights, Collective::gather);
    }
  }

 private:
  struct Slot {
    at::Tensor parameter{};
    at::Tensor gradient{};  // these two are in the arena
    at::Tensor weights{};
    bool ready = false;
  };
  struct Bucket {
    std::vector<std::size_t> members{};
    at::Tensor gradients{};
    at::Tensor weights{};
  };

  void lay_out(const BucketPlan& plan, std::size_t number) {
    const at::Tensor& arena = transport_->arena();
    Bucket& bucket = buckets_[number];
    const std::size_t begin = plan.offsets[bucket.members.front()];
    const at::ScalarType type = c10::toRealValueType(slots_[bucket.members.front()].parameter.scalar_type());
    const auto elements = [&](std::size_t bytes) { return static_cast<std::int64_t>(bytes / c10::elementSize(type)); };
    bucket.gradients = alias_of(arena, begin, type, {elements(plan.ends[number] - begin)});
    if (shares_) bucket.weights = alias_of(arena, plan.bytes + begin, type, bucket.gradients.sizes());
    const Runs own = shares_ ? transport_->share_of(bucket.gradients) : Runs();
    for (const std::size_t index : bucket.members) {
      Slot& slot = slots_[index];
      const at::Tensor& parameter = slot.parameter;
      const std::size_t offset = plan.offsets[index];
      slot.gradient = alias_of(arena, offset, parameter.scalar_type(), parameter.sizes(), gradient_strides(parameter));
      if (!shares_) continue;
      // With a storage of its own, or torch::save would write the whole arena.
      slot.weights = at::from_blob(
          bytes_of(arena).data() + plan.bytes + offset, parameter.sizes(), slot.gradient.strides(), [arena](void*) {},
          slot.gradient.options());
      (*shares_)[parameter.unsafeGetTensorImpl()] = runs_within(own, {elements(offset - begin), parameter.numel()});
    }
  }

  /// Looks from the end, where backward arrives last.
  [[nodiscard]] bool is_complete(const Bucket& bucket) const {
    return std::all_of(bucket.members.rbegin(), bucket.members.rend(),
                       [&](std::size_t index) { return is_ready(index); });
  }

  void start(const at::Tensor& part, Collective collective) {
    if (transport_ && part.numel() > 0) transport_->start(part, collective, /*exact=*/collective == Collective::gather);
  }

  /// On one core, a large copy is bound by memory bandwidth, which scale_past_caches() uses better than LibTorch.
  static bool is_for_one_core(const at::Tensor& from, const at::Tensor& to) {
    return from.is_cpu() && at::get_num_threads() == 1 && from.scalar_type() == at::kFloat &&
           from.nbytes() >= (1U << 18U) && from.strides() == to.strides() && !from.is_neg();
  }

  void point_at_arena(std::size_t index) {
    Slot& slot = slots_[index];
    slot.parameter.mutable_grad() = shares_ ? WatchedTensor::over(slot.gradient) : slot.gradient.detach();
  }

  void move_out(std::size_t index) {
    if (has_gradient_of(index)) slots_[index].parameter.mutable_grad() = slots_[index].gradient.clone();
  }

  std::unique_ptr<Transport> transport_;
  std::vector<Slot> slots_;
  std::vector<Bucket> buckets_;
  std::shared_ptr<Shares> shares_;
  at::Tensor number_;     // for sum_over_ranks()
  std::size_t next_ = 0;  // the first bucket that has not started
};

}  // namespace ddpnode::detail
