// Ranks that work together: all that staging and the checkpoint store know of other ranks.
#pragma once

#include <array>
#include <cstdint>
#include <ddpnode/detail/base/fail.hpp>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace ddpnode::detail {

inline constexpr int all_ranks = -1;

/// A send or a receive that is under way.
class Transfer {
 public:
  virtual ~Transfer() = default;

  /// Nothing until it has ended. From then on, how many bytes it moved.
  virtual std::optional<std::size_t> poll() = 0;
};

/// The bytes of a transfer. The transfer holds `owner` for as long as anything may touch them, even if it is abandoned.
struct Payload {
  std::span<char> bytes;
  std::shared_ptr<void> owner;
};

/// Every call comes from the thread that called the library. A collective one waits for the others without spinning.
/// If a member stays silent for the stall time-out, it throws an Error that names the member, or ends the job.
class Group {
 public:
  using Numbers = std::array<std::int64_t, 3>;

  virtual ~Group() = default;

  [[nodiscard]] virtual int rank() const = 0;
  [[nodiscard]] virtual int size() const = 0;

  /// The lowest of the members' numbers, at each position. Collective.
  virtual Numbers minimum(const Numbers& own) = 0;
  /// The root's bytes. Collective.
  virtual std::string broadcast(std::string bytes, int root) = 0;
  /// All members' bytes in order, on `root` or on `all_ranks`. Other members get none. Collective.
  virtual std::vector<std::string> gather(std::string bytes, int root) = 0;
  /// The members that pass the same colour, in order. Null for a negative colour. Collective, and need have no
  /// time-out, so agree first.
  virtual std::shared_ptr<Group> split(int colour) = 0;

  /// Messages between two members that have the same tag (0 to 32,767) arrive in order. With `await_receiver`, the
  /// send ends only once its receive has begun.
  virtual std::unique_ptr<Transfer> send(int to, int tag, Payload payload, bool await_receiver) = 0;
  /// The message may be shorter than `payload`.
  virtual std::unique_ptr<Transfer> receive(int from, int tag, Payload payload) = 0;
  /// The size of the messages in which a stream moves best, the same for all members. Open MPI sends up to 64 KiB over
  /// TCP without a handshake, which would wait behind the data on a busy link.
  [[nodiscard]] virtual std::size_t piece_bytes() const { return 60U << 10U; }

  /// Called on all members when they turn out to be in different calls.
  virtual void note_disagreement() {}
  /// Called on all members when they are in the same call. Throws if an earlier disagreement has left one a call ahead.
  virtual void require_in_step() {}

  /// For a member in a loop of its own: shows the others that it is alive, and whether it got work done.
  virtual void keep_in_touch(bool progressed) = 0;
  /// For a member that polls transfers: warns of a silent member, and gives up on it as a collective call would.
  virtual void check_peers() = 0;

  /// Soon makes last_cancelled() give `call` on all ranks of the job, even if this one is asleep in a collective call.
  /// Later calls have higher numbers. This alone may be called from any thread.
  virtual void announce_cancelled(std::int64_t call) = 0;
  [[nodiscard]] virtual std::int64_t last_cancelled() const = 0;
};

/// One process, without MPI.
class GroupOfOne final : public Group {
 public:
  [[nodiscard]] int rank() const override { return 0; }
  [[nodiscard]] int size() const override { return 1; }
  Numbers minimum(const Numbers& own) override { return own; }
  std::string broadcast(std::string bytes, int) override { return bytes; }
  std::vector<std::string> gather(std::string bytes, int) override {
    std::vector<std::string> parts(1);  // an initialiser list would copy, and a listing can take gigabytes
    parts.front() = std::move(bytes);
    return parts;
  }
  std::shared_ptr<Group> split(int colour) override { return colour < 0 ? nullptr : std::make_shared<GroupOfOne>(); }
  std::unique_ptr<Transfer> send(int, int, Payload, bool) override { fail("a group of one has nobody to send to"); }
  std::unique_ptr<Transfer> receive(int, int, Payload) override { fail("a group of one has nobody to hear from"); }
  void keep_in_touch(bool) override {}
  void check_peers() override {}
  void announce_cancelled(std::int64_t) override {}
  [[nodiscard]] std::int64_t last_cancelled() const override { return 0; }
};

}  // namespace ddpnode::detail
