// How modules, tensors, values and random generators go into a checkpoint and come back.
#pragma once

#include <torch/torch.h>

#include <ddpnode/comm/values.hpp>
#include <ddpnode/train/tensor_bytes.hpp>
#include <functional>
#include <map>
#include <mutex>
#include <set>

namespace ddpnode::detail {

/// The tensors are the live ones, not copies.
struct SavedState {
  nlohmann::json value{};
  NamedTensors tensors{};
};

/// A checked plan to take saved state back. Each saved tensor is copied into its target, then `commit` runs.
struct Restoration {
  std::vector<torch::Tensor> targets{};
  std::function<void()> commit = [] {};
};

/// Something that a Checkpointer saves.
struct Tracked {
  std::function<SavedState()> capture{};
  /// Changes nothing, and throws if the saved state does not fit.
  std::function<Restoration(const nlohmann::json&, const std::vector<TensorEntry>&)> plan{};
  bool required = true;  ///< else a checkpoint without it earns a warning only
};

/// The parameters and buffers, as in Python's state_dict().
inline NamedTensors state_dict(const torch::nn::Module& module) {
  NamedTensors tensors;
  for (const auto& items : {module.named_parameters(), module.named_buffers()}) {
    for (const auto& item : items) {
      if (item.value().defined()) tensors.emplace_back(item.key(), item.value());
    }
  }
  return tensors;
}

/// The module's tensor for each entry. Throws, with the first few differences, unless the two match.
/// A tensor with several names needs only one of them. With `convert`, dtypes may differ.
inline std::vector<torch::Tensor> match_state_dict(const torch::nn::Module& module,
                                                   const std::vector<TensorEntry>& entries, bool convert) {
  const NamedTensors tensors = state_dict(module);
  const std::map<std::string, torch::Tensor> by_name(tensors.begin(), tensors.end());
  std::vector<std::string> differences;
  std::vector<torch::Tensor> targets;
  std::set<const void*> covered;
  for (const TensorEntry& entry : entries) {
    const auto found = by_name.find(entry.name);
    if (found == by_name.end()) {
      differences.push_back(concat("the model has no '", entry.name, "'"));
      continue;
    }
    const TensorEntry own = entry_of(entry.name, found->second);
    if (own.shape != entry.shape || (!convert && own.dtype != entry.dtype)) {
      differences.push_back(concat("'", entry.name, "' was saved as ", describe_entry(entry), " but is ",
                                   describe_entry(own), " in the model"));
    }
    static_cast<void>(scalar_type_of(entry));
    targets.push_back(found->second);
    covered.insert(found->second.unsafeGetTensorImpl());
  }
  for (const auto& [name, tensor] : tensors) {
    if (!covered.contains(tensor.unsafeGetTensorImpl())) differences.push_back(concat("'", name, "' was not saved"));
  }
  if (differences.empty()) return targets;
  constexpr std::size_t shown = 4;
  std::string text;
  for (std::size_t i = 0; i < std::min(shown, differences.size()); ++i) text += (i > 0 ? "; " : "") + differences[i];
  fail("the model differs: ", text,
       differences.size() > shown ? concat("; and ", differences.size() - shown, " more") : "");
}

inline Tracked tracked(torch::nn::Module& module) {
  return {[&module] { return SavedState{{}, state_dict(module)}; },
          [&module](const nlohmann::json&, const std::vector<TensorEntry>& entries) {
            return Restoration{match_state_dict(module, entries, false)};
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

template <class T>
concept PlainValue = !std::is_base_of_v<torch::nn::Module, T> && !std::is_base_of_v<torch::Tensor, T> &&
                     !std::is_const_v<T> && JsonValue<T>;

template <PlainValue T>
Tracked tracked(T& value) {
  return {[&value] { return SavedState{nlohmann::json(value)}; },
          [&value](const nlohmann::json& saved, const std::vector<TensorEntry>& entries) {
            if (!entries.empty()) fail("it was saved as tensors");
            return Restoration{
                {}, [&value, restored = std::make_shared<T>(saved.get<T>())] { value = std::move(*restored); }};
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

inline Tracked tracked(torch::Generator& generator) {
  return {[generator] { return SavedState{{}, {{"state", generator_state(generator)}}}; },
          [generator](const nlohmann::json&, const std::vector<TensorEntry>& entries) {
            const std::string own = describe_entry(entry_of("state", generator_state(generator)));
            if (entries.size() != 1 || describe_entry(entries[0]) != own) fail("it is another kind of generator");
            const torch::Tensor state = empty_for(entries[0], torch::kCPU);
            return Restoration{{state}, [generator, state] { set_generator_state(generator, state); }};
          },
          false};
}

}  // namespace ddpnode::detail
