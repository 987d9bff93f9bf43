// Collectives on tensors and values. Every call here is collective over the job, and throws the same
// CollectiveError on all ranks if one has a bad argument, or if they differ in call, root, shape or dtype.
// Leave each `site` at its default: it tells calls apart after such an error.
// Tensors may have any dtype, strides and size. Those on a GPU travel through host memory. Autograd sees nothing.
#pragma once

#include <torch/torch.h>

#include <ddpnode/detail/base/compiler.hpp>
#include <ddpnode/detail/group/values.hpp>
#include <ddpnode/device.hpp>
#include <ddpnode/job.hpp>
#include <typeinfo>
#include <vector>

namespace ddpnode {
namespace detail {

/// A ModuleHolder, or a pointer to a module.
template <class T>
concept ModuleHandle = requires(const T& handle) {
  { *handle } -> std::convertible_to<const torch::nn::Module&>;
};

/// What `encode` gives on each rank. Without a root, all ranks get it.
std::vector<std::string> gather_encoded(const Job& job, const std::type_info& type,
                                        const std::function<std::string()>& encode, std::optional<int> root,
                                        CallSite site);

template <Sendable T>
std::vector<T> gather_values(const Job& job, const T& value, std::optional<int> root, CallSite site) {
  const auto encode = [&] { return encode_value(value); };
  std::vector<T> values;
  for (const std::string& part : gather_encoded(job, typeid(T), encode, root, site))
    values.push_back(decode_value<T>(part));
  return values;
}

}  // namespace detail

/// Gives `tensor` the root's values. An undefined tensor becomes a CPU tensor of the root's shape and dtype;
/// a defined one must match them.
void broadcast(const Job& job, torch::Tensor& tensor, int root = 0, detail::CallSite site = detail::CallSite::here());

/// The same for a defined tensor that is constant or temporary, such as a slice.
inline void broadcast(const Job& job, const torch::Tensor& tensor, int root = 0,
                      detail::CallSite site = detail::CallSite::here()) {
  torch::Tensor handle = tensor;
  broadcast(job, handle, root, site);
}

/// Gives a module the root's parameters and buffers. Their names, shapes and dtypes must match.
void broadcast(const Job& job, const torch::nn::Module& module, int root = 0,
               detail::CallSite site = detail::CallSite::here());

template <detail::ModuleHandle Handle>
void broadcast(const Job& job, const Handle& module, int root = 0, detail::CallSite site = detail::CallSite::here()) {
  broadcast(job, *module, root, site);
}

enum class ReduceOp : std::uint8_t { sum, mean, min, max };

/// Combines `tensor` over all ranks, in place. Every rank gets the same bits, and so does every run on the same
/// layout. The sum of bools is their "or". As in LibTorch, integers have no mean and complex numbers no order.
void all_reduce(const Job& job, const torch::Tensor& tensor, ReduceOp op = ReduceOp::sum,
                detail::CallSite site = detail::CallSite::here());

/// Every rank's tensor, in rank order, on the root. Other ranks get none. First dimensions may differ.
std::vector<torch::Tensor> gather(const Job& job, const torch::Tensor& tensor, int root = 0,
                                  detail::CallSite site = detail::CallSite::here());

/// Every rank's tensor, in rank order, on every rank. First dimensions may differ; torch::cat joins the result.
std::vector<torch::Tensor> all_gather(const Job& job, const torch::Tensor& tensor,
                                      detail::CallSite site = detail::CallSite::here());

/// Every rank's value, in rank order, on the root. Other ranks get none. A value is anything that nlohmann::json
/// converts, or a plain struct without pointers. All of them together may take up to 2 GiB.
template <detail::Sendable T>
std::vector<T> gather_object(const Job& job, const T& value, int root = 0,
                             detail::CallSite site = detail::CallSite::here()) {
  return detail::gather_values(job, value, root, site);
}

/// The same, on every rank.
template <detail::Sendable T>
std::vector<T> all_gather_object(const Job& job, const T& value, detail::CallSite site = detail::CallSite::here()) {
  return detail::gather_values(job, value, std::nullopt, site);
}

}  // namespace ddpnode

#ifndef DDPNODE_PRECOMPILED
#include <ddpnode/detail/transport/collectives_impl.hpp>
#endif
