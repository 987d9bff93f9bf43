// The back end for GPUs. Link ddpnode::nccl.
#pragma once

#include <ddpnode/ddp.hpp>
#include <ddpnode/detail/base/compiler.hpp>

namespace ddpnode {

/// For DdpOptions::backend: gradients and buffers on a GPU go through NCCL. A model on the CPU is not affected.
/// DistributedDataParallel's constructor then throws CollectiveError if two ranks have the same GPU.
Backend nccl();

}  // namespace ddpnode

#ifndef DDPNODE_PRECOMPILED
#include <ddpnode/detail/reducer/nccl_impl.hpp>
#endif
