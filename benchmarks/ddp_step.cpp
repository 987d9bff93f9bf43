// Times training steps of 8 x Linear(1024, 1024) + ReLU, for ddp.py.
//   ddp_step alone|per-parameter|ddp|ddp-bf16 BATCH FOLDER
// For each number that a rank reads from FOLDER/<rank>, it takes that many steps and prints a line of JSON.
#include <ddpnode/ddp.hpp>
#include <fstream>
#include <iostream>

namespace {

/// The number after `key` in a file of /proc or /sys, or its first number without a key.
double number_in(const char* path, const std::string& key = "") {
  std::ifstream file(path);
  for (std::string word; !key.empty() && file >> word && word != key;) {
  }
  double number = 0;
  file >> number;
  return number;
}

double bytes_sent(const ddpnode::Job& job) {
  job.barrier();
  return number_in("/sys/class/net/eth0/statistics/tx_bytes");
}

void average_each_gradient(const ddpnode::Job& job, const std::vector<torch::Tensor>& parameters) {
  for (const torch::Tensor& parameter : parameters) {
    const torch::Tensor& gradient = parameter.grad();
    MPI_Allreduce(MPI_IN_PLACE, gradient.data_ptr(), static_cast<int>(gradient.numel()), MPI_FLOAT, MPI_SUM,
                  job.comm());
    gradient.div_(job.topology().size());
  }
}

}  // namespace

int main(int argc, char** argv) {
  const ddpnode::Job job(argc, argv);
  if (argc != 4) throw std::invalid_argument("usage: ddp_step alone|per-parameter|ddp|ddp-bf16 BATCH FOLDER");
  const std::string mode = argv[1];
  torch::set_num_threads(1);
  torch::manual_seed(job.topology().rank());

  torch::nn::Sequential model;
  for (int layer = 0; layer < 8; ++layer) {
    model->push_back(torch::nn::Linear(1024, 1024));
    model->push_back(torch::nn::ReLU());
  }
  const std::vector<torch::Tensor> parameters = model->parameters();
  std::optional<ddpnode::DistributedDataParallel<torch::nn::Sequential>> ddp;
  if (mode == "ddp") ddp.emplace(job, model);
  if (mode == "ddp-bf16") ddp.emplace(job, model, ddpnode::DdpOptions{.compression = ddpnode::Compression::bf16});
  torch::optim::SGD optimizer(parameters, 0.01);
  const torch::Tensor x = torch::randn({std::stoi(argv[2]), 1024});
  const torch::Tensor y = torch::randn_like(x);

  const auto step = [&] {
    const auto start = std::chrono::steady_clock::now();
    optimizer.zero_grad();
    torch::mse_loss(ddp ? ddp->forward(x) : model->forward(x), y).backward();
    if (mode == "per-parameter") average_each_gradient(job, parameters);
    optimizer.step();
    return 1000 * ddpnode::Seconds(std::chrono::steady_clock::now() - start).count();
  };
  std::ifstream turns(std::filesystem::path(argv[3]) / std::to_string(job.topology().rank()));
  for (int steps = 0; turns >> steps;) {
    step();  // warms the caches
    const double sent_before = bytes_sent(job);
    std::vector<double> times(static_cast<std::size_t>(steps));
    std::ranges::generate(times, step);
    const double sent = (bytes_sent(job) - sent_before) / steps;
    const nlohmann::json result{{"ms", times},
                                {"sent", sent},
                                {"peak", 1024 * number_in("/proc/self/status", "VmHWM:")},
                                {"shared", 1024 * number_in("/proc/self/status", "RssShmem:")},
                                {"share_of_shared", 1024 * number_in("/proc/self/smaps_rollup", "Pss_Shmem:")}};
    std::cout << result.dump() + '\n' << std::flush;
  }
}
