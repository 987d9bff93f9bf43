// Heartbeats. Each rank sends rank 0 a Beat and gets a Digest back, with at most one message under way, so
// traffic is linear in the number of ranks and nothing piles up at a frozen one.
#pragma once

#include <atomic>
#include <ddpnode/detail/base/system.hpp>
#include <ddpnode/detail/group/diagnosis.hpp>
#include <ddpnode/detail/mpi/comm.hpp>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

namespace ddpnode::detail {

/// Thread-safe. Only pump() and try_close() call MPI: the heartbeat thread pumps, and so does any call that waits.
class Monitor {
 public:
  explicit Monitor(Comm comm)
      : comm_(std::move(comm)),
        interval_(beat_interval(comm_.size())),
        peers_(comm_.rank() == 0 ? static_cast<std::size_t>(comm_.size()) : 0) {}

  [[nodiscard]] Seconds interval() const { return interval_; }

  /// Says which call this rank is in, or with "" that it is in the user's code. Returns the one before.
  std::string set_call(std::string name) {
    const std::scoped_lock lock(call_mutex_);
    if (call_.empty()) ++calls_;
    return std::exchange(call_, std::move(name));
  }

  /// Counts work that a call has left under way, and that waits for other ranks. While there is any, the user's code
  /// may be blocked behind it, so the rank is reported as inside a call.
  void count_pending(int change) { pending_ += change; }

  /// Tells waiting ranks that this one got work done.
  void advance(bool in_background = false) {
    (in_background ? background_ : progress_).fetch_add(1, std::memory_order_relaxed);
  }

  /// The number goes to all ranks with the next beats.
  void announce_cancelled(std::int64_t call) { cancelled_ = call; }
  void announce_abort() { aborting_ = true; }
  void announce_drained() { drained_ = true; }

  /// Sends and answers what is due. Cheap enough for any polling loop.
  void pump() {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock || since(last_pump_) < interval_ / 8) return;
    exchange();
  }

  /// The latest view of the job. When rank 0 does not answer, it is the quietest.
  Digest digest() {
    const std::scoped_lock lock(mutex_);
    Digest view = digest_;
    if (comm_.rank() != 0 && since(last_answer_) > usual_silence(interval_))
      view.quietest = {0, {}, since(last_answer_)};
    return view;
  }

  /// Poll this on every rank at the job's end. True once no message of this rank is under way.
  bool try_close() {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
    exchange();
    if (comm_.rank() != 0) return beat_.last && is_complete(send_);
    return std::all_of(peers_.begin() + 1, peers_.end(),
                       [](Peer& peer) { return peer.beat.last && is_complete(peer.send); });
  }

 private:
  struct Peer {
    Beat beat{};
    Clock::time_point heard = Clock::now();
    Digest answer{};
    MPI_Request send = MPI_REQUEST_NULL;
    bool awaits_answer = false;
  };

  Beat own_beat() {
    const std::scoped_lock lock(call_mutex_);
    Beat beat{.calls = calls_,
              .progress = progress_.load(std::memory_order_relaxed),
              .background = background_.load(std::memory_order_relaxed),
              .cancelled = cancelled_,
              .last = closing_,
              .aborting = aborting_,
              .drained = drained_};
    beat.set_call(call_.empty() && pending_ > 0 ? "the sums that its GPU has queued" : call_);
    return beat;
  }

  void exchange() {
    last_pump_ = Clock::now();
    if (comm_.rank() == 0) {
      collect_beats();
      answer_beats();
    } else {
      send_beat();
    }
  }

  void send_beat() {
    if (!is_complete(send_) || beat_.last) return;
    if (receive_ != MPI_REQUEST_NULL) {
      if (!is_complete(receive_)) return;
      digest_ = incoming_;
      last_answer_ = Clock::now();
    }
    if (!closing_ && since(last_beat_) < interval_) return;
    last_beat_ = Clock::now();
    beat_ = own_beat();
    if (!beat_.last) {
      check_mpi(MPI_Irecv(&incoming_, sizeof incoming_, MPI_BYTE, 0, 0, comm_.get(), &receive_), "MPI_Irecv");
    }
    check_mpi(MPI_Isend(&beat_, sizeof beat_, MPI_BYTE, 0, 0, comm_.get(), &send_), "MPI_Isend");
  }

  void collect_beats() {
    // A probe that finds nothing may be the one that fetches messages from the network, so it takes two.
    for (int misses = 0; misses < 2;) {
      int found = 0;
      MPI_Status status;
      check_mpi(MPI_Iprobe(MPI_ANY_SOURCE, 0, comm_.get(), &found, &status), "MPI_Iprobe");
      misses = found != 0 ? 0 : misses + 1;
      if (found == 0) continue;
      Peer& peer = peers_[static_cast<std::size_t>(status.MPI_SOURCE)];
      check_mpi(MPI_Recv(&peer.beat, sizeof peer.beat, MPI_BYTE, status.MPI_SOURCE, 0, comm_.get(), &status),
                "MPI_Recv");
      peer.heard = Clock::now();
      peer.awaits_answer = !peer.beat.last;
    }
    peers_.front().beat = own_beat();
    peers_.front().heard = Clock::now();
  }

  void answer_beats() {
    std::vector<RankStatus> ranks;
    ranks.reserve(peers_.size());
    for (const Peer& peer : peers_) {
      ranks.push_back({static_cast<int>(ranks.size()), peer.beat, peer.beat.last ? Seconds(0) : since(peer.heard)});
    }
    digest_ = summarise(ranks);
    for (int rank = 1; rank < comm_.size(); ++rank) {
      Peer& peer = peers_[static_cast<std::size_t>(rank)];
      if (!peer.awaits_answer || !is_complete(peer.send)) continue;
      peer.awaits_answer = false;
      peer.answer = digest_;
      check_mpi(MPI_Isend(&peer.answer, sizeof peer.answer, MPI_BYTE, rank, 0, comm_.get(), &peer.send), "MPI_Isend");
    }
  }

  Comm comm_;
  Seconds interval_;
  std::atomic<std::uint64_t> progress_{0};
  std::atomic<std::uint64_t> background_{0};
  std::atomic<std::int64_t> cancelled_{0};
  std::atomic<int> pending_{0};
  std::atomic<bool> aborting_{false};
  std::atomic<bool> drained_{false};

  std::mutex call_mutex_;
  std::string call_;
  std::uint64_t calls_ = 0;

  std::mutex mutex_;
  std::vector<Peer> peers_;  // on rank 0
  Beat beat_;
  Digest incoming_;
  Digest digest_;
  MPI_Request send_ = MPI_REQUEST_NULL;
  MPI_Request receive_ = MPI_REQUEST_NULL;
  Clock::time_point last_pump_;
  Clock::time_point last_beat_;
  Clock::time_point last_answer_ = Clock::now();
  bool closing_ = false;
};

}  // namespace ddpnode::detail
