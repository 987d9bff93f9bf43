// Lets any rank call a meeting of all, in a loop whose calls send no messages of their own.
//
// The ranks number those calls alike. Each one that hears of a meeting, through the heartbeats, proposes its next call.
// The meeting is in the latest of these, which no rank has passed. So nobody waits unless a meeting has been called,
// and then only for the others' heartbeats, which come whatever their programs are doing.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <mutex>
#include <utility>

namespace ddpnode::detail {

/// Thread-safe.
class Meetings {
 public:
  /// What a rank says in its heartbeats, or what all have said.
  struct Vote {
    std::int64_t lowest_round = std::numeric_limits<std::int64_t>::max();
    std::int64_t highest_round = 0;
    std::int64_t call = 0;

    void add(const Vote& other) {
      lowest_round = std::min(lowest_round, other.lowest_round);
      highest_round = std::max(highest_round, other.highest_round);
      call = std::max(call, other.call);
    }
  };

  enum class Wish : std::uint8_t { none, soon, now };

  /// Returns the call's number. A wish does nothing while a meeting lies ahead anyway.
  std::int64_t begin_call(Wish wish) {
    const std::scoped_lock lock(mutex_);
    if (++calls_ > meeting_ && wish != Wish::none && is_decided_)
      join(round_ + 1, calls_ + (wish == Wish::now ? 0 : 1));
    return calls_;
  }

  /// Whether the meeting may yet turn out to be in this call.
  [[nodiscard]] bool must_wait() const {
    const std::scoped_lock lock(mutex_);
    return !is_decided_ && calls_ >= proposal_;
  }

  /// The number of the last call so far that was a meeting, or 0. Unless must_wait(), all ranks get the same.
  [[nodiscard]] std::int64_t last_meeting() const {
    const std::scoped_lock lock(mutex_);
    return meeting_ <= calls_ ? meeting_ : earlier_meeting_;
  }

  [[nodiscard]] bool is_decided() const {
    const std::scoped_lock lock(mutex_);
    return is_decided_;
  }

  /// A rank that `has_ended` agrees to any meeting after its last call, which is none.
  [[nodiscard]] Vote own_vote(bool has_ended) const {
    const std::scoped_lock lock(mutex_);
    return has_ended ? Vote{.call = calls_ + 1} : Vote{round_, round_, proposal_};
  }

  void take(const Vote& all) {
    const std::scoped_lock lock(mutex_);
    if (all.highest_round > round_) join(all.highest_round, calls_ + 1);
    if (is_decided_ || all.lowest_round < round_) return;
    earlier_meeting_ = std::exchange(meeting_, all.call);
    is_decided_ = true;
  }

 private:
  void join(std::int64_t round, std::int64_t proposal) {
    round_ = round;
    proposal_ = proposal;
    is_decided_ = false;
  }

  mutable std::mutex mutex_;
  std::int64_t calls_ = 0;
  std::int64_t round_ = 0;
  std::int64_t proposal_ = 0;
  bool is_decided_ = true;
  std::int64_t meeting_ = 0;
  std::int64_t earlier_meeting_ = 0;
};

}  // namespace ddpnode::detail
