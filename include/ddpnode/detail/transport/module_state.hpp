// A module's parameters and buffers, and whether all ranks have the same ones.
#pragma once

#include <ATen/core/functional.h>
#include <torch/nn/module.h>

#include <ddpnode/detail/group/values.hpp>
#include <ddpnode/detail/mpi/call.hpp>
#include <ddpnode/detail/transport/tensors.hpp>
#include <set>
#include <string>
#include <vector>

namespace ddpnode::detail {

struct NamedTensor {
  std::string name;
  at::Tensor tensor;
};

/// In order of registration. A tied tensor comes once, under its first name.
inline std::vector<NamedTensor> distinct(const torch::OrderedDict<std::string, at::Tensor>& tensors) {
  std::vector<NamedTensor> result;
  std::set<const void*> seen;
  for (const auto& item : tensors) {
    if (item->defined() && seen.insert(item->unsafeGetTensorImpl()).second) result.push_back({item.key(), *item});
  }
  return result;
}

/// Parameters, then buffers.
inline std::vector<NamedTensor> state_of(const torch::nn::Module& module) {
  std::vector<NamedTensor> state = distinct(module.named_parameters());
  for (NamedTensor& buffer : distinct(module.named_buffers())) state.push_back(std::move(buffer));
  return state;
}

inline std::vector<at::Tensor> tensors_of(const std::vector<NamedTensor>& named) {
  return c10::fmap(named, [](const NamedTensor& item) { return item.tensor; });
}

/// Throws on all ranks, with the first difference, unless all have the root's `descriptions`. Collective.
inline void require_same(const MpiCall& call, const std::vector<std::string>& descriptions, int root) {
  const auto of_root = decode_value<std::vector<std::string>>(call.broadcast(encode_value(descriptions), root));
  call.together([&] {
    const auto [own, theirs] = std::ranges::mismatch(descriptions, of_root);
    if (own == descriptions.end() && theirs == of_root.end()) return;
    fail("the models differ: this rank has ", own == descriptions.end() ? "nothing more" : *own, " where ",
         call.topology().name_of(root), " has ", theirs == of_root.end() ? "nothing more" : *theirs);
  });
}

/// Checks that all ranks have the root's names, shapes and types, and can take its values. Collective.
inline void require_same_state(const MpiCall& call, const std::vector<NamedTensor>& state, int root) {
  std::vector<std::string> descriptions;
  call.together([&] {
    for (const NamedTensor& item : state) {
      if (const auto why = failure_of([&] { require_writable(item.tensor); })) fail(item.name, ": ", *why);
      descriptions.push_back(item.name + ' ' + describe(item.tensor));
    }
  });
  require_same(call, descriptions, root);
}

}  // namespace ddpnode::detail
