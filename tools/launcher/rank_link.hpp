// The control connection from each rank's keeper (keeper_link.hpp) to `ddpnode run`. Its messages and their fields:
//
//   From a keeper
//     beat state progress   a Pulse, once a second
//     log level text        a record for the log
//     advice text           a record for the case that the job fails
//     stack line            where the program is, as a list of lines
//     signalled number      the keeper itself has got a signal
//     killed time           the program has got SIGKILL, and the keeper may be next. Times are in microseconds
//     exit code time cause  the program has ended by itself, or the keeper has ended it for that cause
//     terminated            the program has ended of a SIGTERM that the keeper got too
//     ended                 after a failure: the rank's last process has ended, and its output is out
//   To a keeper
//     beat                  once a second, so that the kernel finds out whether the keeper's host answers
//     where                 asks for `stack`
//     signal number         for the program
//     confirm               `exit` or `terminated` has arrived
//     release               all is over. When the keeper of a failed rank exits, the launcher kills all that are left
#pragma once

#include <ddpnode/detail/launch/layout.hpp>
#include <ddpnode/detail/report/log_sink.hpp>

#include "channel.hpp"
#include "culprit.hpp"
#include "health.hpp"

namespace ddpnode::detail {

/// Holds KeeperPort::address().
inline constexpr const char* rank_link_variable = "DDPNODE_RUN_LINK";

/// The time that ranks have to stop when one has failed. It is torchrun's, and Slurm's usual KillWait.
inline constexpr Seconds usual_grace{30};

/// The end in `ddpnode run`. It writes the keepers' records to `log`, which must outlive it.
class RankLink {
 public:
  /// The keepers count from 0, and messages from `first_rank`.
  RankLink(RankLayout layout, bool local, const LogSink& log, std::int64_t first_rank = 0)
      : layout_(std::move(layout)), first_rank_(first_rank), port_(local), log_(log) {}

  [[nodiscard]] const std::string& address() const { return port_.address(); }

  /// Sleeps until there is news, a signal comes or the time has passed.
  void wait(int milliseconds) {
    port_.receive(milliseconds, std::bind_front(&RankLink::handle, this));
    if (reaches_all()) port_.stop_listening();
    if (since(beaten_) >= keeper_beat) beat();
    const auto now = Clock::now();
    health_.pass(now - std::exchange(looked_, now));
    // Thousands of heartbeats a second are taken in batches.
    std::this_thread::sleep_for(std::chrono::milliseconds(std::min<std::size_t>(connected_.size() / 50, 100)));
  }

  [[nodiscard]] bool reaches_all() const { return std::ssize(connected_) >= count_ranks(layout_); }

  /// "2 of 4 ranks, on node1", while some have not connected.
  [[nodiscard]] std::optional<std::string> absentees() const { return describe_missing(layout_, connected_); }

  [[nodiscard]] const RankLayout& layout() const { return layout_; }
  [[nodiscard]] const std::set<std::int64_t>& connected() const { return connected_; }
  [[nodiscard]] JobHealth& health() { return health_; }
  [[nodiscard]] const JobHealth& health() const { return health_; }
  [[nodiscard]] const std::string& name_of(std::int64_t rank) const { return ranks_.at(rank).name; }
  [[nodiscard]] const std::set<std::int64_t>& successes() const { return successes_; }
  [[nodiscard]] bool all_succeeded() const { return std::ssize(successes_) >= count_ranks(layout_); }
  [[nodiscard]] bool has_terminated_rank() const { return has_terminated_rank_; }

  /// Whether every keeper has got this signal itself, as from the scheduler.
  [[nodiscard]] bool all_got(int signal) const {
    return reaches_all() && std::ranges::all_of(ranks_, [&](const auto& one) {
             return successes_.contains(one.first) || one.second.signals.contains(signal);
           });
  }

  /// Of those that have connected, the ranks that still have a process or output.
  [[nodiscard]] Words running() const {
    Words names;
    for (const auto& [number, rank] : ranks_) {
      if (!rank.has_ended) names.push_back(rank.name);
    }
    return names;
  }

  /// All so far, the most likely cause first.
  [[nodiscard]] std::vector<RankFailure> failures() const {
    std::vector<RankFailure> failures;
    for (const auto& [number, rank] : ranks_) {
      if (rank.failure) failures.push_back(*rank.failure);
    }
    sort_by_blame(failures);
    return failures;
  }

  /// The first that a keeper gave, or "".
  [[nodiscard]] const std::string& advice() const { return advice_; }

  /// A keeper that connects later still gets SIGTERM and the release.
  void signal(int number) { send_to_all({"signal", {{"number", number}}}, number == SIGTERM); }
  void release() { send_to_all({"release"}, true); }
  void kill(std::int64_t rank) { send_to(rank, {"signal", {{"number", SIGKILL}}}); }

  /// From now on, the rank counts as ended, and what its keeper may still say counts for nothing.
  void give_up(std::int64_t rank) {
    health_.forget(rank);
    ranks_.at(rank).has_ended = ranks_.at(rank).is_given_up = true;
  }

  /// Has the keeper find out where its rank is, once for each hang. With `shows`, that is logged as soon as it is
  /// known.
  void ask_where(std::int64_t number, bool shows) {
    Rank& rank = ranks_.at(number);
    if (!std::exchange(rank.is_asked, true)) send_to(number, {"where"});
    rank.holds_stack = !shows;
    show_stack(rank);
  }
  void forget_stacks() {
    for (auto& [number, rank] : ranks_) {
      rank.is_asked = rank.holds_stack = false;
      rank.stack.clear();
    }
  }

 private:
  struct Rank {
    std::string name{};  ///< "rank 3 on node1"
    std::optional<RankFailure> failure{};
    std::set<int> signals{};
    Words stack{};
    bool has_reported = false;
    bool has_ended = false;
    bool is_given_up = false;
    bool is_asked = false;
    bool holds_stack = false;
  };

  void send_to_all(const LaunchMessage& message, bool also_later) {
    if (also_later) for_latecomers_.push_back(message);
    port_.for_each_keeper([&](std::int64_t, Channel& channel) { channel.send(message); });
  }
  void send_to(std::int64_t rank, const LaunchMessage& message) {
    port_.for_each_keeper([&](std::int64_t one, Channel& channel) {
      if (one == rank) channel.send(message);
    });
  }

  void beat() {
    beaten_ = Clock::now();
    port_.for_each_keeper([&](std::int64_t rank, Channel& channel) {
      health_.set_unreachable(rank, is_unacknowledged(channel.descriptor()));
      channel.send({"beat"});
    });
  }

  void show_stack(Rank& rank) const {
    if (rank.holds_stack) return;
    for (const std::string& line : std::exchange(rank.stack, {}))
      log_.write(LogLevel::warning, concat(rank.name, ": ", line));
  }

  void handle(KeeperPort::Caller& caller, const LaunchMessage& message) {
    Rank& rank = ranks_[*caller.rank];
    if (rank.is_given_up) return;
    if (message.kind == "hello") {
      rank.name = concat("rank ", first_rank_ + *caller.rank, " on ", message.text("host"));
      connected_.insert(*caller.rank);
      health_.hear(*caller.rank, {});
      for (const LaunchMessage& missed : for_latecomers_) caller.channel.send(missed);
    } else if (message.kind == "beat") {
      const auto state = static_cast<RankState>(std::clamp(message.number<int>("state"), 0, 4));
      if (!rank.has_ended) health_.hear(*caller.rank, {state, message.number<std::uint64_t>("progress")});
    } else if (message.kind == "log") {
      log_.write(static_cast<LogLevel>(std::clamp(message.number<int>("level"), 0, 3)),
                 concat(rank.name, ": ", message.text("text")));
    } else if (message.kind == "advice") {
      if (advice_.empty()) advice_ = concat(rank.name, ": ", message.text("text"));
    } else if (message.kind == "stack") {
      rank.stack = message.list("line");
      show_stack(rank);
    } else if (message.kind == "signalled") {
      rank.signals.insert(message.number<int>("number"));
    } else {
      note_end(rank, caller, message);
    }
  }

  void note_end(Rank& rank, KeeperPort::Caller& caller, const LaunchMessage& message) {
    const RankFailure failure{rank.name, message.number<int>("code"), message.number("time"), true,
                              message.text("cause")};
    if (message.kind == "killed") {
      if (!rank.failure) rank.failure = RankFailure{rank.name, killed_code, failure.time, false};
    } else if (message.kind == "exit" || message.kind == "terminated") {
      caller.channel.send({"confirm"});
      rank.failure = failure.exit_code > 0 ? std::optional(failure) : std::nullopt;
      rank.has_reported = true;
      rank.has_ended = message.kind == "exit" && failure.exit_code == 0;
      if (rank.has_ended) successes_.insert(*caller.rank);
      if (message.kind == "terminated") has_terminated_rank_ = true;
    } else if (message.kind == "ended" || message.kind == "closed") {
      rank.has_ended = true;
      if (!rank.has_reported && !rank.failure)
        rank.failure = RankFailure{rank.name, killed_code, microseconds_since_epoch(), false};
    }
    // A keeper that has gone without a word stays silent, unless the launcher ends the job for it.
    if (rank.has_ended) rank.has_reported ? health_.forget(*caller.rank) : health_.note_closed(*caller.rank);
  }

  RankLayout layout_;
  std::int64_t first_rank_;
  KeeperPort port_;
  const LogSink& log_;
  std::map<std::int64_t, Rank> ranks_;
  std::set<std::int64_t> connected_;
  std::set<std::int64_t> successes_;
  std::vector<LaunchMessage> for_latecomers_;
  bool has_terminated_rank_ = false;
  std::string advice_;
  JobHealth health_;
  Clock::time_point looked_ = Clock::now();
  Clock::time_point beaten_ = looked_;
};

}  // namespace ddpnode::detail
