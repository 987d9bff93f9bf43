// A model's weights, apart from any checkpoint. See docs/weights.md.
// A model is a module, a ModuleHolder, a pointer to a module, or a TorchScript module.
#pragma once

#include <ddpnode/collectives.hpp>
#include <ddpnode/detail/base/compiler.hpp>
#include <ddpnode/job.hpp>
#include <ddpnode/script.hpp>
#include <filesystem>
#include <string>
#include <vector>

namespace ddpnode {

struct LoadOptions {
  /// False: what fits is loaded, and the rest is reported.
  bool strict = true;
  /// Taken off the saved names that start with it, such as "module.".
  std::string strip_prefix{};
};

/// What load_weights() left out, by name, sorted. Saved names have lost their prefix. The same on all ranks.
struct LoadedWeights {
  std::vector<std::string> missing{};      ///< the model's tensors that stay as they were
  std::vector<std::string> unused{};       ///< the saved tensors that went nowhere
  std::vector<std::string> other_shape{};  ///< those in both lists because the shapes differ, such as a new head's
};

/// Fills the model's parameters and buffers, converting dtypes. `file` is a safetensors file, the .json index of a
/// sharded one, or a folder that has either, such as a checkpoint's. Rank 0 reads it. Collective. Throws
/// CollectiveError, and leaves the model as it was, if the file is damaged or, when strict, names or shapes differ
/// or LibTorch lacks a dtype.
LoadedWeights load_weights(const Job& job, const torch::nn::Module& model, const std::filesystem::path& file,
                           const LoadOptions& options = {});

template <detail::ModelHandle Model>
LoadedWeights load_weights(const Job& job, const Model& model, const std::filesystem::path& file,
                           const LoadOptions& options = {}) {
  return load_weights(job, *detail::module_of(model), file, options);
}

/// Writes rank 0's parameters and buffers as a safetensors file, and returns once that is safe. Collective. Throws
/// CollectiveError, and leaves an earlier file of that name as it was, if the ranks' weights differ, or the file system
/// fails or stalls.
void save_weights(const Job& job, const torch::nn::Module& model, const std::filesystem::path& file);

template <detail::ModelHandle Model>
void save_weights(const Job& job, const Model& model, const std::filesystem::path& file) {
  save_weights(job, *detail::module_of(model), file);
}

/// Sixteen hexadecimal digits that change with any bit of the model's parameters and buffers. Not collective.
std::string weights_digest(const torch::nn::Module& model);

template <detail::ModelHandle Model>
std::string weights_digest(const Model& model) {
  return weights_digest(*detail::module_of(model));
}

}  // namespace ddpnode

#ifndef DDPNODE_PRECOMPILED
#include <ddpnode/detail/state/weights_impl.hpp>
#endif
