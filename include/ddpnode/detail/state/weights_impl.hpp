// The bodies of weights.hpp.
#pragma once

#include <ddpnode/detail/checkpoint/loading.hpp>
#include <ddpnode/detail/checkpoint/read_weights.hpp>
#include <ddpnode/detail/optim/queued_steps.hpp>
#include <ddpnode/detail/state/tracked_state.hpp>
#include <ddpnode/weights.hpp>

namespace ddpnode {
namespace detail {

/// One tensor of a safetensors file that only `root` has. Collective.
inline torch::Tensor broadcast_entry(const Job& job, int root, std::string_view file, const TensorEntry& entry) {
  torch::Tensor tensor = job.topology().rank() == root ? tensor_from(file, entry) : empty_for(entry, torch::kCPU);
  ddpnode::broadcast(job, tensor, root);
  return tensor;
}

inline std::set<std::string> unreadable_dtypes(const std::vector<SavedWeight>& saved) {
  std::set<std::string> dtypes;
  for (const SavedWeight& one : saved) dtypes.insert(one.entry.dtype);
  for (const auto& known : safetensors_dtypes()) dtypes.erase(known.first);
  return dtypes;
}

inline std::string advice_on_prefix(const std::vector<SavedWeight>& saved, const WeightMatch& match) {
  const std::string prefix = likely_prefix(saved, match.missing);
  return prefix.empty() ? "" : concat(". The saved names fit with {.strip_prefix = \"", prefix, "\"}");
}

inline void log_left_out(const Log& log, const fs::path& file, const std::vector<SavedWeight>& saved,
                         const WeightMatch& match) {
  if (match.differences.empty()) return;
  log.write(match.copies.empty() ? LogLevel::warning : LogLevel::info, "loaded ",
            counted(match.copies.size(), "tensor"), " from ", file, ", with ", match.missing.size(), " missing and ",
            match.unused.size(), " unused: ", join_some(match.differences), advice_on_prefix(saved, match));
}

}  // namespace detail

DDPNODE_INLINE LoadedWeights load_weights(const Job& job, const torch::nn::Module& model,
                                          const std::filesystem::path& file, const LoadOptions& options) {
  using namespace detail;
  const MpiCall call(job.context(), "load_weights");
  const std::string action = concat("load ", file);
  const bool is_reader = job.topology().is_global_master();
  SavedWeights saved;
  together_to(call, action, [&] {
    if (!is_reader) return;
    saved = run_reader(call, [file](CheckpointReader& reader) { return read_weights(file, reader); });
  });
  saved.tensors = decode_value<std::vector<SavedWeight>>(call.broadcast(encode_value(saved.tensors)));

  const NamedTensors targets = state_dict(model);
  WeightMatch match;
  together_to(call, action, [&] {
    match =
        match_weights(saved.tensors, model_weights(targets), options.strip_prefix, unreadable_dtypes(saved.tensors));
    if (options.strict && !match.differences.empty()) {
      const std::string advice = advice_on_prefix(saved.tensors, match);
      fail("the model differs: ", join_some(match.differences),
           advice.empty() ? ". To load what fits, pass {.strict = false}" : advice);
    }
  });
  call.agree(concat(call.name(), " of ", counted(match.copies.size(), "tensor"), ", ",
                    hex(text_hash(encode_value(std::tie(match.copies, match.missing))))));

  const torch::NoGradGuard no_grad;
  for (const auto& [from, to] : match.copies) {
    const SavedWeight& source = saved.tensors[from];
    const torch::Tensor tensor =
        broadcast_entry(job, 0, is_reader ? saved.files[source.file] : std::string_view(), source.entry);
    targets[to].second.copy_(tensor.view(targets[to].second.sizes()));
  }
  if (is_reader) log_left_out(job.log(), file, saved.tensors, match);
  const auto listed = [](const std::set<std::string>& names) { return std::vector(names.begin(), names.end()); };
  return {listed(match.missing), listed(match.unused), listed(match.other_shape)};
}

DDPNODE_INLINE void save_weights(const Job& job, const torch::nn::Module& model, const std::filesystem::path& file) {
  using namespace detail;
  require_finite_steps(job.context());
  const MpiCall call(job.context(), "save_weights");
  require_no_drift(call, common_state_of(job.context(), model));
  together_to(call, concat("save ", file), [&] {
    if (!job.topology().is_global_master()) return;
    call.run_io([file, bytes = encode_safetensors(state_dict(model)), log = call.log(),
                 timeout = call.timeout()](Activity& activity) { write_weights(file, bytes, activity, log, timeout); });
  });
}

DDPNODE_INLINE std::string weights_digest(const torch::nn::Module& model) {
  detail::Hasher sum;
  for (const auto& [name, tensor] : detail::state_dict(model)) sum.add(detail::encode_safetensors({{name, tensor}}));
  return detail::hex(sum.value());
}

}  // namespace ddpnode
