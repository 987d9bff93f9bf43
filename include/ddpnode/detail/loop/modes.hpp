// Modes of LibTorch that hold for a scope.
#pragma once

#include <ATen/autocast_mode.h>
#include <ATen/core/functional.h>

#include <ddpnode/detail/state/saved_state.hpp>
#include <vector>

namespace ddpnode::detail {

/// Python's torch.autocast(device, torch.bfloat16), for this thread.
class Bf16Autocast : NonCopyable {
 public:
  explicit Bf16Autocast(torch::DeviceType device) : device_(device), before_(exchange({true, at::kBFloat16})) {
    at::autocast::increment_nesting();
  }
  ~Bf16Autocast() {
    if (at::autocast::decrement_nesting() == 0) at::autocast::clear_cache();  // its casts of the weights
    exchange(before_);
  }

 private:
  using Setting = std::pair<bool, at::ScalarType>;

  Setting exchange(const Setting& setting) {
    using namespace at::autocast;
#if DDPNODE_TORCH_IS_AT_LEAST(2, 4)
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

inline void seed_default_generators(torch::Device device, std::uint64_t seed) {
  for (torch::Generator& generator : default_generators(device)) {
    const std::scoped_lock lock(generator.mutex());
    generator.set_current_seed(seed);
  }
}

/// Where the default generators stood when this was made.
class RandomState {
 public:
  explicit RandomState(torch::Device device)
      : generators_(default_generators(device)), states_(c10::fmap(generators_, generator_state)) {}

  void restore() const {
    for (std::size_t index = 0; index < states_.size(); ++index)
      set_generator_state(generators_[index], states_[index]);
  }

 private:
  std::vector<torch::Generator> generators_;
  std::vector<torch::Tensor> states_;
};

/// Whether each submodule is in training mode, by name. A callback may change that, as to freeze BatchNorm.
using Modes = std::map<std::string, bool>;

inline Modes modes_of(const torch::nn::Module& model) {
  Modes modes;
  for (const auto& module : model.named_modules()) modes.emplace(module.key(), (*module)->is_training());
  return modes;
}

inline Modes changed_modes(const Modes& first, const torch::nn::Module& model) {
  Modes modes = modes_of(model);
  std::erase_if(modes,
                [&](const auto& mode) { return !first.contains(mode.first) || first.at(mode.first) == mode.second; });
  return modes;
}

inline void set_modes(const torch::nn::Module& model, Modes modes) {
  if (modes.empty()) return;
  modes.merge(modes_of(model));  // train() reaches all children, so each needs its turn after its parent
  for (const auto& module : model.named_modules()) (*module)->train(modes.at(module.key()));
}

/// No gradients and eval(). Afterwards each submodule's mode and the random generators are as they were, so that
/// whether and how far an evaluation ran has no effect on training.
class EvaluationMode : NonCopyable {
 public:
  EvaluationMode(torch::nn::Module& model, torch::Device device) : device_(device), training_(device) {
    for (const auto& module : model.modules()) modes_.emplace_back(module, module->is_training());
    model.eval();
  }
  ~EvaluationMode() {
    training_.restore();
    for (const auto& [module, training] : modes_) module->train(training);  // parents come before their children
  }

  /// Runs `work` with the generators as training left them.
  void as_in_training(const std::function<void()>& work) {
    const RandomState evaluation(device_);
    training_.restore();
    work();
    evaluation.restore();
  }

 private:
  torch::NoGradGuard no_grad_;
  std::vector<std::pair<std::shared_ptr<torch::nn::Module>, bool>> modes_;
  torch::Device device_;
  RandomState training_;
};

/// What forward changes in training: the model's buffers and the random generators.
class ForwardEffects {
 public:
  ForwardEffects(const torch::nn::Module& model, torch::Device device)
      : buffers_(c10::fmap(model.buffers(),
                           [](const torch::Tensor& buffer) { return buffer.defined() ? buffer : torch::empty({0}); })),
        copies_(c10::fmap(buffers_, [](const torch::Tensor& buffer) { return torch::empty_like(buffer); })),
        device_(device) {}

  void remember() {
    copy(copies_, buffers_);
    random_.emplace(device_);
  }

  void take_back() {
    copy(buffers_, copies_);
    random_->restore();
  }

 private:
  static void copy(const std::vector<torch::Tensor>& to, const std::vector<torch::Tensor>& from) {
    const torch::NoGradGuard no_grad;
    for (std::size_t index = 0; index < to.size(); ++index) {
      if (to[index].sizes() != from[index].sizes()) to[index].set_(torch::empty_like(from[index]));
    }
    copy_each(c10::fmap(to, std::mem_fn(&torch::Tensor::variable_data)), from);
  }

  std::vector<torch::Tensor> buffers_;
  std::vector<torch::Tensor> copies_;
  torch::Device device_;
  std::optional<RandomState> random_;
};

}  // namespace ddpnode::detail
