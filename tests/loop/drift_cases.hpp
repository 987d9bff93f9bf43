// Ranks cannot drift apart, and a resume cannot differ, without an error. Part of trainer.cpp.
#pragma once

#include <ddpnode/detail/optim/fields.hpp>
#include <sstream>
#include <transport/fake_nccl.hpp>

#include "callback_cases.hpp"
#include "state/sign_momentum.hpp"
#include "trainer_cases.hpp"

namespace trainer_cases {

using callback_cases::flat;
using callback_cases::per_rank;
using ddpnode::Checkpointer;
using test::is_last;
using test::ranks;

inline void nudge(const torch::Tensor& tensor) {
  if (is_last()) tensor.detach().add_(1);
}

inline Containing drift_in(const std::string& what) {
  return {"drifted apart: " + test::name_of(0) + " differs from " + test::name_of(ranks() - 1) + " in " + what + ". "};
}

TEST_CASE("a save names what differs between the ranks, and writes nothing") {
  if (ranks() == 1) return;
  const test::SharedFolder folder;
  auto model = toy::make_model(5000);
  torch::optim::Adam optimizer(model->parameters(), 0.1);
  model->forward(torch::ones({2, 4})).sum().backward();
  optimizer.step();
  const torch::Tensor mask = model->register_buffer("mask", torch::zeros({2}));
  nudge(model[1]->buffers().front());  // BatchNorm's statistics may differ
  torch::Tensor loose = torch::zeros({1});
  int count = 0;
  Checkpointer checkpoints(job(), folder.path());
  checkpoints.track("model", model);
  checkpoints.track("optimizer", optimizer);
  checkpoints.track("loose", loose);
  checkpoints.track("count", count);
  checkpoints.save(1);
  const auto error_after = [&](const auto& change) {
    change();
    std::string error = error_of([&] { checkpoints.save(2); });
    CHECK(checkpoints.resume() == 1);
    return error;
  };
  const torch::Tensor weight = model->parameters().front();
  const auto state = [&] { return ddpnode::detail::find_state(optimizer, weight); };
  CHECK(error_after([&] { nudge(weight); }) == drift_in("'0.weight' of 'model'"));
  for (const std::int64_t row : {777, 4999})
    CHECK(error_after([&] { nudge(weight[row][1]); }) == drift_in("'0.weight' of 'model'"));
  CHECK(error_after([&] { nudge(mask); }) == drift_in("'mask' of 'model'"));
  CHECK(error_after([&] { nudge(static_cast<torch::optim::AdamParamState*>(state())->exp_avg()); }) ==
        drift_in("'0.weight/exp_avg' of 'optimizer'"));
  CHECK(error_after([&] { optimizer.param_groups()[0].options().set_lr(is_last() ? 1 : 2); }) ==
        drift_in("'optimizer'"));
  CHECK(error_after([&] { nudge(loose); }) == drift_in("the tensor 'loose'"));
  CHECK(error_after([&] { count = is_last() ? 1 : 0; }) == drift_in("'count'"));

  if (is_last()) weight.detach()[777][1] += 1;
  CHECK(error_of([&] { ddpnode::save_weights(job(), model, folder / "weights"); }) == drift_in("'0.weight'"));
  CHECK_FALSE(std::filesystem::exists(folder / "weights"));
}

TEST_CASE("weights that are NaN are not saved") {
  const test::SharedFolder folder;
  auto model = toy::make_model();
  Checkpointer checkpoints(job(), folder.path());
  checkpoints.track("model", model);
  model->parameters().back().detach()[1] = NAN;
  CHECK(error_of([&] { checkpoints.save(1); }) == Containing{"cannot save '4.bias' of 'model': it holds NaN"});
  CHECK_FALSE(checkpoints.newest());
}

TEST_CASE("fit ends with an error if the weights have drifted, and with rank 0's buffers") {
  if (ranks() == 1) return;
  for (const bool in_buffer : {false, true}) {
    auto model = toy::make_model();
    torch::optim::SGD optimizer(model->parameters(), 0.1);
    Trainer trainer(job(), model, optimizer, {.batch_size = 4});
    trainer.on_epoch(
        [&](const Progress&, const Metrics&) { nudge((in_buffer ? model->buffers() : model->parameters())[0]); });
    const std::string error = error_of([&] { trainer.fit(per_rank(8), toy::step_of(model)); });
    CHECK(error == (in_buffer ? Containing{"no error"} : drift_in("'0.weight'")));
    CHECK(test::same_on_all_ranks(model->buffers()[0]));
  }
}

/// Trains for 3 epochs of 2 steps, once unbroken and once with a resume after each step. `set_up` adds callbacks.
template <class SetUp>
void check_resumes_like_unbroken(const ddpnode::TrainerOptions& given, const SetUp& set_up) {
  const test::SharedFolder folder;
  const auto run = [&](const char* name, std::int64_t steps) {
    auto model = toy::make_model();
    ddpnode::FusedAdam optimizer(model[4]->parameters(), 0.05);
    ddpnode::TrainerOptions options = given;
    options.epochs = 3, options.batch_size = 4, options.max_steps = steps, options.checkpoint_directory = folder / name;
    Trainer trainer(job(), model, optimizer, options);
    set_up(trainer, model, optimizer);
    trainer.fit(per_rank(8), per_rank(4), toy::step_of(model));
    return ddpnode::weights_digest(model);
  };
  for (int steps = 1; steps < 6; ++steps) run("broken", steps);
  CHECK(run("broken", 6) == run("unbroken", 6));
}

TEST_CASE("a resume keeps what callbacks have unfrozen, frozen, switched off and given to the optimiser") {
  for (const bool sharded : {false, true}) {
    check_resumes_like_unbroken(
        {.schedule = ddpnode::cosine_schedule(), .shard_optimizer = sharded},
        [](Trainer& trainer, nn::Sequential& model, torch::optim::Optimizer& optimizer) {
          model[0]->parameters()[0].requires_grad_(false);
          trainer.on_step([&](const Progress& progress) {
            if (progress.step == 1) optimizer.param_groups()[0].params().push_back(model[1]->parameters()[0]);
            if (progress.step == 2) model[0]->parameters()[0].requires_grad_(true);
            if (progress.step == 2) {
              optimizer.add_param_group({model[0]->parameters(), std::make_unique<torch::optim::AdamOptions>(0.01)});
            }
            if (progress.step == 3) model[4]->parameters()[1].requires_grad_(false);
            if (progress.step == 4) model[3]->eval();
          });
        });
  }
}

TEST_CASE("a sharded optimiser with state of its own is not saved without it") {
  struct Counting : ddpnode::FusedSGD {
    using FusedSGD::FusedSGD;
    void save(torch::serialize::OutputArchive& archive) const override {
      FusedSGD::save(archive);
      archive.write("count", torch::ones({}));
    }
  };
  if (ranks() == 1) return;
  const test::SharedFolder folder;
  auto model = plain_model();
  Counting optimizer(model->parameters(), 0.1);
  Trainer trainer(job(), model, optimizer, {.checkpoint_directory = folder / "run", .shard_optimizer = true});
  CHECK(error_of([&] { trainer.fit(plain_samples(6), toy::step_of(model)); }) == Containing{"must not be sharded"});
}

TEST_CASE("buffers that are each rank's own are no drift, and each rank gets its own back") {
  check_resumes_like_unbroken({.ddp = {.broadcast_buffers = false}}, [](Trainer&, nn::Sequential&, auto&) {});
}

TEST_CASE("one element in which a large buffer of a rank's own differs comes back") {
  const test::SharedFolder folder;
  const auto model = std::make_shared<nn::Module>();
  const torch::Tensor bank = model->register_buffer("bank", torch::zeros({100'000}));
  const ddpnode::DistributedDataParallel ddp(job(), model, {.broadcast_buffers = false});
  Checkpointer checkpoints(job(), folder.path());
  checkpoints.track("model", model);
  bank[777] = test::rank();
  checkpoints.save(1);
  bank.fill_(-1);
  checkpoints.resume();
  CHECK(bank.sum().item<int>() == test::rank());
}

TEST_CASE("a flag that the program has changed since the checkpoint stays as the program has it") {
  const test::SharedFolder folder;
  for (const bool trainable : {false, true}) {
    auto model = plain_model();
    Checkpointer checkpoints(job(), folder.path());
    checkpoints.track("model", model);
    model->parameters()[0].requires_grad_(trainable);
    if (!checkpoints.resume()) checkpoints.save(1);
    CHECK(model->parameters()[0].requires_grad() == trainable);
  }
}

TEST_CASE("a layer that a callback adds is trained as one, averaged, and named by a resume that lacks it") {
  const test::SharedFolder folder;
  const auto run = [&] {
    auto model = plain_model();
    torch::optim::SGD optimizer(model->parameters(), 0.1);
    Trainer trainer(job(), model, optimizer, {.epochs = 2, .batch_size = 4, .checkpoint_directory = folder / "run"});
    const auto average = ddpnode::average_weights(trainer, 0.5);
    torch::Tensor first;
    trainer.on_epoch([&](const Progress& progress, const Metrics&) {
      if (progress.epoch != 1) return;
      nn::Linear head(2, 2);  // from each rank's own random numbers
      head->to(torch::kDouble);
      model->push_back(head);
      optimizer.add_param_group(head->parameters());
      first = head->weight.detach().clone();
    });
    trainer.fit(plain_samples(24), toy::step_of(model));
    CHECK(test::same_on_all_ranks(flat(*model)));
    CHECK(test::distance(model[3]->parameters()[0], first) > 1e-4);
    CHECK(average->named_parameters().keys() == model->named_parameters().keys());
  };
  run();
  CHECK(error_of(run) == Containing{"'3.weight' was added to the model during the run"});
}

TEST_CASE("a parameter that a callback gives only to the optimiser is refused") {
  auto model = plain_model();
  torch::optim::SGD optimizer(model->parameters(), 0.1);
  Trainer trainer(job(), model, optimizer, {.batch_size = 1});
  trainer.on_step(
      [&](const Progress&) { optimizer.add_param_group(std::vector{torch::ones({3}, torch::requires_grad())}); });
  CHECK(error_of([&] { trainer.fit(plain_samples(9), toy::step_of(model)); }) == Containing{"that the model does not"});
  CHECK(trainer.progress().step == 1);
}

TEST_CASE("a parameter that a callback puts in a second group is refused") {
  auto model = plain_model();
  torch::optim::SGD optimizer(model->parameters(), 0.1);
  Trainer trainer(job(), model, optimizer, {.batch_size = 1});
  trainer.on_step([&](const Progress&) { optimizer.add_param_group(model[0]->parameters()); });
  CHECK(error_of([&] { trainer.fit(plain_samples(9), toy::step_of(model)); }) == Containing{"in one group only"});
}

TEST_CASE("a head that a callback has replaced counts no more for clipping") {
  const auto model = std::make_shared<nn::Module>();
  auto head = model->register_module("head", nn::Linear(nn::LinearOptions(1, 1).bias(false)));
  torch::optim::SGD optimizer(model->parameters(), 1);
  Trainer trainer(job(), model, optimizer, {.batch_size = 1, .clip_norm = 1});
  trainer.on_step([&](const Progress& progress) {
    if (progress.step != 1) return;
    head = model->replace_module("head", nn::Linear(nn::LinearOptions(1, 1).bias(false)));
    head->weight.detach().zero_();
    optimizer.add_param_group(head->parameters());
  });
  trainer.fit(per_rank(2), [&](const auto&) { return head->weight.sum(); });
  CHECK(head->weight.item<double>() == doctest::Approx(-1));
}

TEST_CASE("a weight that is tied to its transpose takes one step") {
  const auto model = std::make_shared<nn::Module>();
  const torch::Tensor encoder = model->register_parameter("encoder", torch::zeros({2, 3}));
  const torch::Tensor decoder = model->register_parameter("decoder", torch::zeros({3, 2}));
  decoder.set_data(encoder.t());
  torch::optim::Adam optimizer(model->parameters(), 1);
  const torch::Tensor pull = torch::arange(6.0F).view({3, 2}) - 2.5;
  Trainer(job(), model, optimizer).fit(per_rank(1), [&](const auto&) {
    return encoder.sum() + (decoder * pull).sum();
  });
  CHECK(test::distance(decoder, -(pull + 1).sign()) < 1e-6);
}

TEST_CASE("weights that are loaded after the Trainer was made are trained") {
  const auto run = [](bool loads) {
    auto model = plain_model();
    std::stringstream file;
    torch::save(model, file);
    torch::optim::SGD optimizer(model->parameters(), 0.1);
    Trainer trainer(job(), model, optimizer, {.batch_size = 4});
    if (loads) torch::load(model, file);
    trainer.fit(plain_samples(24), toy::step_of(model));
    return ddpnode::weights_digest(model);
  };
  CHECK(run(true) == run(false));
}

template <class Optimizer>
double first_move_of_tied(bool by_set_data, bool sharded = false) {
  const auto model = std::make_shared<nn::Module>();
  const torch::Tensor weight = model->register_parameter("embedding", torch::zeros({1}));
  const torch::Tensor head = model->register_parameter("head", by_set_data ? torch::zeros({1}) : weight);
  if (by_set_data) head.set_data(weight);
  Optimizer optimizer(model->parameters(), 0.01);
  Trainer(job(), model, optimizer, {.shard_optimizer = sharded}).fit(per_rank(1), [&](const auto&) {
    return (weight + 2 * head).sum();
  });
  return -weight.item<double>();
}

TEST_CASE("a tied weight takes one step, with its whole gradient") {
  for (const bool by_set_data : {false, true}) {
    CHECK(first_move_of_tied<ddpnode::FusedAdam>(by_set_data) == doctest::Approx(0.01));
    CHECK(first_move_of_tied<torch::optim::Adam>(by_set_data) == doctest::Approx(0.01));
    CHECK(first_move_of_tied<torch::optim::SGD>(by_set_data) == doctest::Approx(0.03));
  }
  CHECK(first_move_of_tied<ddpnode::FusedAdam>(false, true) == doctest::Approx(0.01));
  CHECK(error_of([] { first_move_of_tied<ddpnode::FusedAdam>(true, true); }) == Containing{"tied by set_data()"});
  CHECK(error_of([] { first_move_of_tied<toy::SignMomentum>(false); }) == Containing{"would step it twice"});
}

TEST_CASE("a gradient that is not finite never reaches the weights") {
  for (const bool on_gpu : {false, true}) {
    for (const bool sharded : {false, true}) {
      test::FakeGpu gpu{.identity = std::to_string(test::rank()), .lag = 3};
      auto model = plain_model();
      ddpnode::FusedSGD optimizer(model->parameters(), 0.1);
      Trainer trainer(job(), model, optimizer,
                      {.batch_size = 1,
                       .accumulate = 2,
                       .ddp = {.backend = on_gpu ? fake_nccl(gpu) : ddpnode::Backend()},
                       .shard_optimizer = sharded});
      std::vector<std::string> digests;
      trainer.on_step([&](const Progress&) { digests.push_back(ddpnode::weights_digest(model)); });
      int batches = 0;
      const auto step = [&](const auto& batch) {
        const torch::Tensor loss = toy::step_of(model)(batch).loss;
        return ++batches == 3 && is_last() ? (loss - loss.detach()).sqrt() : loss;
      };
      CHECK(error_of([&] { trainer.fit(plain_samples(60), step); }) ==
            Containing{"step 2 failed: the loss is finite, but the gradients are not"});
      CHECK(ddpnode::weights_digest(model) == digests.at(0));
    }
  }
}

TEST_CASE("a metric has one direction, which must be stated for anything but a loss") {
  const auto best_step = [](ddpnode::TrainerOptions options,
                            const std::optional<ddpnode::EarlyStoppingOptions>& early) {
    const test::SharedFolder folder;
    auto model = plain_model();
    torch::optim::SGD optimizer(model->parameters(), 0.1);
    options.epochs = 3, options.checkpoint_directory = folder / "run";
    Trainer trainer(job(), model, optimizer, options);
    if (early) ddpnode::stop_early(trainer, *early);
    trainer.on_metrics(
        [&](Metrics& metrics) { metrics["f1"] = std::array{0.1, 0.9, 0.5}.at(trainer.progress().epoch); });
    trainer.fit(plain_samples(6), plain_samples(3), toy::step_of(model));
    CHECK(trainer.progress().epoch == 3);
    return trainer.checkpoints().best().value().filename().string().substr(0, 14);
  };
  using Early = ddpnode::EarlyStoppingOptions;
  const ddpnode::TrainerOptions unstated{.best_metric = "f1"};
  const ddpnode::TrainerOptions higher{.checkpoints = {.higher_is_better = true}, .best_metric = "f1"};
  CHECK(best_step(higher, Early{.metric = "f1", .patience = 1}) == "step-000000002");
  CHECK(error_of([&] { best_step(unstated, Early{.metric = "f1", .higher_is_better = true}); }) ==
        Containing{"Set checkpoints.higher_is_better"});
  CHECK(best_step({.checkpoints = {.higher_is_better = false}, .best_metric = "f1"}, {}) == "step-000000001");
  CHECK(error_of([&] { best_step(unstated, {}); }) == Containing{"is a higher or a lower 'f1' better?"});
  CHECK(error_of([&] { best_step({}, Early{.metric = "f1"}); }) == Containing{"is a higher or a lower 'f1' better?"});
  CHECK(error_of([&] { best_step(higher, Early{.metric = "f1", .higher_is_better = false}); }) ==
        Containing{"both true and false"});
  CHECK(error_of([&] { best_step({.checkpoints = {.higher_is_better = true}}, {}); }) == Containing{"the worst"});
}

TEST_CASE("with an average, the best checkpoint gives the weights that were scored, and those are evaluated") {
  const test::SharedFolder folder;
  auto model = plain_model();
  torch::optim::SGD optimizer(model->parameters(), 0.5);
  Trainer trainer(job(), model, optimizer,
                  {.epochs = 3, .batch_size = 2, .checkpoint_directory = folder / "run", .best_metric = "late_loss"});
  ddpnode::average_weights(trainer, 0.8);
  std::vector<double> losses;
  trainer.on_metrics([&](Metrics& metrics) {
    losses.push_back(metrics.at("validation_loss"));
    metrics["late_loss"] = losses.size() == 2 ? 0 : 1;
  });
  trainer.fit(plain_samples(24), plain_samples(9), toy::step_of(model));
  CHECK(trainer.evaluate(plain_samples(9), toy::step_of(model)).at("loss") == losses.at(2));
  ddpnode::load_weights(job(), model, folder / "run/best");
  CHECK(trainer.evaluate(plain_samples(9), toy::step_of(model)).at("loss") == losses.at(1));
}

TEST_CASE("an item of the user's that is called ema is not taken for the scored weights") {
  const test::SharedFolder folder;
  auto model = plain_model();
  auto other = plain_model();
  torch::optim::SGD optimizer(model->parameters(), 0.5);
  Trainer trainer(job(), model, optimizer, {.checkpoint_directory = folder / "run"});
  trainer.checkpoints().track("ema", other);
  trainer.fit(plain_samples(24), plain_samples(9), toy::step_of(model));
  ddpnode::load_weights(job(), other, folder / "run/best");
  CHECK(ddpnode::weights_digest(other) == ddpnode::weights_digest(model));
}

}  // namespace trainer_cases
