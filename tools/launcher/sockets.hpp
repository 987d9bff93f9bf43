// The few TCP calls that `ddpnode run` needs.
#pragma once

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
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

inline bool listen_on(const File& socket, std::uint32_t address, int port) {
  return bind_port(socket, address, port) && ::listen(socket.descriptor(), SOMAXCONN) == 0;
}

/// An empty File, with errno, if that fails.
inline File accept_caller(const File& socket) {
  return {uninterrupted([&] { return ::accept4(socket.descriptor(), nullptr, nullptr, SOCK_CLOEXEC); }), "a socket"};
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
    const int on = 1;
    ::setsockopt(socket.descriptor(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    const auto connect = [&] { return ::connect(socket.descriptor(), address->ai_addr, address->ai_addrlen); };
    if (uninterrupted(connect) == 0 || errno == EISCONN) return socket;
  }
  return {};
}

/// Whether the other host's kernel fails to acknowledge what was sent. One whose processes are stopped, starved or
/// swapped out still does.
inline bool is_unacknowledged(int socket) {
  tcp_info state{};
  socklen_t size = sizeof state;
  return ::getsockopt(socket, IPPROTO_TCP, TCP_INFO, &state, &size) == 0 &&
         (state.tcpi_retransmits > 0 || state.tcpi_probes > 1);
}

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
