// One training step on 2 ranks.
#include <ddpnode/ddp.hpp>

int main(int argc, char** argv) {
  ddpnode::Job job(argc, argv);
  torch::nn::Linear model(torch::nn::LinearOptions(1, 1).bias(false));
  torch::nn::init::zeros_(model->weight);
  ddpnode::DistributedDataParallel ddp(job, model);
  torch::optim::SGD optimizer(model->parameters(), 1.0);

  // The ranks' gradients are 1 and 2, so the step must be -1.5 on both.
  ddp.forward(torch::ones({1, 1}) * (job.topology().rank() + 1)).sum().backward();
  optimizer.step();
  job.log().info("the weight is ", model->weight.item<double>());
}
