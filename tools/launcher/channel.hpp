// Messages over a socket or a pipe, and the port at which the keepers reach `ddpnode run`.
#pragma once

#include <ddpnode/detail/base/process.hpp>

#include "message.hpp"
#include "sockets.hpp"

namespace ddpnode::detail {

/// It is false once read() has met the end. Not thread-safe.
class Channel {
 public:
  Channel() = default;
  /// A pipe that is written to must be non-blocking, and the process must outlive SIGPIPE.
  explicit Channel(File file) : file_(std::move(file)) {}

  explicit operator bool() const { return static_cast<bool>(file_); }
  [[nodiscard]] int descriptor() const { return file_.descriptor(); }
  [[nodiscard]] std::size_t unread_bytes() const { return unread_.size(); }

  /// Does not wait, unless `flags` are 0: what does not fit is kept for flush(). False if the other end has gone.
  bool send(const LaunchMessage& message, int flags = MSG_DONTWAIT) {
    unsent_.append(message_line(message)).append("\n").append(message.body);
    return flush(flags);
  }

  bool flush(int flags = MSG_DONTWAIT) {
    while (!unsent_.empty()) {
      auto count = ::send(descriptor(), unsent_.data(), unsent_.size(), flags | MSG_NOSIGNAL);
      if (count < 0 && errno == ENOTSOCK) count = ::write(descriptor(), unsent_.data(), unsent_.size());
      if (count < 0 && errno != EINTR) return errno == EAGAIN;
      if (count > 0) unsent_.erase(0, static_cast<std::size_t>(count));
    }
    return true;
  }

  /// Reads once, as read_available() does. next() then gives the messages that are complete.
  void read(int milliseconds = 0) {
    if (read_available(descriptor(), milliseconds, unread_) == 0U) file_ = File();
  }

  std::optional<LaunchMessage> next() { return take_message(unread_); }

  /// Waits for as long as the other end is there, but not for more than `most_bytes`.
  std::optional<LaunchMessage> await(std::size_t most_bytes = 16384) {
    for (; *this && unread_.size() <= most_bytes; read(-1)) {
      if (auto message = next()) return message;
    }
    return std::nullopt;
  }

 private:
  File file_;
  std::string unread_;
  std::string unsent_;
};

/// A port for the keepers. Each starts with `hello secret rank host`, and a caller that does not is dropped.
/// Only address() is thread-safe.
class KeeperPort {
 public:
  struct Caller {
    Channel channel;
    std::optional<std::int64_t> rank{};  ///< once it has shown the secret
  };

  /// With `local`, it listens on the loopback interface only.
  explicit KeeperPort(bool local) {
    if (!listen_on(socket_, local ? INADDR_LOOPBACK : INADDR_ANY, 0)) fail_errno("cannot listen for the ranks");
    address_ = concat(local ? "127.0.0.1" : host_name(), ' ', port_of(socket_), ' ', secret_);
  }

  /// "HOST PORT SECRET", for a variable: other users can read a command line, but not the environment.
  [[nodiscard]] const std::string& address() const { return address_; }
  [[nodiscard]] bool has_keepers() const { return std::ranges::any_of(callers_, is_keeper); }
  void stop_listening() { socket_ = File(); }

  /// Calls `visit(rank, channel)` for each keeper that is connected.
  void for_each_keeper(const std::function<void(std::int64_t, Channel&)>& visit) {
    for (Caller& caller : callers_) {
      if (caller.rank) visit(*caller.rank, caller.channel);
    }
  }

  /// Sleeps until there is news, a signal comes or the time has passed. `handle(caller, message)` gets the keepers'
  /// messages from `hello` on, and `closed` at a connection's end. Returns whether any keeper has sent something.
  template <class Handle>
  bool receive(int milliseconds, Handle handle) {
    std::vector<pollfd> watched{{socket_.descriptor(), POLLIN, 0}};
    for (Caller& caller : callers_) {
      caller.channel.flush();
      watched.push_back({caller.channel.descriptor(), POLLIN, 0});
    }
    if (::poll(watched.data(), watched.size(), milliseconds) <= 0) return false;
    if (watched[0].revents != 0) accept_all();
    bool has_news = false;
    for (std::size_t i = 0; i < callers_.size(); ++i) {
      if (i + 1 < watched.size() && watched[i + 1].revents == 0) continue;
      read_from(callers_[i], handle);
      has_news = has_news || is_keeper(callers_[i]);
    }
    std::erase_if(callers_, [](const Caller& caller) { return !caller.channel; });
    return has_news;
  }

 private:
  static constexpr std::size_t longest_hello = 1U << 14U;

  static bool is_keeper(const Caller& caller) { return caller.rank.has_value(); }

  template <class Handle>
  void read_from(Caller& caller, Handle& handle) {
    caller.channel.read();
    while (auto message = caller.channel.next()) {
      if (message->kind == "hello" && message->text("secret") == secret_) caller.rank = message->number("rank");
      if (caller.rank) {
        handle(caller, std::move(*message));
      } else {
        caller.channel = Channel();
      }
    }
    if (!caller.rank && caller.channel.unread_bytes() > longest_hello) caller.channel = Channel();
    if (caller.rank && !caller.channel) handle(caller, LaunchMessage{"closed"});
  }

  void accept_all() {
    rlimit files{};  // raised only now, so that the launcher and the ranks do not inherit it
    if (::getrlimit(RLIMIT_NOFILE, &files) == 0) {
      files.rlim_cur = files.rlim_max;
      ::setrlimit(RLIMIT_NOFILE, &files);
    }
    while (File socket = accept_caller(socket_)) callers_.push_back({Channel(std::move(socket))});
    if (errno == EMFILE || errno == ENFILE) stop_listening();
  }

  std::string secret_ = random_token() + random_token();
  File socket_ = make_socket(AF_INET, SOCK_NONBLOCK);
  std::string address_;
  std::vector<Caller> callers_;
};

/// A keeper's end of a KeeperPort, false if that cannot be reached. Behind a firewall, this may take minutes.
inline Channel call_port(const std::string& address, int rank) {
  const Words words = split_words(address);
  if (words.size() != 3) return {};
  Channel channel(connect_to(words[0], words[1]));
  channel.send({"hello", {{"secret", words[2]}, {"rank", rank}, {"host", host_name()}}});
  return channel;
}

}  // namespace ddpnode::detail
