// Heartbeats for a job without MPI. As under MPI, each rank gives rank 0 a Beat and gets a Digest back. Here they are
// bytes, which a thread of the owner's carries through a key-value store.
#pragma once

#include <atomic>
#include <ddpnode/detail/base/wire.hpp>
#include <ddpnode/detail/group/heartbeat_state.hpp>
#include <ddpnode/detail/group/meetings.hpp>
#include <mutex>
#include <optional>
#include <vector>

namespace ddpnode::detail {

/// Thread-safe.
class Heartbeats : public HeartbeatState {
 public:
  Heartbeats(int rank, int size) : HeartbeatState(rank, size), peers_(rank == 0 ? static_cast<std::size_t>(size) : 0) {}

  std::atomic<bool> has_rank_0_ended{false};
  Meetings meetings;

  /// How long the carrier should sleep. Ranks may be waiting for the outcome of a vote.
  [[nodiscard]] Seconds pause() const { return meetings.is_decided() ? interval() : interval() / 10; }

  /// Says why the ranks can no longer work together. The first reason stays, and spreads to all ranks.
  void break_off(std::string_view reason) {
    const std::scoped_lock lock(mutex_);
    note_breakage(reason);
  }

  [[nodiscard]] std::optional<std::string> breakage() const {
    const std::scoped_lock lock(mutex_);
    return breakage_.empty() ? std::nullopt : std::optional(breakage_);
  }

  /// This rank's next message. After the `last`, it will send no other.
  std::string beat(bool last) {
    const std::scoped_lock lock(mutex_);
    is_ending_ = last;
    return message_of(++sent_, BeatMessage{own_beat(last), meetings.own_vote(last)});
  }

  /// On rank 0: the answer to all ranks' latest messages, and whether each of those is its sender's last.
  std::pair<std::string, bool> answer(const std::vector<std::string_view>& beats) {
    const std::scoped_lock lock(mutex_);
    std::vector<RankStatus> ranks;
    Meetings::Vote votes;
    for (int rank = 0; Sender& peer : peers_) {
      const auto [beat, vote] = read<BeatMessage>(beats.at(static_cast<std::size_t>(rank)), peer);
      votes.add(vote);
      ranks.push_back({rank++, beat, since(peer.changed)});
    }
    const bool all_last = std::ranges::all_of(ranks, [](const RankStatus& one) { return one.beat.last; });
    return {message_of(sent_, DigestMessage{summarise(ranks), votes, is_ending_}), all_last};
  }

  void take(std::string_view bytes) {
    const std::scoped_lock lock(mutex_);
    const auto answer = read<DigestMessage>(bytes, answers_);
    take_digest(answer.digest, answers_.changed);
    meetings.take(answer.votes);
    if (answer.is_ending) has_rank_0_ended = true;
  }

 private:
  struct BeatMessage {
    Beat beat;
    Meetings::Vote vote;
  };
  struct DigestMessage {
    Digest digest;
    Meetings::Vote votes;
    bool is_ending;
  };

  /// A message stays where it is until the next takes its place, so each has a number. An older one that a stranger
  /// has put back is no sign of life.
  struct Sender {
    std::uint64_t number = 0;
    Clock::time_point changed = Clock::now();
  };

  template <class Content>
  [[nodiscard]] std::string message_of(std::uint64_t number, const Content& content) const {
    return to_wire(number, content, breakage_);
  }

  template <class Content>
  Content read(std::string_view bytes, Sender& sender) {
    WireReader wire(bytes);
    if (const auto number = wire.get<std::uint64_t>(); number > sender.number) sender = {number};
    const auto content = wire.get<Content>();
    note_breakage(wire.text());
    return content;
  }

  void note_breakage(std::string_view reason) {
    if (breakage_.empty()) breakage_ = reason;
  }

  mutable std::mutex mutex_;
  bool is_ending_ = false;
  std::uint64_t sent_ = 0;
  std::vector<Sender> peers_;  // on rank 0
  Sender answers_;
  std::string breakage_;
};

}  // namespace ddpnode::detail
