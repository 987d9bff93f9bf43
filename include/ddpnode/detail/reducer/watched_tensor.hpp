// Noticing that the program has changed a gradient.
#pragma once

#include <ddpnode/detail/transport/module_state.hpp>

namespace ddpnode::detail {

/// Differs from an earlier one if the gradient was replaced or written to.
struct GradientVersion {
  const void* tensor = nullptr;
  std::int64_t version = 0;
  bool operator==(const GradientVersion&) const = default;
};

inline GradientVersion gradient_version(const NamedTensor& parameter) {
  const at::Tensor& gradient = parameter.tensor.grad();
  return gradient.defined() ? GradientVersion{gradient.unsafeGetTensorImpl(), gradient._version()} : GradientVersion();
}

/// A tensor whose version counter also notices data() and detach(). LibTorch's clip_grad_norm_ changes gradients
/// through data(), which an ordinary counter misses.
class WatchedTensor final : public c10::TensorImpl {
 public:
  /// Another tensor over the same elements.
  static at::Tensor over(const at::Tensor& plain) { return at::detail::make_tensor<WatchedTensor>(plain); }

  explicit WatchedTensor(const at::Tensor& plain)
      : TensorImpl(c10::Storage(plain.storage()), plain.key_set(), plain.dtype()) {
    set_sizes_and_strides(plain.sizes(), plain.strides());
    set_storage_offset(plain.storage_offset());
  }

  using Copy = c10::intrusive_ptr<TensorImpl>;
  Copy shallow_copy_and_detach(const c10::VariableVersion& version, bool may_change) const override {
    return shallow_copy_and_detach(c10::VariableVersion(version), may_change);
  }
  Copy shallow_copy_and_detach(c10::VariableVersion&& version, bool may_change) const override {
    c10::VariableVersion(version_counter()).bump();  // a copy shares the count
    return TensorImpl::shallow_copy_and_detach(std::move(version), may_change);
  }
};

}  // namespace ddpnode::detail
