// Collectives on tensors and values. Every call here is collective over the job, and throws the same
// CollectiveError on all ranks if one has a bad argument, or if they differ in call, root, shape or dtype.
// Tensors may have any dtype, strides and size. Those on a GPU travel through host memory. Autograd sees nothing.
#pragma once

#include <torch/torch.h>

#include <ddpnode/base/trace.hpp>
#include <ddpnode/comm/values.hpp>
#include <ddpnode/device.hpp>
#include <ddpnode/job.hpp>
#include <ddpnode/tensor/module_state.hpp>
#include <ddpnode/tensor/transfer.hpp>
#include <string>
#include <typeinfo>
#include <vector>

namespace ddpnode {

enum class ReduceOp : std::uint8_t { sum, mean, min, max };

namespace detail {

/// A ModuleHolder, or a pointer to a module.
template <class T>
concept ModuleHandle = requires(const T& handle) {
  { *handle } -> std::convertible_to<const torch::nn::Module&>;
};

/// Runs `prepare` and agrees on the call's name with `arguments`.
template <class Prepare>
void begin_collective(const Call& call, const std::string& arguments, Prepare prepare) {
  agree(call, call.context().world, call.name() + arguments, torch_failure_of(prepare));
}

inline void require_rank(const Call& call, int rank) { static_cast<void>(call.context().topology.place(rank)); }

inline std::string destination_text(std::optional<int> root) { return root ? concat(" to rank ", *root) : ""; }

inline std::vector<at::Tensor> gather_tensors(const Call& call, const at::Tensor& tensor, std::optional<int> root) {
  const Span span("collective", call.name());
  const Comm& world = call.context().world;
  std::string kind = describe(tensor);
  if (tensor.defined() && tensor.dim() > 0) {
    kind = concat("rows of ", c10::toString(tensor.scalar_type()), list_of(tensor.sizes().slice(1)));
  }
  at::Tensor host;
  begin_collective(call, " of " + kind + destination_text(root), [&] {
    if (root) require_rank(call, *root);
    host = on_host(tensor);
  });
  const auto rows = gather_bytes(call, world, encode_value(host.dim() > 0 ? host.size(0) : std::int64_t{1}));
  std::vector<std::size_t> sizes;
  std::vector<at::Tensor> parts;
  begin_collective(call, "", [&] {
    for (const std::string& count : rows) {
      std::vector<std::int64_t> shape = host.sizes().vec();
      if (!shape.empty()) shape.front() = decode_value<std::int64_t>(count);
      sizes.push_back(static_cast<std::size_t>(c10::multiply_integers(shape) * host.element_size()));
      if (root.value_or(world.rank()) == world.rank()) parts.push_back(torch::empty(shape, host.options()));
    }
  });
  gather_host(call, host, sizes, parts, root.value_or(all_ranks));
  for (at::Tensor& part : parts) part = part.to(tensor.device());
  return parts;
}

template <Sendable T>
std::vector<T> gather_values(const Call& call, const T& value, std::optional<int> root) {
  std::string bytes;
  begin_collective(call, " of " + c10::demangle(typeid(T).name()) + destination_text(root), [&] {
    if (root) require_rank(call, *root);
    bytes = encode_value(value);
  });
  std::vector<T> values;
  for (const std::string& part : gather_bytes(call, call.context().world, std::move(bytes), root.value_or(all_ranks))) {
    values.push_back(decode_value<T>(part));
  }
  return values;
}

}  // namespace detail

/// Gives `tensor` the root's values. An undefined tensor becomes a CPU tensor of the root's shape and dtype;
/// a defined one must match them.
inline void broadcast(const Job& job, torch::Tensor& tensor, int root = 0) {
  using namespace detail;
  const Call call(job.context(), "broadcast");
  const Span span("collective", call.name());
  const bool is_root = job.topology().rank() == root;
  begin_collective(call, concat(" from rank ", root), [&] {
    require_rank(call, root);
    if (is_root) require_dense(tensor);
  });
  using Form = std::pair<at::ScalarType, std::vector<std::int64_t>>;
  const std::string own = is_root ? encode_value(Form{tensor.scalar_type(), tensor.sizes().vec()}) : "";
  const Form form = decode_value<Form>(broadcast_bytes(call, job.context().world, own, root));
  const std::string kind = tensor.defined() ? describe(tensor) : c10::toString(form.first) + list_of(form.second);
  at::Tensor host;
  begin_collective(call, " of " + kind, [&] {
    if (tensor.defined() && !is_root) require_writable(tensor);
    host = tensor.defined() ? on_host(tensor) : torch::empty(form.second, torch::dtype(form.first));
  });
  broadcast_host(call, host, root);
  if (!tensor.defined()) tensor = host;
  if (!is_root) write_back(tensor, host);
}

/// The same for a defined tensor that is constant or temporary, such as a slice.
inline void broadcast(const Job& job, const torch::Tensor& tensor, int root = 0) {
  torch::Tensor handle = tensor;
  broadcast(job, handle, root);
}

/// Gives a module the root's parameters and buffers. Their names, shapes and dtypes must match.
inline void broadcast(const Job& job, const torch::nn::Module& module, int root = 0) {
  using namespace detail;
  const Call call(job.context(), "broadcast");
  const Span span("collective", call.name());
  begin_collective(call, concat(" of a module from rank ", root), [&] { require_rank(call, root); });
  const std::vector<NamedTensor> state = state_of(module);
  require_same_state(call, state, root);
  broadcast_tensors(call, tensors_of(state), root);
}

template <detail::ModuleHandle Handle>
void broadcast(const Job& job, const Handle& module, int root = 0) {
  broadcast(job, *module, root);
}

/// Combines `tensor` over all ranks, in place. Every rank gets the same bits, and so does every run on the same
/// layout. The sum of bools is their "or". As in LibTorch, integers have no mean and complex numbers no order.
inline void all_reduce(const Job& job, const torch::Tensor& tensor, ReduceOp op = ReduceOp::sum) {
  using namespace detail;
  const Call call(job.context(), "all_reduce");
  const Span span("collective", call.name());
  const bool orders = op == ReduceOp::min || op == ReduceOp::max;
  const char* const name = std::array{"sum", "mean", "min", "max"}.at(static_cast<std::size_t>(op));
  at::Tensor host;
  begin_collective(call, concat(" (", name, ") of ", describe(tensor)), [&] {
    require_writable(tensor);
    if (orders && tensor.is_complex()) fail("complex numbers have no ", name);
    if (op == ReduceOp::mean && !tensor.is_floating_point() && !tensor.is_complex()) {
      fail(describe(tensor), " cannot hold a mean; convert it to a floating-point type");
    }
    host = on_host(tensor);
  });
  const Combination how = !orders ? Combination::sum : op == ReduceOp::min ? Combination::min : Combination::max;
  reduce_host(call, host, how, op == ReduceOp::mean ? job.topology().size() : 1);
  write_back(tensor, host);
}

/// Every rank's tensor, in rank order, on the root. Other ranks get none. First dimensions may differ.
inline std::vector<torch::Tensor> gather(const Job& job, const torch::Tensor& tensor, int root = 0) {
  return detail::gather_tensors(detail::Call(job.context(), "gather"), tensor, root);
}

/// Every rank's tensor, in rank order, on every rank. First dimensions may differ; torch::cat joins the result.
inline std::vector<torch::Tensor> all_gather(const Job& job, const torch::Tensor& tensor) {
  return detail::gather_tensors(detail::Call(job.context(), "all_gather"), tensor, std::nullopt);
}

/// Every rank's value, in rank order, on the root. Other ranks get none. A value is anything that nlohmann::json
/// converts, or a plain struct without pointers. All of them together may take up to 2 GiB.
template <detail::Sendable T>
std::vector<T> gather_object(const Job& job, const T& value, int root = 0) {
  return detail::gather_values(detail::Call(job.context(), "gather_object"), value, root);
}

/// The same, on every rank.
template <detail::Sendable T>
std::vector<T> all_gather_object(const Job& job, const T& value) {
  return detail::gather_values(detail::Call(job.context(), "all_gather_object"), value, std::nullopt);
}

}  // namespace ddpnode
