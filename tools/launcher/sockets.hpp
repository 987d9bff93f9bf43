// The few TCP calls that `ddpnode run` needs.
#pragma once

#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <ddpnode/detail/base/file.hpp>
#include <ddpnode/detail/cluster/launcher.hpp>
#include <memory>

namespace ddpnode::detail {

inline File make_socket(int family, int flags = 0) {
  File socket(::socket(family, SOCK_STREAM | SOCK_CLOEXEC | flags, 0), "a socket");
  if (!socket) fail_errno("cannot make a socket");
  return socket;
}

/// Port 0 is any free one.
inline bool bind_port(const File& socket, std::uint32_t address, int port) {
  sockaddr_in name{};
  name.sin_family = AF_INET;
  name.sin_addr.s_addr = htonl(address);
  name.sin_port = htons(static_cast<std::uint16_t>(port));
  return ::bind(socket.descriptor(), reinterpret_cast<sockaddr*>(&name), sizeof name) == 0;
}

inline int port_of(const File& socket) {
  sockaddr_in name{};
  socklen_t size = sizeof name;
  if (::getsockname(socket.descriptor(), reinterpret_cast<sockaddr*>(&name), &size) != 0) fail_errno("getsockname");
  return ntohs(name.sin_port);
}

/// An empty File if the host cannot be reached.
inline File connect_to(const std::string& host, const std::string& port) {
  addrinfo hints{};
  hints.ai_family = AF_INET;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (::getaddrinfo(host.c_str(), port.c_str(), &hints, &found) != 0) return {};
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> addresses(found, &::freeaddrinfo);
  for (const addrinfo* address = found; address != nullptr; address = address->ai_next) {
    File socket = make_socket(AF_INET);
    const auto connect = [&] { return ::connect(socket.descriptor(), address->ai_addr, address->ai_addrlen); };
    if (uninterrupted(connect) == 0 || errno == EISCONN) return socket;
  }
  return {};
}

/// For a few bytes. A peer that has gone is no error.
inline void send_bytes(const File& socket, std::string_view bytes) {
  ::send(socket.descriptor(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
}

/// Waits for room. False if the peer has gone.
inline bool send_all(const File& socket, std::string_view bytes) {
  while (!bytes.empty()) {
    const auto count =
        uninterrupted([&] { return ::send(socket.descriptor(), bytes.data(), bytes.size(), MSG_NOSIGNAL); });
    if (count < 0) return false;
    bytes.remove_prefix(static_cast<std::size_t>(count));
  }
  return true;
}

/// What has arrived, "" if nothing has, or nothing at the end.
inline std::optional<std::string> receive_bytes(const File& socket, std::size_t most = 1U << 13U) {
  std::string bytes(most, '\0');
  const auto count = ::recv(socket.descriptor(), bytes.data(), bytes.size(), MSG_DONTWAIT);
  if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) return std::nullopt;
  bytes.resize(count > 0 ? static_cast<std::size_t>(count) : 0);
  return bytes;
}

/// A port for the keepers to call, and a secret by which they are known.
class Listener {
 public:
  /// With `local`, it listens on the loopback interface only.
  explicit Listener(bool local) : host_(local ? "127.0.0.1" : host_name()) {
    if (!bind_port(socket_, local ? INADDR_LOOPBACK : INADDR_ANY, 0) || ::listen(descriptor(), SOMAXCONN) != 0) {
      fail_errno("cannot listen for the ranks");
    }
  }

  /// "HOST PORT SECRET", for a variable: other users can read a command line, but not the environment.
  [[nodiscard]] std::string address() const { return concat(host_, ' ', port_of(socket_), ' ', secret_); }
  [[nodiscard]] const std::string& secret() const { return secret_; }
  [[nodiscard]] int descriptor() const { return socket_.descriptor(); }
  void close() { socket_ = File(); }

  /// Those who are waiting. When no descriptor is left, it closes.
  std::vector<File> accept_all() {
    rlimit files{};  // raised only now, so that the launcher and the ranks do not inherit it
    if (::getrlimit(RLIMIT_NOFILE, &files) == 0) {
      files.rlim_cur = files.rlim_max;
      ::setrlimit(RLIMIT_NOFILE, &files);
    }
    std::vector<File> callers;
    while (File socket{::accept4(descriptor(), nullptr, nullptr, SOCK_CLOEXEC), "a socket"}) {
      callers.push_back(std::move(socket));
    }
    if (errno == EMFILE || errno == ENFILE) close();
    return callers;
  }

 private:
  std::string host_;
  std::string secret_ = random_token() + random_token();
  File socket_ = make_socket(AF_INET, SOCK_NONBLOCK);
};

/// Holds a name on this host until it is closed or the process ends. An empty File if another process holds it.
inline File claim_name(const std::string& text) {
  File claim = make_socket(AF_UNIX);
  sockaddr_un name{};
  name.sun_family = AF_UNIX;
  text.copy(&name.sun_path[1], sizeof name.sun_path - 1);
  return ::bind(claim.descriptor(), reinterpret_cast<sockaddr*>(&name), sizeof name) == 0 ? std::move(claim) : File();
}

/// A MASTER_PORT that is free on this host, and that no other launch from this host gets while this lives.
/// The search starts from the job's number, which keeps jobs apart when rank 0 is on another host. The ports lie
/// below those that Linux gives to outgoing connections.
class MasterPort {
 public:
  explicit MasterPort(const Environment& env) {
    constexpr std::uint64_t first = 20000;
    constexpr std::uint64_t count = 9000;
    const auto job = lookup_number(env, lookup(env, "SLURM_JOB_ID") ? "SLURM_JOB_ID" : "LSB_JOBID");
    const auto start = job ? 7 * static_cast<std::uint64_t>(*job + lookup_number(env, "LSB_JOBINDEX").value_or(0))
                           : text_hash(random_token());
    for (std::uint64_t step = 0; step < count; ++step) {
      number_ = static_cast<int>(first + (start + step) % count);
      claim_ = claim_name(concat("ddpnode-master-port-", number_));  // the port must stay unbound for rank 0
      if (claim_ && bind_port(make_socket(AF_INET), INADDR_ANY, number_)) return;
    }
    fail("no port from ", first, " to ", first + count - 1, " is free: name one with --master-port");
  }

  [[nodiscard]] int number() const { return number_; }

 private:
  File claim_;
  int number_ = 0;
};

}  // namespace ddpnode::detail
