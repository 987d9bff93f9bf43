#pragma once

#include <torch/torch.h>

#include <ddpnode/collectives.hpp>
#include <ddpnode/detail/base/compiler.hpp>
#include <ddpnode/detail/report/trace.hpp>
#include <ddpnode/device.hpp>
#include <ddpnode/job.hpp>
#include <ddpnode/once.hpp>
#include <ddpnode/optimizers.hpp>
#include <ddpnode/script.hpp>
#include <memory>
#include <utility>

namespace ddpnode {
namespace detail {
class MpiCall;
class Transport;
struct TransportOptions;
}  // namespace detail

/// How DistributedDataParallel moves gradients. The default one uses shared memory and MPI; <ddpnode/nccl.hpp> has
/// the one for GPUs. A plain value.
struct Backend {
  /// For the library's own use.
  std::function<std::unique_ptr<detail::Transport>(const detail::MpiCall&, const detail::TransportOptions&)> connect{};
};

enum class Compression : std::uint8_t { none, bf16 };

struct DdpOptions {
  /// Gradients travel in buckets of about this size. Default: 4 MiB on a CPU, 25 MiB on a GPU.
  std::optional<std::size_t> bucket_bytes{};
  /// Whether all ranks take rank 0's buffers, such as BatchNorm's statistics, at the end of each reduction.
  bool broadcast_buffers = true;
  /// bf16 halves what float gradients send over the network, and keeps 8 bits of each.
  Compression compression = Compression::none;
  /// For GPUs, pass ddpnode::nccl().
  Backend backend{};
};

namespace detail {
// A Reducer does DistributedDataParallel's work, for any type of model. These functions keep its definition out of a
// program that uses the precompiled library.
class Reducer;
std::shared_ptr<Reducer> make_reducer(const Job& job, std::shared_ptr<const torch::nn::Module> model,
                                      const DdpOptions& options);
void watch_for_drift(Reducer& reducer);
void refresh_model(Reducer& reducer);
void run_backward(Reducer& reducer, const torch::Tensor& loss, std::optional<std::int64_t> samples);
void shard(Reducer& reducer, torch::optim::Optimizer& optimizer);
torch::Tensor clip(Reducer& reducer, double most);
std::shared_ptr<void> pause_token(const Reducer& reducer);
std::int64_t& step_of(Reducer& reducer);
std::int64_t samples_of(const Reducer& reducer);
}  // namespace detail

/// While one exists, backward only accumulates on this rank. From DistributedDataParallel::no_sync(). Move-only.
class [[nodiscard]] NoSync {
 public:
  NoSync(NoSync&&) noexcept = default;
  NoSync& operator=(NoSync&&) noexcept = default;

 private:
  template <detail::ModelHandle>
  friend class DistributedDataParallel;
  explicit NoSync(std::shared_ptr<void> token) : token_(std::move(token)) {}

  std::shared_ptr<void> token_;
};

/// Averages a model's gradients over all ranks while backward runs. `Model` is a torch::nn::ModuleHolder, a
/// shared_ptr to a module, or a torch::jit::Module.
/// While this exists, every backward that reaches the model's parameters is collective,
/// except under no_sync(), and throws CollectiveError if some rank is at another step or in another call.
/// Gradients live in memory that the next backward reuses: clone() one to keep it. For one thread at a time.
template <detail::ModelHandle Model>
class DistributedDataParallel {
 public:
  /// Gives all ranks rank 0's parameters and buffers. Move the model to its device and dtype first.
  /// Collective. Throws CollectiveError if the ranks' models or options differ.
  DistributedDataParallel(const Job& job, Model model, const DdpOptions& options = {})
      : model_(std::move(model)), reducer_(detail::make_reducer(job, detail::module_of(model_), options)) {
    detail::watch_for_drift(*reducer_);
  }
  /// For a module that nothing shares, such as one on the stack. It must outlive this.
  template <std::derived_from<torch::nn::Module> Module>
  DistributedDataParallel(const Job& job, Module& model, const DdpOptions& options = {})
      : DistributedDataParallel(job, detail::borrow(model), options) {}
  DistributedDataParallel(DistributedDataParallel&&) noexcept = default;
  DistributedDataParallel& operator=(DistributedDataParallel&&) noexcept = default;

  /// The model's forward. Never communicates. Throws if the model has changed its dtype or device.
  template <class... Inputs>
  decltype(auto) forward(Inputs&&... inputs) {
    detail::refresh_model(*reducer_);
    const detail::Span span("ddp", "forward");
    return detail::run_forward(model_, std::forward<Inputs>(inputs)...);
  }

  /// For a TorchScript module, also forward({x, y}).
  c10::IValue forward(std::vector<c10::IValue> inputs)
    requires std::same_as<Model, torch::jit::Module>
  {
    detail::refresh_model(*reducer_);
    const detail::Span span("ddp", "forward");
    return detail::run_script(model_, std::move(inputs));
  }

  template <class... Inputs>
  decltype(auto) operator()(Inputs&&... inputs) {
    return forward(std::forward<Inputs>(inputs)...);
  }

  /// Backward for a `loss` that is the mean over `samples` samples. The gradient becomes that of the mean over all
  /// ranks' samples, those given under no_sync() since the last reduction included. A rank without samples passes 0
  /// and any loss, even an undefined one. Other wrapped models that the loss depends on are reduced and weighted too.
  /// Collective, except under no_sync().
  void backward(const torch::Tensor& loss, std::int64_t samples) { detail::run_backward(*reducer_, loss, samples); }

  /// Like loss.backward(), where all ranks weigh the same, but it also joins in with an undefined loss.
  void backward(const torch::Tensor& loss) { detail::run_backward(*reducer_, loss, std::nullopt); }

  /// Until the result is destroyed, backward does not communicate. The next one after that reduces the sum.
  NoSync no_sync() { return NoSync(detail::pause_token(*reducer_)); }

  /// Scales the reduced gradients so that their 2-norm, all together, is at most `max_norm`. Returns the norm before
  /// that, as one double on the device. It does not wait for a GPU. Collective once an optimiser is sharded.
  torch::Tensor clip_grad_norm(double max_norm) { return detail::clip(*reducer_, max_norm); }

  /// From now on each rank keeps the optimiser's state for its share of the parameters, and step(), which becomes
  /// collective, updates only that and passes it on. Only that share of a gradient is then meaningful. This must
  /// outlive the last step. Collective. Throws CollectiveError unless the optimiser is one of <ddpnode/optimizers.hpp>.
  void shard(torch::optim::Optimizer& optimizer) { detail::shard(*reducer_, optimizer); }

  /// The number that the ranks compare at the next reduction. It starts at 0 and grows by one with each.
  [[nodiscard]] std::int64_t step() const { return detail::step_of(*reducer_); }

  /// Set it from your loop's counter, and a rank that skips a backward is named at its next one. Not collective.
  void set_step(std::int64_t step) { detail::step_of(*reducer_) = step; }

  /// How many samples of all ranks the last reduction covered. 0 if it was given no counts.
  [[nodiscard]] std::int64_t reduced_samples() const { return detail::samples_of(*reducer_); }

  [[nodiscard]] Model& module() { return model_; }
  [[nodiscard]] const Model& module() const { return model_; }

 private:
  Model model_;
  std::shared_ptr<detail::Reducer> reducer_;
};

template <std::derived_from<torch::nn::Module> Module>
DistributedDataParallel(const Job&, Module&, const DdpOptions& = {})
    -> DistributedDataParallel<std::shared_ptr<Module>>;

}  // namespace ddpnode

#ifndef DDPNODE_PRECOMPILED
#include <ddpnode/detail/reducer/ddp_impl.hpp>
#endif
