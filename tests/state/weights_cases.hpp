// load_weights, save_weights and TorchScript modules. Part of loop/trainer.cpp.
#pragma once

#include <ddpnode/callbacks.hpp>
#include <ddpnode/detail/weights/safetensors.hpp>

#include "support/shared_folder.hpp"
#include "toy.hpp"

namespace weights_cases {

using ddpnode::weights_digest;
using test::Containing;
using test::error_of;
using test::job;
using Names = std::vector<std::string>;
namespace fs = std::filesystem;
namespace nn = torch::nn;

struct Classifier : nn::Module {
  explicit Classifier(std::int64_t classes)
      : backbone(register_module("backbone", toy::make_model())),
        head(register_module("head", nn::Linear(2, classes))) {}

  nn::Sequential backbone;
  nn::Linear head;
};

TEST_CASE("a model with a new head, or a backbone alone, takes what fits") {
  const test::SharedFolder folder;
  const fs::path file = folder / "new folder/pretrained.safetensors";
  Classifier pretrained(10);
  for (const torch::Tensor& parameter : pretrained.parameters()) parameter.detach().add_(1);
  ddpnode::save_weights(job(), pretrained, file);

  const auto model = std::make_shared<Classifier>(3);
  const std::string before = weights_digest(model);
  const std::string head = weights_digest(model->head);
  CHECK(error_of([&] { ddpnode::load_weights(job(), model, file); }) ==
        Containing{"'head.bias' was saved as F32 [10] but is F32 [3] in the model. To load what fits, pass {.strict"});
  CHECK(weights_digest(model) == before);

  const ddpnode::LoadedWeights loaded = ddpnode::load_weights(job(), model, file, {.strict = false});
  CHECK(loaded.missing == Names{"head.bias", "head.weight"});
  CHECK(loaded.unused == loaded.missing);
  CHECK(loaded.other_shape == loaded.missing);
  CHECK(weights_digest(model->backbone) == weights_digest(pretrained.backbone));
  CHECK(weights_digest(model->head) == head);

  nn::Sequential backbone = toy::make_model();
  CHECK(error_of([&] { ddpnode::load_weights(job(), backbone, file); }) == Containing{"strip_prefix = \"backbone.\""});
  const auto alone = ddpnode::load_weights(job(), backbone, file, {.strict = false, .strip_prefix = "backbone."});
  CHECK(alone.missing.empty());
  CHECK(alone.unused == Names{"head.bias", "head.weight"});
  CHECK(weights_digest(backbone) == weights_digest(pretrained.backbone));

  const auto private_mode = std::filesystem::perms::owner_read | std::filesystem::perms::owner_write;
  ddpnode::once_per_job(job(), [&] { std::filesystem::permissions(file, private_mode); });
  ddpnode::save_weights(job(), pretrained, file);
  CHECK((std::filesystem::status(file).permissions() == private_mode));

  CHECK(error_of([&] { ddpnode::save_weights(job(), model, folder.path()); }) == Containing{"it is no file"});
  if (job().topology().size() == 1) return;
  const Classifier differing(job().topology().rank() == 1 ? 10 : 3);
  CHECK(error_of([&] { ddpnode::load_weights(job(), differing, file, {.strict = false}); }) ==
        Containing{"ranks disagree"});
}

TEST_CASE("a dtype that LibTorch lacks keeps only its own tensor from loading") {
  const test::SharedFolder folder;
  const nn::Linear model(1, 2);
  const auto load = [&](const char* dtype, std::uint64_t bytes, bool strict) {
    ddpnode::once_per_job(job(), [&] {
      const std::string header =
          ddpnode::detail::safetensors_header({{"weight", "U8", {2, 1}, 0, 2}, {"bias", dtype, {2}, 2, 2 + bytes}});
      ddpnode::detail::write_file(folder / dtype, header + "\3\4" + std::string(bytes, '\x80'));
    });
    return ddpnode::load_weights(job(), model, folder / dtype, {.strict = strict});
  };
  CHECK(error_of([&] { load("F4", 1, true); }) ==
        Containing{"differs: 'bias' is F4, which this LibTorch cannot convert. To load what fits"});
  const ddpnode::LoadedWeights loaded = load("F4", 1, false);
  CHECK(loaded.missing == Names{"bias"});
  CHECK(loaded.unused == Names{"bias"});
  CHECK(model->weight.flatten().equal(torch::tensor({3.0F, 4.0F})));
#if DDPNODE_TORCH_IS_AT_LEAST(2, 7)
  load("F8_E8M0", 2, true);
  CHECK(model->bias.equal(torch::tensor({2.0F, 2.0F})));
#endif
}

TEST_CASE("weights that share their memory need one name") {
  const test::SharedFolder folder;
  const auto make = [](int layers) {
    nn::Sequential model;
    for (int layer = 0; layer < layers; ++layer) model->push_back(nn::Embedding(5, 3));
    return model;
  };
  torch::manual_seed(3);
  const nn::Sequential saved = make(1);
  ddpnode::save_weights(job(), saved, folder / "w");
  const nn::Sequential model = make(2);
  CHECK(error_of([&] { ddpnode::load_weights(job(), model, folder / "w"); }) == Containing{"'1.weight' was not saved"});
  model->parameters()[1].set_data(model->parameters()[0]);
  CHECK(ddpnode::load_weights(job(), model, folder / "w").missing.empty());
  CHECK(model->parameters()[1].equal(saved->parameters()[0]));
}

TEST_CASE("load_weights takes the best checkpoint by its stable name, and checks it") {
  const test::SharedFolder folder;
  auto model = toy::make_model();
  ddpnode::Checkpointer checkpoints(job(), folder.path(), {.keep = 1});
  checkpoints.track("model", model);
  std::string best;
  for (int step = 1; step <= 4; ++step) {
    model->parameters()[0].detach().fill_(step);
    if (step == 2) best = weights_digest(model);
    checkpoints.save(step, std::abs(step - 2));
  }
  const fs::path found = checkpoints.best().value();
  for (const fs::path& path : {folder / "best", folder / "best/model.safetensors", found}) {
    auto loaded = toy::make_model();
    ddpnode::load_weights(job(), loaded, path);
    CHECK(weights_digest(loaded) == best);
  }
  ddpnode::once_per_job(job(), [&] {
    ddpnode::detail::File(found / "model.safetensors", O_WRONLY)
        .write_at("x", fs::file_size(found / "model.safetensors") - 1);
  });
  CHECK(error_of([&] { ddpnode::load_weights(job(), model, folder / "best"); }) == Containing{"its checksum is"});
}

/// With a tied weight, dropout in a submodule, a buffer that changes in place and one that is assigned to.
inline torch::jit::Module make_script(int seed = 4) {
  torch::manual_seed(seed);
  torch::jit::Module inner("__torch__.Inner");
  inner.register_attribute("training", c10::BoolType::get(), false);
  inner.register_parameter("weight", torch::randn({4, 4}, torch::requires_grad()), false);
  inner.define("def forward(self, x):\n  return torch.dropout(torch.tanh(x @ self.weight), 0.3, self.training)\n");
  torch::jit::Module outer("__torch__.Outer", inner._ivalue()->compilation_unit());
  outer.register_attribute("training", c10::BoolType::get(), false);
  outer.register_module("inner", inner);
  outer.register_parameter("tied", inner.attr("weight").toTensor(), false);
  outer.register_parameter("head", torch::randn({4, 2}, torch::requires_grad()), false);
  outer.register_parameter("frozen", torch::ones({2}), false);
  outer.register_buffer("in_place", torch::zeros({}));
  outer.register_buffer("assigned", torch::zeros({}));
  outer.define(R"(def forward(self, x):
  if self.training:
    self.in_place.add_(1)
    self.assigned = self.assigned + 1
  return self.inner.forward(x @ self.tied) @ self.head * self.frozen
)");
  return outer;
}

TEST_CASE("DDP averages a script's gradients, whichever way its forward is called") {
  torch::jit::Module script = make_script(job().topology().rank());
  ddpnode::DistributedDataParallel ddp(job(), script);
  torch::jit::Module alone = make_script(0);
  CHECK(weights_digest(script) == weights_digest(alone));
  const int size = job().topology().size();
  const torch::Tensor all = torch::randn({size, 4});
  const torch::Tensor own = all.narrow(0, job().topology().rank(), 1);
  std::vector<c10::IValue> inputs{own};
  CHECK(ddp.forward({own}).toTensor().equal(ddp.forward(own).toTensor()));
  ddp(inputs).toTensor().square().mean().backward();
  alone.forward({all}).toTensor().square().mean().backward();
  for (const char* name : {"tied", "head"})
    CHECK(script.attr(name).toTensor().grad().allclose(alone.attr(name).toTensor().grad(), 1e-4, 1e-6));
  CHECK_FALSE(script.attr("frozen").toTensor().requires_grad());
  CHECK(ddpnode::parameters_of(script).size() == 3);
  CHECK(ddp.forward(own).toTensor().grad_fn()->name() == "MulBackward0");  // and no optimised graph's
  CHECK(torch::jit::getGraphExecutorOptimize());

  script = make_script(job().topology().rank());
  ddpnode::broadcast(job(), script);
  CHECK(weights_digest(script) == weights_digest(alone));
}

TEST_CASE("the Trainer switches a script's mode, and resumes it bit for bit") {
  const test::SharedFolder folder;
  const auto run = [&](const char* directory, std::int64_t steps) {
    torch::jit::Module script = make_script();
    torch::optim::Adam optimizer(ddpnode::parameters_of(script), 0.05);
    ddpnode::Trainer trainer(
        job(), script, optimizer,
        {.epochs = 3, .batch_size = 4, .max_steps = steps, .checkpoint_directory = folder / directory});
    const auto count = static_cast<std::size_t>(job().topology().size()) * 12;
    trainer.fit(toy::Samples{count}, toy::Samples{5}, [&](const auto& batch) {
      CHECK(script.attr("inner").toModule().is_training() == torch::GradMode::is_enabled());
      return nn::functional::cross_entropy(script.forward({batch.data}).toTensor(), batch.target);
    });
    for (const char* name : {"in_place", "assigned"}) CHECK(script.attr(name).toTensor().item<std::int64_t>() == steps);
    return script;
  };
  const torch::jit::Module unbroken = run("unbroken", 9);
  CHECK(weights_digest(run("broken", 4)) != weights_digest(unbroken));
  CHECK(weights_digest(run("broken", 9)) == weights_digest(unbroken));

  torch::jit::Module resumed = make_script();
  ddpnode::Checkpointer checkpoints(job(), folder / "broken");
  checkpoints.track("model", resumed);
  CHECK(checkpoints.resume() == 9);
  CHECK(weights_digest(resumed) == weights_digest(unbroken));
}

TEST_CASE("the average of a script's weights has its latest buffers") {
  torch::jit::Module script = make_script();
  torch::optim::SGD optimizer(ddpnode::parameters_of(script), 0.05);
  ddpnode::Trainer trainer(job(), script, optimizer, {.epochs = 2});
  const auto average = ddpnode::average_weights(trainer, 0);  // so only the last step counts
  trainer.fit(toy::Samples{8}, [&](const auto& batch) { return script.forward({batch.data}).toTensor().mean(); });
  CHECK(weights_digest(*average) == weights_digest(script));
}

}  // namespace weights_cases
