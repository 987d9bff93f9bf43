// Messages between ranks, over the Connections of ddpnode/_gloo.py. Gloo cannot be asked whether a message has gone
// or come, so a thread waits for each.
#pragma once

#include <ddpnode/detail/group/group.hpp>

#include "boundary.hpp"

namespace ddpnode::detail {

/// A send or a receive. Its thread shares in it, so it may be abandoned. If its connection ends while it is half moved,
/// Gloo does not say so, and it never ends.
struct Message {
  int peer = 0;  ///< the rank in the job
  Payload payload;
  std::uint64_t length = 0;            ///< travels ahead of the bytes, since Gloo does not say how many came
  std::optional<std::string> failure;  ///< read it only after `end`
  Completion end;
  Clock::time_point checked = Clock::now();  ///< when its owner last looked at the connection
  std::optional<std::string> hang_up;        ///< what the owner found then
};

/// Call it without the GIL.
class GlooConnections {
 public:
  /// `connections` is never released: a Gloo group that is destroyed resets its connections, with what it has yet to
  /// send.
  explicit GlooConnections(nb::object connections) : connections_(connections.release()) {}

  /// A send ends only once its receive has begun.
  std::shared_ptr<Message> start(bool sends, int peer, int tag, Payload payload) {
    auto message = std::make_shared<Message>();
    message->peer = peer;
    message->length = payload.bytes.size();
    message->payload = std::move(payload);
    const std::span length(reinterpret_cast<char*>(&message->length), sizeof message->length);
    nb::handle wait;
    {
      const nb::gil_scoped_acquire gil;
      wait = connections_.attr("start")(sends, peer, tag, view(length), view(message->payload.bytes)).release();
    }
    std::thread([message, wait, waiter = waiters_] { message->end.after([&] { finish(*message, wait); }); }).detach();
    return message;
  }

  /// Why the connection has ended, if it has. Each call keeps a little memory for good.
  std::optional<std::string> failure_with(int peer) {
    const nb::gil_scoped_acquire gil;
    return nb::cast<std::optional<std::string>>(connections_.attr("failure_with")(peer));
  }

  /// Ends all connections. No thread is left that could ask for the GIL while Python shuts down.
  void close() {
    {
      const nb::gil_scoped_acquire gil;
      connections_.attr("close")();
    }
    const auto start = Clock::now();
    for (const Backoff backoff; waiters_.use_count() > 1 && since(start) < Seconds(5);) backoff.pause();
  }

 private:
  static nb::object view(std::span<char> bytes) {
    return bytes.empty() ? nb::none()
                         : nb::steal(PyMemoryView_FromMemory(bytes.data(), std::ssize(bytes), PyBUF_WRITE));
  }

  static void finish(Message& message, nb::handle wait) {
    const nb::gil_scoped_acquire gil;
    message.failure = nb::cast<std::optional<std::string>>(nb::steal(wait)());
  }

  nb::handle connections_;
  std::shared_ptr<char> waiters_ = std::make_shared<char>();  // each of those threads has a copy
};

}  // namespace ddpnode::detail
