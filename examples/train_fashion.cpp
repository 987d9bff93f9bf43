// Stages Fashion-MNIST and trains a small CNN on it. With a checkpoint directory it resumes by itself.
//     srun -N2 -n3 train_fashion --data /lustre/fashion.tar.zst --epochs 1
#include <charconv>
#include <cstdio>
#include <ddpnode/staging.hpp>
#include <ddpnode/trainer.hpp>
#include <optional>
#include <string>

#include "fashion_mnist.hpp"

namespace {

constexpr const char* usage =
    "usage: train_fashion --data SOURCE [--epochs N] [--max-steps N] [--checkpoint-dir DIR]\n"
    "                     [--checkpoint-every STEPS] [--stall-timeout SECONDS] [--metrics FILE]\n"
    "SOURCE is the folder of Fashion-MNIST's four IDX files, gzipped or not, or an archive of them.\n";

struct Arguments {
  std::string data;
  ddpnode::JobOptions job;
  ddpnode::TrainerOptions training;
};

template <class Number>
Number number(const std::string& flag, const std::string& text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc() && end == text.data() + text.size() && value >= 0) return value;
  throw std::invalid_argument(flag + " needs a number from 0 up, not '" + text + "'");
}

Arguments parse(int argc, char** argv) {
  Arguments to;
  for (int i = 1; i < argc; ++i) {
    const std::string word = argv[i];
    const std::string flag = word.substr(0, word.find('='));
    const auto value = [&]() -> std::string {
      std::string text = flag != word ? word.substr(flag.size() + 1) : ++i < argc ? argv[i] : "";
      if (text.empty() || text.starts_with("--")) throw std::invalid_argument(flag + " needs a value");
      return text;
    };
    // clang-format off
    if (flag == "--data") to.data = value();
    else if (flag == "--epochs") to.training.epochs = number<std::int64_t>(flag, value());
    else if (flag == "--max-steps") to.training.max_steps = number<std::int64_t>(flag, value());
    else if (flag == "--checkpoint-dir") to.training.checkpoint_directory = value();
    else if (flag == "--checkpoint-every") to.training.checkpoints.every_steps = number<std::int64_t>(flag, value());
    else if (flag == "--stall-timeout") to.job.stall_timeout = ddpnode::Seconds(number<double>(flag, value()));
    else if (flag == "--metrics") to.training.metrics_file = value();
    else throw std::invalid_argument("there is no option " + flag);
    // clang-format on
  }
  if (to.data.empty()) throw std::invalid_argument("--data is missing");
  if (to.job.stall_timeout == ddpnode::Seconds(0)) throw std::invalid_argument("--stall-timeout must be above 0");
  if (to.training.checkpoints.every_steps > 0 && to.training.checkpoint_directory.empty()) {
    throw std::invalid_argument("--checkpoint-every needs --checkpoint-dir");
  }
  return to;
}

torch::nn::Sequential make_model() {
  using namespace torch::nn;
  return Sequential(Conv2d(Conv2dOptions(1, 16, 5).stride(2).padding(2)), BatchNorm2d(16), ReLU(),
                    Conv2d(Conv2dOptions(16, 32, 3).stride(2).padding(1)), BatchNorm2d(32), ReLU(), Flatten(),
                    Linear(32 * 7 * 7, 128), ReLU(), Dropout(0.2), Linear(128, 10));
}

void train(const ddpnode::Job& job, const std::string& source, ddpnode::TrainerOptions options) {
  const ddpnode::StagedData data = ddpnode::stage(job, source, {.unpack = ddpnode::Unpack::nested});

  torch::manual_seed(0);
  torch::nn::Sequential model = make_model();
  model->to(ddpnode::device(job));
  torch::optim::AdamW optimizer(model->parameters(), torch::optim::AdamWOptions(3e-3));
  options.schedule = [](const ddpnode::Progress& progress) { return 1 / (1 + 4 * progress.epochs); };

  const auto step = [&](const auto& batch) -> ddpnode::StepResult {
    const torch::Tensor logits = model->forward(batch.data.to(torch::kFloat) / 255);
    return {torch::nn::functional::cross_entropy(logits, batch.target),
            {{"accuracy", logits.argmax(1).eq(batch.target)}}};
  };
  ddpnode::Trainer trainer(job, model, optimizer, options);
  trainer.fit(FashionMnist(data, "train"), step);
  const ddpnode::Metrics test = trainer.evaluate(FashionMnist(data, "t10k"), step);

  const std::string weights = ddpnode::weights_digest(model);
  job.log().debug("this rank's digest is ", weights);
  for (const std::string& other : ddpnode::all_gather_object(job, weights)) {
    if (other != weights) throw ddpnode::CollectiveError("the ranks have different weights");
  }
  if (job.topology().is_global_master())
    std::printf("weights %s\ntest accuracy %.4f\n", weights.c_str(), test.at("accuracy"));
}

}  // namespace

int main(int argc, char** argv) {
  if (argc == 2 && std::string(argv[1]) == "--help") return std::fputs(usage, stdout) < 0 ? 1 : 0;
  Arguments arguments;
  try {
    arguments = parse(argc, argv);
  } catch (const std::invalid_argument& error) {
    std::fprintf(stderr, "train_fashion: %s\n%s", error.what(), usage);
    return 2;
  }
  const ddpnode::Job job(argc, argv, arguments.job);
  train(job, arguments.data, arguments.training);
}
