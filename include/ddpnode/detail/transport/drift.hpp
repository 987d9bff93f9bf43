// Whether the ranks still have in common what they should. They compare digests, and name what differs.
#pragma once

#include <ddpnode/detail/base/words.hpp>
#include <ddpnode/detail/fs/hash.hpp>
#include <ddpnode/detail/transport/module_state.hpp>

namespace ddpnode::detail {

/// All elements in host memory, in the order in which they are stored.
inline at::Tensor stored_elements(const at::Tensor& tensor) {
  if (tensor.is_cpu() && tensor.layout() == at::kStrided && tensor.is_non_overlapping_and_dense()) return tensor;
  return on_host(tensor);
}

/// The same for a small tensor. Of a large one, it takes evenly spread runs, whose places depend on `seed`.
inline at::Tensor sampled_elements(const at::Tensor& tensor, std::int64_t seed) {
  constexpr std::int64_t runs = 32;
  constexpr std::int64_t run = 32;
  if (tensor.numel() <= runs * run) return stored_elements(tensor);
  const at::Tensor dense = tensor.is_non_overlapping_and_dense() ? tensor.variable_data() : on_host(tensor);
  const std::int64_t stride = dense.numel() / runs;
  const auto shift = static_cast<std::int64_t>(text_hash(concat(seed)) % static_cast<std::uint64_t>(stride - run + 1));
  return dense.as_strided({runs, run}, {stride, 1}, dense.storage_offset() + shift).contiguous().cpu();
}

/// A few kilobytes to which every byte contributes: their sums in columns, made on the tensor's own device.
inline at::Tensor folded_bytes(const at::Tensor& tensor) {
  constexpr std::int64_t columns = std::int64_t{64} * 67;  // whole cache lines, and no usual width of a row
  const auto size = static_cast<std::int64_t>(tensor.nbytes());
  if (size <= columns) return stored_elements(tensor);
  const at::Tensor dense = tensor.is_non_overlapping_and_dense() ? tensor.variable_data() : on_host(tensor);
  const at::Tensor bytes = dense.resolve_conj().resolve_neg().as_strided({dense.numel()}, {1}).view(at::kByte);
  const at::Tensor sums = bytes.unfold(0, columns, columns).sum(0, /*keepdim=*/false, at::kByte);
  return at::cat({sums, bytes.slice(0, size - size % columns)}).cpu();
}

/// The hash of what one of those three gives.
inline std::uint64_t digest_of(const at::Tensor& elements) {
  return hash_bytes({static_cast<const char*>(elements.data_ptr()), elements.nbytes()});
}

/// Hashes, each under the name that an error would show.
using Digests = std::vector<std::pair<std::string, std::uint64_t>>;

/// agree(), in the same message as a comparison. Gives nothing if all ranks have the same digests, and else the names
/// in which this rank differs from rank 0. Collective.
inline std::optional<std::vector<std::string>> find_drift(const MpiCall& call, const std::string& signature,
                                                          const Digests& digests,
                                                          const std::optional<std::string>& failure = std::nullopt) {
  std::string values;
  for (const auto& named : digests) put(values, named.second);
  const auto total = static_cast<std::int64_t>(hash_bytes(values) >> 1U);
  ControlMessage own;
  own.minima[0] = total;
  own.minima[1] = -total;  // its minimum gives the maximum
  const ControlMessage all = agree_and_combine(call, signature, own, failure);
  if (all.minima[0] == -all.minima[1]) return std::nullopt;

  const auto of_rank_0 = decode_value<Digests>(call.broadcast(encode_value(digests)));
  std::map<std::string, std::uint64_t> unmatched(of_rank_0.begin(), of_rank_0.end());
  std::vector<std::string> names;
  for (const auto& [name, digest] : digests) {
    const auto first = unmatched.extract(name);
    if (!first || first.mapped() != digest) names.push_back(name);
  }
  for (const auto& named : unmatched) names.push_back(named.first);
  return names;
}

/// Throws on all ranks if any has `names` from find_drift(). Collective.
inline void refuse_drift(const MpiCall& call, const std::vector<std::string>& names, std::string_view advice) {
  const std::vector<std::string> all = call.all_gather(join_some(names, 3));
  std::vector<std::string> ranks;
  std::string what;
  for (int rank = 0; rank < call.size(); ++rank) {
    const std::string& own = all[static_cast<std::size_t>(rank)];
    if (what.empty()) what = own;
    if (!own.empty() && own == what) ranks.push_back(call.topology().name_of(rank));
  }
  if (ranks.empty()) return;
  call.context().has_named_drift = true;
  throw CollectiveError(concat(call.name(), " found that the ranks have drifted apart: ", call.topology().name_of(0),
                               " differs from ", join_some(ranks, 4), " in ", what, ". ", advice));
}

inline constexpr std::string_view advice_on_drift =
    "Only the parameters of a model under DistributedDataParallel are kept equal, and only if all ranks change them "
    "alike: not by a rank's own loss, as in a line search, or its own random numbers";

/// Throws on all ranks unless they have the same bits in these tensors. Collective.
inline void require_no_drift(const MpiCall& call, const std::vector<NamedTensor>& tensors,
                             std::string_view advice = advice_on_drift) {
  if (call.size() == 1) return;
  Digests digests;
  const auto failure = torch_failure_of([&] {
    for (const auto& [name, tensor] : tensors)
      digests.emplace_back(concat('\'', name, '\''), digest_of(stored_elements(tensor)));
  });
  if (const auto names = find_drift(call, call.name(), digests, failure)) refuse_drift(call, *names, advice);
}

/// Whether forward changes the buffer by each rank's own batch, as far as can be known: one of a wrapped model, or the
/// statistics of a normalising layer in any model.
inline bool may_differ(const Context& context, const std::string& name, const at::Tensor& buffer) {
  return context.ddp_buffers.contains(buffer.unsafeGetTensorImpl()) || name.ends_with("running_mean") ||
         name.ends_with("running_var") || name.ends_with("num_batches_tracked");
}

inline void note_ddp_buffers(Context& context, const std::vector<NamedTensor>& buffers, bool are_broadcast) {
  using Weak = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
  for (const auto& [name, tensor] : buffers)
    context.ddp_buffers[tensor.unsafeGetTensorImpl()] = {std::make_shared<Weak>(tensor.getIntrusivePtr()),
                                                         are_broadcast};
}

/// All of a module's tensors that must not differ.
inline std::vector<NamedTensor> common_state_of(const Context& context, const torch::nn::Module& module) {
  std::vector<NamedTensor> state = distinct(module.named_parameters());
  for (NamedTensor& buffer : distinct(module.named_buffers())) {
    if (!may_differ(context, buffer.name, buffer.tensor)) state.push_back(std::move(buffer));
  }
  return state;
}

}  // namespace ddpnode::detail
