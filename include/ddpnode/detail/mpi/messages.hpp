// MPI's collectives on strings of bytes, with sleeping waits under the call's time-out. Call::agree() comes first.
#pragma once

#include <algorithm>
#include <climits>
#include <ddpnode/detail/base/wire.hpp>
#include <ddpnode/detail/group/group.hpp>
#include <ddpnode/detail/mpi/wait.hpp>
#include <memory>
#include <numeric>
#include <span>
#include <string>
#include <vector>

namespace ddpnode::detail {

/// The messages of all ranks of `comm`, combined.
inline ControlMessage all_reduce_control(const MpiWait& call, const Comm& comm, const ControlMessage& own,
                                         const Waiter& waiter = {}) {
  if (comm.size() == 1) return own;
  const auto control = std::make_shared<ControlMessage>(own);
  call.wait(call.context().control_message_type.start(*control, comm), control, Pace::sleepy, waiter);
  return *control;
}

/// Large transfers go in pieces of this size, each of which counts as progress.
inline constexpr std::size_t mpi_piece_bytes = 16U << 20U;

/// Overwrites up to mpi_piece_bytes with the root's. `owner` keeps them alive.
inline void broadcast_piece(const MpiWait& call, const Comm& comm, std::span<char> piece, std::shared_ptr<void> owner,
                            int root, Pace pace = Pace::eager) {
  if (comm.size() < 2) return;
  MPI_Request request = MPI_REQUEST_NULL;
  check_mpi(MPI_Ibcast(piece.data(), static_cast<int>(piece.size()), MPI_BYTE, root, comm.get(), &request),
            "MPI_Ibcast");
  call.wait(request, std::move(owner), pace);
}

/// The root's bytes, of any length.
inline std::string broadcast_bytes(const MpiWait& call, const Comm& comm, std::string bytes, int root) {
  if (comm.size() == 1) return bytes;
  const auto size = std::make_shared<std::size_t>(bytes.size());
  broadcast_piece(call, comm, {reinterpret_cast<char*>(size.get()), sizeof *size}, size, root, Pace::sleepy);
  const auto buffer = std::make_shared<std::string>(std::move(bytes));
  buffer->resize(*size);
  for (std::size_t done = 0; done < *size; done += mpi_piece_bytes) {
    broadcast_piece(call, comm, {buffer->data() + done, std::min(mpi_piece_bytes, *size - done)}, buffer, root);
    call.context().monitor.advance(call.is_in_background());
  }
  return std::move(*buffer);
}

/// The buffers of a gather in which each rank's part has its own length.
struct VaryingParts {
  std::string own, joined;
  std::vector<int> counts, offsets;
  int count = 0;
};

/// Every rank's bytes in rank order, on `root` (others get none) or on all ranks. Up to 2 GiB together.
/// All ranks get them by way of rank 0: Open MPI's MPI_Iallgather would connect each rank to every other.
inline std::vector<std::string> gather_bytes(const MpiWait& call, const Comm& comm, std::string bytes,
                                             int root = all_ranks) {
  if (comm.size() == 1) return {std::move(bytes)};
  const auto buffers = std::make_shared<VaryingParts>();
  auto& [own, joined, counts, offsets, count] = *buffers;
  put(own, std::exchange(bytes, {}));
  const auto total =
      static_cast<std::uint64_t>(all_reduce_control(call, comm, {.counts = {std::ssize(own)}}).counts[0]);
  if (total > INT_MAX) {
    throw CollectiveError(concat(call.call_name(), " cannot gather ", human_bytes(total), "; the limit is 2.1 GB"));
  }

  const int gatherer = root == all_ranks ? 0 : root;
  if (comm.rank() == gatherer) {
    counts.resize(static_cast<std::size_t>(comm.size()));
    joined.resize(total);
  }
  count = static_cast<int>(own.size());
  MPI_Request request = MPI_REQUEST_NULL;
  check_mpi(MPI_Igather(&count, 1, MPI_INT, counts.data(), 1, MPI_INT, gatherer, comm.get(), &request), "MPI_Igather");
  call.wait(request, buffers);
  std::exclusive_scan(counts.begin(), counts.end(), std::back_inserter(offsets), 0);
  check_mpi(MPI_Igatherv(own.data(), count, MPI_BYTE, joined.data(), counts.data(), offsets.data(), MPI_BYTE, gatherer,
                         comm.get(), &request),
            "MPI_Igatherv");
  call.wait(request, buffers, Pace::eager);

  const std::string all = root == all_ranks ? broadcast_bytes(call, comm, std::move(joined), 0) : std::move(joined);
  std::vector<std::string> parts;
  for (WireReader wire(all); !wire.empty();) parts.emplace_back(wire.text());
  return parts;
}

}  // namespace ddpnode::detail
