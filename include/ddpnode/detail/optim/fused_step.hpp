// One step of SGD, Adam or AdamW: which tensors go to which kernel together, whole or in this rank's runs.
#pragma once

#include <ddpnode/detail/optim/rules.hpp>
#include <ddpnode/detail/optim/sharding.hpp>

namespace ddpnode::detail {

/// Whether both have their elements without gaps and in the same order, as the kernels take for granted.
inline bool same_order(const at::Tensor& a, const at::Tensor& b) {
  if (a.layout() != at::kStrided || b.layout() != at::kStrided || a.sizes() != b.sizes()) return false;
  for (std::int64_t dimension = 0; dimension < a.dim(); ++dimension) {
    if (a.size(dimension) > 1 && a.stride(dimension) != b.stride(dimension)) return false;
  }
  return a.is_non_overlapping_and_dense();
}

/// Takes back what a step changed on the host, once it is known that the device has skipped it.
using UndoStep = std::function<void()>;

template <class Rule>
class FusedStep {
 public:
  /// `skip` is undefined, or one float on the device. If it is 1 when the device runs the step, nothing changes.
  FusedStep(torch::optim::Optimizer& optimizer, at::Tensor skip) : optimizer_(optimizer), skip_(std::move(skip)) {
    for (std::size_t group = 0; group < optimizer.param_groups().size(); ++group) {
      for (const at::Tensor& parameter : optimizer.param_groups()[group].params()) {
        if (parameter.grad().defined()) pending_.emplace(parameter.unsafeGetTensorImpl(), group);
      }
    }
  }

  UndoStep run() {
    const at::NoGradGuard no_grad;
    if (Sharding* const sharding = sharding_of(optimizer_)) run_sharded(*sharding);
    update(parameters_of(optimizer_));
    return [&optimizer = optimizer_, counted = std::move(counted_)] {
      for (const auto& [parameter, first] : counted) {
        if (first) optimizer.state().erase(state_key(optimizer.state(), parameter));
        if (auto* const state = find_state(optimizer, parameter)) Rule::uncount(static_cast<State&>(*state));
      }
    };
  }

 private:
  using Options = typename Rule::Options;
  using State = typename Rule::State;

  /// What the tensors of one launch have in common.
  struct Launch {
    std::size_t group;
    std::int64_t step;
    bool fused;
    at::ScalarType type;
    c10::DeviceIndex gpu;
    auto operator<=>(const Launch&) const = default;
  };
  using Launches = std::map<Launch, UpdateLists>;

  void run_sharded(Sharding& sharding) {
    const std::shared_ptr<ShardHost> host = sharding.host.lock();
    if (!host) fail("the optimiser is sharded, but its DistributedDataParallel is gone: shard it with a new one");
    const MpiCall call(host->context(), "the step of a sharded optimiser");
    if (auto shares = host->prepare_update(call); shares != sharding.shares)
      reshard(call, optimizer_, sharding, shares);
    shares_ = sharding.shares.get();
    host->update(call, [&](const std::vector<at::Tensor>& parameters) { update(parameters); });
  }

  [[nodiscard]] const Options& options_of(std::size_t group) const {
    return static_cast<const Options&>(optimizer_.param_groups()[group].options());
  }

  /// Skips those that this step has updated already.
  void update(const std::vector<at::Tensor>& parameters) {
    Launches launches;
    for (const at::Tensor& parameter : parameters) {
      if (const auto group = pending_.extract(parameter.unsafeGetTensorImpl()))
        add(launches, parameter, group.mapped());
    }
    for (const auto& [launch, lists] : launches) {
      if (!launch.fused) {
        if (!skip_.defined() || skip_.item<float>() == 0) Rule::plain(lists, options_of(launch.group), launch.step);
      } else if constexpr (has_fused_kernels) {
        Rule::fused(lists, options_of(launch.group), launch.step,
                    skip_.defined() ? std::optional(skip_) : std::nullopt);
      }
    }
  }

  void add(Launches& launches, const at::Tensor& parameter, std::size_t group) {
    std::int64_t step = 0;
    std::vector<at::Tensor> state;
    if (Rule::has_state(options_of(group))) {
      auto& slot = optimizer_.state()[state_key(optimizer_.state(), parameter)];
      counted_.emplace_back(parameter, !slot);
      if (!slot) slot = std::make_unique<State>();
      step = Rule::count(static_cast<State&>(*slot));
      for (at::Tensor* tensor : Rule::tensors(static_cast<State&>(*slot), options_of(group))) {
        if (!tensor->defined()) *tensor = empty_state(parameter, shares_, parameter.scalar_type()).zero_();
        state.push_back(*tensor);
      }
    }
    const Runs* const runs = runs_of(parameter, shares_);
    if (runs == nullptr) return add(launches, group, step, parameter, parameter.grad(), state);

    at::Tensor gradient = parameter.grad();
    if (!same_order(gradient, parameter)) gradient = at::zeros_like(parameter).add_(gradient);
    for (std::int64_t done = 0; const Run& run : *runs) {
      const auto part = [&](const at::Tensor& tensor) { return tensor.narrow(0, done, run.count); };
      add(launches, group, step, view_of(parameter, run), view_of(gradient, run), c10::fmap(state, part));
      done += run.count;
    }
  }

  static void add(Launches& launches, std::size_t group, std::int64_t step, const at::Tensor& weights,
                  const at::Tensor& gradient, const std::vector<at::Tensor>& state) {
    const auto fits = [&](const at::Tensor& other) {
      return same_order(other, weights) && other.dtype() == weights.dtype() && other.device() == weights.device();
    };
    const bool fused = has_fused_kernels && (weights.is_cpu() || weights.is_cuda()) && weights.is_floating_point() &&
                       weights.numel() > 0 && Rule::kernel_takes(weights) && fits(gradient) &&
                       std::ranges::all_of(state, fits);
    // CUDA's kernels also compare the strides of dimensions of size 1.
    const auto aligned = [&](const at::Tensor& other) {
      return !fused || other.strides() == weights.strides() ? other
                                                            : other.as_strided(weights.sizes(), weights.strides());
    };
    UpdateLists& lists = launches[{group, step, fused, weights.scalar_type(), weights.device().index()}];
    lists.weights.push_back(weights);
    lists.gradients.push_back(aligned(gradient));
    for (std::size_t i = 0; i < state.size(); ++i) lists.state.at(i).push_back(aligned(state[i]));
  }

  torch::optim::Optimizer& optimizer_;
  at::Tensor skip_;
  const Shares* shares_ = nullptr;
  std::map<const void*, std::size_t> pending_;        // parameters that have yet to be updated, and in which group
  std::vector<std::pair<at::Tensor, bool>> counted_;  // and whether this step made its state
};

/// Call join_tied_gradients() first.
inline UndoStep take_fused_step(torch::optim::Optimizer& optimizer, const at::Tensor& skip = {}) {
  using namespace torch::optim;
  if (dynamic_cast<AdamW*>(&optimizer))
    return FusedStep<AdamRule<AdamWOptions, AdamWParamState>>(optimizer, skip).run();
  if (dynamic_cast<Adam*>(&optimizer)) return FusedStep<AdamRule<AdamOptions, AdamParamState>>(optimizer, skip).run();
  return FusedStep<SgdRule>(optimizer, skip).run();
}

}  // namespace ddpnode::detail
