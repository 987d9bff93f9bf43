// A module's weights, apart from any checkpoint.
#pragma once

#include <ddpnode/job.hpp>
#include <ddpnode/train/tracked_state.hpp>
#include <filesystem>
#include <string>

namespace ddpnode {

/// Fills the module's parameters and buffers from a safetensors file, such as Python's `save_file(state_dict)`
/// writes, converting dtypes. Rank 0 reads it. Collective. Throws CollectiveError, and leaves the module as it
/// was, if the file is damaged or its names or shapes differ.
inline void load_weights(const Job& job, torch::nn::Module& module, const std::filesystem::path& file) {
  using namespace detail;
  const Call call(job.context(), "load_weights");
  const auto explained = [&](const auto& work) {
    together(call, [&] {
      if (const auto failure = failure_of(work)) fail("cannot load ", file, ": ", *failure);
    });
  };
  std::string bytes;
  std::string header;
  explained([&] {
    if (!job.topology().is_global_master()) return;
    bytes = call.run_io(reading(job.context().log, call.timeout(),
                                [file](CheckpointReader& reader) { return reader.read(file, [](std::uint64_t) {}); }));
    header = entries_to_json(parse_safetensors(bytes)).dump();
  });
  header = broadcast_bytes(call, job.context().world, std::move(header), 0);
  const auto entries = entries_from_json(JsonView::of_object(header, 3));
  std::vector<torch::Tensor> targets;
  explained([&] { targets = match_state_dict(module, entries, true); });
  broadcast_file(job, 0, bytes, entries, targets);
}

template <class Module>
void load_weights(const Job& job, torch::nn::ModuleHolder<Module>& module, const std::filesystem::path& file) {
  load_weights(job, *module, file);
}

/// Sixteen hexadecimal digits that change with any bit of the module's parameters and buffers. Not collective.
inline std::string weights_digest(const torch::nn::Module& module) {
  detail::Hasher sum;
  for (const auto& [name, tensor] : detail::state_dict(module)) sum.add(detail::encode_safetensors({{name, tensor}}));
  return detail::hex(sum.value());
}

template <class Module>
std::string weights_digest(const torch::nn::ModuleHolder<Module>& module) {
  return weights_digest(*module);
}

}  // namespace ddpnode
