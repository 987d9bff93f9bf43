// Copying many tensors from a GPU into ordinary memory.
#pragma once

#include <c10/core/StreamGuard.h>

#include <ddpnode/detail/base/thread.hpp>
#include <ddpnode/detail/transport/bulk_copy.hpp>
#include <ddpnode/detail/transport/device_clock.hpp>

namespace ddpnode::detail {

/// Goes through two pinned buffers, on a stream of its own: the GPU fills one while the host empties the other. Pinning
/// the whole snapshot instead would take seconds, and lock all of that memory. It works for a CPU too, for tests.
class HostCopier {
 public:
  explicit HostCopier(c10::Device device, std::int64_t buffer_bytes = 32 << 20) : clock_(clock_of(device)) {
    for (Buffer& buffer : buffers_) buffer.memory = pinned_for(device, {buffer_bytes}, at::kByte);
    if (!clock_) return;
    stream_ = side_stream(device, Purpose::saving);
    event_on(current_stream(device))->block(*stream_);
  }

  /// By the end of finish(), `out` has the tensor's elements in row-major order.
  void add(const at::Tensor& tensor, char* out) {
    if (tensor.numel() == 0) return;
    const c10::OptionalStreamGuard on_stream(stream_);
    const at::Tensor row = tensor.detach().resolve_conj().resolve_neg().contiguous();
    const auto bytes = static_cast<std::int64_t>(row.nbytes());
    const at::Tensor from =
        alias_of(row, static_cast<std::size_t>(row.storage_offset() * row.element_size()), at::kByte, {bytes});
    for (std::int64_t done = 0; done < bytes;) {
      if (buffers_[0].used == buffers_[0].memory.numel()) change_buffers();
      Buffer& buffer = buffers_[0];
      const at::Tensor room = buffer.memory.slice(0, buffer.used, buffer.used + bytes - done);
      room.copy_(from.narrow(0, done, room.numel()), /*non_blocking=*/true);
      buffer.pieces.emplace_back(bytes_of(room), out + done);
      buffer.used += room.numel();
      done += room.numel();
    }
  }

  void finish() {
    const c10::OptionalStreamGuard on_stream(stream_);
    change_buffers();
    change_buffers();
  }

 private:
  struct Buffer {
    at::Tensor memory;
    std::int64_t used = 0;
    std::vector<std::pair<std::span<char>, char*>> pieces;  // and where each belongs
    Mark filled;
  };

  void change_buffers() {
    if (clock_) buffers_[0].filled = clock_();
    std::swap(buffers_[0], buffers_[1]);
    Buffer& buffer = buffers_[0];
    for (const Backoff backoff(Pace::eager); buffer.filled && !buffer.filled();) backoff.pause();
    for (const auto& [piece, out] : std::exchange(buffer.pieces, {})) copy_past_caches(out, piece.data(), piece.size());
    buffer.used = 0;
  }

  DeviceClock clock_;
  c10::optional<c10::Stream> stream_;
  std::array<Buffer, 2> buffers_;  // the first is being filled
};

}  // namespace ddpnode::detail
