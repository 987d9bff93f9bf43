// The fused optimisers beside LibTorch's, on one rank.
#pragma once

#include <ddpnode/detail/optim/fused_step.hpp>
#include <transport/helpers.hpp>

namespace test {

using torch::optim::AdamOptions;
using torch::optim::AdamWOptions;
using torch::optim::OptimizerParamGroup;
using torch::optim::SGDOptions;

/// Of all layouts that a kernel might mistake, in two groups. The last is never used.
template <class Optimizer, class Options>
std::pair<std::vector<torch::Tensor>, Optimizer> make_optimizer(const Options& options, torch::Dtype type) {
  const auto nhwc = [](const torch::Tensor& tensor) { return tensor.contiguous(torch::MemoryFormat::ChannelsLast); };
  std::vector<torch::Tensor> all{random({1000}, 1, type),
                                 random({}, 2, type),
                                 random({0}, 3, type),
                                 nhwc(random({2, 3, 4, 5}, 4, type)),
                                 random({4, 3, 1, 1}, 5, type).as_strided({4, 3, 1, 1}, {3, 1, 3, 3}),
                                 random({6, 8}, 6, type).slice(1, 0, 8, 2),
                                 random({7, 5}, 7, type).t(),
                                 random({3}, 8, type)};
  for (torch::Tensor& parameter : all) parameter = parameter.detach().set_requires_grad(true);
  Options faster = options;
  faster.lr(2 * options.lr());
  const std::vector groups{OptimizerParamGroup({all.begin(), all.begin() + 3}),
                           OptimizerParamGroup({all.begin() + 3, all.end()}, std::make_unique<Options>(faster))};
  return {all, Optimizer(groups, options)};
}

/// The gradients are row-major, whatever the parameter's layout. One comes only every other step.
inline void take_steps(std::vector<torch::Tensor>& parameters, torch::optim::Optimizer& optimizer, int first, int end) {
  for (int step = first; step < end; ++step) {
    for (std::size_t index = 0; index + 1 < parameters.size(); ++index) {
      torch::Tensor& parameter = parameters[index];
      const bool used = index != 1 || step % 2 == 1;
      parameter.mutable_grad() =
          used ? random(parameter.sizes(), step, parameter.scalar_type()) / (step + 1) : torch::Tensor();
    }
    optimizer.step();
  }
}

inline torch::Tensor flat(const std::vector<torch::Tensor>& tensors) {
  return torch::cat(
      c10::fmap(tensors, [](const torch::Tensor& tensor) { return tensor.detach().flatten().to(torch::kDouble); }));
}

/// Three steps of one kind and three of the other, with the state passed on by torch::save, are six plain ones.
template <class Plain, class Fused, class Options>
void check_like_plain(const Options& options) {
  for (const auto& [type, tolerance] :
       {std::pair(torch::kDouble, 1e-12), {torch::kFloat, 1e-5}, {torch::kBFloat16, 0.07}}) {
    CAPTURE(c10::toString(type));
    auto [expected, plain] = make_optimizer<Plain>(options, type);
    const torch::Tensor start = flat(expected);
    take_steps(expected, plain, 0, 6);
    CHECK(distance(flat(expected), start) > 0.2);

    auto [parameters, fused] = make_optimizer<Fused>(options, type);
    take_steps(parameters, fused, 0, 6);
    CHECK(distance(flat(parameters), flat(expected)) < tolerance);
    CHECK(fused.state().size() == plain.state().size());

    auto [mixed, first] = make_optimizer<Fused>(options, type);
    take_steps(mixed, first, 0, 3);
    std::stringstream saved;
    torch::save(first, saved);
    Plain second(first.param_groups(), options);
    torch::load(second, saved);
    take_steps(mixed, second, 3, 6);
    CHECK(distance(flat(mixed), flat(expected)) < tolerance);
  }
}

TEST_CASE("fused optimisers step like LibTorch's, and share their state") {
  if (ranks() > 1) return;
  for (const bool amsgrad : {false, true}) {
    check_like_plain<torch::optim::AdamW, ddpnode::FusedAdamW>(AdamWOptions(0.05).weight_decay(0.1).amsgrad(amsgrad));
    check_like_plain<torch::optim::Adam, ddpnode::FusedAdam>(AdamOptions(0.05).weight_decay(0.1).amsgrad(amsgrad));
  }
  for (const SGDOptions& options : {SGDOptions(0.1), SGDOptions(0.1).momentum(0.9).dampening(0.3).weight_decay(0.1),
                                    SGDOptions(0.1).momentum(0.5).nesterov(true)}) {
    check_like_plain<torch::optim::SGD, ddpnode::FusedSGD>(options);
  }
}

TEST_CASE("a fused step runs its closure, takes sparse gradients where LibTorch does, and is one kernel") {
  torch::nn::Embedding table(torch::nn::EmbeddingOptions(4, 2).sparse(true));
  const torch::Tensor before = table->weight.detach().clone();
  const auto closure = [&] {
    torch::Tensor loss = table->forward(torch::tensor({2})).sum();
    loss.backward();
    return loss;
  };
  CHECK(ddpnode::FusedSGD(table->parameters(), SGDOptions(0.5).momentum(0.9)).step(closure).defined());
  CHECK(distance(before - table->weight, torch::tensor({0, 0, 1, 0}).unsqueeze(1) * 0.5) < 1e-6);
  CHECK(error_of([&] { ddpnode::FusedAdam(table->parameters()).step(); }) == Containing{"sparse"});

  torch::nn::Sequential model(torch::nn::Linear(3, 3), torch::nn::Linear(3, 3));
  model->forward(torch::ones({3})).sum().backward();
  ddpnode::FusedAdamW optimizer(model->parameters());
  const CallCount kernels("aten::_fused_adamw_");
  optimizer.step();
  CHECK(kernels.value() == (ddpnode::detail::has_fused_kernels ? 1 : 0));
}

TEST_CASE("a fused optimiser steps a parameter once, however often it is listed") {
  const torch::Tensor weight = torch::zeros({1}, torch::requires_grad());
  weight.sum().backward();
  ddpnode::FusedSGD(std::vector{weight, weight}, 0.5).step();
  CHECK(weight.item<float>() == -0.5);
}

}  // namespace test
