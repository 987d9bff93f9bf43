// The few TCP calls that `ddpnode run` needs.
#pragma once

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <ddpnode/base/file.hpp>
#include <ddpnode/launch/launcher.hpp>
#include <memory>
#include <string>

namespace ddpnode::detail {

inline File make_socket(int family, int flags = 0) {
  File socket(::socket(family, SOCK_STREAM | SOCK_CLOEXEC | flags, 0), "a socket");
  if (!socket) fail_errno("cannot make a socket");
  return socket;
}

/// Port 0 is any free one.
inline bool bind_port(const File& socket, std::uint32_t address, int port) {
  sockaddr_in place{};
  place.sin_family = AF_INET;
  place.sin_addr.s_addr = htonl(address);
  place.sin_port = htons(static_cast<std::uint16_t>(port));
  return ::bind(socket.descriptor(), reinterpret_cast<sockaddr*>(&place), sizeof place) == 0;
}

inline int port_of(const File& socket) {
  sockaddr_in place{};
  socklen_t size = sizeof place;
  if (::getsockname(socket.descriptor(), reinterpret_cast<sockaddr*>(&place), &size) != 0) fail_errno("getsockname");
  return ntohs(place.sin_port);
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

/// What has arrived, "" if nothing has, or nothing at the end.
inline std::optional<std::string> receive_bytes(const File& socket) {
  std::array<char, 512> buffer{};
  const auto count = ::recv(socket.descriptor(), buffer.data(), buffer.size(), MSG_DONTWAIT);
  if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) return std::nullopt;
  return std::string(buffer.data(), count > 0 ? static_cast<std::size_t>(count) : 0);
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
      if (claim() && bind_port(make_socket(AF_INET), INADDR_ANY, number_)) return;
    }
    fail("no port from ", first, " to ", first + count - 1, " is free: name one with --master-port");
  }

  [[nodiscard]] int number() const { return number_; }

 private:
  /// The port must stay unbound for rank 0, so the claim is an abstract socket name, which ends with the process.
  bool claim() {
    claim_ = make_socket(AF_UNIX);
    sockaddr_un place{};
    place.sun_family = AF_UNIX;
    concat("ddpnode-master-port-", number_).copy(&place.sun_path[1], sizeof place.sun_path - 1);
    return ::bind(claim_.descriptor(), reinterpret_cast<sockaddr*>(&place), sizeof place) == 0;
  }

  File claim_;
  int number_ = 0;
};

}  // namespace ddpnode::detail
