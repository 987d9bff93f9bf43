// What a Checkpointer can track, without its exact type. Only these few lines are compiled for each type.
#pragma once

#include <torch/torch.h>

#include <ddpnode/detail/group/values.hpp>
#include <variant>

namespace ddpnode::detail {

/// Refers to the value, which must outlive it.
struct ErasedValue {
  template <JsonValue T>
  explicit ErasedValue(T* value)
      : to_json([value] { return nlohmann::json(*value); }), convert([value](const nlohmann::json& saved) {
          return [value, restored = std::make_shared<T>(saved.get<T>())] { *value = std::move(*restored); };
        }) {}

  std::function<nlohmann::json()> to_json;
  /// Changes nothing, and throws if the JSON does not fit the type. Its result assigns the value.
  std::function<std::function<void()>(const nlohmann::json&)> convert;
};

using Trackable = std::variant<torch::nn::Module*, torch::optim::Optimizer*, torch::optim::LRScheduler*, torch::Tensor*,
                               torch::Generator*, const torch::jit::Module*, ErasedValue>;

template <class T>
Trackable trackable(T& item) {
  if constexpr (requires {
                  { item.get() } -> std::convertible_to<torch::nn::Module*>;
                }) {
    return item.get();
  } else if constexpr (std::is_convertible_v<T*, Trackable>) {
    return &item;
  } else if constexpr (JsonValue<T> && !std::is_const_v<T>) {
    return ErasedValue(&item);
  } else {
    static_assert(sizeof(T) == 0,
                  "track() takes a module, an optimiser, an LRScheduler, a tensor, a generator, or a value that "
                  "nlohmann::json converts both ways. It must not be const");
    return static_cast<torch::Tensor*>(nullptr);
  }
}

}  // namespace ddpnode::detail
