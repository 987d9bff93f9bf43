// The options and the state of LibTorch's optimisers, field by field.
#pragma once

#include <torch/optim.h>

#include <ddpnode/detail/transport/tensors.hpp>
#include <sstream>
#include <unordered_set>
#include <vector>

namespace ddpnode::detail {

/// Calls `visit(name, field)` for each option, or each part of a parameter's state, that the type has.
template <class Fields, class Visit>
void for_each_field(Fields& fields, Visit visit) {
#define DDPNODE_FIELD(name) \
  if constexpr (requires { fields.name(); }) visit(#name, fields.name())
  DDPNODE_FIELD(lr);
  DDPNODE_FIELD(lr_decay);
  DDPNODE_FIELD(momentum);
  DDPNODE_FIELD(dampening);
  DDPNODE_FIELD(nesterov);
  DDPNODE_FIELD(weight_decay);
  DDPNODE_FIELD(betas);
  DDPNODE_FIELD(eps);
  DDPNODE_FIELD(amsgrad);
  DDPNODE_FIELD(alpha);
  DDPNODE_FIELD(centered);
  DDPNODE_FIELD(initial_accumulator_value);
  DDPNODE_FIELD(step);
  DDPNODE_FIELD(momentum_buffer);
  DDPNODE_FIELD(exp_avg);
  DDPNODE_FIELD(exp_avg_sq);
  DDPNODE_FIELD(max_exp_avg_sq);
  DDPNODE_FIELD(square_avg);
  DDPNODE_FIELD(grad_avg);
  DDPNODE_FIELD(sum);
#undef DDPNODE_FIELD
}

/// What Optimizer::state() files a parameter under: its address, which LibTorch 1.13 turns into text.
template <class States>
typename States::key_type state_key(const States&, const torch::Tensor& parameter) {
  if constexpr (std::is_same_v<typename States::key_type, std::string>) {
    std::ostringstream text;
    text << parameter.unsafeGetTensorImpl();
    return text.str();
  } else {
    return parameter.unsafeGetTensorImpl();
  }
}

/// Null if the parameter has never had a gradient.
inline torch::optim::OptimizerParamState* find_state(torch::optim::Optimizer& optimizer,
                                                     const torch::Tensor& parameter) {
  const auto found = optimizer.state().find(state_key(optimizer.state(), parameter));
  return found == optimizer.state().end() ? nullptr : found->second.get();
}

/// Each once, though a tied weight may be listed twice.
inline std::vector<torch::Tensor> parameters_of(const torch::optim::Optimizer& optimizer) {
  std::vector<torch::Tensor> all;
  std::unordered_set<const void*> seen;
  for (const auto& group : optimizer.param_groups()) {
    for (const torch::Tensor& parameter : group.params()) {
      if (seen.insert(parameter.unsafeGetTensorImpl()).second) all.push_back(parameter);
    }
  }
  return all;
}

/// Any other parameter would not be reduced, and the ranks would drift apart.
inline void require_parameters_among(const std::vector<torch::Tensor>& of_model,
                                     const std::vector<torch::Tensor>& of_optimizer) {
  std::unordered_set<const void*> own;
  for (const torch::Tensor& parameter : of_model) own.insert(parameter.unsafeGetTensorImpl());
  for (const torch::Tensor& parameter : of_optimizer) {
    if (own.contains(parameter.unsafeGetTensorImpl())) continue;
    fail("the optimiser has a parameter, ", describe(parameter), ", that the model does not: register it there");
  }
}

}  // namespace ddpnode::detail
