// Stages a data set in ImageNet's layout and trains a small ResNet on it, in a hand-written loop.
//
//   srun train_resnet --data /lustre/imagenet --epochs 10
//
// The folder holds a tar of class tars (--train), a tar of validation images (--val) and their labels (--labels).
// Plain class folders work too, for both.
#include <ddpnode/ddp.hpp>
#include <ddpnode/loader.hpp>
#include <ddpnode/staging.hpp>
#include <iomanip>
#include <iostream>
#include <numbers>
#ifdef WITH_NCCL
#include <ddpnode/nccl.hpp>
#endif

#include "resnet/image_folder.hpp"
#include "resnet/model.hpp"
#include "resnet/settings.hpp"

int main(int argc, char** argv) {
  const Settings settings = parse_settings(argc, argv);
  const ddpnode::Job job(argc, argv);
  const torch::Device device = ddpnode::device(job);
  torch::set_num_threads(settings.threads);

  const ddpnode::StagedData data = ddpnode::stage(job, settings.data, {.unpack = ddpnode::Unpack::nested});
  const auto train_images = images_in(data.path(), data.files(), settings.train);
  auto val_images = images_in(data.path(), data.files(), settings.val);
  const bool val_is_flat = val_images.front().path.parent_path() == data.path() / settings.val;
  if (val_is_flat || exists(data.path() / settings.labels)) read_labels(data.path() / settings.labels, val_images);
  const Classes classes = classes_of(train_images);

  const ddpnode::DataLoader train(job, ImageFolder(train_images, classes, settings.size, /*training=*/true),
                                  {.batch_size = settings.batch_size, .workers = settings.workers, .device = device});
  const ddpnode::DataLoader val(job, ImageFolder(val_images, classes, settings.size, /*training=*/false),
                                {.batch_size = settings.batch_size,
                                 .sampler = {.shuffle = false, .remainder = ddpnode::Remainder::uneven},
                                 .workers = settings.workers,
                                 .device = device});

  torch::manual_seed(0);
  torch::nn::Sequential model = resnet(std::ssize(classes), settings.width);
  model->to(device);
#ifdef WITH_NCCL
  ddpnode::DistributedDataParallel ddp(job, model, {.backend = ddpnode::nccl()});
#else
  ddpnode::DistributedDataParallel ddp(job, model);
#endif
  constexpr double peak_rate = 0.1;
  torch::optim::SGD optimizer(model->parameters(),
                              torch::optim::SGDOptions(peak_rate).momentum(0.9).weight_decay(1e-4));

  double accuracy = 0;
  for (int epoch = 0; epoch < settings.epochs; ++epoch) {
    model->train();
    for (const auto& batch : train.epoch(epoch)) {
      const double done = static_cast<double>(ddp.step()) / static_cast<double>(settings.epochs * train.steps());
      optimizer.param_groups()[0].options().set_lr(peak_rate * (1 + std::cos(std::numbers::pi * done)) / 2);
      optimizer.zero_grad();
      const torch::Tensor loss = torch::cross_entropy_loss(ddp.forward(batch.data), batch.target);
      ddp.backward(loss, batch.samples);
      torch::nn::utils::clip_grad_norm_(model->parameters(), 5.0);
      optimizer.step();
    }

    model->eval();
    const torch::NoGradGuard no_grad;
    torch::Tensor correct = torch::zeros({}, torch::dtype(torch::kLong).device(device));
    for (const auto& batch : val.epoch(0)) {
      if (batch.samples > 0) correct += ddp.forward(batch.data).argmax(1).eq(batch.target).sum();
    }
    ddpnode::all_reduce(job, correct);
    accuracy = correct.item<double>() / static_cast<double>(val_images.size());
    if (job.topology().is_global_master()) {
      job.log().info("epoch ", epoch + 1, ": ", correct.item<std::int64_t>(), " of ", val_images.size(), " correct");
    }
  }
  if (job.topology().is_global_master()) {
    std::cout << "validation accuracy " << std::fixed << std::setprecision(4) << accuracy << '\n';
  }
}
