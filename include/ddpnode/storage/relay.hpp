// One chunk's way along a chain of ranks.
#pragma once

#include <algorithm>
#include <ddpnode/comm/comm.hpp>
#include <ddpnode/unpack/bytes.hpp>
#include <vector>

namespace ddpnode::detail {

/// A member's neighbours in the chain of one chunk.
struct ChainLink {
  static constexpr int nobody = -1;
  int from = nobody;
  int to = nobody;
};

/// The chain is the chunk's reader, then all other members in order.
inline ChainLink chain_link(int member, int reader, int members) {
  const auto member_at = [&](int position) {
    if (position < 0 || position >= members) return ChainLink::nobody;
    return position == 0 ? reader : position <= reader ? position - 1 : position;
  };
  const int own = member == reader ? 0 : member < reader ? member + 1 : member;
  return {member_at(own - 1), member_at(own + 1)};
}

/// One chunk's way through this member. Not thread-safe.
class Relay {
 public:
  /// `bytes` are in `buffer`. The reader, who has nobody before it, passes `was_read`.
  Relay(const Comm& comm, ChainLink link, int tag, Buffer buffer, std::size_t bytes, bool was_read)
      : comm_(comm.get()),
        link_(link),
        tag_(tag),
        buffer_(std::move(buffer)),
        bytes_(bytes),
        requests_((bytes + piece_bytes - 1) / piece_bytes, MPI_REQUEST_NULL),
        sound_(was_read || link.from != ChainLink::nobody) {
    for (std::size_t piece = 0; piece < requests_.size(); ++piece) expect(piece);
  }
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay() {
    if (!finished()) keep_forever(buffer_.owner);
  }

  /// Sends on the pieces that have come. True if there were any.
  bool forward() {
    const std::size_t before = arrived_;
    for (; arrived_ < requests_.size() && has_arrived(arrived_); ++arrived_) send(arrived_);
    return arrived_ != before;
  }

  /// Whom it waits for to get more pieces.
  [[nodiscard]] int awaited() const { return arrived_ < requests_.size() ? link_.from : ChainLink::nobody; }

  /// Looks whether its sends have ended, once there are no more to start.
  void finish_sends() {
    while (arrived_ == requests_.size() && !finished() && is_complete(requests_[sent_])) ++sent_;
  }

  [[nodiscard]] bool finished() const { return sent_ == requests_.size(); }

  /// Once it has finished: the chunk, or nothing if its reader had failed.
  [[nodiscard]] Slice chunk() const { return sound_ ? buffer_.first(bytes_) : Slice{}; }

 private:
  /// Open MPI sends up to 64 KiB over TCP without a handshake, which would wait behind the data on a busy link.
  static constexpr std::size_t piece_bytes = 60U << 10U;

  [[nodiscard]] char* start_of(std::size_t piece) const { return buffer_.space.data() + piece * piece_bytes; }
  [[nodiscard]] int size_of(std::size_t piece) const {
    return static_cast<int>(std::min(piece_bytes, bytes_ - piece * piece_bytes));
  }

  void expect(std::size_t piece) {
    if (link_.from == ChainLink::nobody) return;
    check_mpi(MPI_Irecv(start_of(piece), size_of(piece), MPI_BYTE, link_.from, tag_, comm_, &requests_[piece]),
              "MPI_Irecv");
  }

  bool has_arrived(std::size_t piece) {
    if (link_.from == ChainLink::nobody) return piece == 0 || is_complete(requests_.front());
    int done = 0;
    int count = 0;
    MPI_Status status;
    check_mpi(MPI_Test(&requests_[piece], &done, &status), "MPI_Test");
    if (done == 0) return false;
    check_mpi(MPI_Get_count(&status, MPI_BYTE, &count), "MPI_Get_count");
    sound_ = count > 0;
    return true;
  }

  /// MPI delivers small messages unasked, and would pile them up at a member that is not ready for them. So the last
  /// piece waits for the receiver. So does a reader's first, which may be far too early, and holds back the rest.
  void send(std::size_t piece) {
    if (link_.to == ChainLink::nobody) return;
    const bool waits = piece + 1 == requests_.size() || (piece == 0 && link_.from == ChainLink::nobody);
    const auto start = waits ? MPI_Issend : MPI_Isend;
    check_mpi(start(start_of(piece), sound_ ? size_of(piece) : 0, MPI_BYTE, link_.to, tag_, comm_, &requests_[piece]),
              "sending with MPI");
  }

  MPI_Comm comm_;
  ChainLink link_;
  int tag_;
  Buffer buffer_;
  std::size_t bytes_;
  std::vector<MPI_Request> requests_;  // one for each piece: first its receive, then its send
  bool sound_;
  std::size_t arrived_ = 0;
  std::size_t sent_ = 0;
};

}  // namespace ddpnode::detail
