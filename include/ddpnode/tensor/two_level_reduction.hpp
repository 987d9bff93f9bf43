// All-reduce in host memory. Every rank keeps its numbers in an arena that its node's ranks can reach. Each segment
// is cut into lanes, and local rank k serves lane k: it combines that part of the node's arenas, reduces the result
// with lane k of the other nodes, and writes it to all arenas. So one copy per node crosses the network.
#pragma once

#include <atomic>
#include <cstring>
#include <ddpnode/tensor/network_reduction.hpp>
#include <ddpnode/tensor/shared_memory.hpp>
#include <ddpnode/tensor/tensors.hpp>
#include <deque>
#include <mutex>
#include <vector>

namespace ddpnode::detail {

/// As many as the smallest node has ranks, so that each lane has a rank on every node.
inline int count_lanes(const Topology& topology) {
  std::size_t lanes = topology.ranks_on(0).size();
  for (int node = 1; node < topology.node_count(); ++node) lanes = std::min(lanes, topology.ranks_on(node).size());
  return static_cast<int>(lanes);
}

/// post() may be called while one other thread is in poll().
class TwoLevelReduction {
 public:
  /// Collective. Where shared memory cannot be had, it warns, and every rank acts as a node of its own.
  TwoLevelReduction(const Call& call, std::size_t bytes) {
    Context& context = call.context();
    try {
      blocks_ = share_memory(call, header_bytes + bytes);
      own_ = static_cast<std::size_t>(context.node.rank());
      lanes_ = static_cast<std::size_t>(count_lanes(context.topology));
    } catch (const CollectiveError& error) {
      together(call, [&] { blocks_ = {map_memory(header_bytes + bytes)}; });
      if (context.topology.is_global_master()) {
        context.log.write(LogLevel::warning,
                          concat(error.what(), ". Reducing through MPI alone, which is slower; enlarge /dev/shm"));
      }
    }
    arena_ = torch::from_blob(
        start_of(own_), {static_cast<std::int64_t>(bytes)}, [block = blocks_[own_]](void*) {}, torch::kByte);
    lane_ = context.world.split(own_ < lanes_ ? static_cast<int>(own_) : -1);
    // Large messages cost less processor time, and many keep a slow link busy while others wait for a handshake or for
    // the next poll. A node's lanes share its link, so each needs fewer and smaller ones.
    const auto nodes = static_cast<std::size_t>(lane_.size());
    piece_bytes_ = std::clamp(nodes * largest_piece / 8, largest_piece / lanes_, largest_piece);
    if (nodes > 1) network_.assign(lanes_ == 1 ? 16 : 8, {lane_, plan_grid(lane_.size(), lane_.rank())});
  }

  /// Bytes, which stay valid for as long as any tensor refers to them.
  [[nodiscard]] const at::Tensor& arena() const { return arena_; }

  /// Hands over a contiguous part of the arena, until idle(). All ranks post the same parts in the same order.
  void post(const at::Tensor& part, Combination how, bool compress = false) {
    const Numbers whole{bytes_of(part).data(), static_cast<std::size_t>(part.numel()), part.scalar_type()};
    const std::uint64_t segment = header(own_).posted.load(std::memory_order_relaxed) + 1;
    if (own_ < lanes_) {
      const Numbers share = whole.part(own_, lanes_);
      const std::size_t count = std::max<std::size_t>(1, (share.bytes() + piece_bytes_ / 2) / piece_bytes_);
      const std::scoped_lock lock(waiting_mutex_);
      for (std::size_t index = 0; index < count; ++index) {
        waiting_.push_back({share.part(index, count), how, compress, segment, index + 1 == count});
      }
    }
    header(own_).posted.store(segment, std::memory_order_release);
  }

  /// Does what can be done without waiting. True if that was anything.
  bool poll() {
    bool moved = false;
    for (NetworkReduction& reduction : network_) moved |= reduction.poll();
    for (; !travelling_.empty() && !network_[retired_ % network_.size()].running(); ++retired_) {
      retire(travelling_.front());
      travelling_.pop_front();
    }
    while (network_.empty() || travelling_.size() < network_.size()) {
      const std::optional<Piece> piece = take_ready_piece();
      if (!piece) break;
      begin(*piece);
      moved = true;
    }
    return moved;
  }

  /// Whether this rank's lane has nothing left to do for now.
  [[nodiscard]] bool lane_is_idle() const { return own_ >= lanes_ || header(own_).finished == header(own_).posted; }

  /// Whether all that this rank posted holds its result.
  [[nodiscard]] bool idle() const {
    for (std::size_t lane = 0; lane < lanes_; ++lane) {
      if (header(lane).finished < header(own_).posted) return false;
    }
    return true;
  }

  /// Polls until idle(), under the call's time-out.
  void finish(const Call& call) {
    Call::Watch watch(call);
    for (Backoff backoff(Pace::eager); !idle(); watch.check()) {
      if (poll()) {
        call.context().monitor.advance();
        backoff.reset();
      } else {
        backoff.pause();
      }
    }
  }

 private:
  /// Counts of segments, at the start of each rank's block.
  struct Header {
    alignas(cache_line) std::atomic<std::uint64_t> posted;
    alignas(cache_line) std::atomic<std::uint64_t> finished;  // by this rank's lane
  };
  static constexpr std::size_t header_bytes = 4096;
  static constexpr std::size_t largest_piece = 1U << 20U;

  struct Piece {
    Numbers numbers;
    Combination how;
    bool compress;
    std::uint64_t segment;
    bool ends_segment;
  };

  [[nodiscard]] Header& header(std::size_t rank) const { return *reinterpret_cast<Header*>(blocks_[rank].get()); }
  [[nodiscard]] char* start_of(std::size_t rank) const { return blocks_[rank].get() + header_bytes; }

  /// The same place in every arena of this node.
  [[nodiscard]] std::vector<char*> copies_of(const Numbers& numbers) const {
    std::vector<char*> copies(blocks_.size());
    for (std::size_t rank = 0; rank < copies.size(); ++rank) {
      copies[rank] = start_of(rank) + (numbers.data - start_of(own_));
    }
    return copies;
  }

  std::optional<Piece> take_ready_piece() {
    const std::scoped_lock lock(waiting_mutex_);
    if (waiting_.empty()) return std::nullopt;
    const Piece piece = waiting_.front();
    for (std::size_t rank = 0; rank < blocks_.size(); ++rank) {
      if (header(rank).posted < piece.segment) return std::nullopt;
    }
    waiting_.pop_front();
    return piece;
  }

  void begin(const Piece& piece) {
    const Numbers& numbers = piece.numbers;
    const std::vector<char*> copies = copies_of(numbers);
    if (network_.empty()) {
      if (copies.size() > 1) combine(copies, copies, numbers.count, numbers.type, piece.how);
      if (piece.ends_segment) header(own_).finished = piece.segment;
      return;
    }
    if (copies.size() > 1) combine(copies, std::span(&numbers.data, 1), numbers.count, numbers.type, piece.how);
    const std::uint64_t serial = retired_ + travelling_.size();
    network_[serial % network_.size()].start(numbers, piece.how, piece.compress, serial);
    travelling_.push_back(piece);
  }

  void retire(const Piece& piece) {
    for (char* copy : copies_of(piece.numbers)) {
      if (copy != piece.numbers.data) std::memcpy(copy, piece.numbers.data, piece.numbers.bytes());
    }
    if (piece.ends_segment) header(own_).finished = piece.segment;
  }

  std::vector<Mapping> blocks_;
  std::size_t own_ = 0;
  std::size_t lanes_ = 1;
  std::size_t piece_bytes_ = 0;
  at::Tensor arena_;
  Comm lane_;
  std::vector<NetworkReduction> network_;  // empty on a single node
  std::mutex waiting_mutex_;
  std::deque<Piece> waiting_;
  std::deque<Piece> travelling_;
  std::uint64_t retired_ = 0;
};

/// Collective. One that is let go in the middle of its work, as after a time-out, is never freed.
inline std::shared_ptr<TwoLevelReduction> make_reduction(const Call& call, std::size_t bytes) {
  const auto reduction = std::make_shared<TwoLevelReduction>(call, bytes);
  return {reduction.get(), [reduction](const TwoLevelReduction* last) {
            if (!last->idle()) keep_forever(reduction);
          }};
}

}  // namespace ddpnode::detail
