// The size of gradients: whether they are finite, and clipping by the global norm without a wait for the device.
#pragma once

#include <ddpnode/detail/transport/tensors.hpp>
#include <vector>

namespace ddpnode::detail {

/// The sum of the squares of all their elements: one double, on `device`.
inline at::Tensor sum_of_squares(const std::vector<at::Tensor>& tensors, c10::Device device) {
  if (tensors.empty()) return at::zeros({}, at::dtype(at::kDouble).device(device));
  const auto dense = c10::fmap(
      tensors, [](const at::Tensor& tensor) { return tensor.is_sparse() ? tensor.coalesce().values() : tensor; });
  return at::stack(at::_foreach_norm(dense, 2)).to(at::kDouble).square().sum();
}

/// It makes the host wait. A sum is one fast pass, but may overflow.
inline bool is_finite(const at::Tensor& tensor) {
  const at::Tensor values = tensor.is_sparse() ? tensor._values() : tensor;
  return std::isfinite(std::abs(values.sum().item().toComplexDouble())) || values.isfinite().all().item<bool>();
}

/// Scales them as torch::nn::utils::clip_grad_norm_ does. If reading the norm on the host is free, because the
/// device `is_synchronous`, a factor of 1 costs no pass.
inline void scale_to_norm(const std::vector<at::Tensor>& tensors, const at::Tensor& norm, double most,
                          bool is_synchronous) {
  const at::Tensor factor = (most / (norm + 1e-6)).clamp_max(1);
  if (is_synchronous && factor.item<double>() == 1) return;
  std::map<at::ScalarType, std::vector<at::Tensor>> by_type;
  for (const at::Tensor& tensor : tensors) by_type[tensor.scalar_type()].push_back(tensor);
  for (const auto& [type, list] : by_type) {
#if DDPNODE_TORCH_IS_AT_LEAST(2, 4)
    at::_foreach_mul_(list, factor.to(type));  // one launch, if the types are the same
#else
    for (const at::Tensor& tensor : list) tensor.mul_(factor.to(type));
#endif
  }
}

}  // namespace ddpnode::detail
