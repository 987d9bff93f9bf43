// A tied weight takes one step, with the sum of its gradients. LibTorch gives it one for each of its names.
#pragma once

#include <ddpnode/detail/optim/fields.hpp>
#include <ddpnode/optimizers.hpp>
#include <typeinfo>
#include <unordered_map>

namespace ddpnode::detail {

/// Pairs of tensors that are the same view of the same memory, as after set_data(). The earlier one comes first.
inline std::vector<std::pair<at::Tensor, at::Tensor>> aliases_among(const std::vector<at::Tensor>& parameters) {
  std::vector<std::pair<at::Tensor, at::Tensor>> pairs;
  std::unordered_map<const void*, const at::Tensor*> firsts;
  for (const at::Tensor& parameter : parameters) {
    if (parameter.layout() != at::kStrided || parameter.numel() == 0 || parameter.storage().use_count() == 1) continue;
    const auto [first, is_new] = firsts.try_emplace(parameter.data_ptr(), &parameter);
    if (!is_new && first->second->is_set_to(parameter)) pairs.emplace_back(*first->second, parameter);
  }
  return pairs;
}

/// Leaves the whole gradient of such a pair with the first.
inline void join_tied_gradients(const torch::optim::Optimizer& optimizer) {
  const at::NoGradGuard no_grad;
  for (const auto& [first, alias] : aliases_among(parameters_of(optimizer))) {
    const at::Tensor part = std::exchange(alias.mutable_grad(), at::Tensor());
    if (!part.defined()) continue;
    const at::Tensor& own = first.grad();
    first.mutable_grad() = !own.defined() ? part.clone() : own.is_sparse() ? part + own : own + part;
  }
}

/// Takes a parameter's second mention out of an optimiser that keeps its state by parameter. Any other may keep it by
/// position, so that one is refused.
inline void list_parameters_once(torch::optim::Optimizer& optimizer) {
  using namespace torch::optim;
  const std::type_info& type = typeid(optimizer);
  const bool is_known = has_fused_step(optimizer) || type == typeid(RMSprop) || type == typeid(Adagrad);
  std::unordered_set<const void*> seen;
  for (auto& group : optimizer.param_groups()) {
    std::erase_if(group.params(), [&](const at::Tensor& parameter) {
      if (seen.insert(parameter.unsafeGetTensorImpl()).second) return false;
      if (is_known) return true;
      fail("the optimiser lists a parameter, ", describe(parameter), ", twice, and would step it twice: give it ",
           "ddpnode::parameters_of(model)");
    });
  }
}

}  // namespace ddpnode::detail
