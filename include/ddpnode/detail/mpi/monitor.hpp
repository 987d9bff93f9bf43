// Heartbeats. Each rank sends rank 0 a Beat and gets a Digest back, with at most one message under way, so
// traffic is linear in the number of ranks and nothing piles up at a frozen one.
#pragma once

#include <ddpnode/detail/group/heartbeat_state.hpp>
#include <ddpnode/detail/mpi/comm.hpp>
#include <mutex>
#include <utility>
#include <vector>

namespace ddpnode::detail {

/// Thread-safe. Only pump() and try_close() call MPI: the heartbeat thread pumps, and so does any call that waits.
class Monitor : public HeartbeatState {
 public:
  explicit Monitor(Comm comm)
      : HeartbeatState(comm.rank(), comm.size()),
        comm_(std::move(comm)),
        peers_(comm_.rank() == 0 ? static_cast<std::size_t>(comm_.size()) : 0) {}

  /// Sends and answers what is due. Cheap enough for any polling loop.
  void pump() {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock || since(last_pump_) < interval() / 8) return;
    exchange();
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
      take_digest(incoming_, Clock::now());
    }
    if (!closing_ && since(last_beat_) < interval()) return;
    last_beat_ = Clock::now();
    beat_ = own_beat(closing_);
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
    peers_.front().beat = own_beat(closing_);
    peers_.front().heard = Clock::now();
  }

  void answer_beats() {
    std::vector<RankStatus> ranks;
    ranks.reserve(peers_.size());
    for (const Peer& peer : peers_) {
      ranks.push_back({static_cast<int>(ranks.size()), peer.beat, peer.beat.last ? Seconds(0) : since(peer.heard)});
    }
    const Digest digest = summarise(ranks);
    take_digest(digest, Clock::now());
    for (int rank = 1; rank < comm_.size(); ++rank) {
      Peer& peer = peers_[static_cast<std::size_t>(rank)];
      if (!peer.awaits_answer || !is_complete(peer.send)) continue;
      peer.awaits_answer = false;
      peer.answer = digest;
      check_mpi(MPI_Isend(&peer.answer, sizeof peer.answer, MPI_BYTE, rank, 0, comm_.get(), &peer.send), "MPI_Isend");
    }
  }

  Comm comm_;
  std::mutex mutex_;
  std::vector<Peer> peers_;  // on rank 0
  Beat beat_;
  Digest incoming_;
  MPI_Request send_ = MPI_REQUEST_NULL;
  MPI_Request receive_ = MPI_REQUEST_NULL;
  Clock::time_point last_pump_;
  Clock::time_point last_beat_;
  bool closing_ = false;
};

}  // namespace ddpnode::detail
