// The bodies of collectives.hpp.
#pragma once

#include <ddpnode/collectives.hpp>
#include <ddpnode/detail/report/trace.hpp>
#include <ddpnode/detail/transport/host_collectives.hpp>
#include <ddpnode/detail/transport/module_state.hpp>

namespace ddpnode {
namespace detail {

/// Checks the root, runs `prepare`, and agrees on the call's name with `arguments`.
inline void begin_collective(const MpiCall& call, const std::string& arguments, std::optional<int> root,
                             const std::function<void()>& prepare) {
  call.agree(call.name() + arguments, torch_failure_of([&] {
               if (root) static_cast<void>(call.topology().place(*root));
               prepare();
             }));
}

inline std::string destination_text(std::optional<int> root) { return root ? concat(" to rank ", *root) : ""; }

inline std::vector<at::Tensor> gather_tensors(const Job& job, const at::Tensor& tensor, std::optional<int> root,
                                              CallSite site) {
  const MpiCall call(job.context(), root ? "gather" : "all_gather", site);
  const Span span("collective", call.name());
  std::string kind = describe(tensor);
  if (tensor.defined() && tensor.dim() > 0) kind = "rows of " + describe(tensor.scalar_type(), tensor.sizes().slice(1));
  at::Tensor host;
  begin_collective(call, " of " + kind + destination_text(root), root, [&] { host = on_host(tensor); });
  const auto rows = call.all_gather(encode_value(host.dim() > 0 ? host.size(0) : std::int64_t{1}));
  std::vector<std::size_t> sizes;
  std::vector<at::Tensor> parts;
  begin_collective(call, "", root, [&] {
    for (const std::string& count : rows) {
      std::vector<std::int64_t> shape = host.sizes().vec();
      if (!shape.empty()) shape.front() = decode_value<std::int64_t>(count);
      sizes.push_back(static_cast<std::size_t>(c10::multiply_integers(shape) * host.element_size()));
      if (root.value_or(call.rank()) == call.rank()) parts.push_back(torch::empty(shape, host.options()));
    }
  });
  gather_host(call, host, sizes, parts, root.value_or(all_ranks));
  for (at::Tensor& part : parts) part = part.to(tensor.device());
  return parts;
}

DDPNODE_INLINE std::vector<std::string> gather_encoded(const Job& job, const std::type_info& type,
                                                       const std::function<std::string()>& encode,
                                                       std::optional<int> root, CallSite site) {
  const MpiCall call(job.context(), root ? "gather_object" : "all_gather_object", site);
  std::string bytes;
  begin_collective(call, " of " + c10::demangle(type.name()) + destination_text(root), root, [&] { bytes = encode(); });
  return call.group().gather(std::move(bytes), root.value_or(all_ranks));
}

}  // namespace detail

DDPNODE_INLINE void broadcast(const Job& job, torch::Tensor& tensor, int root, detail::CallSite site) {
  using namespace detail;
  const MpiCall call(job.context(), "broadcast", site);
  const Span span("collective", call.name());
  const bool is_root = call.rank() == root;
  using Form = std::pair<at::ScalarType, std::vector<std::int64_t>>;
  std::string own;
  begin_collective(call, concat(" from rank ", root), root, [&] {
    if (!is_root) return;
    require_dense(tensor);
    own = encode_value(Form{tensor.scalar_type(), tensor.sizes().vec()});
  });
  const Form form = decode_value<Form>(call.broadcast(own, root));
  at::Tensor host;
  begin_collective(call, " of " + (tensor.defined() ? describe(tensor) : describe(form.first, form.second)), root, [&] {
    if (tensor.defined() && !is_root) require_writable(tensor);
    host = tensor.defined() ? on_host(tensor) : torch::empty(form.second, torch::dtype(form.first));
  });
  broadcast_host(call, host, root);
  if (!tensor.defined()) tensor = host;
  if (!is_root) write_back(tensor, host);
}

DDPNODE_INLINE void broadcast(const Job& job, const torch::nn::Module& module, int root, detail::CallSite site) {
  using namespace detail;
  const MpiCall call(job.context(), "broadcast", site);
  const Span span("collective", call.name());
  std::vector<NamedTensor> state;
  begin_collective(call, concat(" of a module from rank ", root), root, [&] { state = state_of(module); });
  require_same_state(call, state, root);
  broadcast_tensors(call, tensors_of(state), root);
}

DDPNODE_INLINE void all_reduce(const Job& job, const torch::Tensor& tensor, ReduceOp op, detail::CallSite site) {
  using namespace detail;
  const MpiCall call(job.context(), "all_reduce", site);
  const Span span("collective", call.name());
  const auto index = static_cast<std::size_t>(op);
  const char* const name = std::array{"sum", "mean", "min", "max"}.at(index);
  const Combination how = std::array{Combination::sum, Combination::sum, Combination::min, Combination::max}.at(index);
  at::Tensor host;
  begin_collective(call, concat(" (", name, ") of ", describe(tensor)), std::nullopt, [&] {
    require_writable(tensor);
    if (how != Combination::sum && tensor.is_complex()) fail("complex numbers have no ", name);
    if (op == ReduceOp::mean && !tensor.is_floating_point() && !tensor.is_complex()) {
      fail(describe(tensor), " cannot hold a mean; convert it to a floating-point type");
    }
    host = on_host(tensor);
  });
  reduce_host(call, host, how, op == ReduceOp::mean ? call.size() : 1);
  write_back(tensor, host);
}

DDPNODE_INLINE std::vector<torch::Tensor> gather(const Job& job, const torch::Tensor& tensor, int root,
                                                 detail::CallSite site) {
  return detail::gather_tensors(job, tensor, root, site);
}

DDPNODE_INLINE std::vector<torch::Tensor> all_gather(const Job& job, const torch::Tensor& tensor,
                                                     detail::CallSite site) {
  return detail::gather_tensors(job, tensor, std::nullopt, site);
}

}  // namespace ddpnode
