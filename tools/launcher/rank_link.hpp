// A TCP connection from each rank's keeper (keeper_link.hpp) to `ddpnode run`. A keeper gets a byte for each signal
// that its program is to have, and sends lines:
//
//   SECRET RANK HOST                        first
//   info|warning|error TEXT                 a record for the log
//   advice TEXT                             a record for the case that the job fails
//   killed MICROSECONDS                     the program has got SIGKILL, and the keeper may be next
//   EXIT_CODE MICROSECONDS, or dismissed    the program has ended by itself, or of a SIGTERM that the keeper got too
//   ended                                   after a failure: the rank's last process has ended, and its output is out
#pragma once

#include <ddpnode/detail/launch/layout.hpp>
#include <ddpnode/log.hpp>
#include <map>
#include <set>

#include "culprit.hpp"
#include "sockets.hpp"

namespace ddpnode::detail {

/// Holds Listener::address().
inline constexpr const char* rank_link_variable = "DDPNODE_RUN_LINK";

/// In the place of a signal: the program's end has been heard of.
inline constexpr char heard_byte = 0;
/// The same: the keeper of a failed rank may exit. That makes the launcher kill all ranks that are left.
inline constexpr char release_byte = 127;

/// The time that ranks have to stop when one has failed. It is torchrun's, and Slurm's usual KillWait.
inline constexpr Seconds usual_grace{30};

inline constexpr std::size_t longest_link_line = 1U << 14U;

class RankLink {
 public:
  /// With `local`, it listens on the loopback interface only.
  RankLink(RankLayout layout, bool local) : layout_(std::move(layout)), listener_(local) {}

  [[nodiscard]] std::string address() const { return listener_.address(); }

  /// Sleeps until there is news, a signal comes or the time has passed.
  void wait(int milliseconds) {
    std::vector<pollfd> watched{{listener_.descriptor(), POLLIN, 0}};
    for (const Peer& peer : peers_) watched.push_back({peer.socket.descriptor(), POLLIN, 0});
    if (::poll(watched.data(), watched.size(), milliseconds) <= 0) return;
    for (std::size_t i = 1; i < watched.size(); ++i) {
      if (watched[i].revents != 0) hear(peers_[i - 1]);
    }
    if (watched[0].revents != 0) admit();
    std::erase_if(peers_, [](const Peer& peer) { return !peer.socket; });
    if (reaches_all()) listener_.close();
  }

  [[nodiscard]] bool reaches_all() const { return std::ssize(heard_) >= count_ranks(layout_); }

  /// "2 of 4 ranks, on node1", while some have not called in.
  [[nodiscard]] std::optional<std::string> absentees() const { return describe_missing(layout_, heard_); }

  [[nodiscard]] const RankLayout& layout() const { return layout_; }
  [[nodiscard]] const std::set<std::int64_t>& successes() const { return successes_; }
  [[nodiscard]] bool all_succeeded() const { return std::ssize(successes_) >= count_ranks(layout_); }
  [[nodiscard]] bool has_dismissal() const { return has_dismissal_; }

  /// Of those that have called in, the ranks that still have a process or output.
  [[nodiscard]] Words running() const {
    Words ranks;
    for (const Peer& peer : peers_) {
      if (!peer.rank.empty() && !peer.has_ended) ranks.push_back(peer.rank);
    }
    return ranks;
  }

  /// All so far, the most likely cause first.
  [[nodiscard]] std::vector<RankFailure> failures() const {
    std::vector<RankFailure> failures;
    failures.reserve(failures_.size());
    for (const auto& [rank, failure] : failures_) failures.push_back(failure);
    sort_by_blame(failures);
    return failures;
  }

  /// What the keepers have had to say since the last call.
  std::vector<std::pair<LogLevel, std::string>> take_records() { return std::exchange(records_, {}); }

  /// The first that a keeper gave, or "".
  [[nodiscard]] const std::string& advice() const { return advice_; }

  /// A keeper that calls in later still gets SIGTERM and the release.
  void signal(int number) {
    if (number == SIGTERM || number == release_byte) standing_ += static_cast<char>(number);
    for (const Peer& peer : peers_) {
      if (!peer.rank.empty()) send_bytes(peer.socket, std::string(1, static_cast<char>(number)));
    }
  }

 private:
  struct Peer {
    File socket;
    std::string rank{};  ///< empty until it has shown the secret
    std::string unread{};
    std::int64_t number = -1;
    bool has_reported = false;
    bool has_ended = false;
  };

  void admit() {
    for (File& socket : listener_.accept_all()) {
      peers_.push_back({std::move(socket)});
      hear(peers_.back());
    }
  }

  void hear(Peer& peer) {
    const auto bytes = receive_bytes(peer.socket);
    peer.unread += bytes.value_or("");
    bool good = bytes.has_value();
    for (auto end = peer.unread.find('\n'); good && end != std::string::npos; end = peer.unread.find('\n')) {
      good = understand(peer, peer.unread.substr(0, end));
      peer.unread.erase(0, end + 1);
    }
    if (good && peer.unread.size() < longest_link_line) return;
    peer.socket = File();
    if (!peer.rank.empty() && !peer.has_reported) note_kill(peer, microseconds_since_epoch());
  }

  bool understand(Peer& peer, const std::string& line) {
    const Words words = split_words(line);
    if (peer.rank.empty()) {
      if (words.size() != 3 || words[0] != listener_.secret()) return false;
      peer.rank = concat("rank ", words[1], " on ", words[2]);
      peer.number = parse_number<std::int64_t>(words[1]).value_or(-1);
      heard_.insert(peer.number);
      send_bytes(peer.socket, standing_);
      return true;
    }
    const std::string kind = line.substr(0, line.find(' '));
    const std::string text = line.substr(std::min(line.size(), kind.size() + 1));
    const std::int64_t time = parse_number<std::int64_t>(text).value_or(0);
    if (const auto code = parse_number<int>(kind); code || kind == "dismissed") {
      peer.has_reported = true;
      peer.has_ended = code == 0;
      has_dismissal_ = has_dismissal_ || !code;
      send_bytes(peer.socket, {&heard_byte, 1});
      failures_.erase(peer.rank);
      if (code == 0) successes_.insert(peer.number);
      if (code > 0) failures_.emplace(peer.rank, RankFailure{peer.rank, *code, time});
    } else if (kind == "ended") {
      peer.has_ended = true;
    } else if (kind == "killed") {
      note_kill(peer, time);
    } else if (kind == "advice") {
      if (advice_.empty()) advice_ = concat(peer.rank, ": ", text);
    } else {
      const LogLevel level = kind == "info" ? LogLevel::info : kind == "warning" ? LogLevel::warning : LogLevel::error;
      records_.emplace_back(level, concat(peer.rank, ": ", text));
    }
    return true;
  }

  void note_kill(const Peer& peer, std::int64_t time) {
    failures_.try_emplace(peer.rank, RankFailure{peer.rank, killed_code, time, false});
  }

  RankLayout layout_;
  std::set<std::int64_t> heard_;
  Listener listener_;
  std::vector<Peer> peers_;
  std::string standing_;
  std::set<std::int64_t> successes_;
  bool has_dismissal_ = false;
  std::map<std::string, RankFailure> failures_;  // by rank
  std::vector<std::pair<LogLevel, std::string>> records_;
  std::string advice_;
};

}  // namespace ddpnode::detail
