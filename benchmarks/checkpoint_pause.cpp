// How long training pauses for 400 MB of state. Run by checkpoint.sh.     checkpoint_pause SHARED_FOLDER
#include <cstdio>
#include <ddpnode/checkpoint.hpp>
#include <ddpnode/detail/base/file.hpp>
#include <ddpnode/once.hpp>
#include <vector>

namespace {

using ddpnode::detail::Clock;
using ddpnode::detail::since;

template <class Work>
double milliseconds(Work work) {
  const auto start = Clock::now();
  work();
  return since(start).count() * 1e3;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

/// "VmRSS:" or "VmHWM:", in MB.
double memory(const std::string& field) {
  const std::string status = ddpnode::detail::read_file("/proc/self/status");
  return std::stod(status.substr(status.find(field) + field.size())) * 1024 / 1e6;
}

}  // namespace

int main(int argc, char** argv) {
  const ddpnode::Job job(argc, argv);
  const std::filesystem::path shared = argv[1];
  const bool first = job.topology().is_global_master();
  torch::set_num_threads(1);
  torch::manual_seed(0);  // all ranks must have the same state

  torch::nn::Sequential model;  // a third of the state; Adam's two moments are the rest
  for (int layer = 0; layer < 32; ++layer) model->push_back(torch::nn::Linear(1020, 1020));
  torch::optim::Adam optimizer(model->parameters());
  model->forward(torch::ones({1, 1020})).sum().backward();
  optimizer.step();
  std::size_t bytes = 0;
  for (const torch::Tensor& parameter : model->parameters()) bytes += 3 * parameter.nbytes();

  std::vector<double> copies;
  const auto time_copies = [&] {
    ddpnode::once_per_job(job, [&] {
      const std::vector<char> from(bytes, 1);
      std::vector<char> to(bytes, 2);
      for (int round = 0; round < 4; ++round) {
        copies.push_back(milliseconds([&] { std::memcpy(to.data(), from.data(), bytes); }));
        if (to[bytes / 2 + copies.size()] != 1) std::abort();
      }
    });
  };
  time_copies();

  ddpnode::detail::write_file("/proc/self/clear_refs", "5");  // the peak starts again from here
  const double before = memory("VmRSS:");
  std::vector<double> pauses;
  std::vector<double> until_safe;
  {
    ddpnode::Checkpointer checkpoints(job, shared / "checkpoints", {.keep = 1});
    checkpoints.track("model", model);
    checkpoints.track("optimizer", optimizer);
    checkpoints.resume();
    for (int step = 1; step <= 5; ++step) {
      std::this_thread::sleep_for(ddpnode::Seconds(1));  // stands for training
      optimizer.step();
      job.barrier();
      job.barrier();  // a rank that slept in the first one is awake now, as all are after a step
      pauses.push_back(milliseconds([&] { checkpoints.save(step); }));
      until_safe.push_back(pauses.back() + milliseconds([&] { checkpoints.wait(); }));
    }
  }
  const std::vector<double> extra = ddpnode::all_gather_object(job, memory("VmHWM:") - before);
  time_copies();
  const double torch_save = ddpnode::once_per_job(job, [&] {
    return milliseconds([&] {
      torch::save(model, shared / "model.pt");
      torch::save(optimizer, shared / "optimizer.pt");
    });
  });
  if (!first) return 0;

  const double copy = median(copies);
  const double state = static_cast<double>(bytes) / 1e6;
  const auto row = [&](const char* name, double time) {
    std::printf("| %s | %.0f | %.2f | %.4f |\n", name, time, time / copy, time / torch_save);
  };
  std::printf("| %.0f MB of state | ms | to a memory copy | to torch::save |\n|---|---|---|---|\n", state);
  row("memcpy into mapped pages", copy);
  row("pause in Checkpointer::save, median of 5", median(pauses));
  row("pause in Checkpointer::save, the first", pauses.front());
  row("pause in torch::save", torch_save);
  row("until a checkpoint is safe, in the background", median(until_safe));
  std::printf("\n| extra memory at the peak | MB | to the state |\n|---|---|---|\n");
  for (std::size_t rank = 0; rank < extra.size(); ++rank)
    std::printf("| rank %zu | %.0f | %.2f |\n", rank, extra[rank], extra[rank] / state);
}
