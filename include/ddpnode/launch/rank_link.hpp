// A TCP connection from each rank's keeper (keeper.hpp) to `ddpnode run`. A keeper sends the line "SECRET RANK HOST",
// and "EXIT_CODE MICROSECONDS" when its program ends. It gets a byte for each signal that the program is to have.
#pragma once

#include <sys/resource.h>

#include <ddpnode/launch/sockets.hpp>
#include <ddpnode/launch/supervise.hpp>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace ddpnode::detail {

/// Holds "HOST PORT SECRET". Other users can read a command line, but not the environment.
inline constexpr const char* rank_link_variable = "DDPNODE_RUN_LINK";

class RankLink final : public RankChannel {
 public:
  /// With `local`, it listens on the loopback interface only.
  RankLink(RankLayout layout, bool local) : layout_(std::move(layout)), host_(local ? "127.0.0.1" : host_name()) {
    if (!bind_port(listener_, local ? INADDR_LOOPBACK : INADDR_ANY, 0) ||
        ::listen(listener_.descriptor(), SOMAXCONN) != 0) {
      fail_errno("cannot listen for the ranks");
    }
  }

  [[nodiscard]] std::string address() const { return concat(host_, ' ', port_of(listener_), ' ', secret_); }

  void wait(int milliseconds) override {
    std::vector<pollfd> watched{{listener_.descriptor(), POLLIN, 0}};
    for (const Peer& peer : peers_) watched.push_back({peer.socket.descriptor(), POLLIN, 0});
    if (::poll(watched.data(), watched.size(), milliseconds) <= 0) return;
    for (std::size_t i = 1; i < watched.size(); ++i) {
      if (watched[i].revents != 0) hear(peers_[i - 1]);
    }
    if (watched[0].revents != 0) admit();
    std::erase_if(peers_, [](const Peer& peer) { return !peer.socket; });
    if (reaches_all()) listener_ = File();
  }

  [[nodiscard]] bool is_open() const override { return true; }
  [[nodiscard]] bool reaches_all() const override { return std::ssize(heard_) >= count_ranks(layout_); }

  [[nodiscard]] std::optional<std::string> absentees() const override {
    if (reaches_all()) return std::nullopt;
    Words hosts;
    std::int64_t end = 0;
    for (const HostShare& share : layout_) {
      const auto first = heard_.lower_bound(std::exchange(end, end + share.ranks));
      if (std::distance(first, heard_.lower_bound(end)) < share.ranks) hosts.push_back(share.host.name);
    }
    return concat(count_ranks(layout_) - std::ssize(heard_), " of ", counted(count_ranks(layout_), "rank"), ", on ",
                  join_some(hosts));
  }

  [[nodiscard]] bool all_succeeded() const override { return successes_ >= count_ranks(layout_); }

  std::vector<RankFailure> take_failures() override {
    std::vector<RankFailure> failures;
    for (const auto& [time, failure] : std::exchange(failures_, {})) failures.push_back(failure);
    return failures;
  }

  void signal(int number) override {
    for (const Peer& peer : peers_) {
      if (!peer.rank.empty()) send_bytes(peer.socket, std::string(1, static_cast<char>(number)));
    }
  }

 private:
  struct Peer {
    File socket;
    std::string rank{};  ///< empty until it has shown the secret
    std::string unread{};
  };

  void admit() {
    rlimit files{};  // raised only now, so that the launcher and the ranks do not inherit it
    if (::getrlimit(RLIMIT_NOFILE, &files) == 0) {
      files.rlim_cur = files.rlim_max;
      ::setrlimit(RLIMIT_NOFILE, &files);
    }
    while (File socket{::accept4(listener_.descriptor(), nullptr, nullptr, SOCK_CLOEXEC), "a socket"}) {
      peers_.push_back({std::move(socket)});
      hear(peers_.back());
    }
    if (errno == EMFILE || errno == ENFILE) listener_ = File();
  }

  void hear(Peer& peer) {
    const auto bytes = receive_bytes(peer.socket);
    peer.unread += bytes.value_or("");
    bool good = bytes && peer.unread.size() < 1024;
    for (auto end = peer.unread.find('\n'); good && end != std::string::npos; end = peer.unread.find('\n')) {
      good = understand(peer, split_words(peer.unread.substr(0, end)));
      peer.unread.erase(0, end + 1);
    }
    if (!good) peer.socket = File();
  }

  bool understand(Peer& peer, const Words& words) {
    if (peer.rank.empty()) {
      if (words.size() != 3 || words[0] != secret_) return false;
      peer.rank = concat("rank ", words[1], " on ", words[2]);
      heard_.insert(parse_number<std::int64_t>(words[1]).value_or(-1));
      return true;
    }
    if (words.size() != 2) return false;
    const int code = parse_number<int>(words[0]).value_or(1);
    if (code == 0) {
      ++successes_;
    } else {
      failures_.emplace(parse_number<std::int64_t>(words[1]).value_or(0), RankFailure{peer.rank, code});
    }
    return true;
  }

  RankLayout layout_;
  std::set<std::int64_t> heard_;
  std::string host_;
  std::string secret_ = random_token() + random_token();
  File listener_ = make_socket(AF_INET, SOCK_NONBLOCK);
  std::vector<Peer> peers_;
  std::int64_t successes_ = 0;
  std::multimap<std::int64_t, RankFailure> failures_;  // by time: several may be read at once
};

}  // namespace ddpnode::detail
