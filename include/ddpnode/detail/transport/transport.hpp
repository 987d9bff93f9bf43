// What DistributedDataParallel needs from a way to move gradients.
#pragma once

#include <ddpnode/detail/transport/device_clock.hpp>
#include <ddpnode/detail/transport/host_collectives.hpp>
#include <ddpnode/detail/transport/runs.hpp>
#include <functional>
#include <memory>
#include <vector>

namespace ddpnode::detail {

/// All ranks make the same calls in the same order, from one thread at a time. Destroying one is not collective,
/// and is safe while exchanges are under way.
class Transport {
 public:
  virtual ~Transport() = default;

  /// The bytes that it can exchange, zeroed at first. They outlive the transport if tensors refer to them.
  [[nodiscard]] const at::Tensor& arena() const { return arena_; }
  /// Starts to exchange a contiguous part of the arena, of real numbers, which are summed. Leave it alone until
  /// finish(). Only an `exact` one is never compressed. For half an all-reduce, the ranks must divide its length.
  virtual void start(const at::Tensor& part, Collective collective, bool exact) = 0;
  /// The elements of such a part that this rank owns.
  [[nodiscard]] virtual Runs share_of(const at::Tensor& part) const = 0;
  /// Waits for something else, and keeps the exchanges moving meanwhile.
  virtual void work_until(const MpiCall& call, const std::function<bool()>& done) { call.wait_until(done); }
  /// Whatever is computed after this sees the results of all exchanges.
  virtual void finish(const MpiCall& call) = 0;
  /// The device's own clock, if the host runs ahead of it. Tests have one for a CPU.
  [[nodiscard]] virtual DeviceClock clock() const { return clock_of(arena_.device()); }
  /// Gives the tensors rank 0's values.
  virtual void broadcast(const MpiCall& call, const std::vector<at::Tensor>& tensors) {
    broadcast_tensors(call, tensors, 0);
  }

 protected:
  at::Tensor arena_;
};

struct TransportOptions {
  c10::Device device = c10::kCPU;
  std::size_t bytes = 0;
  bool compress = false;  ///< send float and double as bfloat16
  bool sharded = false;   ///< all ranks should own as much
};

/// A back end. Collective. Gives nothing for a device that the default transports should serve.
using Connect = std::function<std::unique_ptr<Transport>(const MpiCall&, const TransportOptions&)>;

}  // namespace ddpnode::detail
