// Training on all ranks beside training alone on the joined batches, for any device and back end.
#pragma once

#include <transport/helpers.hpp>

namespace test {

/// Has a tied weight, a frozen layer, a layer that is never used, and one that only some samples pass through.
struct NetImpl : torch::nn::Module {
  NetImpl() {
    register_parameter("tied", hidden->weight);
    for (torch::Tensor& parameter : frozen->parameters()) parameter.set_requires_grad(false);
  }

  torch::Tensor forward(const torch::Tensor& x, bool detour = false) {
    torch::Tensor h = torch::tanh(hidden(torch::tanh(frozen(input(x)))));
    if (detour) h = h + optional(h);
    return output(torch::matmul(h, hidden->weight));
  }

  torch::nn::Linear input = register_module("input", torch::nn::Linear(5, 16));
  torch::nn::Linear frozen = register_module("frozen", torch::nn::Linear(16, 16));
  torch::nn::Linear hidden = register_module("hidden", torch::nn::Linear(16, 16));
  torch::nn::Linear optional = register_module("optional", torch::nn::Linear(16, 16));
  torch::nn::Linear unused = register_module("unused", torch::nn::Linear(3, 3));
  torch::nn::Linear output = register_module("output", torch::nn::Linear(16, 2));
};
TORCH_MODULE(Net);

inline Net make_net(int seed, torch::Dtype type = torch::kDouble) {
  torch::manual_seed(seed);
  Net net;
  net->to(type);
  return net;
}

inline torch::Tensor weights_of(const torch::nn::Module& module) {
  return torch::nn::utils::parameters_to_vector(module.parameters()).detach();
}

/// parameters() has the tied weight twice, and LibTorch would count and scale it twice.
inline std::vector<torch::Tensor> distinct_parameters(const Net& net) {
  const std::vector<torch::Tensor> all = net->parameters();
  return {all.begin() + 1, all.end()};
}

inline void clip_plainly(const Net& net) { torch::nn::utils::clip_grad_norm_(distinct_parameters(net), 1.0); }

struct Recipe {
  torch::Dtype type = torch::kDouble;
  bool set_to_none = true;
  bool ragged = false;  ///< batches of 0 to 4 samples, with sample counts; else 4 each, with loss.backward()
  int micro_batches = 1;
  torch::Device device = torch::kCPU;
  ddpnode::DdpOptions options{.bucket_bytes = 1000};
  bool sharded = false;
  bool adam = false;          ///< AdamW with two groups of parameters; else SGD
  bool clips_itself = false;  ///< with LibTorch's function, not ddp.clip_grad_norm()

  static constexpr int steps = 20;

  [[nodiscard]] std::int64_t samples(int step, int micro, int rank) const {
    if (!ragged) return 4;
    return step == 7 ? 0 : (step + 2 * micro + 3 * rank) % 5;
  }

  /// The sum of a batch's losses. Undefined without samples.
  [[nodiscard]] torch::Tensor loss(Net& net, int step, int micro, int rank) const {
    const std::int64_t count = samples(step, micro, rank);
    if (count == 0) return {};
    const torch::Tensor x = random({count, 5}, 100 * step + 10 * micro + rank, type).to(net->input->weight.device());
    return (net(x, (step + micro + rank) % 6 == 0) - x.narrow(1, 0, 2).sin()).square().sum();
  }

  template <class Sgd, class AdamW>
  [[nodiscard]] std::unique_ptr<torch::optim::Optimizer> optimizer_for(Net& net,
                                                                       const std::vector<torch::Tensor>& listed) const {
    using namespace torch::optim;
    if (!adam) return std::make_unique<Sgd>(listed, SGDOptions(0.02).momentum(0.9).weight_decay(0.01));
    const std::vector<torch::Tensor> all = distinct_parameters(net);
    const std::vector groups{OptimizerParamGroup({all.begin(), all.begin() + 4}),
                             OptimizerParamGroup({all.begin() + 4, all.end()},
                                                 std::make_unique<AdamWOptions>(AdamWOptions(0.02).weight_decay(0.2)))};
    return std::make_unique<AdamW>(groups, AdamWOptions(0.01));
  }

  torch::Tensor train(Net& net, torch::optim::Optimizer& optimizer, const std::function<void()>& clip,
                      const std::function<void(int)>& backward) const {
    for (int step = 0; step < steps; ++step) {
      net->zero_grad(set_to_none);
      backward(step);
      clip();
      optimizer.step();
    }
    return weights_of(*net);
  }

  [[nodiscard]] torch::Tensor train_alone() const {
    Net net = make_net(0, type);
    const auto clip = [&] { clip_plainly(net); };
    return train(net, *optimizer_for<torch::optim::SGD, torch::optim::AdamW>(net, ddpnode::parameters_of(net)), clip,
                 [&](int step) {
                   torch::Tensor sum = torch::zeros({}, type);
                   std::int64_t count = 0;
                   for (int micro = 0; micro < micro_batches; ++micro) {
                     for (int rank = 0; rank < ranks(); ++rank) {
                       if (samples(step, micro, rank) > 0) sum = sum + loss(net, step, micro, rank);
                       count += samples(step, micro, rank);
                     }
                   }
                   if (count > 0) (sum / count).backward();
                 });
  }

  [[nodiscard]] torch::Tensor train_together() const {
    Net net = make_net(rank(), type);
    net->to(device);
    ddpnode::DistributedDataParallel ddp(job(), net, options);
    const auto optimizer = optimizer_for<ddpnode::FusedSGD, ddpnode::FusedAdamW>(net, net->parameters());
    if (sharded) ddp.shard(*optimizer);
    const auto clip = [&] { clips_itself ? clip_plainly(net) : static_cast<void>(ddp.clip_grad_norm(1)); };
    return train(net, *optimizer, clip, [&](int step) {
      for (int micro = 0; micro < micro_batches; ++micro) {
        std::optional<ddpnode::NoSync> accumulating;
        if (micro + 1 < micro_batches) accumulating = ddp.no_sync();
        const torch::Tensor sum = loss(net, step, micro, rank());
        const std::int64_t count = samples(step, micro, rank());
        if (ragged) {
          ddp.backward(count > 0 ? sum / count : sum, count);
        } else {
          (sum / (count * micro_batches)).backward();
        }
      }
    });
  }
};

/// Ranks match one process within `tolerance`, match each other bit for bit, and do so again in a second run.
inline void check_exactness(const Recipe& recipe, double tolerance) {
  CAPTURE(recipe.type);
  CAPTURE(recipe.set_to_none);
  CAPTURE(recipe.ragged);
  CAPTURE(recipe.micro_batches);
  const torch::Tensor weights = recipe.train_together();
  const torch::Tensor alone = recipe.train_alone();
  CHECK(distance(alone, weights_of(*make_net(0, recipe.type))) > 0.1);
  CHECK(distance(weights, alone) < tolerance);
  CHECK(same_on_all_ranks(weights));
  CHECK(same_bits(weights, recipe.train_together()));
}

inline void check_buffers(torch::Device device, const ddpnode::DdpOptions& options) {
  torch::nn::BatchNorm1d norm(3);
  norm->to(device, torch::kDouble);
  ddpnode::DistributedDataParallel ddp(job(), norm, options);
  const torch::Tensor first = ddp(random({4, 3}, rank()).to(device)).square().sum();
  first.backward({}, /*retain_graph=*/true);
  const int source = options.broadcast_buffers ? 0 : rank();
  CHECK(distance(norm->running_mean, 0.1 * random({4, 3}, source).mean(0)) < 1e-12);
  CHECK_NOTHROW(first.backward());  // the graph has saved the buffers
}

}  // namespace test
