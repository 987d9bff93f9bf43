// The checks that need real GPUs, for gpu.sh.
#ifdef WITH_NCCL
#include <ddpnode/nccl.hpp>
#endif
#include <ddpnode/loader.hpp>

#include "exactness.hpp"

namespace test {
namespace {

ddpnode::DdpOptions with_nccl(ddpnode::Compression compression = {}) {
  ddpnode::DdpOptions options{.bucket_bytes = 1000, .compression = compression};
#ifdef WITH_NCCL
  options.backend = ddpnode::nccl();
#endif
  return options;
}

torch::Device gpu() {
  const torch::Device device = ddpnode::device(job());
  REQUIRE(device.is_cuda());
  at::globalContext().setAllowTF32CuBLAS(false);
  return device;
}

TEST_CASE("own GPU: training through NCCL matches one CPU process") {
  check_exactness({.type = torch::kFloat, .device = gpu(), .options = with_nccl()}, 1e-5);
  check_exactness({.set_to_none = false, .ragged = true, .micro_batches = 3, .device = gpu(), .options = with_nccl()},
                  1e-12);
  check_exactness({.type = torch::kFloat, .device = gpu(), .options = with_nccl(ddpnode::Compression::bf16)}, 5e-3);
  check_buffers(gpu(), with_nccl());
}

TEST_CASE("own GPU: batches arrive there, and collectives take them") {
  const torch::Tensor data = random({64L * ranks(), 1000}, 0);
  const ddpnode::DataLoader loader(job(), torch::data::datasets::TensorDataset(data),
                                   {.batch_size = 8, .workers = 2, .device = gpu()});
  const torch::Tensor sum = torch::zeros({1000}, data.options().device(gpu()));
  for (const auto& batch : loader.epoch(0)) sum.add_(batch.data.sum(0));
  all_reduce(job(), sum);
  CHECK(distance(sum, data.sum(0)) < 1e-10);
}

TEST_CASE("own GPU: no other was opened") {
  for (int index = 0; index < static_cast<std::uint8_t>(torch::cuda::device_count()); ++index) {
    const bool own = index == gpu().index();
    CHECK(at::detail::getCUDAHooks().hasPrimaryContext(static_cast<c10::DeviceIndex>(index)) == own);
  }
}

TEST_CASE("shared GPU: NCCL is refused, and the way through the host works") {
  CHECK(error_of([] { check_buffers(gpu(), with_nccl()); }) == Containing{"both use GPU"});
  check_exactness({.ragged = true, .device = gpu()}, 1e-12);
}

}  // namespace
}  // namespace test
