// A tied weight takes one step, with the sum of its gradients. LibTorch gives it one for each of its names.
#pragma once

#include <ddpnode/detail/optim/fields.hpp>
#include <ddpnode/optimizers.hpp>
#include <typeinfo>
#include <unordered_map>

namespace ddpnode::detail {

/// Pairs of parameters with the same elements, as after set_data(), perhaps transposed. The earlier one comes first.
/// It runs in each step, and allocates nothing for parameters that have their storage to themselves.
inline std::vector<std::pair<at::Tensor, at::Tensor>> aliases_in(const torch::optim::Optimizer& optimizer) {
  std::vector<std::pair<at::Tensor, at::Tensor>> pairs;
  std::unordered_map<const void*, const at::Tensor*> firsts;
  for (const auto& group : optimizer.param_groups()) {
    for (const at::Tensor& parameter : group.params()) {
      if (parameter.layout() != at::kStrided || parameter.numel() == 0 || parameter.storage().use_count() == 1)
        continue;
      const at::Tensor& first = *firsts.try_emplace(parameter.data_ptr(), &parameter).first->second;
      if (!first.is_same(parameter) && first.nbytes() == parameter.nbytes() && first.dtype() == parameter.dtype() &&
          first.is_non_overlapping_and_dense() && parameter.is_non_overlapping_and_dense()) {
        pairs.emplace_back(first, parameter);
      }
    }
  }
  return pairs;
}

/// Leaves the whole gradient of such a pair with the first.
inline void join_tied_gradients(const torch::optim::Optimizer& optimizer) {
  const at::NoGradGuard no_grad;
  for (const auto& [first, alias] : aliases_in(optimizer)) {
    const at::Tensor part = std::exchange(alias.mutable_grad(), at::Tensor());
    if (!part.defined()) continue;
    at::Tensor sum = at::zeros_like(alias).add_(part).as_strided(first.sizes(), first.strides());
    first.mutable_grad() = first.grad().defined() ? sum.add_(first.grad()) : sum;
  }
}

/// Removes a parameter's second mention in a group, from an optimiser that is known to keep its state by parameter.
/// Any other may keep it by position, so there a second mention is an error, unless the run was `resumed` with it.
inline void list_parameters_once(torch::optim::Optimizer& optimizer, bool resumed) {
  using namespace torch::optim;
  const std::type_info& type = typeid(optimizer);
  const bool is_known = has_fused_step(optimizer) || type == typeid(RMSprop) || type == typeid(Adagrad);
  std::unordered_map<const void*, const void*> groups;
  for (auto& group : optimizer.param_groups()) {
    std::erase_if(group.params(), [&](const at::Tensor& parameter) {
      const auto [first, is_new] = groups.try_emplace(parameter.unsafeGetTensorImpl(), &group);
      const bool can_go = is_known && first->second == &group;
      if (is_new || can_go || resumed) return !is_new && can_go;
      fail("the optimiser lists a parameter, ", describe(parameter), ", twice, and would step it twice: ",
           first->second == &group ? "give it ddpnode::parameters_of(model)" : "put it in one group only");
    });
  }
}

inline std::size_t count_listed(const torch::optim::Optimizer& optimizer) {
  std::size_t count = 0;
  for (const auto& group : optimizer.param_groups()) count += group.params().size();
  return count;
}

}  // namespace ddpnode::detail
