// Tells when autograd has added to a parameter's gradient.
#pragma once

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/variable.h>

#include <ddpnode/detail/transport/module_state.hpp>
#include <functional>
#include <memory>
#include <optional>

namespace ddpnode::detail {

/// While one exists, `notify(arrived)` runs on autograd's thread once backward has dealt with the parameter. `arrived`
/// is false if backward brought no gradient after all. A frozen parameter gets a hook too, for later.
///
/// That hook is on the parameter's accumulator, which torch::load and to() replace. A second one, on the tensor itself,
/// outlasts them, and runs just before the accumulator does.
class GradientHook : NonCopyable {
 public:
  GradientHook(const NamedTensor& parameter, std::function<void(bool)> notify)
      : parameter_(parameter),
        type_(parameter.tensor.scalar_type()),
        device_(parameter.tensor.device()),
        notify_(std::move(notify)) {
    const at::Tensor& tensor = parameter.tensor;
    if (!tensor.is_leaf()) fail(parameter.name, " is computed from other tensors; detach() it");
    if (!tensor.is_floating_point() && !tensor.is_complex()) return;
    attach();
    as_trainable([&] { tensor_key_ = tensor.register_hook([this](const at::Tensor&) { before_accumulating(); }); });
  }
  ~GradientHook() {
    if (accumulator_) accumulator_->del_post_hook(key_);
    if (tensor_key_) parameter_.tensor.remove_hook(*tensor_key_);
  }

  /// Moves to the parameter's new accumulator, if it has one, and says so. Throws for a new dtype or device.
  bool renew() {
    const at::Tensor& tensor = parameter_.tensor;
    if (!accumulator_ || torch::autograd::impl::try_get_grad_accumulator(tensor) == accumulator_) return false;
    if (tensor.scalar_type() != type_ || tensor.device() != device_)
      fail(parameter_.name, " has changed its dtype or device; call to() before DistributedDataParallel");
    attach();
    return true;
  }

 private:
  using Accumulator = decltype(torch::autograd::impl::grad_accumulator(at::Tensor()));
  using Gradients = torch::autograd::variable_list;

  struct Hook : torch::autograd::FunctionPostHook {
    explicit Hook(std::function<void(bool)> callback) : notify(std::move(callback)) {}
    Gradients operator()(const Gradients& outputs, const Gradients& inputs) override {
      notify(inputs.front().defined());
      return outputs;
    }
    std::function<void(bool)> notify;
  };

  static bool is_ours(const std::unique_ptr<torch::autograd::FunctionPostHook>& hook) {
    return dynamic_cast<const Hook*>(hook.get()) != nullptr;
  }

  void as_trainable(const std::function<void()>& work) const {
    const bool trainable = parameter_.tensor.requires_grad();
    parameter_.tensor.set_requires_grad(true);
    work();
    parameter_.tensor.set_requires_grad(trainable);
  }

  void attach() {
    Accumulator accumulator;
    as_trainable([&] { accumulator = torch::autograd::impl::grad_accumulator(parameter_.tensor); });
    if (std::ranges::any_of(accumulator->post_hooks(), is_ours))
      fail(parameter_.name, " already belongs to another DistributedDataParallel; destroy that one first");
    if (accumulator_) accumulator_->del_post_hook(key_);
    accumulator_ = std::move(accumulator);
    key_ = accumulator_->add_post_hook(std::make_unique<Hook>(notify_));
  }

  /// LibTorch 1 has looked for the accumulator's hooks by now.
  void before_accumulating() {
    if (renew() && TORCH_VERSION_MAJOR < 2)
      fail(parameter_.name, " was loaded after wrapping: with LibTorch 1, call ddp.forward() or ddp.backward() then");
  }

  NamedTensor parameter_;
  at::ScalarType type_;
  c10::Device device_;
  std::function<void(bool)> notify_;
  Accumulator accumulator_;  // the parameter holds it only weakly
  std::uintptr_t key_ = 0;
  std::optional<unsigned> tensor_key_;
};

}  // namespace ddpnode::detail
