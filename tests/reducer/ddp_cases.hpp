#pragma once

#include <ddpnode/detail/reducer/bucket_plan.hpp>
#include <ddpnode/detail/transport/host_transport.hpp>
#include <sstream>

#include "exactness.hpp"

namespace test {

using ddpnode::DistributedDataParallel;

/// The mean of rank + 1 over the ranks.
inline double mean_factor() { return (ranks() + 1) / 2.0; }

/// A loss that gives every element of these parameters the gradient rank + 1.
inline torch::Tensor loss_over(const std::vector<torch::Tensor>& parameters) {
  torch::Tensor sum = torch::zeros({}, torch::kDouble);
  for (const torch::Tensor& parameter : parameters) sum = sum + torch::real(parameter.sum()) * (rank() + 1);
  return sum;
}

inline bool all_near(const torch::Tensor& tensor, double value, double tolerance = 1e-12) {
  return tensor.defined() && (tensor - value).abs().max().item<double>() <= tolerance;
}

TEST_CASE("20 steps match one process on the joined batch") {
  for (const auto& [type, tolerance] : {std::pair(torch::kFloat, 1e-5), std::pair(torch::kDouble, 1e-12)}) {
    check_exactness({.type = type}, tolerance);
    check_exactness({.type = type, .set_to_none = false, .ragged = true}, tolerance);
  }
  check_exactness({.set_to_none = false, .micro_batches = 3}, 1e-12);
  check_exactness({.ragged = true, .micro_batches = 3}, 1e-12);
}

TEST_CASE("the bucket size does not change a bit") {
  const auto weights = [](std::size_t bytes) {
    return Recipe{.type = torch::kFloat, .options = {.bucket_bytes = bytes}}.train_together();
  };
  CHECK(same_bits(weights(1), weights(1U << 20U)));
}

TEST_CASE("buckets follow the reverse order of registration, one dtype each") {
  const auto plan = ddpnode::detail::plan_buckets(
      {{torch::kFloat, 8}, {torch::kFloat, 900}, {torch::kDouble, 16}, {torch::kFloat, 60}, {torch::kFloat, 60}}, 100);
  CHECK(plan.buckets == std::vector<std::vector<std::size_t>>{{4, 3}, {2}, {1}, {0}});
  CHECK(plan.offsets == std::vector<std::size_t>{1152, 192, 128, 64, 0});
  CHECK(plan.bytes == 1216);
}

TEST_CASE("buckets are reduced while backward runs") {
  torch::nn::Sequential model(torch::nn::Linear(1, 1), torch::nn::Linear(1, 1));
  DistributedDataParallel ddp(job(), model, {.bucket_bytes = 1});
  const torch::Tensor last_bias = model->parameters().back();
  const torch::Tensor between = model->at<torch::nn::LinearImpl>(0).forward(torch::ones({1, 1}));
  bool arrived = false;
  between.register_hook([&](const torch::Tensor&) {
    const auto start = ddpnode::detail::Clock::now();
    while (!(arrived = all_near(last_bias.grad(), mean_factor(), 1e-6)) && ddpnode::detail::since(start).count() < 30) {
      std::this_thread::sleep_for(ddpnode::Seconds(0.001));
    }
  });
  (model->at<torch::nn::LinearImpl>(1).forward(between).sum() * (rank() + 1)).backward();
  CHECK(arrived);
}

TEST_CASE("a parameter that no rank uses keeps its gradient") {
  Net net = make_net(0);
  DistributedDataParallel ddp(job(), net);
  loss_over({net->input->weight, net->hidden->weight, net->output->weight}).backward();
  CHECK_FALSE(net->unused->weight.grad().defined());
  net->hidden->weight.mutable_grad().fill_(0.1 * rank());
  ddp.backward(is_last() ? loss_over({net->input->weight, net->output->weight}) : torch::Tensor());
  CHECK(all_near(net->hidden->weight.grad(), 0.1 * rank(), 0));
  CHECK(all_near(net->input->weight.grad(), mean_factor() + 1));
  CHECK(all_near(net->output->weight.grad(), mean_factor() + 1));
}

TEST_CASE("sample counts") {
  Net net = make_net(0);
  DistributedDataParallel ddp(job(), net);
  const torch::Tensor bias = net->output->bias;
  ddp.backward(loss_over({bias}) * (is_last() ? 1 : NAN), is_last() ? 5 : 0);
  CHECK(all_near(bias.grad(), ranks()));
  CHECK(ddp.reduced_samples() == 5);
  ddp.backward(bias.sum(), rank() + 2);  // adds to the gradient that is there, as backward always does
  CHECK(all_near(bias.grad(), ranks() + 1));
  is_last() ? bias.sum().backward() : ddp.backward({}, 0);
  CHECK(all_near(bias.grad(), ranks() + 2));
  CHECK(ddp.step() == 3);

  CHECK(error_of([&] { ddp.backward(bias.sum(), is_last() ? -1 : 1); }) == Containing{"the sample count is -1"});
  CHECK(error_of([&] { ddp.backward(bias, 1); }) == Containing{"the loss is Double[2], not one number"});
  if (ranks() > 1) {
    CHECK(error_of([&] { is_last() ? bias.sum().backward() : ddp.backward(bias.sum(), 3); }) ==
          Containing{name_of(0) + " gives a sample count, but " + name_of(ranks() - 1) + " does not"});
  }
}

TEST_CASE("no_sync and forward do not communicate") {
  Net net = make_net(0);
  DistributedDataParallel ddp(job(), net);
  if (is_last()) {
    const auto accumulating = ddp.no_sync();
    ddp.forward(random({2, 5}, 0));
    loss_over({net->unused->bias}).backward();
    CHECK(all_near(net->unused->bias.grad(), ranks()));
  }
  job().barrier();
  loss_over({net->input->bias}).backward();
  CHECK(all_near(net->unused->bias.grad(), 1));
}

TEST_CASE("a parameter that is unfrozen is reduced from then on") {
  Net net = make_net(0);
  DistributedDataParallel ddp(job(), net);
  loss_over({net->input->bias}).backward();
  net->frozen->weight.set_requires_grad(true);
  loss_over({net->frozen->weight}).backward();
  loss_over({net->input->bias}).backward();
  CHECK(all_near(net->frozen->weight.grad(), mean_factor()));
  CHECK(all_near(net->input->bias.grad(), 2 * mean_factor()));
  if (ranks() == 1) return;
  net->frozen->bias.set_requires_grad(is_last());
  CHECK(error_of([&] { ddp.backward({}); }) == Containing{"having unfrozen frozen.bias"});
}

TEST_CASE("gradients of any dtype, size and layout") {
  const auto bag = std::make_shared<torch::nn::Module>();
  const std::vector<torch::Tensor> dense{
      bag->register_parameter("half", torch::zeros({3}, torch::kHalf)),
      bag->register_parameter("bf16", torch::zeros({3}, torch::kBFloat16)),
      bag->register_parameter("complex", torch::zeros({3}, torch::kComplexDouble)),
      bag->register_parameter("scalar", torch::zeros({})),
      bag->register_parameter("large", torch::zeros({3'000'001})),
      bag->register_parameter("nhwc", torch::zeros({2, 3, 4, 5}).contiguous(torch::MemoryFormat::ChannelsLast))};
  const torch::Tensor empty = bag->register_parameter("empty", torch::zeros({0}));
  bag->register_parameter("count", torch::zeros({1}, torch::kLong), false);
  auto table = bag->register_module("table", torch::nn::Embedding(torch::nn::EmbeddingOptions(9, 2).sparse(true)));
  {
    DistributedDataParallel ddp(job(), bag);
    (loss_over(dense) + empty.sum() + table->forward(torch::tensor({rank()})).sum() * ranks()).backward();
  }
  for (const torch::Tensor& parameter : dense) {  // they outlive the wrapper
    CHECK(all_near(parameter.grad(), mean_factor(), parameter.element_size() == 2 ? 0.02 : 1e-6));
    CHECK(parameter.grad().strides() == parameter.strides());
  }
  CHECK(distance(table->weight.grad().to_dense().select(1, 1), torch::arange(9).lt(ranks()).to(torch::kFloat)) < 1e-6);
  loss_over({dense[3]}).backward();  // and no hook is left
  CHECK(all_near(dense[3].grad(), mean_factor() + rank() + 1, 1e-6));
}

TEST_CASE("buffers follow rank 0, unless told not to") {
  check_buffers(torch::kCPU, {});
  check_buffers(torch::kCPU, {.broadcast_buffers = false});
}

TEST_CASE("a buffer that a script assigns to follows rank 0 too") {
  torch::jit::Module script("Counter");
  script.register_parameter("weight", torch::ones({1}, torch::requires_grad()), /*is_buffer=*/false);
  script.register_buffer("seen", torch::zeros({1}));
  script.define("def forward(self, x):\n  self.seen = self.seen + x\n  return self.weight * x\n");
  DistributedDataParallel ddp(job(), script);
  for (int step = 0; step < 2; ++step) ddp.backward(ddp.forward(torch::full({1}, rank() + 1.0)).toTensor());
  CHECK(all_near(script.attr("seen").toTensor(), 2));
}

TEST_CASE("compression rounds what crosses the network") {
  const Recipe recipe{.type = torch::kFloat, .options = {.compression = ddpnode::Compression::bf16}};
  check_exactness(recipe, 5e-3);
  const bool rounded = distance(recipe.train_together(), recipe.train_alone()) > 1e-5;
  CHECK(rounded == (job().topology().node_count() > 1));
}

TEST_CASE("two models in one backward") {
  Net first = make_net(0);
  Net second = make_net(0);
  const DistributedDataParallel one(job(), first);
  const DistributedDataParallel two(job(), second);
  loss_over({first->input->bias, second->input->bias, first->output->bias}).backward();
  CHECK(all_near(first->output->bias.grad(), mean_factor()));
  CHECK(all_near(second->input->bias.grad(), mean_factor()));
}

TEST_CASE("sample counts weight every model that the loss depends on, also with empty and accumulated batches") {
  const auto make = [](int outputs) {
    torch::manual_seed(outputs);
    torch::nn::Linear layer(4, outputs);
    layer->to(torch::kDouble);
    return layer;
  };
  auto encoder = make(4), head = make(1), whole_encoder = make(4), whole_head = make(1), idle = make(2);
  DistributedDataParallel wrapped_encoder(job(), encoder);
  DistributedDataParallel wrapped_head(job(), head);
  const DistributedDataParallel wrapped_idle(job(), idle);
  for (const int total : {1, 2 * ranks() + 1}) {  // nothing is zeroed, so the gradients add up
    for (const std::int64_t first_part : {0, 1}) {
      const torch::Tensor all = random({total, 4}, total);
      whole_head(whole_encoder(all)).square().mean().backward();
      const auto backward = [&](const torch::Tensor& rows) {
        wrapped_head.backward(head(encoder(rows)).square().mean(), rows.size(0));
      };
      const torch::Tensor own = all.slice(0, rank(), total, ranks());
      if (first_part > 0) {
        const auto accumulating = wrapped_head.no_sync();
        backward(own.slice(0, 0, first_part));
      }
      backward(own.slice(0, first_part));
      CHECK(distance(head->weight.grad(), whole_head->weight.grad()) < 1e-14);
      CHECK(distance(encoder->weight.grad(), whole_encoder->weight.grad()) < 1e-14);
      CHECK(wrapped_encoder.reduced_samples() == total);
    }
  }
  CHECK(wrapped_idle.step() == 0);
}

TEST_CASE("a model that is loaded after wrapping is still reduced") {
  for (const int inputs : {3, 5}) {  // the second file changes a shape
    torch::nn::Linear model(3, 2);
    std::stringstream file;
    torch::manual_seed(0);
    torch::save(torch::nn::Linear(inputs, 2), file);
    DistributedDataParallel ddp(job(), model);
    torch::load(model, file);
    if (TORCH_VERSION_MAJOR < 2) ddp.forward(torch::ones({inputs}));
    loss_over(model->parameters()).backward();
    CHECK(all_near(model->weight.grad(), mean_factor(), 1e-6));
    CHECK(ddp.step() == 1);
    model->to(torch::kDouble);
    CHECK(error_of([&] { loss_over(model->parameters()).backward(); }) ==
          Containing{"has changed its dtype or device"});
  }
}

TEST_CASE("parameters and buffers that are added after wrapping are kept equal, unless they start unequal") {
  torch::nn::Sequential model(torch::nn::Linear(3, 3));
  DistributedDataParallel ddp(job(), model);
  loss_over(model->parameters()).backward();
  torch::manual_seed(0);
  const torch::nn::Linear head(3, 1);
  model->push_back(head);
  const torch::Tensor buffer = model->register_buffer("seen", torch::full({2}, rank()));
  (model->forward(torch::ones({3})).sum() * (rank() + 1)).backward();
  CHECK(all_near(head->bias.grad(), mean_factor(), 1e-6));
  CHECK(all_near(buffer, 0));
  if (ranks() == 1) return;
  const torch::Tensor own = model->register_parameter("own", torch::full({1}, is_last() ? 1.0 : 0.0));
  CHECK(error_of([&] { ddp.backward(loss_over({own})); }) ==
        Containing{name_of(ranks() - 1) + " in 'own'. After adding"});
  ddpnode::broadcast(job(), model);
  model->zero_grad();
  ddp.backward(loss_over({own}));
  CHECK(all_near(own.grad(), mean_factor(), 1e-6));
}

TEST_CASE("after ranks were in different calls, none pairs with a later one") {
  if (ranks() == 1) return;
  if (is_last()) CHECK(error_of([] { job().barrier(); }) == Containing{"ranks disagree"});  // one call too many
  for (const int value : {1, 10, 100, 1000}) {
    if (is_last() && value == 1000) break;
    const std::string error = error_of([&] { ddpnode::all_reduce(job(), torch::tensor(value)); });
    CHECK(error == Containing{value == 1 && !is_last() ? "ranks disagree" : "one may be a call ahead"});
  }
  job().barrier();
  const torch::Tensor sum = torch::tensor(1);
  ddpnode::all_reduce(job(), sum);
  CHECK(sum.item<int>() == ranks());
}

inline ddpnode::Backend through_host() {
  return {[](const ddpnode::detail::MpiCall& call, const ddpnode::detail::TransportOptions& options) {
    return std::make_unique<ddpnode::detail::ThroughHostTransport>(call, options);
  }};
}

TEST_CASE("gradients that go through the host") {
  check_exactness({.ragged = true, .options = {.bucket_bytes = 1000, .backend = through_host()}}, 1e-12);
}

TEST_CASE("more parameters than one message has room for") {
  const auto bag = std::make_shared<torch::nn::Module>();
  for (int index = 0; index < 2100; ++index)
    bag->register_parameter(std::to_string(index), torch::zeros({}, torch::kDouble));
  const std::vector<torch::Tensor> all = bag->parameters();
  DistributedDataParallel ddp(job(), bag);
  ddp.backward(is_last() ? loss_over({all[3], all[2090]}) : torch::Tensor());
  CHECK(std::ranges::count_if(all, [](const torch::Tensor& one) { return one.grad().defined(); }) == 2);
  CHECK(all_near(all[2090].grad(), 1));
}

TEST_CASE("models and options that differ are refused") {
  if (ranks() == 1) return;
  CHECK(error_of([] { DistributedDataParallel(job(), torch::nn::Linear(2, is_last() ? 4 : 3)); }) ==
        name_of(ranks() - 1) + ": DistributedDataParallel failed: the models differ: this rank has weight Float[4, 2]" +
            " where " + name_of(0) + " has weight Float[3, 2]");
  CHECK(error_of([] {
          DistributedDataParallel(job(), torch::nn::Linear(torch::nn::LinearOptions(2, 3).bias(!is_last())));
        }) == Containing{"has nothing more where " + name_of(0) + " has bias Float[3]"});
  Net net = make_net(0);
  CHECK(error_of([&] { DistributedDataParallel(job(), net, {.bucket_bytes = is_last() ? 7 : 8}); }) ==
        Containing{"buckets of 7 bytes"});
  net->input->bias.set_requires_grad(!is_last());
  CHECK(error_of([&] { DistributedDataParallel(job(), net); }) == Containing{"has frozen input.bias where"});
}

TEST_CASE("misuse that would lose gradients in silence is refused") {
  Net net = make_net(0);
  DistributedDataParallel ddp(job(), net);
  CHECK(error_of([&] { DistributedDataParallel(job(), net); }) == Containing{"already belongs to another"});
  net->to(torch::kFloat);
  CHECK(error_of([&] { ddp.forward(torch::ones({1, 5})); }) == Containing{"has changed its dtype or device"});
}

inline void check_skipped_steps(const ddpnode::Backend& backend) {
  if (ranks() == 1) return;
  Net net = make_net(0);
  DistributedDataParallel ddp(job(), net, {.bucket_bytes = 1, .backend = backend});
  const auto step = [&] { loss_over({net->input->bias, net->output->bias}).backward(); };
  const auto go_on = [&] {
    ddp.set_step(5);
    net->zero_grad(/*set_to_none=*/false);
    step();
    CHECK(all_near(net->input->bias.grad(), mean_factor()));
    CHECK(all_near(net->output->bias.grad(), mean_factor()));
  };
  for (int round = 0; round < 2; ++round) {  // before any sum has started, and then with some under way
    CHECK(error_of([&] { is_last() ? job().barrier() : step(); }) ==
          Containing{name_of(ranks() - 1) + " is in barrier"});
    go_on();
  }
  ddp.set_step(is_last() ? 5 : 4);
  CHECK(error_of(step) == Containing{name_of(ranks() - 1) + " is in backward of step 5"});
  go_on();
}

TEST_CASE("a rank that skips a step is named, and training can go on") { check_skipped_steps({}); }

TEST_CASE("an exception in one rank's backward reaches all, and training can go on") {
  for (const bool through_ddp : {true, false}) {
    Net net = make_net(0);
    DistributedDataParallel ddp(job(), net, {.bucket_bytes = 1});
    const torch::Tensor h = net->input(random({1, 5}, 0));
    h.register_hook([](const torch::Tensor&) {
      if (is_last()) throw ddpnode::Error("out of memory");
    });
    const torch::Tensor loss = net->output(h).sum();
    const std::string last = name_of(ranks() - 1);
    if (through_ddp) {
      CHECK(error_of([&] { ddp.backward(loss); }) == Containing{last + ": backward of step 0"});
    } else {
      if (is_last()) CHECK(error_of([&] { loss.backward(); }) == "out of memory");
      CHECK(error_of([&] { (is_last() ? net->output->bias.sum() : loss).backward(); }) == Containing{"cut short"});
    }
    net->zero_grad();
    loss_over({net->input->bias}).backward();
    CHECK(all_near(net->input->bias.grad(), mean_factor()));
  }
}

}  // namespace test
