// The C++ side of checkpoint.py, which says what is timed.     checkpoint_pause DIRECTORY MEGABYTES ROUNDS
#include <cmath>
#include <cstdio>
#include <ddpnode/checkpoint.hpp>
#include <ddpnode/detail/base/file.hpp>
#include <ddpnode/once.hpp>
#include <nlohmann/json.hpp>
#include <vector>

namespace {

/// "VmRSS:" or "VmHWM:", in bytes.
double memory(const std::string& field) {
  const std::string status = ddpnode::detail::read_file("/proc/self/status");
  return std::stod(status.substr(status.find(field) + field.size())) * 1024;
}

double largest(const ddpnode::Job& job, double own) { return std::ranges::max(ddpnode::all_gather_object(job, own)); }

}  // namespace

int main(int argc, char** argv) {
  const ddpnode::Job job(argc, argv);
  torch::set_num_threads(1);
  torch::manual_seed(0);  // all ranks must have the same state
  torch::nn::Sequential model;
  const auto width = static_cast<std::int64_t>(std::sqrt(std::stod(argv[2]) * 1e6 / 400));
  for (int layer = 0; layer < 100; ++layer)
    model->push_back(torch::nn::Linear(torch::nn::LinearOptions(width, width).bias(false)));

  nlohmann::json results;
  ddpnode::detail::Clock::time_point start;
  const auto begin = [&] {
    job.barrier();
    job.barrier();  // a rank that slept in the first one is awake now, as all are after a step
    start = ddpnode::detail::Clock::now();
  };
  const auto seconds = [&] { return ddpnode::detail::since(start).count(); };
  const auto with_checkpoints = [&](const auto& work) {
    ddpnode::Checkpointer checkpoints(job, argv[1], {.keep = 1});
    checkpoints.track("model", model);
    work(checkpoints);
  };
  ddpnode::detail::write_file("/proc/self/clear_refs", "5");  // the peak starts again from here
  const double before = memory("VmRSS:");
  const int rounds = std::stoi(argv[3]);
  with_checkpoints([&](ddpnode::Checkpointer& checkpoints) {
    checkpoints.resume();
    for (int step = 0; step <= rounds; ++step) {
      begin();
      checkpoints.save(step);
      const double pause = seconds();
      checkpoints.wait();
      if (step > 0) results["safe"].push_back(largest(job, seconds()));
      if (step > 0) results["pause"].push_back(largest(job, pause));
      static_cast<void>(checkpoints.newest());
    }
  });
  results["save memory"].push_back(largest(job, memory("VmHWM:") - before));
  ddpnode::detail::write_file("/proc/self/clear_refs", "5");
  for (int round = 0; round < 2 * rounds; ++round) {
    // NOLINTNEXTLINE(bugprone-command-processor)
    if (round == rounds) ddpnode::once_per_node(job, [] { return std::system("ddpnode cache clean >/dev/null"); });
    with_checkpoints([&](ddpnode::Checkpointer& checkpoints) {
      begin();
      checkpoints.resume();
      results[round < rounds ? "warm" : "cold"].push_back(largest(job, seconds()));
    });
  }
  results["restore memory"].push_back(largest(job, memory("VmHWM:") - before));
  if (job.topology().is_global_master()) std::puts(results.dump().c_str());
}
