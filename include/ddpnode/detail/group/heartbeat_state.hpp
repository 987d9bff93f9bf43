// What a rank says in its heartbeats, and what it has last heard, whatever carries them.
#pragma once

#include <atomic>
#include <ddpnode/detail/group/diagnosis.hpp>
#include <mutex>
#include <utility>

namespace ddpnode::detail {

/// Thread-safe.
class HeartbeatState {
 public:
  HeartbeatState(int rank, int size) : rank_(rank), interval_(beat_interval(size)) {}

  [[nodiscard]] Seconds interval() const { return interval_; }

  /// Says which call this rank is in, or with "" that it is in the user's code. Returns the one before.
  std::string set_call(std::string name) {
    const std::scoped_lock lock(mutex_);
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

  /// The latest view of the job. When rank 0 does not answer, it is the quietest.
  [[nodiscard]] Digest digest() const {
    const std::scoped_lock lock(mutex_);
    Digest view = digest_;
    if (rank_ != 0 && since(answered_) > usual_silence(interval_)) view.quietest = {0, {}, since(answered_)};
    return view;
  }

 protected:
  Beat own_beat(bool last) const {
    const std::scoped_lock lock(mutex_);
    Beat beat{.calls = calls_,
              .progress = progress_.load(std::memory_order_relaxed),
              .background = background_.load(std::memory_order_relaxed),
              .cancelled = cancelled_,
              .last = last};
    beat.set_call(call_.empty() && pending_ > 0 ? "the sums that its GPU has queued" : call_);
    return beat;
  }

  void take_digest(const Digest& digest, Clock::time_point answered) {
    const std::scoped_lock lock(mutex_);
    digest_ = digest;
    answered_ = answered;
  }

 private:
  int rank_;
  Seconds interval_;
  std::atomic<std::uint64_t> progress_{0};
  std::atomic<std::uint64_t> background_{0};
  std::atomic<std::int64_t> cancelled_{0};
  std::atomic<int> pending_{0};

  mutable std::mutex mutex_;
  std::string call_;
  std::uint64_t calls_ = 0;
  Digest digest_;
  Clock::time_point answered_ = Clock::now();
};

}  // namespace ddpnode::detail
