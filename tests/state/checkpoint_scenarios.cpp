// Whole programs for the script tests.     checkpoint_scenarios SCENARIO [NAME=VALUE...]
#include <torch/script.h>

#include <csignal>
#include <ddpnode/callbacks.hpp>
#include <ddpnode/checkpoint.hpp>
#include <ddpnode/once.hpp>
#include <ddpnode/staging.hpp>
#include <map>
#include <support/say.hpp>
#include <thread>

#include "sign_momentum.hpp"
#include "toy.hpp"

namespace {

namespace fs = std::filesystem;
using ddpnode::detail::concat;

class Settings {
 public:
  Settings(int argc, char** argv) {
    for (int i = 2; i < argc; ++i) {
      const std::string word = argv[i];
      values_[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
    }
  }
  [[nodiscard]] std::string text(const std::string& name) const {
    return values_.contains(name) ? values_.at(name) : "";
  }
  [[nodiscard]] std::int64_t number(const std::string& name, std::int64_t otherwise) const {
    return values_.contains(name) ? std::stoll(values_.at(name)) : otherwise;
  }

 private:
  std::map<std::string, std::string> values_;
};

using test::say;

/// With hold=10,20, says "holding at 10" after that step and waits until the file "go-10" exists, and so on.
void hold(const ddpnode::Job& job, const Settings& settings, std::int64_t step) {
  if (concat(',', settings.text("hold"), ',').find(concat(',', step, ',')) == std::string::npos) return;
  ddpnode::once_per_job(job, [&] {
    say(concat("holding at ", step));
    while (!fs::exists(concat("go-", step))) std::this_thread::sleep_for(std::chrono::milliseconds(20));
  });
}

void fit(const ddpnode::Job& job, const Settings& settings) {
  auto model = toy::make_model(settings.number("width", 16));
  torch::optim::Adam optimizer(model->parameters(), static_cast<double>(settings.number("lr_percent", 1)) / 100);
  ddpnode::Trainer trainer(job, model, optimizer,
                           {.epochs = settings.number("epochs", 1'000'000),
                            .batch_size = 4,
                            .max_steps = settings.number("steps", 1'000'000'000),
                            .log_every = 0,
                            .checkpoint_directory = settings.text("directory"),
                            .checkpoints = {.keep = static_cast<int>(settings.number("keep", 3)),
                                            .every_steps = settings.number("every", 5),
                                            .second_directory = settings.text("second"),
                                            .stall_timeout = ddpnode::Seconds(settings.number("timeout", 60))}});
  trainer.on_step([&](const ddpnode::Progress& progress) {
    hold(job, settings, progress.step);
    if (settings.number("slow_rank", job.topology().rank()) == job.topology().rank())
      std::this_thread::sleep_for(std::chrono::milliseconds(settings.number("pace_ms", 0)));
  });
  trainer.fit(toy::Samples{120}, [&](const auto& batch) {
    if (settings.number("show", 0) != 0) {
      for (const std::size_t index : batch.indices) say(concat("epoch ", trainer.progress().epoch, " sample ", index));
    }
    return toy::step_of(model)(batch);
  });
  if (job.topology().is_global_master())
    say(concat("step ", trainer.progress().step, " weights ", ddpnode::weights_digest(model)));
}

/// A loop without Trainer, as docs/checkpoints.md shows it.
void own_loop(const ddpnode::Job& job, const fs::path& directory, std::int64_t epochs) {
  auto model = toy::make_model();
  torch::optim::Adam optimizer(model->parameters(), 0.01);
  ddpnode::DistributedDataParallel ddp(job, model);
  const ddpnode::DataLoader loader(job, toy::Samples{120}, {.batch_size = 4});

  std::int64_t epoch = 0;
  std::int64_t position = 0;
  ddpnode::Checkpointer checkpoints(job, directory, {.keep = 3, .every_steps = 7, .preemption = true});
  checkpoints.track("model", model);
  checkpoints.track("optimizer", optimizer);
  checkpoints.track("epoch", epoch);
  checkpoints.track("position", position);

  std::int64_t step = checkpoints.resume().value_or(0);
  for (; epoch < epochs; ++epoch, position = 0) {
    for (const auto& batch : loader.epoch(epoch, position)) {
      optimizer.zero_grad();
      torch::nn::functional::cross_entropy(ddp.forward(batch.data), batch.target).backward();
      optimizer.step();
      position = batch.position;
      if (checkpoints.due(++step)) checkpoints.save(step);  // throws Preempted if the job must stop
    }
  }
  checkpoints.save(step);
  checkpoints.wait();  // throws unless the checkpoint is safe

  if (job.topology().is_global_master()) say(concat("step ", step, " weights ", ddpnode::weights_digest(model)));
}

/// Saves, and leaves the waiting to the destructor.
void forget_to_wait(const ddpnode::Job& job, const Settings& settings) {
  ddpnode::Checkpointer checkpoints(job, settings.text("directory"), {.stall_timeout = ddpnode::Seconds(2)});
  checkpoints.save(1);
}

/// The rank given as thrower=R fails while a checkpoint of 8 MB is on its way.
void throw_after_save(const ddpnode::Job& job, const Settings& settings) {
  torch::Tensor state = torch::ones({2'000'000});
  ddpnode::Checkpointer checkpoints(job, settings.text("directory"));
  checkpoints.track("state", state);
  checkpoints.save(1);
  if (job.topology().rank() == settings.number("thrower", 0)) throw std::runtime_error("a bad batch");
  job.barrier();
}

/// The same model as in python_weights.py: with buffers, a tied weight, a missing bias and several dtypes.
struct Mixed : torch::nn::Module {
  Mixed() {
    register_module("body", toy::make_model());
    const auto embedding = register_module("embedding", torch::nn::Embedding(5, 3));
    register_parameter("tied", embedding->weight);
    register_module("convolution", torch::nn::Conv2d(torch::nn::Conv2dOptions(2, 3, 2).bias(false)))
        ->weight.set_data(torch::randn({3, 2, 2, 2}).contiguous(torch::MemoryFormat::ChannelsLast));
    register_buffer("mask", torch::zeros({3}, torch::kBool));
    register_buffer("coarse", torch::zeros({3}, torch::kBFloat16));
    register_buffer("nothing", torch::zeros({0}));
  }
};

/// Loads Python's file, adds 1 to each parameter, and saves a checkpoint and the weights.
void pass_weights_on(const ddpnode::Job& job, const Settings& settings) {
  Mixed model;
  ddpnode::load_weights(job, model, settings.text("file"), {.strip_prefix = "module."});
  for (const auto& parameter : model.named_parameters()) {
    if (parameter.key() != "tied") parameter->detach().add_(1);
  }
  say("weights " + ddpnode::weights_digest(model));
  ddpnode::Checkpointer checkpoints(job, settings.text("directory"));
  checkpoints.track("model", model);
  checkpoints.save(1);
  checkpoints.wait();
  ddpnode::save_weights(job, model, settings.text("output"));
}

/// Trains a model that Python has scripted, as docs/weights.md shows it.
void train_script(const ddpnode::Job& job, const Settings& settings) {
  const std::string file = settings.text("file");
  const fs::path directory = settings.text("directory");
  const toy::Samples samples{64};
  const ddpnode::TrainerOptions options{
      .epochs = 6, .batch_size = 8, .max_steps = settings.number("steps", 0), .checkpoint_directory = directory};

  torch::jit::Module model = torch::jit::load(file);
  torch::optim::AdamW optimizer(ddpnode::parameters_of(model), 0.05);
  ddpnode::Trainer trainer(job, model, optimizer, options);
  trainer.fit(samples, [&](const auto& batch) {
    return torch::nn::functional::cross_entropy(model.forward({batch.data}).toTensor(), batch.target);
  });
  ddpnode::save_weights(job, model, directory / "trained.safetensors");
}

/// Says what a checkpoint of `fit` holds, in a way that depends on no arithmetic.
void show_contents(const ddpnode::Job& job, const Settings& settings) {
  auto model = toy::make_model();
  torch::optim::Adam optimizer(model->parameters(), 0.5);
  nlohmann::json trainer;
  ddpnode::Checkpointer checkpoints(job, settings.text("directory"));
  checkpoints.track("model", model);
  checkpoints.track("optimizer", optimizer);
  checkpoints.track("trainer", trainer);
  const std::int64_t step = checkpoints.resume().value();
  const auto is_of_first_weight = [](const auto& entry) {  // the keys differ between releases of LibTorch
    return static_cast<torch::optim::AdamParamState&>(*entry.second).exp_avg().sizes().equals({16, 4});
  };
  auto& state = static_cast<torch::optim::AdamParamState&>(
      *std::find_if(optimizer.state().begin(), optimizer.state().end(), is_of_first_weight)->second);
  say(concat("rank ", job.topology().rank(), " step ", step, " weights ", ddpnode::weights_digest(model), " lr ",
             optimizer.param_groups()[0].options().get_lr(), " adam ", state.step(), ' ',
             state.exp_avg()[0][0].item<float>(), " position ", trainer["position"].dump(), " random ",
             torch::randint(1000, {}, torch::kLong).item<std::int64_t>()));
}

/// Trains with an optimiser of its own and EMA weights until it stops early, and says what it ends with.
void stop_early(const ddpnode::Job& job, const Settings& settings) {
  auto model = toy::make_model();
  toy::SignMomentum optimizer(model->parameters(), 0.05);
  ddpnode::Trainer trainer(
      job, model, optimizer,
      {.epochs = 99, .batch_size = 4, .checkpoint_directory = settings.text("directory"), .checkpoints = {.keep = 1}});
  const auto average = ddpnode::average_weights(trainer, 0.9);
  ddpnode::stop_early(trainer, {.patience = 1});
  trainer.fit(toy::Samples{48}, toy::Samples{16}, toy::step_of(model));
  const fs::path best = trainer.checkpoints().best().value_or("none");
  if (!job.topology().is_global_master()) return;
  say(concat("step ", trainer.progress().step, " weights ", ddpnode::weights_digest(model), " ema ",
             ddpnode::weights_digest(*average), " momentum ", optimizer.averages()[0][0][0].item<float>(), " best ",
             best.filename().string()));
}

void be_preempted(const ddpnode::Job& job, const Settings& settings) {
  ddpnode::Checkpointer checkpoints(job, settings.text("directory"), {.preemption = true});
  static_cast<void>(std::raise(SIGUSR1));
  if (checkpoints.due(1)) checkpoints.save(1);
}

/// A loop that never saves. With own=steps each rank has its own learning rate. In the end, rank 0 takes other weights.
void never_save(const ddpnode::Job& job, const Settings& settings) {
  torch::nn::Linear model(2, 1);
  ddpnode::DistributedDataParallel ddp(job, model);
  torch::optim::SGD optimizer(model->parameters(), settings.text("own") == "steps" ? 1 + job.topology().rank() : 1);
  for (int step = 0; step < 2; ++step) {
    ddp(torch::ones({2})).sum().backward();
    optimizer.step();
  }
  if (job.topology().is_global_master()) model->reset_parameters();
}

/// The numbers in the names of a shard's files, from a class that does not say where it has them from.
struct Numbers {
  std::vector<float> all;
  [[nodiscard]] std::size_t size() const { return all.size(); }
  [[nodiscard]] torch::Tensor get(std::size_t index) const { return torch::tensor({all[index]}); }
};

struct KnownShard : Numbers {
  [[nodiscard]] bool is_shard() const { return true; }
};

/// Says how many samples an epoch has, and their sum, for data sets of several kinds.
void load_shard(const ddpnode::Job& job, const Settings& settings) {
  Numbers names;
  Numbers positions;
  const ddpnode::StagedData data = ddpnode::stage(job, settings.text("source"), {.shard = true});
  for (const std::string_view name : data.files()) {
    names.all.push_back(std::stof(std::string(name)));
    positions.all.push_back(static_cast<float>(positions.size()));
  }
  const auto report = [&](const char* kind, const auto& dataset) {
    const auto model = std::make_shared<torch::nn::Module>();
    const torch::Tensor weight = model->register_parameter("weight", torch::zeros({}));
    torch::optim::SGD optimizer(model->parameters(), 0.1);
    const torch::Tensor seen = torch::zeros({2});
    const auto failure = ddpnode::detail::failure_of([&] {
      ddpnode::Trainer(job, model, optimizer, {.batch_size = 1}).fit(dataset, [&](const auto& batch) {
        seen.add_(torch::cat({torch::ones({1}), batch.data[0]}));
        return weight * 1;
      });
    });
    all_reduce(job, seen);
    if (job.topology().is_global_master())
      say(concat(kind, ": ", failure.value_or(concat(seen[0].item<int>(), " sum to ", seen[1].item<int>()))));
  };
  report("names", names);
  report("whole", Numbers{{1, 2, 3}});
  report("positions", positions);
  report("known",
         ddpnode::Augmented(KnownShard{positions}, [](const torch::Tensor& one, at::Generator&) { return one; }));
}

void run(int argc, char** argv, const Settings& settings) {
  const ddpnode::Job job(argc, argv);
  const std::string scenario = argv[1];
  if (scenario == "be-preempted") be_preempted(job, settings);
  if (scenario == "throw-after-save") throw_after_save(job, settings);
  if (scenario == "never-save") never_save(job, settings);
  if (scenario == "load-shard") load_shard(job, settings);
  if (scenario == "fit") fit(job, settings);
  if (scenario == "own-loop") own_loop(job, settings.text("directory"), settings.number("epochs", 1));
  if (scenario == "forget-to-wait") forget_to_wait(job, settings);
  if (scenario == "pass-weights-on") pass_weights_on(job, settings);
  if (scenario == "train-script") train_script(job, settings);
  if (scenario == "stop-early") stop_early(job, settings);
  if (scenario == "show-contents") show_contents(job, settings);
}

}  // namespace

int main(int argc, char** argv) {
  const Settings settings(argc, argv);
  const bool owns_mpi = settings.number("own_mpi", 0) != 0;
  if (owns_mpi) MPI_Init(&argc, &argv);
  run(argc, argv, settings);
  if (owns_mpi) MPI_Finalize();
}
