// Batches of sequences that differ in length. See docs/loading.md.
#pragma once

#include <torch/data/example.h>

#include <ddpnode/detail/base/compiler.hpp>
#include <vector>

namespace ddpnode {

/// Sequences that are filled up, at their ends, to the longest of the batch.
struct PaddedBatch {
  torch::Tensor data{};     ///< [samples, longest, ...]
  torch::Tensor target{};   ///< padded likewise, or stacked if each is one number
  torch::Tensor lengths{};  ///< [samples], of `data` before padding

  /// [samples, longest]: true where `data` is padding, as attention's key_padding_mask wants it.
  [[nodiscard]] torch::Tensor padding_mask() const;
};

/// A collate function for Collated. It pads Examples or tensors along their first dimension. Throws Error, naming
/// the samples by `indices`, if they differ in dtype or in another dimension, or if the dtype cannot hold the filler.
struct Pad {
  /// The fillers. LibTorch's cross_entropy ignores a target of -100.
  double data = 0;
  double target = -100;

  PaddedBatch operator()(const std::vector<torch::data::Example<>>& samples,
                         const std::vector<std::size_t>& indices = {}) const;
  PaddedBatch operator()(const std::vector<torch::Tensor>& samples, const std::vector<std::size_t>& indices = {}) const;
};

}  // namespace ddpnode

#ifndef DDPNODE_PRECOMPILED
#include <ddpnode/detail/data/padding_impl.hpp>
#endif
