// Modes of LibTorch that hold for a scope.
#pragma once

#include <ATen/autocast_mode.h>

#include <ddpnode/train/saved_state.hpp>
#include <vector>

namespace ddpnode::detail {

/// Python's torch.autocast(device, torch.bfloat16), for this thread.
class Bf16Autocast {
 public:
  explicit Bf16Autocast(torch::DeviceType device) : device_(device), before_(exchange({true, at::kBFloat16})) {
    at::autocast::increment_nesting();
  }
  Bf16Autocast(const Bf16Autocast&) = delete;
  Bf16Autocast& operator=(const Bf16Autocast&) = delete;
  ~Bf16Autocast() {
    if (at::autocast::decrement_nesting() == 0) at::autocast::clear_cache();  // its casts of the weights
    exchange(before_);
  }

 private:
  using Setting = std::pair<bool, at::ScalarType>;

  Setting exchange(const Setting& setting) {
    using namespace at::autocast;
#if TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= 204
    const Setting before(is_autocast_enabled(device_), get_autocast_dtype(device_));
    set_autocast_enabled(device_, setting.first);
    set_autocast_dtype(device_, setting.second);
#else
    const bool cpu = device_ == torch::kCPU;
    const Setting before =
        cpu ? Setting(is_cpu_enabled(), get_autocast_cpu_dtype()) : Setting(is_enabled(), get_autocast_gpu_dtype());
    (cpu ? set_cpu_enabled : set_enabled)(setting.first);
    (cpu ? set_autocast_cpu_dtype : set_autocast_gpu_dtype)(setting.second);
#endif
    return before;
  }

  torch::DeviceType device_;
  Setting before_;
};

inline std::vector<torch::Generator> default_generators(torch::Device device) {
  std::vector<torch::Generator> generators{at::globalContext().defaultGenerator(torch::kCPU)};
  if (!device.is_cpu()) generators.push_back(at::globalContext().defaultGenerator(device));
  return generators;
}

/// No gradients and eval(). Afterwards each submodule's mode and the random generators are as they were, so that
/// whether and how far an evaluation ran has no effect on training.
class EvaluationMode {
 public:
  EvaluationMode(torch::nn::Module& model, torch::Device device) {
    for (const auto& module : model.modules()) modes_.emplace_back(module, module->is_training());
    for (const torch::Generator& generator : default_generators(device))
      states_.emplace_back(generator, generator_state(generator));
    model.eval();
  }
  EvaluationMode(const EvaluationMode&) = delete;
  EvaluationMode& operator=(const EvaluationMode&) = delete;
  ~EvaluationMode() {
    swap_random_state();
    for (const auto& [module, training] : modes_) module->train(training);  // parents come before their children
  }

  /// Runs `work` with the generators as training left them.
  template <class Work>
  void as_in_training(Work work) {
    struct Swapped {
      EvaluationMode& mode;
      ~Swapped() { mode.swap_random_state(); }
    };
    swap_random_state();
    const Swapped back{*this};
    work();
  }

 private:
  void swap_random_state() {
    for (auto& [generator, state] : states_)
      set_generator_state(generator, std::exchange(state, generator_state(generator)));
  }

  torch::NoGradGuard no_grad_;
  std::vector<std::pair<std::shared_ptr<torch::nn::Module>, bool>> modes_;
  std::vector<std::pair<torch::Generator, torch::Tensor>> states_;
};

}  // namespace ddpnode::detail
