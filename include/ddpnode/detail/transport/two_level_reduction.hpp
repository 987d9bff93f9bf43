// All-reduce in host memory. Every rank keeps its numbers in an arena that its node's ranks can reach. Each segment
// is cut into lanes, and local rank k serves lane k: it combines that part of the node's arenas, reduces the result
// with lane k of the other nodes, and writes it to all arenas. So one copy per node crosses the network.
//
// After the first half of the all-reduce (the reduce-scatter), each node has the result for its share of every piece.
// For sharding, that share is divided among the node's ranks in the order of the lanes. So if every rank has a lane,
// each owns exactly the elements that it has reduced.
#pragma once

#include <atomic>
#include <cstring>
#include <ddpnode/detail/transport/network_reduction.hpp>
#include <ddpnode/detail/transport/runs.hpp>
#include <ddpnode/detail/transport/shared_memory.hpp>
#include <ddpnode/detail/transport/tensors.hpp>
#include <deque>
#include <list>
#include <mutex>
#include <vector>

namespace ddpnode::detail {

inline void warn_once_per_job(const Context& context, const std::string& text) {
  if (context.topology.is_global_master()) context.log.write(LogLevel::warning, text);
}

/// post() may be called while one other thread is in poll().
class TwoLevelReduction {
 public:
  /// Collective. Where shared memory cannot be had, it warns, and every rank acts as a node of its own.
  /// With `even_shares`, a node with more ranks reduces more, so that all ranks own as much.
  TwoLevelReduction(const MpiCall& call, std::size_t bytes, bool even_shares) {
    Context& context = call.context();
    int node_rank = context.topology.node_rank();
    std::vector<std::size_t> ranks_by_node;
    try {
      blocks_ = share_memory(call, header_bytes + bytes);
      own_ = static_cast<std::size_t>(context.node.rank());
      for (int node = 0; node < context.topology.node_count(); ++node) {
        ranks_by_node.push_back(context.topology.ranks_on(node).size());
      }
    } catch (const CollectiveError& error) {
      node_rank = context.world.rank();
      ranks_by_node.assign(static_cast<std::size_t>(context.world.size()), 1);
      call.together([&] { blocks_ = {map_memory(header_bytes + bytes)}; });
      warn_once_per_job(context,
                        concat(error.what(), ". Reducing through MPI alone, which is slower; enlarge /dev/shm"));
    }
    arena_ = torch::from_blob(
        start_of(own_), {static_cast<std::int64_t>(bytes)}, [block = blocks_[own_]](void*) {}, torch::kByte);
    lanes_ = std::ranges::min(ranks_by_node);
    lane_ = context.world.split(own_ < lanes_ ? static_cast<int>(own_) : -1, node_rank);
    const std::size_t nodes = ranks_by_node.size();
    if (!even_shares) ranks_by_node.clear();
    grid_ = plan_grid(static_cast<int>(nodes), node_rank, longest_line, ranks_by_node);
    // Large messages cost less processor time, and many keep a slow link busy while others wait for a handshake or for
    // the next poll. A node's lanes share its link, so each needs fewer and smaller ones.
    piece_bytes_ = std::clamp(nodes * largest_piece / 8, largest_piece / lanes_, largest_piece);
    window_ = lanes_ == 1 ? 16 : 8;
  }

  /// MPI sends a large message only after a handshake, which waits behind all that is queued on the link, and the link
  /// then runs dry. Small ones need none, but cost more processor time. So this times a sum, and takes small ones if
  /// the link is the limit. The results are the same bits. Collective, while the arena is still zero.
  void fit_to_link(const MpiCall& call) {
    constexpr std::int64_t bytes = 4 << 20;
    constexpr double slow_bytes_per_second = 500e6;
    if (call.topology().node_count() == 1 || arena_.numel() < bytes) return;
    const auto microseconds = [&] {
      const auto start = Clock::now();
      post(alias_of(arena_, 0, at::kFloat, {bytes / 4}), Collective::all_reduce, Combination::sum);
      finish(call);
      return static_cast<std::int64_t>(since(start).count() * 1e6);
    };
    const std::int64_t best = std::min({microseconds(), microseconds(), microseconds()});  // the first also connects
    const double rate = 1e6 * bytes / static_cast<double>(call.group().minimum({best}).front());
    if (rate >= slow_bytes_per_second) return;
    longest_message_ = 60U << 10U;  // within the eager limit of Open MPI's TCP driver
    window_ *= 2;
    spare_.clear();
    call.log().write(LogLevel::debug, concat("sums move at ", human_bytes(static_cast<std::uint64_t>(rate)),
                                             "/s, so they go in small messages"));
  }

  /// Bytes, which stay valid for as long as any tensor refers to them.
  [[nodiscard]] const at::Tensor& arena() const { return arena_; }

  /// Hands over a contiguous part of the arena, until idle(). All ranks post the same parts in the same order.
  void post(const at::Tensor& part, Collective collective, Combination how, bool compress = false) {
    const std::uint64_t segment = header(own_).posted.load(std::memory_order_relaxed) + 1;
    if (own_ < lanes_) {
      const std::scoped_lock lock(waiting_mutex_);
      for (const Elements& piece : pieces_of(part, own_)) {
        waiting_.push_back({piece, collective, how, compress, segment, false});
      }
      waiting_.back().ends_segment = true;
    }
    header(own_).posted.store(segment, std::memory_order_release);
  }

  /// What this rank owns of such a part, in order.
  [[nodiscard]] Runs share_of(const at::Tensor& part) const {
    Runs share;
    for (std::size_t lane = 0; lane < lanes_; ++lane) {
      for (const Elements& piece : pieces_of(part, lane)) {
        const Elements own = owned_by(own_, piece, lane);
        share.push_back(
            {(own.data - bytes_of(part).data()) / part.element_size(), static_cast<std::int64_t>(own.count)});
      }
    }
    return share;
  }

  /// Does what can be done without waiting. True if that was anything.
  bool poll() {
    bool moved = false;
    for (InFlight& sent : in_flight_) moved |= sent.reduction.poll();
    while (!in_flight_.empty() && !in_flight_.front().reduction.running()) {
      retire(in_flight_.front().piece);
      spare_.splice(spare_.begin(), in_flight_, in_flight_.begin());
    }
    while (in_flight_.size() < window_) {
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

  /// Polls until `done()`, under the call's time-out.
  void work_until(const MpiCall& call, const std::function<bool()>& done) {
    MpiCall::Watch watch(call);
    for (Backoff backoff(Pace::eager); !done(); watch.check()) {
      if (poll()) {
        call.context().monitor.advance();
        backoff.reset();
      } else {
        backoff.pause();
      }
    }
  }

  void finish(const MpiCall& call) {
    work_until(call, [&] { return idle(); });
  }

 private:
  /// A segment is what one post() hands over. These counts of segments are at the start of each rank's block.
  struct Header {
    alignas(cache_line) std::atomic<std::uint64_t> posted;
    alignas(cache_line) std::atomic<std::uint64_t> finished;  // by this rank's lane
  };
  static constexpr std::size_t header_bytes = 4096;
  static constexpr std::size_t largest_piece = 1U << 20U;
  static constexpr int longest_line = 16;

  struct Piece {
    Elements elements;
    Collective collective;
    Combination how;
    bool compress;
    std::uint64_t segment;
    bool ends_segment;
  };
  struct InFlight {
    Piece piece;
    NetworkReduction reduction;
  };

  [[nodiscard]] Header& header(std::size_t rank) const { return *reinterpret_cast<Header*>(blocks_[rank].get()); }
  [[nodiscard]] char* start_of(std::size_t rank) const { return blocks_[rank].get() + header_bytes; }

  /// What `lane` serves of `part`, in at least one piece.
  [[nodiscard]] std::vector<Elements> pieces_of(const at::Tensor& part, std::size_t lane) const {
    const Elements whole{bytes_of(part).data(), static_cast<std::size_t>(part.numel()), part.scalar_type()};
    const Elements served = whole.part(lane, lanes_);
    std::vector<Elements> pieces(std::max<std::size_t>(1, (served.bytes() + piece_bytes_ / 2) / piece_bytes_));
    for (std::size_t index = 0; index < pieces.size(); ++index) pieces[index] = served.part(index, pieces.size());
    return pieces;
  }

  /// What a local rank owns of a lane's piece. Lanes and ranks each divide the same length evenly, and this is where
  /// the two overlap.
  [[nodiscard]] Elements owned_by(std::size_t rank, const Elements& piece, std::size_t lane) const {
    const std::size_t ranks = blocks_.size();
    const auto within_lane = [&](std::size_t which) {
      return std::clamp(which * lanes_, lane * ranks, (lane + 1) * ranks) - lane * ranks;
    };
    return share_in(grid_, piece).span(within_lane(rank), within_lane(rank + 1), ranks);
  }

  /// The same place in a local rank's arena, and in all of them.
  [[nodiscard]] char* copy_of(const Elements& elements, std::size_t rank) const {
    return start_of(rank) + (elements.data - start_of(own_));
  }
  [[nodiscard]] std::vector<char*> copies_of(const Elements& elements) const {
    std::vector<char*> copies(blocks_.size());
    for (std::size_t rank = 0; rank < copies.size(); ++rank) copies[rank] = copy_of(elements, rank);
    return copies;
  }

  void copy_between(const Elements& elements, std::size_t from, std::size_t to) const {
    if (from != to) std::memcpy(copy_of(elements, to), copy_of(elements, from), elements.bytes());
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

  /// Brings what the node has of a piece into this rank's arena, and sends it on its way.
  void begin(const Piece& piece) {
    const Elements& elements = piece.elements;
    const std::vector<char*> copies = copies_of(elements);
    if (piece.collective == Collective::all_reduce && grid_.empty()) {  // in one pass
      if (copies.size() > 1) combine(copies, copies, elements.count, elements.type, piece.how);
      if (piece.ends_segment) header(own_).finished = piece.segment;
      return;
    }
    if (piece.collective == Collective::gather) {
      for (std::size_t rank = 0; rank < copies.size(); ++rank) copy_between(owned_by(rank, elements, own_), rank, own_);
    } else if (copies.size() > 1) {
      combine(copies, std::span(&elements.data, 1), elements.count, elements.type, piece.how);
    }
    if (grid_.empty()) return retire(piece);
    if (spare_.empty()) spare_.push_front({piece, {lane_, grid_, longest_message_}});
    in_flight_.splice(in_flight_.end(), spare_, spare_.begin());
    in_flight_.back().piece = piece;
    in_flight_.back().reduction.start(elements, piece.collective, piece.how, piece.compress, started_++);
  }

  /// Hands the result from this rank's arena to the others.
  void retire(const Piece& piece) {
    for (std::size_t rank = 0; rank < blocks_.size(); ++rank) {
      copy_between(piece.collective == Collective::scatter ? owned_by(rank, piece.elements, own_) : piece.elements,
                   own_, rank);
    }
    if (piece.ends_segment) header(own_).finished = piece.segment;
  }

  std::vector<Mapping> blocks_;
  std::size_t own_ = 0;
  std::size_t lanes_ = 1;  // as many as the smallest node has ranks, so that each has a rank on every node
  std::size_t piece_bytes_ = 0;
  at::Tensor arena_;
  Comm lane_;
  std::vector<GridLine> grid_;  // of nodes, the same for all lanes. Empty on a single node
  std::size_t window_ = 0;      // how many pieces may be in flight
  std::size_t longest_message_ = 2 * largest_piece;
  std::mutex waiting_mutex_;
  std::deque<Piece> waiting_;
  std::list<InFlight> in_flight_;
  std::list<InFlight> spare_;  // the last one used comes first, as its buffers are in the caches
  std::uint64_t started_ = 0;
};

/// Collective. One that is dropped while busy, as after a time-out, is never freed: MPI may still write to it.
inline std::shared_ptr<TwoLevelReduction> make_reduction(const MpiCall& call, std::size_t bytes,
                                                         bool even_shares = false) {
  const auto reduction = std::make_shared<TwoLevelReduction>(call, bytes, even_shares);
  return {reduction.get(), [reduction](const TwoLevelReduction* last) {
            if (!last->idle()) keep_forever(reduction);
          }};
}

}  // namespace ddpnode::detail
