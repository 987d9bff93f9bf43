// How modules, tensors, values and random generators go into a checkpoint and come back.
#pragma once

#include <ddpnode/detail/state/tensor_bytes.hpp>
#include <ddpnode/detail/state/trackable.hpp>
#include <ddpnode/detail/transport/script_mirror.hpp>
#include <ddpnode/detail/weights/weight_match.hpp>
#include <functional>
#include <map>
#include <mutex>

namespace ddpnode::detail {

/// The tensors are the live ones, not copies.
struct SavedState {
  nlohmann::json value{};
  NamedTensors tensors{};
  std::string warning{};  ///< why this may not be all
  bool is_sharded = false;
  NamedTensors shards{};  ///< what only this rank has: see sharded_tensors.hpp
};

/// A checked plan to take saved state back. Of each saved tensor, `part_of` is copied into its target. Then `commit`
/// runs.
struct Restoration {
  std::vector<torch::Tensor> targets{};
  std::function<void()> commit = [] {};
  std::function<torch::Tensor(std::size_t, const torch::Tensor&)> part_of = [](std::size_t, const torch::Tensor& all) {
    return all;
  };
  std::string warning{};  ///< what the user may not expect, to follow the item's name
};

/// Something that a Checkpointer saves.
struct Tracked {
  std::function<SavedState()> capture{};
  /// Changes nothing, and throws if the saved state does not fit.
  std::function<Restoration(const nlohmann::json&, const std::vector<TensorEntry>&)> plan{};
  bool required = true;          ///< else a checkpoint without it earns a warning only
  bool runs_users_code = false;  ///< which may count on a step having been taken
  /// If it gives a value, the ranks compare that, and only rank 0 calls capture().
  std::function<std::optional<nlohmann::json>()> outline = [] { return std::nullopt; };
  /// Notes how the program has set the item up, so that what training changes later can be saved and made again.
  std::function<void()> note_start = [] {};
};

inline void add_buffers(const torch::nn::Module& module, const std::string& prefix, NamedTensors& tensors) {
  const auto* const script = dynamic_cast<const ScriptMirror*>(&module);
  for (const auto& buffer : module.named_buffers(/*recurse=*/false)) {
    tensors.emplace_back(prefix + buffer.key(), script != nullptr ? script->current_buffer(buffer.key()) : *buffer);
  }
  for (const auto& child : module.named_children()) add_buffers(**child, concat(prefix, child.key(), '.'), tensors);
}

/// The parameters and buffers, as in Python's state_dict().
inline NamedTensors state_dict(const torch::nn::Module& module) {
  NamedTensors tensors = module.named_parameters().pairs();
  add_buffers(module, "", tensors);
  std::erase_if(tensors, [](const auto& named) { return !named.second.defined(); });
  return tensors;
}

/// Tensors are tied if they are the same view of the same memory, as after set_data().
inline std::vector<ModelWeight> model_weights(const NamedTensors& tensors) {
  using View = std::tuple<const void*, torch::ScalarType, std::vector<std::int64_t>, std::vector<std::int64_t>>;
  std::map<View, std::size_t> views;
  std::vector<ModelWeight> weights;
  for (const auto& [name, tensor] : tensors) {
    const TensorEntry entry = entry_of(name, tensor);
    const void* const memory = tensor.numel() > 0 ? tensor.data_ptr() : tensor.unsafeGetTensorImpl();
    const View view(memory, tensor.scalar_type(), entry.shape, tensor.strides().vec());
    weights.push_back({entry, views.try_emplace(view, weights.size()).first->second});
  }
  return weights;
}

/// The module's tensor for each entry. Throws, with the first few differences, unless the two match. Unlike
/// load_weights(), a resume converts nothing.
inline std::vector<torch::Tensor> match_state_dict(const torch::nn::Module& module,
                                                   const std::vector<TensorEntry>& entries) {
  const NamedTensors tensors = state_dict(module);
  const std::vector<ModelWeight> own = model_weights(tensors);
  WeightMatch match = match_weights(c10::fmap(entries, [](const auto& entry) { return SavedWeight{entry}; }), own, "");
  std::vector<torch::Tensor> targets(entries.size());
  for (const auto& [from, to] : match.copies) {
    targets[from] = tensors[to].second;
    if (describe_entry(entries[from]) != describe_entry(own[to].entry))
      match.differences.push_back(describe_mismatch(entries[from], own[to].entry));
  }
  if (!match.differences.empty()) fail("the model differs: ", join_some(match.differences));
  return targets;
}

/// Whether each parameter requires a gradient, by name.
using TrainableFlags = std::map<std::string, bool>;

/// Null unless parameters were frozen, unfrozen or added since the `start`.
inline nlohmann::json changes_since(const TrainableFlags& start, const torch::nn::Module& module) {
  nlohmann::json changes;
  for (const auto& parameter : module.named_parameters()) {
    if (!parameter->defined()) continue;
    const auto first = start.find(parameter.key());
    if (first == start.end()) changes["added"].push_back(parameter.key());
    if (first == start.end() || first->second != parameter->requires_grad())
      changes["requires_grad"][parameter.key()] = parameter->requires_grad();
  }
  return changes;
}

inline Restoration plan_module(torch::nn::Module& module, const nlohmann::json& saved,
                               const std::vector<TensorEntry>& entries) {
  const auto parameters = module.named_parameters();
  const nlohmann::json changes = saved.is_object() ? saved : nlohmann::json::object();
  for (const auto& name : changes.value("added", std::vector<std::string>())) {
    if (parameters.contains(name)) continue;
    fail("'", name, "' was added to the model during the run, and a checkpoint cannot make it again: register it ",
         "from the start, frozen until it is needed");
  }
  std::vector<std::pair<torch::Tensor, bool>> flags;
  for (const auto& [name, flag] : changes.value("requires_grad", TrainableFlags())) {
    if (parameters.contains(name)) flags.emplace_back(parameters[name], flag);
  }
  return {match_state_dict(module, entries), [flags] {
            for (const auto& [parameter, flag] : flags) parameter.set_requires_grad(flag);
          }};
}

inline Tracked tracked(torch::nn::Module& module) {
  const auto start = std::make_shared<TrainableFlags>();
  return {.capture = [&module, start] { return SavedState{changes_since(*start, module), state_dict(module)}; },
          .plan = std::bind_front(plan_module, std::ref(module)),
          .note_start =
              [&module, start] {
                for (const auto& parameter : module.named_parameters())
                  (*start)[parameter.key()] = parameter->defined() && parameter->requires_grad();
              }};
}

/// Restored in place if shape and dtype are the same. Else it is replaced, unless autograd knows it.
inline Tracked tracked(torch::Tensor& tensor) {
  return {[&tensor] { return tensor.defined() ? SavedState{{}, {{"tensor", tensor}}} : SavedState{}; },
          [&tensor](const nlohmann::json& value, const std::vector<TensorEntry>& entries) {
            if (entries.size() > 1 || !value.is_null()) fail("it was not saved as a tensor");
            const bool learned = tensor.defined() && tensor.requires_grad();
            if (entries.empty() && !learned) return Restoration{{}, [&tensor] { tensor = torch::Tensor(); }};
            const std::string saved = entries.empty() ? "undefined" : describe_entry(entries[0]);
            const std::string own = tensor.defined() ? describe_entry(entry_of("tensor", tensor)) : "undefined";
            if (saved == own) return Restoration{{tensor}};
            if (learned) fail("it was saved as ", saved, " but is ", own, " now");
            const torch::Tensor fresh = empty_for(entries[0], tensor.defined() ? tensor.device() : torch::kCPU);
            return Restoration{{fresh}, [&tensor, fresh] { tensor = fresh; }};
          },
          false};
}

inline Tracked tracked(const ErasedValue& value) {
  return {[value] { return SavedState{value.to_json()}; },
          [value](const nlohmann::json& saved, const std::vector<TensorEntry>& entries) {
            if (!entries.empty()) fail("it was saved as tensors");
            return Restoration{{}, value.convert(saved)};
          },
          false};
}

inline torch::Tensor generator_state(torch::Generator generator) {
  const std::scoped_lock lock(generator.mutex());
  return generator.get_state();
}

inline void set_generator_state(torch::Generator generator, const torch::Tensor& state) {
  const std::scoped_lock lock(generator.mutex());
  generator.set_state(state);
}

inline Tracked tracked(const torch::Generator& generator) {
  return {[generator] { return SavedState{{}, {{"state", generator_state(generator)}}}; },
          [generator](const nlohmann::json&, const std::vector<TensorEntry>& entries) {
            const std::string own = describe_entry(entry_of("state", generator_state(generator)));
            if (entries.size() != 1 || entries[0].name != "state") fail("it was not saved as a generator");
            const torch::Tensor state = empty_for(entries[0], torch::kCPU);
            if (describe_entry(entries[0]) != own) {  // CUDA's, for one, changed its size in LibTorch 2.1
              return Restoration{
                  .targets = {state},
                  .warning = "stays as it is: it is from another kind of generator, or another LibTorch"};
            }
            return Restoration{{state}, [generator, state] { set_generator_state(generator, state); }};
          },
          false};
}

}  // namespace ddpnode::detail
