// Gives a decoder a core to itself.
#pragma once

#include <ddpnode/detail/base/ordered_pool.hpp>
#include <ddpnode/detail/unpack/bytes.hpp>

namespace ddpnode::detail {

/// Pulls a stream ahead on a thread of its own. That thread is joined, so the source may borrow from the caller.
template <class = WhenUsed>
class ThreadedStream final : public ByteStream {
 public:
  explicit ThreadedStream(std::unique_ptr<ByteStream> source) : source_(std::move(source)) {}

  Slice next() override {
    constexpr std::size_t slices_ahead = 5;
    while (ahead_.size() <= slices_ahead) ahead_.submit([this] { return pull(); });
    return ahead_.take();
  }

 private:
  /// On the pool's thread. After the end or a failure, the source is not touched again.
  Slice pull() {
    if (std::exchange(has_ended_, true)) return {};
    Slice slice = source_->next();
    has_ended_ = slice.empty();
    return slice;
  }

  std::unique_ptr<ByteStream> source_;
  bool has_ended_ = false;
  OrderedPool<Slice> ahead_{1, AtEnd::join};  // last, so that its thread ends first
};

}  // namespace ddpnode::detail
