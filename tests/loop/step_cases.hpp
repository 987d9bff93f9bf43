// What a Trainer's step costs in messages and in waits for the GPU, and sharded checkpoints. Part of trainer.cpp.
#pragma once

#include <ddpnode/detail/optim/fused_step.hpp>
#include <ddpnode/detail/state/host_copier.hpp>
#include <transport/fake_nccl.hpp>
#include <transport/helpers.hpp>

#include "trainer_cases.hpp"

namespace trainer_cases {

/// Every collective call of the library begins with an MPI_Iallreduce. trainer.cpp counts them.
inline std::atomic<int> messages{0};

using test::FakeGpu;
using test::is_last;
using test::ranks;

inline torch::Tensor all_weights(const nn::Sequential& model) {
  return nn::utils::parameters_to_vector(model->parameters()).detach();
}

TEST_CASE("between reports a step has one message, after backward, and the host never waits for the GPU") {
  for (const bool sharded : {false, true}) {
    const test::SharedFolder folder;
    FakeGpu gpu{.identity = std::to_string(test::rank()), .lag = 7};
    auto model = toy::make_model();
    ddpnode::FusedAdamW optimizer(model->parameters(), 0.01);
    Trainer trainer(job(), model, optimizer,
                    {.batch_size = 2,
                     .accumulate = 2,
                     .clip_norm = 0.5,
                     .schedule = ddpnode::cosine_schedule(),
                     .log_every = 20,
                     .checkpoint_directory = folder / "run",
                     .ddp = {.bucket_bytes = 100, .backend = fake_nccl(gpu)},
                     .shard_optimizer = sharded});
    const test::CallCount reads("aten::item");
    std::vector<std::array<int, 3>> counts{{}};
    trainer.on_step([&](const Progress&) { counts.push_back({messages, gpu.waits, reads.value()}); });
    std::map<std::int64_t, int> in_backward;
    const auto hook = model->parameters().front().register_hook(
        [&](const torch::Tensor&) { in_backward[trainer.progress().step] = messages; });
    trainer.fit(toy::Samples{88 * static_cast<std::size_t>(ranks())}, toy::step_of(model));
    model->parameters().front().remove_hook(hook);

    REQUIRE(counts.size() == 23);
    for (std::int64_t step = 2; step < 19; ++step) {
      CHECK(in_backward.at(step) == counts[step][0]);
      CHECK(counts[step + 1][0] - counts[step][0] == (ranks() > 1 ? 1 : 0));
    }
    CHECK(counts[19][1] == 0);
    CHECK(counts[20][1] == 1);  // the report
    CHECK((counts[19][2] == counts[2][2]) == ddpnode::detail::has_fused_kernels);
  }
}

TEST_CASE("a GPU that runs behind gives the weights and metrics of a CPU") {
  const auto run = [](const ddpnode::Backend& backend, bool sharded) {
    auto model = plain_model();
    ddpnode::FusedSGD optimizer(model->parameters(), torch::optim::SGDOptions(0.3).momentum(0.9));
    Trainer trainer(
        job(), model, optimizer,
        {.epochs = 2, .batch_size = 3, .clip_norm = 0.2, .ddp = {.backend = backend}, .shard_optimizer = sharded});
    const Metrics metrics = trainer.fit(plain_samples(40), plain_samples(25), toy::step_of(model));
    return std::pair(all_weights(model), metrics);
  };
  const auto expected = run({}, false);
  FakeGpu gpu{.identity = std::to_string(test::rank()), .lag = 5};
  for (const auto& got : {run(fake_nccl(gpu), false), run(fake_nccl(gpu), true), run({}, true)}) {
    CHECK(test::distance(got.first, expected.first) < 1e-12);
    CHECK(got.second.size() == 4);
    for (const auto& metric : expected.second)
      CHECK(got.second.at(metric.first) == doctest::Approx(metric.second).epsilon(1e-12));
  }
}

TEST_CASE("on a GPU that runs behind, what is not finite reaches neither the weights nor a checkpoint") {
  struct Case {
    std::int64_t save_every;
    bool in_gradient = false;
    bool sharded = false;
    bool rmsprop = false;
  };
  for (const Case& which : {Case{100}, Case{2}, Case{100, true}, Case{2, false, true}, Case{100, false, false, true}}) {
    const test::SharedFolder folder;
    FakeGpu gpu{.identity = std::to_string(test::rank()), .lag = 6};
    auto model = plain_model();
    ddpnode::FusedAdam adam(model->parameters(), 0.1);
    torch::optim::RMSprop rmsprop(model->parameters(), 0.1);
    Trainer trainer(job(), model, which.rmsprop ? static_cast<torch::optim::Optimizer&>(rmsprop) : adam,
                    {.batch_size = 2,
                     .clip_norm = which.in_gradient ? std::optional(1.0) : std::nullopt,
                     .checkpoint_directory = folder / "run",
                     .checkpoints = {.every_steps = which.save_every},
                     .ddp = {.backend = fake_nccl(gpu)},
                     .shard_optimizer = which.sharded});
    std::vector<std::string> digests;
    trainer.on_step([&](const Progress&) { digests.push_back(ddpnode::weights_digest(model)); });
    const std::string error = error_of([&] {
      trainer.fit(plain_samples(200), [&](const auto& batch) {
        torch::Tensor loss = toy::step_of(model)(batch).loss;
        if (trainer.progress().step != 2 || !is_last()) return loss;
        return which.in_gradient ? (loss - loss.detach()).sqrt() : loss + INFINITY;  // the latter has finite gradients
      });
    });
    CHECK(error == Containing{which.in_gradient ? "step 3 failed: the loss is finite, but the gradients are not"
                                                : test::name_of(ranks() - 1) + ": step 3 failed: the loss is inf"});
    CHECK((digests.size() > 2) == !which.rmsprop);  // the host had gone on
    CHECK(ddpnode::weights_digest(model) == digests.at(1));
    CHECK(trainer.progress().step == 2);
    for (const auto& entry : adam.state()) CHECK(static_cast<torch::optim::AdamParamState&>(*entry.second).step() == 2);
    CHECK(trainer.checkpoints().resume() == (which.save_every == 2 ? std::optional<std::int64_t>(2) : std::nullopt));
  }
}

TEST_CASE("stop() on one rank or on all ends training at that very step") {
  const auto run = [](std::optional<std::int64_t> max_steps, bool stops) {
    auto model = toy::make_model();
    torch::optim::Adam optimizer(model->parameters(), 0.01);
    Trainer trainer(job(), model, optimizer,
                    {.batch_size = 2, .max_steps = max_steps, .schedule = ddpnode::cosine_schedule()});
    trainer.on_step([&](const Progress& progress) {
      if (stops && progress.step == 3) trainer.stop();
    });
    trainer.fit(toy::Samples{60}, toy::step_of(model));
    return ddpnode::detail::concat(trainer.progress().step, ' ', ddpnode::weights_digest(model), ' ',
                                   torch::rand({}).item<float>(), ' ', optimizer.param_groups()[0].options().get_lr());
  };
  const std::string expected = run(3, false);
  CHECK(run({}, true) == expected);
  CHECK(run({}, is_last()) == expected);
}

TEST_CASE("the step that stop() takes back loses neither the save nor a signal") {
  for (const bool signalled : {false, true}) {
    const test::SharedFolder folder;
    auto model = plain_model();
    torch::optim::SGD optimizer(model->parameters(), 0.1);
    Trainer trainer(job(), model, optimizer, {.batch_size = 2, .checkpoint_directory = folder / "run"});
    trainer.on_step([&](const Progress& progress) {
      if (progress.step != 3 || test::rank() != 0) return;
      trainer.stop();
      if (signalled && ranks() > 1) CHECK(std::raise(SIGUSR1) == 0);
    });
    const std::string error = error_of([&] {
      trainer.fit(plain_samples(60), [&](const auto& batch) {
        if (trainer.progress().step == 3) throw std::runtime_error("one step too many");
        return toy::step_of(model)(batch);
      });
    });
    CHECK(error == Containing{signalled && ranks() > 1 ? "preempted at step 3" : "no error"});
    CHECK(trainer.checkpoints().resume() == 3);
  }
}

TEST_CASE("on a GPU that runs behind, a callback cannot save a step that is not finite") {
  const test::SharedFolder folder;
  FakeGpu gpu{.identity = std::to_string(test::rank()), .lag = 6};
  auto model = plain_model();
  ddpnode::FusedSGD optimizer(model->parameters(), 0.1);
  ddpnode::Checkpointer own(job(), folder / "own");
  own.track("model", model);
  const auto schedule = [](const Progress& progress) { return static_cast<double>(progress.step + 1); };
  Trainer trainer(job(), model, optimizer, {.batch_size = 2, .schedule = schedule, .ddp = {.backend = fake_nccl(gpu)}});
  trainer.on_step([&](const Progress& progress) {
    if (progress.step % 2 == 0) own.save(progress.step);
  });
  const auto step = [&](const auto& batch) {
    return toy::step_of(model)(batch).loss * (trainer.progress().step == 2 ? NAN : 1);
  };
  CHECK(error_of([&] { trainer.fit(plain_samples(60), step); }) == Containing{"step 3 failed: the loss is nan"});
  CHECK(optimizer.param_groups()[0].options().get_lr() == 0.2);
  CHECK(own.resume() == 2);
}

TEST_CASE("checkpoints pass between any numbers of ranks, sharded or not, fused or not") {
  const test::SharedFolder folder;
  // A step takes all six samples, however many ranks share them.
  const auto train = [&](int members, const char* run, std::int64_t epochs, bool fused, bool sharded) {
    const ddpnode::detail::Comm part = job().context().world.split(test::rank() < members ? 0 : -1);
    auto model = plain_model();
    if (part) {
      const ddpnode::Job some(part.get());
      ddpnode::FusedAdamW ours(model->parameters(), torch::optim::AdamWOptions(0.05).amsgrad(true));
      torch::optim::AdamW theirs(model->parameters(), torch::optim::AdamWOptions(0.05).amsgrad(true));
      Trainer(some, model, fused ? ours : theirs,
              {.epochs = epochs,
               .checkpoint_directory = folder / run,
               .ddp = {.bucket_bytes = 100},
               .shard_optimizer = sharded})
          .fit(plain_samples(6), toy::step_of(model));
    }
    job().barrier();
    return all_weights(model);
  };
  const torch::Tensor expected = train(1, "whole", 10, false, false);
  train(ranks(), "parts", 2, true, true);
  train(2, "parts", 4, true, true);
  train(1, "parts", 6, false, false);
  train(ranks(), "parts", 8, true, true);
  const torch::Tensor resumed = train(2, "parts", 10, true, false);
  if (test::rank() == 0) CHECK(test::distance(resumed, expected) < 1e-10);

  train(ranks(), "broken", 2, true, true);
  CHECK(test::same_bits(train(ranks(), "broken", 4, true, true), train(ranks(), "unbroken", 4, true, true)));
}

TEST_CASE("a copy to the host through small buffers keeps every byte") {
  const torch::Tensor matrix = test::random({50, 30}, 0);
  const std::vector tensors{matrix.t(), matrix[7], torch::zeros({0}), matrix.gt(0), test::random({}, 1, torch::kHalf)};
  ddpnode::detail::HostCopier copier(torch::kCPU, 1001);
  std::vector<std::string> copies(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    copies[i].resize(tensors[i].nbytes());
    copier.add(tensors[i], copies[i].data());
  }
  copier.finish();
  for (std::size_t i = 0; i < tensors.size(); ++i) CHECK(copies[i] == test::bits_of(tensors[i]));
}

TEST_CASE("a generator of another size stays as it is, and the rest resumes") {
  const test::SharedFolder folder;
  {
    ddpnode::Checkpointer checkpoints(job(), folder / "run");
    nn::Module other_kind;
    other_kind.register_buffer("state", torch::zeros({816}, torch::kByte));
    checkpoints.track_per_rank("noise", other_kind);
    checkpoints.save(4);
    checkpoints.wait();
  }
  ddpnode::Checkpointer checkpoints(job(), folder / "run");
  torch::Generator generator = at::detail::createCPUGenerator(7);
  checkpoints.track_per_rank("noise", generator);
  CHECK(checkpoints.resume() == 4);
  CHECK(generator.current_seed() == 7);
}

}  // namespace trainer_cases
