#pragma once

#include <torch/torch.h>

#include <ddpnode/collectives.hpp>
#include <ddpnode/device.hpp>
#include <ddpnode/job.hpp>
#include <ddpnode/once.hpp>
#include <ddpnode/train/reducer.hpp>
#include <memory>
#include <utility>

namespace ddpnode {

/// While one exists, backward only accumulates on this rank. From DistributedDataParallel::no_sync().
class [[nodiscard]] NoSync {
 public:
  explicit NoSync(std::shared_ptr<detail::Reducer> reducer) : reducer_(std::move(reducer)) { ++reducer_->pauses; }
  NoSync(NoSync&&) noexcept = default;
  NoSync& operator=(NoSync&& other) noexcept {
    std::swap(reducer_, other.reducer_);
    return *this;
  }
  NoSync(const NoSync&) = delete;
  NoSync& operator=(const NoSync&) = delete;
  ~NoSync() {
    if (reducer_) --reducer_->pauses;
  }

 private:
  std::shared_ptr<detail::Reducer> reducer_;
};

/// Averages a model's gradients over all ranks while backward runs. `Model` is a torch::nn::ModuleHolder or a
/// shared_ptr to a module. While this exists, every backward that reaches the model's parameters is collective,
/// except under no_sync(), and throws CollectiveError if some rank is at another step or in another call.
/// Gradients live in memory that the next backward reuses: clone() one to keep it. For one thread at a time.
template <detail::ModuleHandle Model>
class DistributedDataParallel {
 public:
  /// Gives all ranks rank 0's parameters and buffers. Move the model to its device and dtype first.
  /// Collective. Throws CollectiveError if the ranks' models or options differ.
  DistributedDataParallel(const Job& job, Model model, const DdpOptions& options = {})
      : model_(std::move(model)), reducer_(std::make_shared<detail::Reducer>(job.context(), *model_, options)) {}
  DistributedDataParallel(DistributedDataParallel&&) noexcept = default;
  DistributedDataParallel& operator=(DistributedDataParallel&&) noexcept = default;
  DistributedDataParallel(const DistributedDataParallel&) = delete;
  DistributedDataParallel& operator=(const DistributedDataParallel&) = delete;
  ~DistributedDataParallel() = default;

  /// The model's forward. Never communicates. Throws if the model has changed its dtype or device.
  template <class... Inputs>
  decltype(auto) forward(Inputs&&... inputs) {
    reducer_->require_hooks();
    return model_->forward(std::forward<Inputs>(inputs)...);
  }

  template <class... Inputs>
  decltype(auto) operator()(Inputs&&... inputs) {
    return forward(std::forward<Inputs>(inputs)...);
  }

  /// Backward for a `loss` that is the mean over `samples` samples. The gradient becomes that of the mean over all
  /// ranks' samples, those given under no_sync() since the last reduction included. A rank without samples passes 0
  /// and any loss, even an undefined one. Collective, except under no_sync().
  void backward(const torch::Tensor& loss, std::int64_t samples) { reducer_->backward(loss, samples); }

  /// Like loss.backward(), where all ranks weigh the same, but it also joins in with an undefined loss.
  void backward(const torch::Tensor& loss) { reducer_->backward(loss, std::nullopt); }

  /// Until the result is destroyed, backward does not communicate. The next one after that reduces the sum.
  NoSync no_sync() { return NoSync(reducer_); }

  /// The number that the ranks compare at the next reduction. It starts at 0 and grows by one with each.
  [[nodiscard]] std::int64_t step() const { return reducer_->step; }

  /// Set it from your loop's counter, and a rank that skips a backward is named at its next one. Not collective.
  void set_step(std::int64_t step) { reducer_->step = step; }

  /// How many samples of all ranks the last reduction covered. 0 if it was given no counts.
  [[nodiscard]] std::int64_t reduced_samples() const { return reducer_->samples(); }

  [[nodiscard]] Model& module() { return model_; }
  [[nodiscard]] const Model& module() const { return model_; }

 private:
  Model model_;
  std::shared_ptr<detail::Reducer> reducer_;
};

}  // namespace ddpnode
