// The bodies of script.hpp.
#pragma once

#include <ddpnode/detail/transport/module_state.hpp>
#include <ddpnode/detail/transport/script_mirror.hpp>
#include <ddpnode/script.hpp>

namespace ddpnode {

DDPNODE_INLINE std::shared_ptr<torch::nn::Module> as_module(const torch::jit::Module& script) {
  return std::make_shared<detail::ScriptMirror>(script);
}

DDPNODE_INLINE std::vector<torch::Tensor> parameters_of(const torch::nn::Module& model) {
  return detail::tensors_of(detail::distinct(model.named_parameters()));
}

DDPNODE_INLINE std::vector<torch::Tensor> parameters_of(const torch::jit::Module& script) {
  return parameters_of(*as_module(script));
}

DDPNODE_INLINE c10::IValue detail::run_script(torch::jit::Module& script, std::vector<c10::IValue> inputs) {
  const torch::jit::GraphOptimizerEnabledGuard unoptimised(false);
  return script.forward(std::move(inputs));
}

}  // namespace ddpnode
