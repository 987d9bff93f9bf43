// The tensors of a model under DDP, followed as the program loads, adds and replaces them.
#pragma once

#include <ddpnode/detail/optim/sharding.hpp>
#include <ddpnode/detail/reducer/gradient_hook.hpp>
#include <ddpnode/detail/transport/drift.hpp>
#include <ddpnode/detail/transport/script_mirror.hpp>
#include <deque>

namespace ddpnode::detail {

/// Parameters are known by their index, so one that has left the model keeps its place. Nothing here is collective.
class WrappedModel {
 public:
  /// `notify(index, arrived)` is each GradientHook's.
  WrappedModel(Context& context, std::shared_ptr<const torch::nn::Module> module, bool broadcasts_buffers,
               std::function<void(std::size_t, bool)> notify)
      : context_(context),
        module_(std::move(module)),
        broadcasts_buffers_(broadcasts_buffers),
        notify_(std::move(notify)) {}

  [[nodiscard]] const torch::nn::Module& module() const { return *module_; }
  [[nodiscard]] bool broadcasts_buffers() const { return broadcasts_buffers_; }
  /// False for a module that the program holds without a shared_ptr.
  [[nodiscard]] bool is_kept_alive() const { return module_.use_count() > 0; }

  // As refresh() has last found them.
  [[nodiscard]] const std::vector<NamedTensor>& parameters() const { return parameters_; }
  [[nodiscard]] bool still_has(std::size_t index) const { return present_[index]; }
  [[nodiscard]] const std::vector<at::Tensor>& buffers() const { return buffers_; }
  [[nodiscard]] c10::Device device() const { return parameters_.empty() ? c10::kCPU : parameters_[0].tensor.device(); }

  /// How much each reduction broadcasts.
  [[nodiscard]] std::size_t buffer_bytes() const {
    std::size_t bytes = 0;
    for (const at::Tensor& buffer : buffers_) bytes += buffer.nbytes();
    return broadcasts_buffers_ ? bytes : 0;
  }

  /// A parameter is new until the ranks are known to have the same values in it.
  [[nodiscard]] bool is_new(std::size_t index) const { return index >= synchronised_; }
  [[nodiscard]] std::vector<NamedTensor> new_parameters() const {
    return {parameters_.begin() + static_cast<std::ptrdiff_t>(synchronised_), parameters_.end()};
  }
  void note_synchronised() { synchronised_ = parameters_.size(); }

  /// Which parameters backward has reached since the last take_used().
  void note_used(std::size_t index) { used_[index] = true; }
  std::vector<bool> take_used() { return std::exchange(used_, std::vector<bool>(used_.size())); }

  /// The parameters' gradients, or only this rank's runs of them if there are `shares`.
  [[nodiscard]] std::vector<at::Tensor> gradients(const Shares* shares = nullptr) const {
    std::vector<at::Tensor> all;
    for (std::size_t index = 0; index < parameters_.size(); ++index) {
      const at::Tensor& gradient = parameters_[index].tensor.grad();
      if (!gradient.defined() || !present_[index]) continue;
      if (shares == nullptr) all.push_back(gradient);
      const Runs* const runs = runs_of(parameters_[index].tensor, shares);
      for (const Run& run : runs != nullptr ? *runs : Runs()) all.push_back(view_of(gradient, run));
    }
    return all;
  }

  /// Hooks the parameters that are new or were loaded. Throws if one has changed its dtype or device.
  /// A step needs it twice. Before forward, since a plain loss.backward() may reach only parameters that are new. And
  /// before the reduction, since forward may itself add parameters or replace buffers.
  void refresh() {
    std::vector<const void*> found;
    buffers_.clear();
    walk(*module_, found);
    for (std::size_t index = 0; index < present_.size(); ++index) {
      if (present_[index]) hooks_[index].renew();
    }
    if (found == found_) return;
    add_new_parameters(distinct(module_->named_parameters()));
    note_ddp_buffers(context_, distinct(module_->named_buffers()), broadcasts_buffers_);
    found_ = std::move(found);
  }

 private:
  /// It runs in each step, so it builds no names.
  void walk(const torch::nn::Module& module, std::vector<const void*>& found) {
    const auto* const script = dynamic_cast<const ScriptMirror*>(&module);
    for (const auto& parameter : module.named_parameters(/*recurse=*/false))
      found.push_back(parameter->unsafeGetTensorImpl());
    for (const auto& buffer : module.named_buffers(/*recurse=*/false)) {
      found.push_back(buffer->unsafeGetTensorImpl());
      if (buffer->defined()) buffers_.push_back(script != nullptr ? script->current_buffer(buffer.key()) : *buffer);
    }
    for (const auto& child : module.children()) walk(*child, found);
  }

  void add_new_parameters(const std::vector<NamedTensor>& now) {
    std::map<const void*, std::size_t> indices;
    for (const NamedTensor& known : parameters_) indices.emplace(known.tensor.unsafeGetTensorImpl(), indices.size());
    present_.assign(parameters_.size(), false);
    for (const NamedTensor& parameter : now) {
      if (const auto known = indices.find(parameter.tensor.unsafeGetTensorImpl()); known != indices.end()) {
        present_[known->second] = true;
        continue;
      }
      if (!parameters_.empty() && parameter.tensor.device() != device()) {
        fail("the model must be on one device, but ", parameters_.front().name, " is on ", device().str(), " and ",
             parameter.name, " on ", parameter.tensor.device().str());
      }
      hooks_.emplace_back(parameter, std::bind_front(notify_, parameters_.size()));
      parameters_.push_back(parameter);
      present_.push_back(true);
      used_.push_back(parameter.tensor.grad().defined());  // backward may have reached it before it had a hook
    }
  }

  Context& context_;
  std::shared_ptr<const torch::nn::Module> module_;
  bool broadcasts_buffers_;
  std::function<void(std::size_t, bool)> notify_;
  std::vector<const void*> found_;  // the addresses of the registered tensors
  std::vector<NamedTensor> parameters_;
  std::vector<bool> present_;
  std::vector<bool> used_;
  std::size_t synchronised_ = 0;  // how many of the parameters, from the first on
  std::deque<GradientHook> hooks_;
  std::vector<at::Tensor> buffers_;
};

}  // namespace ddpnode::detail
