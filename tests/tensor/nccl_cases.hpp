#pragma once

#include "ddp_cases.hpp"
#include "fake_nccl.hpp"

namespace test {

using Events = std::vector<std::string>;

TEST_CASE("training through the NCCL transport is exact, and ends cleanly") {
  FakeGpu gpu{std::to_string(rank())};
  check_buffers(torch::kCPU, {.backend = fake_nccl(gpu)});
  CHECK(gpu.events == Events{"join", "finalize", "destroy"});
  check_exactness({.ragged = true, .micro_batches = 2, .options = {.bucket_bytes = 1000, .backend = fake_nccl(gpu)}},
                  1e-12);
  const Recipe compressed{
      .options = {.bucket_bytes = 1000, .compression = ddpnode::Compression::bf16, .backend = fake_nccl(gpu)}};
  check_exactness(compressed, 5e-3);
  CHECK(distance(compressed.train_together(), compressed.train_alone()) > 1e-6);
}

TEST_CASE("a shared or refused GPU is an error on all ranks before NCCL starts") {
  FakeGpu gpu{"the-same"};
  const auto start = [&] { DistributedDataParallel(job(), make_net(0), {.backend = fake_nccl(gpu)}); };
  if (job().topology().node_count() < ranks()) CHECK(error_of(start) == Containing{"both use GPU the-same"});
  if (is_last()) gpu.refusal = "CUDA error: all CUDA-capable devices are busy or unavailable";
  const std::string error = error_of(start);
  CHECK(error.starts_with(name_of(ranks() - 1)));
  CHECK(error == Containing{"exclusive-process mode"});
  CHECK(gpu.events.empty());
}

TEST_CASE("an asynchronous error or a stall aborts the communicator") {
  for (const bool stall : {false, true}) {
    if (stall && ranks() > 1) continue;  // it takes seconds; faults.sh has it on several ranks
    const ddpnode::Job guest(MPI_COMM_SELF, {.stall_timeout = ddpnode::Seconds(0.2)});
    FakeGpu gpu{"0"};
    Net net = make_net(0);
    DistributedDataParallel ddp(guest, net, {.backend = fake_nccl(gpu)});
    gpu.stuck = true;
    if (!stall) gpu.async_error = "remote process exited";
    CHECK(error_of([&] { ddp.backward(net->input->bias.sum()); }) ==
          Containing{stall ? "in backward of step 0" : "failed: remote process exited"});
    CHECK(gpu.events == Events{"join", "abort"});
  }
}

}  // namespace test
