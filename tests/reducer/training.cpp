// The tests of transport/, optim/, reducer/ and data/, in one translation unit.
//     test_training [DOCTEST_OPTION...]       runs the cases on every rank
//     test_training SCENARIO [ARGUMENT...]    is a whole program, for a script
#define DOCTEST_CONFIG_IMPLEMENT
#include <csignal>
#include <data/loader_cases.hpp>
#include <support/say.hpp>
#include <transport/collective_cases.hpp>
#include <transport/nccl_cases.hpp>

#include "data/batch_cases.hpp"
#include "ddp_cases.hpp"
#include "sharding_cases.hpp"
#ifdef WITH_IMAGES
#include "images/tensor_cases.hpp"
#endif

namespace {

using ddpnode::detail::concat;

using test::say;

const ddpnode::Job* job_of_the_cases = nullptr;

void require(bool condition, const char* claim) {
  if (!condition) throw std::runtime_error(concat("not true: ", claim));
}

/// The last rank goes wrong in step 2.
void train_with_fault(const ddpnode::Job& job, const std::string& fault) {
  const bool last = job.topology().rank() == job.topology().size() - 1;
  static test::FakeGpu gpu{.identity = concat(job.topology().rank()), .ends_together = true};
  torch::nn::Sequential model(torch::nn::Linear(8, 8), torch::nn::Linear(8, 8));
  ddpnode::DistributedDataParallel ddp(
      job, model, {.bucket_bytes = 1, .backend = fault.starts_with("nccl") ? fake_nccl(gpu) : ddpnode::Backend()});
  for (int step = 0; step < 4; ++step) {
    const auto now = [&](const char* name) { return last && step == 2 && fault == name; };
    const torch::Tensor between = model->at<torch::nn::LinearImpl>(0).forward(torch::ones({1, 8}));
    between.register_hook([&](const torch::Tensor&) {  // with some buckets under way
      if (now("die")) say("dying");
      if (now("die")) static_cast<void>(std::raise(SIGKILL));
      if (fault == "nccl-blocked" && step == 2) gpu.synchronize();
      if (now("freeze")) static_cast<void>(std::raise(SIGSTOP));
    });
    if (now("nccl-error")) gpu.async_error = "a network error";
    if (fault == "nccl-freeze" && step == 2) {
      gpu.stuck = true;
      if (last) gpu.while_stuck = [] { static_cast<void>(std::raise(SIGSTOP)); };
    }
    if (now("nccl-leave")) break;
    if (now("nccl-blocked")) job.barrier();
    if (!now("skip")) model->at<torch::nn::LinearImpl>(1).forward(between).sum().backward();
  }
  if (!last) say("trained");
}

/// Prints what this host sends per step, in hundredths of the gradients' size.
void measure_traffic(const ddpnode::Job& job, const std::string& kind) {
  const bool compress = kind == "bf16";
  const auto bag = std::make_shared<torch::nn::Module>();
  const torch::Tensor weights = bag->register_parameter("weights", torch::zeros({4'000'000}));
  ddpnode::DistributedDataParallel ddp(job, bag, {.compression = ddpnode::Compression(compress)});
  const auto sent = [&] {
    job.barrier();
    return std::stoull(ddpnode::detail::read_file("/sys/class/net/eth0/statistics/tx_bytes"));
  };
  constexpr int steps = 3;
  ddpnode::FusedSGD optimizer(bag->parameters(), 1.0);
  if (kind == "sharded") ddp.shard(optimizer);
  const auto step = [&] {
    optimizer.zero_grad();
    (weights.sum() * job.topology().rank()).backward();
    optimizer.step();
  };
  step();
  const auto before = sent();
  for (int count = 0; count < steps; ++count) step();
  const auto percent = (sent() - before) * 100 / (steps * weights.nbytes());
  require(weights.eq(-(steps + 1) * (job.topology().size() - 1) / 2.0).all().item<bool>(), "the gradient is the mean");
  if (job.topology().is_node_master()) say(concat(kind, ' ', percent));
}

/// More bytes than an int counts, on two ranks.
void move_huge_tensors(const ddpnode::Job& job) {
  const int rank = job.topology().rank();
  const torch::Tensor huge = torch::empty({(std::int64_t{1} << 31) + 4099}, torch::kByte).fill_(rank + 1);
  const auto holds = [](const torch::Tensor& tensor, int most, int final) {
    const auto [low, high] = torch::aminmax(tensor.slice(0, 0, -1));
    return low.item<int>() == most && high.item<int>() == most && tensor[-1].item<int>() == final;
  };
  huge[-1] = 10 * (rank + 1);
  all_reduce(job, huge);
  require(holds(huge, 3, 30), "all_reduce sums");
  if (rank == 1) huge.fill_(7)[-1] = 70;
  broadcast(job, huge, 1);
  require(holds(huge, 7, 70), "broadcast copies");
  const auto parts = gather(job, rank == 1 ? huge : huge.slice(0, 0, 3));
  require(rank != 0 || (parts[0].numel() == 3 && parts[1].numel() == huge.numel() && holds(parts[1], 7, 70)),
          "gather copies");
}

torch::Tensor read_floats(const std::string& path) {
  std::string bytes = ddpnode::detail::read_file(path);
  return torch::from_blob(bytes.data(), {std::ssize(bytes) / 4}).clone();
}

/// The twin of python_ddp.py, from the weights and data that it wrote.
void follow_python(const ddpnode::Job& job) {
  using namespace torch::nn;
  Sequential model(Conv2d(Conv2dOptions(1, 4, 3).bias(false)), BatchNorm2d(4), Tanh(), Flatten(), Linear(64, 3));
  if (job.topology().is_global_master()) {
    const torch::NoGradGuard no_grad;
    torch::Tensor rest = read_floats("start.bin");
    for (torch::Tensor& parameter : model->parameters()) {
      parameter.copy_(rest.slice(0, 0, parameter.numel()).view_as(parameter));
      rest = rest.slice(0, parameter.numel());
    }
  }
  ddpnode::DistributedDataParallel ddp(job, model);
  torch::optim::SGD optimizer(model->parameters(), torch::optim::SGDOptions(0.05).momentum(0.9));
  const ddpnode::DataLoader loader(job,
                                   torch::data::datasets::TensorDataset(read_floats("data.bin").view({-1, 1, 6, 6})),
                                   {.batch_size = 4, .sampler = {.seed = 11}});
  for (int epoch = 0; epoch < 4; ++epoch) {
    bool accumulate = true;
    for (const auto& batch : loader.epoch(epoch)) {
      const torch::Tensor loss = torch::mse_loss(ddp.forward(batch.data), batch.data.flatten(1).slice(1, 0, 3)) / 2;
      if (std::exchange(accumulate, !accumulate)) {
        const auto accumulating = ddp.no_sync();
        loss.backward();
      } else {
        loss.backward();
        optimizer.step();
        optimizer.zero_grad();
      }
    }
  }
  std::vector<torch::Tensor> state;
  for (const auto& item : ddpnode::detail::state_of(*model)) state.push_back(item.tensor.flatten().to(torch::kFloat));
  const torch::Tensor own = torch::cat(state);
  const torch::Tensor theirs = read_floats("end.bin");
  say(concat(ddp.step(), " steps, largest difference ", (own - theirs).abs().max().item<float>()));
  require(torch::allclose(own, theirs, 0, 1e-5), "the state is Python's");
}

/// Inside a program that owns MPI, without threads that may call it.
int funneled(int argc, char** argv) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  measure_traffic(ddpnode::Job(MPI_COMM_WORLD), "plain");
  return MPI_Finalize();
}

/// Rank 1 joins a reduction only after rank 0 has given it up and ended its job. Then MPI delivers what was posted.
int come_late(int argc, char** argv) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  {
    const ddpnode::Job job(MPI_COMM_WORLD);
    const torch::Tensor values = torch::ones({1'000'000});
    all_reduce(job, values);
    if (job.topology().rank() == 1) MPI_Barrier(MPI_COMM_WORLD);
    const ddpnode::detail::MpiCall call(job.context(), "all_reduce",
                                        ddpnode::Seconds(1));  // the ranks have met already
    const auto failure =
        ddpnode::detail::failure_of([&] { reduce_host(call, values, ddpnode::detail::Combination::sum, 1); });
    if (failure) say("gave up: " + *failure);
  }
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank == 0) MPI_Barrier(MPI_COMM_WORLD);
  MPI_Barrier(MPI_COMM_WORLD);
  say("went on");
  return MPI_Finalize();
}

int run_cases(int argc, char** argv) {
  const ddpnode::Job job(argc, argv, {.stall_timeout = ddpnode::Seconds(60)});
  job_of_the_cases = &job;
  doctest::Context tests(argc, argv);
  tests.setOption("minimal", !job.topology().is_global_master());
  return tests.run();
}

}  // namespace

const ddpnode::Job& test::job() { return *job_of_the_cases; }

int main(int argc, char** argv) {
  if (argc == 1 || argv[1][0] == '-') return run_cases(argc, argv);
  const std::string name = argv[1];
  if (name == "funneled") return funneled(argc, argv);
  if (name == "late") return come_late(argc, argv);
  const ddpnode::Job job(argc, argv);
  if (name == "fault") {
    train_with_fault(job, argv[2]);
  } else if (name == "traffic") {
    for (int word = 2; word < argc; ++word) measure_traffic(job, argv[word]);
  } else if (name == "huge") {
    move_huge_tensors(job);
  } else {
    require(name == "python", "there is such a scenario");
    follow_python(job);
  }
}
