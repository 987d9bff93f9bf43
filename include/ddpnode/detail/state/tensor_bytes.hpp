// Tensors as the bytes of a safetensors file.
#pragma once

#include <torch/torch.h>

#include <cstring>
#include <ddpnode/detail/transport/bulk_copy.hpp>
#include <ddpnode/detail/transport/tensors.hpp>
#include <ddpnode/detail/weights/safetensors.hpp>
#include <string>
#include <utility>
#include <vector>

namespace ddpnode::detail {

using NamedTensors = std::vector<std::pair<std::string, torch::Tensor>>;

inline const std::vector<std::pair<std::string, torch::ScalarType>>& safetensors_dtypes() {
  static const std::vector<std::pair<std::string, torch::ScalarType>> all{
      {"BOOL", at::kBool},
      {"U8", at::kByte},
      {"I8", at::kChar},
      {"I16", at::kShort},
      {"I32", at::kInt},
      {"I64", at::kLong},
      {"F16", at::kHalf},
      {"BF16", at::kBFloat16},
      {"F32", at::kFloat},
      {"F64", at::kDouble},
      {"C64", at::kComplexFloat},
#if DDPNODE_TORCH_IS_AT_LEAST(2, 3)
      {"U16", at::kUInt16},
      {"U32", at::kUInt32},
      {"U64", at::kUInt64},
      {"F8_E4M3", at::kFloat8_e4m3fn},
      {"F8_E5M2", at::kFloat8_e5m2},
      {"F8_E4M3FNUZ", at::kFloat8_e4m3fnuz},
      {"F8_E5M2FNUZ", at::kFloat8_e5m2fnuz},
#endif
#if DDPNODE_TORCH_IS_AT_LEAST(2, 7)
      {"F8_E8M0", at::kFloat8_e8m0fnu},
#endif
  };
  return all;
}

inline torch::ScalarType scalar_type_of(const TensorEntry& entry) {
  for (const auto& [name, type] : safetensors_dtypes()) {
    if (name == entry.dtype) return type;
  }
  fail("tensor '", entry.name, "' is ", entry.dtype, ", which this LibTorch does not have");
}

inline TensorEntry entry_of(const std::string& name, const torch::Tensor& tensor, std::uint64_t begin = 0) {
  if (tensor.layout() != torch::kStrided) fail("tensor '", name, "' is not dense, so safetensors cannot hold it");
  for (const auto& [dtype, type] : safetensors_dtypes()) {
    if (type == tensor.scalar_type()) return {name, dtype, tensor.sizes().vec(), begin, begin + tensor.nbytes()};
  }
  fail("tensor '", name, "' is ", c10::toString(tensor.scalar_type()), ", which safetensors cannot hold");
}

/// Puts the tensors in the order of a file, the widest elements first so that all are aligned, and describes them.
inline std::vector<TensorEntry> lay_out(NamedTensors& tensors) {
  std::ranges::stable_sort(tensors, std::greater(), [](const auto& named) { return named.second.element_size(); });
  std::vector<TensorEntry> entries;
  for (const auto& [name, tensor] : tensors) entries.push_back(entry_of(name, tensor, data_bytes(entries)));
  return entries;
}

inline torch::Tensor empty_for(const TensorEntry& entry, torch::Device device) {
  return torch::empty(entry.shape, torch::dtype(scalar_type_of(entry)).device(device));
}

/// Copies the elements in row-major order, from any device and with any strides. `out` must be aligned for them.
inline void copy_elements(const torch::Tensor& tensor, char* out) {
  if (tensor.numel() == 0) return;
  const bool plain = tensor.is_cpu() && tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg();
  if (plain && at::get_num_threads() == 1) {
    copy_past_caches(out, static_cast<const char*>(tensor.data_ptr()), tensor.nbytes());
  } else {
    torch::from_blob(out, tensor.sizes(), torch::dtype(tensor.scalar_type())).copy_(tensor.detach());
  }
}

/// A copy of one tensor of a file that entries_of_file() has accepted.
inline torch::Tensor tensor_from(std::string_view file, const TensorEntry& entry) {
  torch::Tensor tensor = empty_for(entry, torch::kCPU);
  const std::string_view bytes = entry_bytes(file, entry);
  if (!bytes.empty()) std::memcpy(tensor.data_ptr(), bytes.data(), bytes.size());
  return tensor;
}

/// A whole safetensors file.
inline std::string encode_safetensors(NamedTensors tensors) {
  const std::vector<TensorEntry> entries = lay_out(tensors);
  std::string file = safetensors_header(entries);
  const std::size_t start = file.size();
  file.resize(start + data_bytes(entries));
  for (std::size_t i = 0; i < entries.size(); ++i) copy_elements(tensors[i].second, &file[start + entries[i].begin]);
  return file;
}

}  // namespace ddpnode::detail
