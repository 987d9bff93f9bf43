// All that the NCCL transport needs of CUDA and NCCL, as an interface, so that tests can drive it without a GPU.
#pragma once

#include <ddpnode/detail/transport/combine.hpp>
#include <ddpnode/detail/transport/device_clock.hpp>
#include <string>

namespace ddpnode::detail {

/// One GPU, with a stream for NCCL and a non-blocking communicator. Errors are thrown.
class NcclDevice {
 public:
  virtual ~NcclDevice() = default;

  /// The same text in all processes that NCCL takes for users of this GPU.
  virtual std::string gpu_identity() = 0;
  virtual std::string make_id() = 0;

  // The communicator, for one thread at a time. After any of these four, which wait for no peer, in_progress() must
  // turn false before the communicator or the stream is used again.
  virtual void join(const std::string& id, int rank, int size) = 0;
  /// In place. Rank r owns the rth of as many equal parts as there are ranks.
  virtual void run(const at::Tensor& tensor, Collective collective) = 0;
  virtual void broadcast(const at::Tensor& tensor) = 0;
  virtual void finalize() = 0;
  /// Throws the communicator's asynchronous error, if it has one.
  virtual bool in_progress() = 0;
  /// Each ends the communicator, if there is one, and abort() also its kernels. Both can wait for ever for the node's
  /// other ranks to do the same.
  virtual void destroy() noexcept = 0;
  virtual void abort() noexcept = 0;

  // The streams. Like any launch, these can block while the GPU is stuck.
  /// Keeps the allocator from reusing the tensor's memory before NCCL's stream is done with it.
  virtual void protect(const at::Tensor& tensor) = 0;
  /// Makes NCCL's stream wait for what the calling thread's stream holds now, or the other way round.
  virtual void follow_compute() = 0;
  virtual void lead_compute() = 0;
  /// Queues a converting copy on NCCL's stream.
  virtual void copy(const at::Tensor& to, const at::Tensor& from) = 0;
  /// Marks NCCL's stream, or the calling thread's.
  virtual Mark mark() = 0;
  virtual Mark mark_compute() = 0;
};

}  // namespace ddpnode::detail
