// TorchScript modules. DDP, the Trainer, checkpoints and weights take one as it is. See docs/weights.md.
#pragma once

#include <torch/torch.h>

#include <ddpnode/collectives.hpp>
#include <ddpnode/detail/base/compiler.hpp>
#include <memory>
#include <vector>

namespace ddpnode {

/// A module with the script's own tensors, under the same names, whose train() and eval() reach the script. It has no
/// forward: call the script's. Register it to make the script a part of a larger model. Not collective.
std::shared_ptr<torch::nn::Module> as_module(const torch::jit::Module& script);

/// A model's parameters, for an optimiser. Unlike Module::parameters(), it gives a tied one once. Not collective.
std::vector<torch::Tensor> parameters_of(const torch::nn::Module& model);
std::vector<torch::Tensor> parameters_of(const torch::jit::Module& script);

template <detail::ModuleHandle Handle>
std::vector<torch::Tensor> parameters_of(const Handle& model) {
  return parameters_of(*model);
}

namespace detail {

/// A ModuleHolder, a pointer to a module, or a TorchScript module.
template <class T>
concept ModelHandle = ModuleHandle<T> || std::same_as<T, torch::jit::Module>;

/// A pointer that owns nothing.
template <class Module>
std::shared_ptr<Module> borrow(Module& module) {
  return {std::shared_ptr<void>(), &module};
}

/// A pointer to the model's torch::nn::Module. It shares the ownership if a shared_ptr has that.
template <ModuleHandle Handle>
std::shared_ptr<const torch::nn::Module> module_of(const Handle& handle) {
  const torch::nn::Module& module = *handle;
  return {module.weak_from_this().lock(), &module};
}
inline std::shared_ptr<torch::nn::Module> module_of(const torch::jit::Module& script) { return as_module(script); }

template <ModuleHandle Handle, class... Inputs>
decltype(auto) run_forward(Handle& handle, Inputs&&... inputs) {
  return handle->forward(std::forward<Inputs>(inputs)...);
}

/// Without LibTorch's optimiser of scripts, so that each call rounds in the same way.
c10::IValue run_script(torch::jit::Module& script, std::vector<c10::IValue> inputs);

template <class... Inputs>
c10::IValue run_forward(torch::jit::Module& script, Inputs&&... inputs) {
  return run_script(script, std::vector<c10::IValue>{c10::IValue(std::forward<Inputs>(inputs))...});
}

}  // namespace detail

/// Gives a script the root's parameters and buffers. Collective.
inline void broadcast(const Job& job, const torch::jit::Module& script, int root = 0,
                      detail::CallSite site = detail::CallSite::here()) {
  broadcast(job, *as_module(script), root, site);
}

}  // namespace ddpnode

#ifndef DDPNODE_PRECOMPILED
#include <ddpnode/detail/transport/script_impl.hpp>
#endif
