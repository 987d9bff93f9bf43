// Checkpointer in hand-written loops. Part of loop/trainer.cpp.
#pragma once

#include <csignal>
#include <fstream>
#include <set>
#include <thread>

#include "support/shared_folder.hpp"
#include "toy.hpp"

namespace checkpointer_cases {

using ddpnode::Checkpointer;
using test::Containing;
using test::error_of;
using test::job;
namespace fs = std::filesystem;
namespace optim = torch::optim;

/// The same on all ranks, so that they need no DDP.
inline void train(torch::nn::Sequential& model, optim::Optimizer& optimizer, int steps) {
  for (int step = 0; step < steps; ++step) {
    optimizer.zero_grad();
    model->forward(torch::randn({8, 4})).square().mean().backward();
    optimizer.step();
  }
}

/// In the order of the folders' names.
inline std::vector<std::int64_t> steps_in(const fs::path& directory) {
  return ddpnode::once_per_job(job(), [&] {
    std::vector<std::int64_t> steps;
    for (const fs::path& folder : std::set<fs::path>(fs::directory_iterator(directory), {})) {
      std::ifstream manifest(folder / "manifest.json");
      if (manifest && folder.filename() != "best")
        steps.push_back(nlohmann::json::parse(manifest).at("step").get<std::int64_t>());
    }
    return steps;
  });
}

/// The second optimiser starts with default options, and with its parameters in another order.
template <class Optimizer, class Options>
void check_resumes_exactly(const Options& options) {
  const test::SharedFolder folder;
  std::string unbroken;
  {
    auto model = toy::make_model();
    Optimizer optimizer(model->parameters(), options);
    optim::StepLR schedule(optimizer, 2, 0.5);
    Checkpointer checkpoints(job(), folder.path());
    checkpoints.track("model", model);
    checkpoints.track("optimizer", optimizer);
    checkpoints.track("schedule", schedule);
    CHECK_FALSE(checkpoints.resume());
    for (int step = 1; step <= 6; ++step) {
      train(model, optimizer, 1);
      schedule.step();
      if (step == 3) checkpoints.save(step);
    }
    checkpoints.wait();
    unbroken = ddpnode::weights_digest(model);
  }
  auto model = toy::make_model();
  auto parameters = model->parameters();
  std::ranges::reverse(parameters);
  Optimizer optimizer(parameters, Options(0.7));
  optim::StepLR schedule(optimizer, 2, 0.5);
  Checkpointer checkpoints(job(), folder.path());
  checkpoints.track("optimizer", optimizer);
  checkpoints.track("schedule", schedule);
  checkpoints.track("model", model);
  CHECK(checkpoints.resume() == 3);
  CHECK(ddpnode::weights_digest(model) != unbroken);
  for (int step = 4; step <= 6; ++step) {
    train(model, optimizer, 1);
    schedule.step();
  }
  CHECK(ddpnode::weights_digest(model) == unbroken);
}

TEST_CASE("each optimiser resumes bit for bit, with its options, its schedule and the random state") {
  check_resumes_exactly<optim::SGD>(optim::SGDOptions(0.1).momentum(0.9).nesterov(true).weight_decay(0.01));
  check_resumes_exactly<optim::SGD>(optim::SGDOptions(0.1).momentum(0.5).dampening(0.1));
  check_resumes_exactly<optim::Adam>(optim::AdamOptions(0.01).betas({0.8, 0.9}).eps(1e-3).amsgrad(true));
  check_resumes_exactly<optim::AdamW>(optim::AdamWOptions(0.01).weight_decay(0.3));
  check_resumes_exactly<optim::RMSprop>(optim::RMSpropOptions(0.01).alpha(0.8).momentum(0.5).centered(true));
  check_resumes_exactly<optim::Adagrad>(optim::AdagradOptions(0.1).lr_decay(0.1).initial_accumulator_value(0.2));
}

TEST_CASE("the user's values come back, for the job and for each rank") {
  const test::SharedFolder folder;
  const int rank = job().topology().rank();
  const double infinity = std::numeric_limits<double>::infinity();
  struct Values {
    std::map<std::string, double> numbers;
    std::string text;
    std::vector<int> own;
    torch::Tensor strided, empty, flags, own_tensor;
    torch::Generator generator = at::detail::createCPUGenerator(1);

    void track_in(Checkpointer& checkpoints) {
      checkpoints.track("numbers", numbers);
      checkpoints.track("text", text);
      checkpoints.track("strided", strided);
      checkpoints.track("empty", empty);
      checkpoints.track("flags", flags);
      checkpoints.track_per_rank("own", own);
      checkpoints.track_per_rank("own_tensor", own_tensor);
      checkpoints.track_per_rank("generator", generator);
    }
  };
  Values saved{{{"best", infinity}, {"worst", -infinity}, {"none", std::nan("")}, {"third", 1.0 / 3}},
               "\"é\n",
               {rank, 7},
               torch::arange(6).to(torch::kBFloat16).view({2, 3}).t(),
               torch::empty({0, 2}),
               torch::arange(3).eq(1),
               torch::full({rank + 1}, rank, torch::kDouble),
               at::detail::createCPUGenerator(100 + rank)};
  torch::manual_seed(rank);
  {
    Checkpointer checkpoints(job(), folder.path());
    saved.track_in(checkpoints);
    checkpoints.save(0);
  }  // the destructor waits
  const torch::Tensor next = torch::rand({3});

  Values back;
  int added_later = 5;
  Checkpointer checkpoints(job(), folder.path());
  back.track_in(checkpoints);
  checkpoints.track("added_later", added_later);
  CHECK(checkpoints.resume() == 0);
  CHECK(std::isnan(back.numbers.at("none")));
  back.numbers["none"] = saved.numbers["none"] = 0;
  CHECK(back.numbers == saved.numbers);
  CHECK(back.text == saved.text);
  CHECK(back.own == saved.own);
  for (const auto member : {&Values::strided, &Values::empty, &Values::flags, &Values::own_tensor}) {
    CHECK((back.*member).equal(saved.*member));
  }
  CHECK(torch::rand({3}, back.generator).equal(torch::rand({3}, saved.generator)));
  CHECK(torch::rand({3}).equal(next));
  CHECK(added_later == 5);
}

TEST_CASE("a checkpoint holds the state at save(), and the last ones and the best stay") {
  const test::SharedFolder folder;
  torch::Tensor value = torch::zeros({300'000});
  Checkpointer checkpoints(job(), folder.path(), {.keep = 2, .every_steps = 10, .higher_is_better = true});
  checkpoints.track("value", value);
  CHECK_FALSE(checkpoints.newest());
  for (int step = 1; step <= 65; ++step) {
    value.fill_(step);
    if (checkpoints.due(step)) checkpoints.save(step, step == 20 ? 0.9 : step == 30 ? std::nan("") : 0.5);
  }
  CHECK(checkpoints.best().value().native() == Containing{"step-000000020-"});
  CHECK(checkpoints.newest().value().native() == Containing{"step-000000060-"});
  CHECK(steps_in(folder.path()) == std::vector<std::int64_t>{20, 50, 60});
  CHECK(checkpoints.resume() == 60);
  CHECK(value.eq(60).all().item<bool>());
  CHECK_FALSE(checkpoints.due(60));
}

TEST_CASE("a save is due after some time, on all ranks at once") {
  const test::SharedFolder folder;
  Checkpointer often(job(), folder / "a", {.every = std::chrono::milliseconds(1)});
  Checkpointer seldom(job(), folder / "b", {.every = std::chrono::hours(1)});
  std::this_thread::sleep_for(std::chrono::milliseconds(2));
  CHECK(often.due(1));
  CHECK_FALSE(seldom.due(1));
}

TEST_CASE("the recorded step counts, not the name; a damaged checkpoint is passed over and displaces nothing") {
  const test::SharedFolder folder;
  int value = 0;
  const auto open = [&](int keep) {
    auto checkpoints = std::make_unique<Checkpointer>(job(), folder.path(), ddpnode::CheckpointOptions{.keep = keep});
    checkpoints->track("value", value);
    return checkpoints;
  };
  auto checkpoints = open(3);
  std::vector<fs::path> saved;
  for (value = 10; value <= 30; value += 10) {
    checkpoints->save(value);
    saved.push_back(checkpoints->newest().value());
  }
  checkpoints.reset();
  ddpnode::once_per_job(job(), [&] {
    fs::rename(saved[0], folder / "zz-my-favourite");
    fs::resize_file(saved[2] / "state.json", 5);
  });
  checkpoints = open(1);
  CHECK(checkpoints->resume() == 20);
  CHECK(value == 20);
  checkpoints->save(25);
  checkpoints->wait();
  CHECK(steps_in(folder.path()) == std::vector<std::int64_t>{25, 30, 10});
}

TEST_CASE("a checkpoint that cannot be read stops a resume only if it may be the newest") {
  const test::SharedFolder folder;
  int value = 0;
  Checkpointer checkpoints(job(), folder.path());
  checkpoints.track("value", value);
  std::vector<fs::path> saved;
  for (value = 10; value <= 20; value += 10) {
    checkpoints.save(value);
    saved.push_back(checkpoints.newest().value());
  }
  const auto while_unreadable = [&](const fs::path& file, const auto& work) {
    ddpnode::once_per_job(job(), [&] {
      fs::rename(file, folder / "aside");
      fs::create_symlink(file, file);  // unlike a mode, a loop stops root too
    });
    std::string error = error_of(work);
    ddpnode::once_per_job(job(), [&] { fs::rename(folder / "aside", file); });
    return error;
  };
  const auto resume = [&] { checkpoints.resume(); };
  for (const char* name : {"manifest.json", "state.json"}) {
    CHECK(while_unreadable(saved[1] / name, resume) ==
          Containing{"cannot resume from the checkpoint of step 20: cannot open " + (saved[1] / name).native()});
    CHECK(while_unreadable(saved[0] / name, resume) == "no error");
    CHECK(std::exchange(value, 0) == 20);
  }
  CHECK(while_unreadable(saved[1] / "manifest.json", [&] { checkpoints.newest(); }) == Containing{"Too many levels"});
  ddpnode::once_per_job(job(), [&] { fs::rename(saved[1], folder / "renamed"); });
  CHECK(while_unreadable(folder / "renamed/manifest.json", resume) == Containing{"Too many levels"});
  CHECK(steps_in(folder.path()) == std::vector<std::int64_t>{20, 10});
}

TEST_CASE("a checkpoint that does not fit is an error, and changes nothing") {
  const test::SharedFolder folder;
  const auto resume_error = [&](torch::nn::Sequential model, const auto& make_optimizer) {
    auto optimizer = make_optimizer(model->parameters());
    const std::string before = ddpnode::weights_digest(model);
    Checkpointer checkpoints(job(), folder.path());
    checkpoints.track("model", model);
    checkpoints.track("adam", optimizer);
    std::string error = error_of([&] {
      if (checkpoints.resume()) return;
      train(model, optimizer, 1);
      checkpoints.save(1);
    });
    if (error != "no error") CHECK(ddpnode::weights_digest(model) == before);
    return error;
  };
  const auto adam = [](const std::vector<torch::Tensor>& parameters) { return optim::Adam(parameters); };
  REQUIRE(resume_error(toy::make_model(), adam) == "no error");
  CHECK(resume_error(toy::make_model(8), adam) ==
        Containing{"the model differs: '0.weight' was saved as F32 [16, 4] but is F32 [8, 4]"});
  auto longer = toy::make_model();
  longer->push_back(torch::nn::Linear(2, 2));
  CHECK(resume_error(longer, adam) == Containing{"'5.weight' was not saved"});
  auto wider = toy::make_model();
  wider->to(torch::kDouble);
  CHECK(resume_error(wider, adam) == Containing{"but is F64"});
  CHECK(resume_error(toy::make_model(), [](const auto& parameters) { return optim::SGD(parameters, 0.1); }) ==
        Containing{"'adam' does not fit: it was saved as Adam but is SGD now"});
  CHECK(resume_error(toy::make_model(), [](const auto& parameters) {
          return optim::Adam(std::vector{parameters[0]});
        }) == Containing{"is no longer in parameter group 0"});
}

TEST_CASE("what cannot be saved is refused by name") {
  const test::SharedFolder folder;
  CHECK(error_of([&] { const Checkpointer none(job(), folder.path(), {.keep = 0}); }) == Containing{"at least 1"});
  CHECK(error_of([&] { const Checkpointer none(job(), "/dev/null/x"); }) ==
        Containing{"cannot use /dev/null/x for checkpoints"});
  CHECK(error_of([&] { const Checkpointer none(job(), folder.path(), {.second_directory = folder / "."}); }) ==
        Containing{"is the first"});
  auto model = toy::make_model();
  optim::SGD sgd(model->parameters(), 0.1);
  std::string text;
  Checkpointer checkpoints(job(), folder.path());
  CHECK(error_of([&] { checkpoints.track("../up", text); }) == Containing{"cannot track '../up'"});
  CHECK(error_of([&] { checkpoints.track("random", text); }) == Containing{"taken"});
  checkpoints.track("sgd", sgd);
  CHECK(error_of([&] { checkpoints.resume(); }) == Containing{"is in no tracked module"});
  checkpoints.track("model", model);
  checkpoints.track_per_rank("text", text);
  const int last = job().topology().size() - 1;
  if (job().topology().rank() == last) text = "\xff";
  CHECK(
      error_of([&] { checkpoints.save(5); }) ==
      Containing{job().topology().name_of(last) + ": Checkpointer::save failed: cannot save 'text': JSON cannot hold"});
  text.clear();
  checkpoints.save(5);
  CHECK(error_of([&] { checkpoints.save(4); }) == Containing{"step 4 comes before step 5"});
  if (last > 0) CHECK(error_of([&] { checkpoints.save(6 + job().topology().rank()); }) == Containing{"ranks disagree"});
}

TEST_CASE("a loop that never asks whether a save is due is stopped at its next one") {
  const test::SharedFolder folder;
  Checkpointer checkpoints(job(), folder.path(), {.preemption = true});
  checkpoints.save(1);
  checkpoints.wait();  // a preemption drops an older checkpoint that is not on its way yet
  if (test::is_last()) static_cast<void>(std::raise(SIGUSR1));
  CHECK_THROWS_AS(checkpoints.save(2), ddpnode::Preempted);
  CHECK(steps_in(folder.path()) == std::vector<std::int64_t>{1, 2});
}

TEST_CASE("a signal to one rank stops all at the same step, and the handlers are put back") {
  for (const auto& [signal, name] : {std::pair(SIGUSR1, "SIGUSR1"), {SIGUSR2, "SIGUSR2"}, {SIGTERM, "SIGTERM"}}) {
    const test::SharedFolder folder;
    struct sigaction before{};
    struct sigaction after{};
    ::sigaction(signal, nullptr, &before);
    std::int64_t stopped_at = 0;
    try {
      Checkpointer checkpoints(job(), folder.path(), {.preemption = true});
      for (int step = 1; step <= 9; ++step) {
        if (step == 4 && job().topology().rank() == job().topology().size() - 1) static_cast<void>(std::raise(signal));
        if (checkpoints.due(step)) checkpoints.save(step);
      }
    } catch (const ddpnode::Preempted& preempted) {
      stopped_at = preempted.step();
      CHECK(preempted.what() == Containing{name});
    }
    CHECK(stopped_at == 4);
    CHECK(steps_in(folder.path()) == std::vector<std::int64_t>{4});
    ::sigaction(signal, nullptr, &after);
    CHECK((after.sa_handler == before.sa_handler));
  }
}

}  // namespace checkpointer_cases
