// One chunk's way along a chain of ranks.
#pragma once

#include <algorithm>
#include <ddpnode/detail/group/group.hpp>
#include <ddpnode/detail/unpack/bytes.hpp>
#include <vector>

namespace ddpnode::detail {

/// The members before and after one member in the chain of one chunk.
struct Neighbours {
  static constexpr int nobody = -1;
  int from = nobody;
  int to = nobody;
};

/// The chain is the chunk's reader, then all other members in order.
inline Neighbours neighbours_in_chain(int member, int reader, int members) {
  const auto member_at = [&](int position) {
    if (position < 0 || position >= members) return Neighbours::nobody;
    return position == 0 ? reader : position <= reader ? position - 1 : position;
  };
  const int own = member == reader ? 0 : member < reader ? member + 1 : member;
  return {member_at(own - 1), member_at(own + 1)};
}

/// One chunk's way through this member. Not thread-safe.
class Relay {
 public:
  /// `bytes` are in `buffer`. The reader, who has nobody before it, passes `was_read`.
  Relay(Group& group, Neighbours neighbours, int tag, Buffer buffer, std::size_t bytes, bool was_read)
      : group_(group),
        neighbours_(neighbours),
        tag_(tag),
        buffer_(std::move(buffer)),
        bytes_(bytes),
        piece_bytes_(group.piece_bytes()),
        transfers_((bytes + piece_bytes_ - 1) / piece_bytes_),
        sound_(was_read || neighbours.from != Neighbours::nobody) {
    if (neighbours_.from == Neighbours::nobody) return;
    for (std::size_t piece = 0; piece < transfers_.size(); ++piece) {
      transfers_[piece] = group_.receive(neighbours_.from, tag_, payload(piece, piece_bytes_));
    }
  }

  /// Sends on the pieces that have come. True if there were any.
  bool forward() {
    const std::size_t before = arrived_;
    for (; arrived_ < transfers_.size() && has_arrived(arrived_); ++arrived_) send(arrived_);
    return arrived_ != before;
  }

  /// The member from which it still expects pieces.
  [[nodiscard]] int awaited() const { return arrived_ < transfers_.size() ? neighbours_.from : Neighbours::nobody; }

  /// Polls its sends, once all have been started.
  void finish_sends() {
    while (arrived_ == transfers_.size() && !finished() && is_sent(sent_)) ++sent_;
  }

  [[nodiscard]] bool finished() const { return sent_ == transfers_.size(); }

  /// Once it has finished: the chunk, or nothing if its reader had failed.
  [[nodiscard]] Slice chunk() const { return sound_ ? buffer_.first(bytes_) : Slice{}; }

 private:
  [[nodiscard]] Payload payload(std::size_t piece, std::size_t most) const {
    const std::size_t start = piece * piece_bytes_;
    return {buffer_.space.subspan(start, std::min(most, bytes_ - start)), buffer_.owner};
  }

  bool is_sent(std::size_t piece) { return neighbours_.to == Neighbours::nobody || transfers_[piece]->poll(); }

  bool has_arrived(std::size_t piece) {
    if (neighbours_.from == Neighbours::nobody) return piece == 0 || is_sent(0);
    const auto count = transfers_[piece]->poll();
    if (count) sound_ = *count > 0;
    return count.has_value();
  }

  /// MPI delivers small messages unasked, and would pile them up at a member that is not ready for them. So the last
  /// piece waits for the receiver. So does a reader's first, which may be far too early, and holds back the rest.
  void send(std::size_t piece) {
    if (neighbours_.to == Neighbours::nobody) return;
    const bool waits = piece + 1 == transfers_.size() || (piece == 0 && neighbours_.from == Neighbours::nobody);
    transfers_[piece] = group_.send(neighbours_.to, tag_, payload(piece, sound_ ? piece_bytes_ : 0), waits);
  }

  Group& group_;
  Neighbours neighbours_;
  int tag_;
  Buffer buffer_;
  std::size_t bytes_;
  std::size_t piece_bytes_;
  std::vector<std::unique_ptr<Transfer>> transfers_;  // one for each piece: first its receive, then its send
  bool sound_;
  std::size_t arrived_ = 0;
  std::size_t sent_ = 0;
};

}  // namespace ddpnode::detail
