#pragma once

#include <torch/cuda.h>
#include <torch/types.h>

#include <ddpnode/detail/base/compiler.hpp>
#include <ddpnode/job.hpp>

namespace ddpnode {

/// This rank's GPU, else the CPU. The GPU becomes the calling thread's current one, and no other is opened.
/// Not collective. Throws if CUDA refuses the GPU.
torch::Device device(const Job& job);

}  // namespace ddpnode

#ifndef DDPNODE_PRECOMPILED
#include <ddpnode/detail/transport/device_impl.hpp>
#endif
