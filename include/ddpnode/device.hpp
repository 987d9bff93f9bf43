#pragma once

#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/cuda.h>

#include <ddpnode/job.hpp>
#include <ddpnode/tensor/gpu_choice.hpp>
#include <ddpnode/tensor/tensors.hpp>

namespace ddpnode {
namespace detail {

/// Makes `device` this thread's current one for good. A guard would switch back to GPU 0, which opens it.
inline void make_current(c10::Device device) {
  if (!device.is_cpu() && device.has_index()) c10::impl::VirtualGuardImpl(device.type()).setDevice(device);
}

}  // namespace detail

/// This rank's GPU, else the CPU. The GPU becomes the calling thread's current one, and no other is opened.
/// Not collective. Throws if CUDA refuses the GPU.
inline torch::Device device(const Job& job) {
  using namespace detail;
  const int visible = static_cast<std::uint8_t>(torch::cuda::device_count());
  if (visible == 0) return torch::kCPU;
  const Topology& topology = job.topology();
  const torch::Device gpu(torch::kCUDA, static_cast<c10::DeviceIndex>(choose_gpu(topology, visible)));
  const auto refusal = torch_failure_of([&] {
    make_current(gpu);
    static_cast<void>(torch::empty({1}, gpu));
  });
  if (refusal) {
    fail(topology.name_of(topology.rank()), " cannot use ", gpu.str(), ": ",
         explain_cuda_error(*refusal, current_environment()));
  }
  if (topology.is_node_master() && job.context().state.try_emplace("looked for idle GPUs").second) {
    if (const auto warning = idle_gpu_warning(topology, visible, current_environment())) job.log().warning(*warning);
  }
  return gpu;
}

}  // namespace ddpnode
