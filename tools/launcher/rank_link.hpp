// The control connection from each rank's keeper (keeper_link.hpp) to `ddpnode run`. Its messages and their fields:
//
//   From a keeper
//     log level text     a record for the log
//     advice text        a record for the case that the job fails
//     killed time        the program has got SIGKILL, and the keeper may be next. Times are in microseconds
//     exit code time     the program has ended by itself
//     terminated         the program has ended of a SIGTERM that the keeper got too
//     ended              after a failure: the rank's last process has ended, and its output is out
//   To a keeper
//     signal number      for the program
//     confirm            `exit` or `terminated` has arrived
//     release            the keeper of a failed rank may exit, which makes the launcher kill all ranks that are left
#pragma once

#include <ddpnode/detail/launch/layout.hpp>
#include <ddpnode/detail/report/log_sink.hpp>

#include "channel.hpp"
#include "culprit.hpp"

namespace ddpnode::detail {

/// Holds KeeperPort::address().
inline constexpr const char* rank_link_variable = "DDPNODE_RUN_LINK";

/// The time that ranks have to stop when one has failed. It is torchrun's, and Slurm's usual KillWait.
inline constexpr Seconds usual_grace{30};

/// The end in `ddpnode run`. It writes the keepers' records to `log`, which must outlive it.
class RankLink {
 public:
  RankLink(RankLayout layout, bool local, const LogSink& log) : layout_(std::move(layout)), port_(local), log_(log) {}

  [[nodiscard]] const std::string& address() const { return port_.address(); }

  /// Sleeps until there is news, a signal comes or the time has passed.
  void wait(int milliseconds) {
    port_.receive(milliseconds, std::bind_front(&RankLink::handle, this));
    if (reaches_all()) port_.stop_listening();
  }

  [[nodiscard]] bool reaches_all() const { return std::ssize(connected_) >= count_ranks(layout_); }

  /// "2 of 4 ranks, on node1", while some have not connected.
  [[nodiscard]] std::optional<std::string> absentees() const { return describe_missing(layout_, connected_); }

  [[nodiscard]] const RankLayout& layout() const { return layout_; }
  [[nodiscard]] const std::set<std::int64_t>& successes() const { return successes_; }
  [[nodiscard]] bool all_succeeded() const { return std::ssize(successes_) >= count_ranks(layout_); }
  [[nodiscard]] bool has_terminated_rank() const { return has_terminated_rank_; }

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

 private:
  struct RankState {
    std::string name{};  ///< "rank 3 on node1"
    std::optional<RankFailure> failure{};
    bool has_reported = false;
    bool has_ended = false;
  };

  void send_to_all(const LaunchMessage& message, bool also_later) {
    if (also_later) for_latecomers_.push_back(message);
    port_.send_to_all(message);
  }

  void handle(KeeperPort::Caller& caller, const LaunchMessage& message) {
    RankState& rank = ranks_[*caller.rank];
    if (message.kind == "hello") {
      rank.name = concat("rank ", *caller.rank, " on ", message.text("host"));
      connected_.insert(*caller.rank);
      for (const LaunchMessage& missed : for_latecomers_) caller.channel.send(missed);
    } else if (message.kind == "log") {
      log_.write(static_cast<LogLevel>(std::clamp(message.number<int>("level"), 0, 3)),
                 concat(rank.name, ": ", message.text("text")));
    } else if (message.kind == "advice") {
      if (advice_.empty()) advice_ = concat(rank.name, ": ", message.text("text"));
    } else if (message.kind == "killed") {
      if (!rank.failure) rank.failure = RankFailure{rank.name, killed_code, message.number("time"), false};
    } else if (message.kind == "exit" || message.kind == "terminated") {
      caller.channel.send({"confirm"});
      const int code = message.number<int>("code");
      rank.failure = code > 0 ? std::optional(RankFailure{rank.name, code, message.number("time")}) : std::nullopt;
      rank.has_reported = true;
      rank.has_ended = message.kind == "exit" && code == 0;
      if (rank.has_ended) successes_.insert(*caller.rank);
      if (message.kind == "terminated") has_terminated_rank_ = true;
    } else if (message.kind == "ended" || message.kind == "closed") {
      rank.has_ended = true;
      if (rank.has_reported || rank.failure) return;
      rank.failure = RankFailure{rank.name, killed_code, microseconds_since_epoch(), false};
    }
  }

  RankLayout layout_;
  KeeperPort port_;
  const LogSink& log_;
  std::map<std::int64_t, RankState> ranks_;
  std::set<std::int64_t> connected_;
  std::set<std::int64_t> successes_;
  std::vector<LaunchMessage> for_latecomers_;
  bool has_terminated_rank_ = false;
  std::string advice_;
};

}  // namespace ddpnode::detail
