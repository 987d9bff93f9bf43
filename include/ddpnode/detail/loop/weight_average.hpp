// An exponential moving average of a model's parameters.
#pragma once

#include <ATen/core/functional.h>
#include <torch/nn/module.h>

#include <ddpnode/detail/transport/drift.hpp>
#include <ddpnode/detail/transport/script_mirror.hpp>
#include <map>
#include <memory>
#include <vector>

namespace ddpnode::detail {

class WeightAverage {
 public:
  explicit WeightAverage(const torch::nn::Module& model) : module_(averaged_copy_of(model)) {}

  /// Has the averages under the parameters' names, and shares the model's buffers. Those are averages already or, like
  /// a mask of infinities, cannot be averaged.
  [[nodiscard]] const std::shared_ptr<torch::nn::Module>& module() const { return module_; }

  /// Takes in the parameters that the model has gained. Their averages start as they are.
  void follow(const torch::nn::Module& model) { fill(*module_, model); }

  /// For the end of training.
  void note_end() {
    if (!at_end_) at_end_ = {digest_of_all(parameters_), digest_of_all(averages_)};
  }

  /// Whether the model, but not the average, has been given other weights since then. Those are the ones to evaluate.
  [[nodiscard]] bool is_superseded() const {
    return at_end_ && at_end_->first != digest_of_all(parameters_) && at_end_->second == digest_of_all(averages_);
  }

  void restart() {
    const torch::NoGradGuard no_grad;
    for (std::size_t i = 0; i < averages_.size(); ++i) averages_[i].copy_(parameters_[i]);
  }

  /// Moves the averages towards the parameters by `share` of the way.
  void update(double share) {
    at_end_.reset();
    const torch::NoGradGuard no_grad;
    const auto widened = c10::fmap(parameters_, [](const at::Tensor& one) { return one.to(precise_type_of(one)); });
#if DDPNODE_TORCH_IS_AT_LEAST(2, 4)
    if (!averages_.empty()) at::_foreach_lerp_(averages_, widened, share);
#else
    for (std::size_t i = 0; i < averages_.size(); ++i) averages_[i].lerp_(widened[i], share);
#endif
  }

  /// Gives the model the averages. They are copied, as its parameters may live in a transport's memory.
  void swap_in() {
    const torch::NoGradGuard no_grad;
    set_aside_ = c10::fmap(parameters_, [](const at::Tensor& parameter) { return parameter.clone(); });
    for (std::size_t i = 0; i < averages_.size(); ++i) parameters_[i].copy_(averages_[i]);
  }

  /// Undoes swap_in(), if that was called.
  void swap_out() {
    const torch::NoGradGuard no_grad;
    for (std::size_t i = 0; i < set_aside_.size(); ++i) parameters_[i].copy_(set_aside_[i]);
    set_aside_.clear();
  }

 private:
  /// In 16 bits, a thousandth of a step would be rounded away.
  static at::ScalarType precise_type_of(const at::Tensor& parameter) {
    return c10::promoteTypes(parameter.scalar_type(), torch::kFloat);
  }

  std::shared_ptr<torch::nn::Module> averaged_copy_of(const torch::nn::Module& original) {
    const auto* const mirror = dynamic_cast<const ScriptMirror*>(&original);  // whose buffers may be replaced
    auto copy = mirror != nullptr ? std::make_shared<ScriptMirror>(mirror->script(), ScriptMirror::Empty{})
                                  : std::make_shared<torch::nn::Module>();
    fill(*copy, original);
    return copy;
  }

  void fill(torch::nn::Module& copy, const torch::nn::Module& original) {
    const auto parameters = copy.named_parameters(/*recurse=*/false);
    const auto buffers = copy.named_buffers(/*recurse=*/false);
    for (const auto& parameter : original.named_parameters(/*recurse=*/false)) {
      if (parameters.contains(parameter.key())) continue;
      copy.register_parameter(parameter.key(), average_of(*parameter), /*requires_grad=*/false);
    }
    for (const auto& buffer : original.named_buffers(/*recurse=*/false)) {
      if (!buffers.contains(buffer.key())) copy.register_buffer(buffer.key(), *buffer);
    }
    for (const std::string& name : copy.named_children().keys()) copy.unregister_module(name);
    for (const auto& child : original.named_children()) copy.register_module(child.key(), averaged_copy_of(**child));
  }

  static std::uint64_t digest_of_all(const std::vector<at::Tensor>& tensors) {
    std::string digests;
    for (const at::Tensor& tensor : tensors) put(digests, digest_of(sampled_elements(tensor, 0)));
    return hash_bytes(digests);
  }

  /// Tied parameters share one.
  at::Tensor average_of(const at::Tensor& parameter) {
    if (!parameter.is_floating_point() && !parameter.is_complex()) return parameter;
    const auto [place, is_new] = places_.try_emplace(parameter.unsafeGetTensorImpl(), averages_.size());
    if (is_new) {
      parameters_.push_back(parameter);
      averages_.push_back(parameter.detach().to(precise_type_of(parameter), /*non_blocking=*/false, /*copy=*/true));
    }
    return averages_[place->second];
  }

  std::vector<at::Tensor> parameters_;
  std::vector<at::Tensor> averages_;
  std::vector<at::Tensor> set_aside_;
  std::map<const void*, std::size_t> places_;
  std::optional<std::pair<std::uint64_t, std::uint64_t>> at_end_;  // digests of the parameters and of the averages
  std::shared_ptr<torch::nn::Module> module_;                      // last, as making it fills the others
};

}  // namespace ddpnode::detail
