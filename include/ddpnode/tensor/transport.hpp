// What DistributedDataParallel needs from a way to move gradients.
#pragma once

#include <ddpnode/comm/call.hpp>
#include <ddpnode/tensor/tensors.hpp>
#include <functional>
#include <memory>
#include <vector>

namespace ddpnode {
namespace detail {

/// All ranks make the same calls in the same order, from one thread at a time. Destroying one is not collective,
/// and is safe while sums are under way.
class Transport {
 public:
  Transport() = default;
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  /// The bytes that hold the gradients, zeroed at first. They outlive the transport if tensors refer to them.
  [[nodiscard]] virtual const at::Tensor& arena() const = 0;
  /// Starts to sum a contiguous part of the arena, of real numbers, over all ranks. Leave it alone until finish().
  virtual void start_sum(const at::Tensor& part) = 0;
  /// Waits for all sums.
  virtual void finish(const Call& call) = 0;
  /// Gives the tensors rank 0's values.
  virtual void broadcast(const Call& call, const std::vector<at::Tensor>& tensors) = 0;
};

struct TransportRequest {
  c10::Device device = c10::kCPU;
  std::size_t bytes = 0;
  bool compress = false;  ///< send float and double as bfloat16
};

}  // namespace detail

/// How DistributedDataParallel moves gradients. The default one uses shared memory and MPI; <ddpnode/nccl.hpp> has
/// the one for GPUs. A plain value.
struct Backend {
  /// For the library's own use. Collective. Gives nothing for a device that the default should serve.
  std::function<std::unique_ptr<detail::Transport>(const detail::Call&, const detail::TransportRequest&)> connect{};
};

}  // namespace ddpnode
