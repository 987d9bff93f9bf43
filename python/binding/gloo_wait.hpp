// The state behind ddpnode.job(), and how one of its collective calls waits for other ranks.
#pragma once

#include <ddpnode/detail/group/heartbeats.hpp>
#include <ddpnode/detail/group/peer_watch.hpp>

#include "gloo_connections.hpp"

namespace ddpnode::detail {

struct JobContext {
  Topology topology;
  std::string id;
  std::shared_ptr<Heartbeats> heartbeats;
  GlooConnections connections;  ///< unused in a job of one rank
  int background_calls = 0;     ///< so far
  Seconds stall_timeout = stall_timeout_or_default(std::nullopt);
  std::optional<std::size_t> shard_files{};  ///< on this node, if the job has staged a shard. Of the newest one
};

/// The waits of one call, as MpiWait has them for MPI. For the thread that runs the call. Whatever it throws breaks the
/// job.
struct GlooWait {
  JobContext& job;
  std::string name;
  Seconds timeout;
  const Interruption& interruption;
  int background = 0;  ///< numbers the calls in the background from 1, which keeps their messages apart

  /// The checks of one wait.
  class Watch {
   public:
    explicit Watch(const GlooWait& wait)
        : wait_(wait),
          peers_({.call = wait.name,
                  .timeout = wait.timeout,
                  .beat_interval = wait.interval(),
                  .in_background = wait.background > 0}) {}

    void check() {
      if (since(checked_) < Seconds(0.01)) return;
      checked_ = Clock::now();
      wait_.require_unbroken();
      const Digest digest = wait_.job.heartbeats->digest();
      if (wait_.interruption.signals > 1 ||
          (wait_.interruption.stop.stop_requested() && waits_for_absent_rank(digest))) {
        wait_.give_up(concat(wait_.own_name(), " was interrupted in ", wait_.name));
      }
      const auto diagnosis = peers_.check(digest, wait_.job.topology);
      if (!diagnosis) return;
      if (diagnosis->fatal) wait_.give_up(diagnosis->text);
      Records::log().write(LogLevel::warning, diagnosis->text);
    }

   private:
    /// After Ctrl-C, ranks that are in the call end it together, and the job can go on. In the background all ranks
    /// are. A rank that is silent, or in the user's code, may take hours to join it.
    [[nodiscard]] bool waits_for_absent_rank(const Digest& digest) const {
      const Seconds usual = usual_silence(wait_.interval());
      return wait_.background == 0 && since(start_) > usual &&
             (digest.outside_count > 0 || digest.quietest.silent_for > usual);
    }

    const GlooWait& wait_;
    PeerWatch peers_;
    Clock::time_point start_ = Clock::now();
    Clock::time_point checked_ = start_;
  };

  /// Whether `message` has ended, after waiting up to `timeout`. Throws if it has failed.
  bool has_ended(Message& message, Seconds timeout = Seconds(0)) const {
    if (!message.end.wait_for(timeout)) {
      check_connection(message);
      return false;
    }
    message.end.wait();
    if (message.failure) lose(message.peer, *message.failure);
    return true;
  }

  void wait_for(const std::vector<std::shared_ptr<Message>>& messages) const {
    Watch watch(*this);
    for (const auto& awaited : messages) {
      while (!has_ended(*awaited, Seconds(0.02))) {
        for (const auto& other : messages) has_ended(*other);  // a dead rank is named while a busy one is awaited
        watch.check();
      }
    }
  }

  void require_unbroken() const {
    if (const auto reason = job.heartbeats->breakage()) fail(*reason);
  }

  [[nodiscard]] Seconds interval() const { return job.heartbeats->interval(); }
  [[nodiscard]] std::string own_name() const { return job.topology.name_of(job.topology.rank()); }

  /// Finds a message that will never end. A closed connection counts only at the next check, since the message may have
  /// come whole, with its thread about to say so.
  void check_connection(Message& message) const {
    const Seconds usual = usual_silence(interval());
    if (since(message.checked) < usual) return;
    if (message.hang_up) lose(message.peer, *message.hang_up);
    if (job.heartbeats->digest().quietest.silent_for > usual)
      message.hang_up = job.connections.failure_with(message.peer);
    message.checked = Clock::now();
  }

  /// A rank also hangs up when it has lost another. Then its reason is on the way, unless rank 0 is gone.
  [[noreturn]] void lose(int peer, const std::string& cause) const {
    Records::log().write(LogLevel::debug, concat("Gloo failed with ", job.topology.name_of(peer), ": ", cause));
    for (const auto start = Clock::now(); since(start) < usual_silence(interval());) {
      std::this_thread::sleep_for(Seconds(0.02));
      require_unbroken();
    }
    const int lost = job.heartbeats->has_rank_0_ended ? 0 : peer;
    give_up(concat(own_name(), " has lost ", job.topology.name_of(lost), " in ", name,
                   ": it has ended, died or is cut off"));
  }

  /// Breaks the job before it throws. A caller may catch the error and try to agree on it, with ranks that still wait
  /// for this one's messages.
  [[noreturn]] void give_up(const std::string& reason) const {
    job.heartbeats->break_off(reason);
    fail(reason);
  }
};

}  // namespace ddpnode::detail
