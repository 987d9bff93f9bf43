// What all ranks should have in common at a save, and the check that they have.
#pragma once

#include <ddpnode/detail/state/saved_state.hpp>
#include <ddpnode/detail/transport/drift.hpp>

namespace ddpnode::detail {

/// A rank's buffers that differ from rank 0's are saved as this per-rank item, which no user's name can be.
inline constexpr const char* own_buffers_name = "own.buffers";

class CommonState {
 public:
  /// Each `step` looks for NaN in another sample of the large tensors.
  CommonState(const Context& context, std::int64_t step) : context_(context), step_(step) {}

  void add(const std::string& item, const nlohmann::json& value) {
    if (!alone_) digests_.emplace_back(concat('\'', item, '\''), std::hash<nlohmann::json>()(value));
  }

  /// Throws for weights that are no numbers: their checkpoints would displace the good ones.
  void add(const std::string& item, const SavedState& saved) {
    const torch::NoGradGuard no_grad;
    add(item, saved.value);
    for (const auto& [name, tensor] : saved.tensors) {
      if (tensor.layout() != torch::kStrided) continue;
      if (tensor.requires_grad() && has_nan(sampled_elements(tensor, step_)))
        fail("cannot save ", label_of(item, name), ": it holds NaN");
      if (alone_) continue;
      const torch::Tensor compared = is_each_ranks_own(tensor) ? stored_elements(tensor) : folded_bytes(tensor);
      digests_.emplace_back(label_of(item, name), digest_of(compared));
    }
  }

  /// agree(), which also throws if the ranks differ. But some buffers may_differ(), so it returns
  /// those in which this rank differs from rank 0, as "<item>:<buffer>". Collective.
  [[nodiscard]] NamedTensors compare(const MpiCall& call, const std::string& signature,
                                     const std::optional<std::string>& failure,
                                     const std::map<std::string, torch::nn::Module*>& modules) const {
    auto labels = find_drift(call, signature, digests_, failure);
    if (!labels) return {};
    NamedTensors own;
    for (const auto& [item, module] : modules) {
      const auto registered = module->named_buffers();
      for (const auto& [name, tensor] : state_dict(*module)) {
        if (!registered.contains(name) || !may_differ(context_, name, registered[name])) continue;
        if (std::erase(*labels, label_of(item, name)) > 0) own.emplace_back(concat(item, ':', name), tensor);
      }
    }
    refuse_drift(call, *labels, concat(advice_on_drift, ". What is each rank's own needs track_per_rank()"));
    return own;
  }

  /// A checkpoint's modules have rank 0's buffers, whichever rank writes those bytes. So this puts them in the place of
  /// the buffers that may_differ(). Collective.
  void take_first_ranks_buffers(const MpiCall& call, const std::map<std::string, torch::nn::Module*>& modules,
                                std::map<std::string, SavedState>& saved) const {
    if (alone_) return;
    std::map<std::string, torch::Tensor*> places;
    NamedTensors buffers;
    for (const auto& [item, module] : modules) {
      const auto registered = module->named_buffers();
      for (auto& [name, tensor] : saved.at(item).tensors) {
        if (!registered.contains(name) || !may_differ(context_, name, registered[name])) continue;
        places[buffers.emplace_back(concat(item, ':', name), tensor).first] = &tensor;
      }
    }
    if (buffers.empty()) return;
    const std::string file = call.from_rank_0([&] { return encode_safetensors(std::move(buffers)); });
    for (const TensorEntry& entry : parse_safetensors(file)) *places.at(entry.name) = tensor_from(file, entry);
  }

 private:
  static std::string label_of(const std::string& item, const std::string& tensor) {
    return tensor == "tensor" ? concat("the tensor '", item, '\'') : concat('\'', tensor, "' of '", item, '\'');
  }

  /// Such a buffer is expected to differ, and often only in the places of equal values, which sums could miss.
  [[nodiscard]] bool is_each_ranks_own(const torch::Tensor& tensor) const {
    const auto buffer = context_.ddp_buffers.find(tensor.unsafeGetTensorImpl());
    return buffer != context_.ddp_buffers.end() && !buffer->second.is_broadcast;
  }

  static bool has_nan(const torch::Tensor& elements) {
    if (elements.scalar_type() != torch::kFloat) return elements.isnan().any().item<bool>();
    const std::span values(elements.data_ptr<float>(), static_cast<std::size_t>(elements.numel()));
    return std::ranges::any_of(values, [](float value) { return std::isnan(value); });
  }

  const Context& context_;
  std::int64_t step_;
  bool alone_ = context_.world.size() == 1;
  Digests digests_;
};

/// Where the `entries` of own_buffers_name go. One of a module that is no longer tracked goes nowhere.
inline Restoration plan_own_buffers(const std::map<std::string, torch::nn::Module*>& modules,
                                    const std::vector<TensorEntry>& entries) {
  std::map<std::string, torch::Tensor> tensors;
  for (const auto& [item, module] : modules) {
    for (const auto& [name, tensor] : state_dict(*module)) tensors.emplace(concat(item, ':', name), tensor);
  }
  Restoration restoration;
  for (const TensorEntry& entry : entries) {
    const auto found = tensors.find(entry.name);
    restoration.targets.push_back(found != tensors.end() ? found->second : empty_for(entry, torch::kCPU));
    if (restoration.targets.back().sizes().vec() != entry.shape) fail("'", entry.name, "' was saved in another shape");
  }
  return restoration;
}

}  // namespace ddpnode::detail
