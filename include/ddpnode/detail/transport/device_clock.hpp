// A GPU does its work later than the host queues it. This is how the host learns how far it has got, without waiting.
#pragma once

#include <c10/core/Event.h>

#include <ddpnode/detail/report/step_timer.hpp>
#include <ddpnode/detail/transport/tensors.hpp>
#include <functional>
#include <mutex>

namespace ddpnode::detail {

/// Says whether the device has done all that a stream held when this was made. Any thread may ask.
using Mark = std::function<bool()>;

/// Marks the calling thread's stream. Empty for a device whose work is done when its call returns.
using DeviceClock = std::function<Mark()>;

inline c10::Stream current_stream(c10::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

inline std::shared_ptr<c10::Event> event_on(c10::Stream stream) {
  const auto event = std::make_shared<c10::Event>(stream.device_type());
  event->record(stream);
  return event;
}

inline Mark mark_on(c10::Stream stream) {
  return [event = event_on(stream)] {
    make_current({event->device_type(), event->device_index()});
    return event->query();
  };
}

inline DeviceClock clock_of(c10::Device device) {
  if (!device.is_cuda()) return {};
  return [device] { return mark_on(current_stream(device)); };
}

/// On a GPU, a lap is the time between two events on its stream. So a wait of the host counts only if it leaves the GPU
/// idle, and the GPU's wait for a sum counts although the host does not wait. An older LibTorch cannot time events.
inline Stopwatch stopwatch_of([[maybe_unused]] c10::Device device) {
#if DDPNODE_TORCH_IS_AT_LEAST(2, 5)
  if (device.is_cuda()) {
    const auto stamp = [device] {
      auto event = std::make_shared<c10::Event>(device.type(), c10::EventFlag::BACKEND_DEFAULT);  // one with a time
      event->record(current_stream(device));
      return event;
    };
    return [stamp, last = stamp()]() mutable -> Lap {
      const auto begin = last;
      // Laps end in destructors too. A GPU that has failed fails the loop's next call as well.
      if (torch_failure_of([&] { last = stamp(); })) return [] { return 0.0; };
      return [begin, end = last] {
        return begin->query() && end->query() ? std::optional(begin->elapsedTime(*end) / 1000) : std::nullopt;
      };
    };
  }
#endif
  return host_stopwatch();
}

enum class Purpose : std::uint8_t { loading, saving };

/// A stream beside the one that computes. It is always the same, as the allocator keeps freed memory for each stream.
inline c10::Stream side_stream(c10::Device device, Purpose purpose) {
  static std::mutex mutex;
  static std::map<std::pair<c10::DeviceIndex, Purpose>, c10::Stream> streams;
  const std::scoped_lock lock(mutex);
  const c10::Stream spare = c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device);
  return streams.try_emplace({device.index(), purpose}, spare).first->second;
}

/// Host memory that `device` can write without the host's help.
inline at::Tensor pinned_for(c10::Device device, at::IntArrayRef sizes, at::ScalarType type) {
  return at::empty(sizes, at::dtype(type).pinned_memory(device.is_cuda()));
}

}  // namespace ddpnode::detail
