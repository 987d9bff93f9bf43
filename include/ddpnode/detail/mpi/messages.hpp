// Collectives on strings of bytes, with sleeping waits under the call's time-out. Call::agree() comes first.
#pragma once

#include <algorithm>
#include <array>
#include <climits>
#include <ddpnode/detail/base/wire.hpp>
#include <ddpnode/detail/group/group.hpp>
#include <ddpnode/detail/mpi/wait.hpp>
#include <memory>
#include <numeric>
#include <string>
#include <vector>

namespace ddpnode::detail {

/// Waits until `done()`, under the call's time-out, and may do other work meanwhile.
using Waiter = std::function<void(const std::function<bool()>& done)>;

/// The messages of all ranks of `comm`, combined.
inline ControlMessage all_reduce_control(const MpiWait& call, const Comm& comm, const ControlMessage& own,
                                         const Waiter& waiter = {}) {
  if (comm.size() == 1) return own;
  const auto control = std::make_shared<ControlMessage>(own);
  MPI_Request request = call.context().control_message_type.start(*control, comm);
  try {
    const auto done = [&] { return is_complete(request); };
    waiter ? waiter(done) : call.wait_until(done);
  } catch (...) {
    keep_forever(control);
    throw;
  }
  return *control;
}

/// Combines a few numbers over all ranks of `comm` with MPI_MIN, MPI_MAX or MPI_SUM.
template <std::size_t Count>
std::array<std::int64_t, Count> reduce_numbers(const MpiWait& call, const Comm& comm,
                                               const std::array<std::int64_t, Count>& own, MPI_Op operation) {
  if (comm.size() == 1) return own;
  const auto values = std::make_shared<std::array<std::int64_t, Count>>(own);
  MPI_Request request = MPI_REQUEST_NULL;
  check_mpi(MPI_Iallreduce(MPI_IN_PLACE, values->data(), Count, MPI_INT64_T, operation, comm.get(), &request),
            "MPI_Iallreduce");
  call.wait(request, values);
  return *values;
}

/// The root's bytes, of any length.
inline std::string broadcast_bytes(const MpiWait& call, const Comm& comm, std::string bytes, int root) {
  if (comm.size() == 1) return bytes;
  const auto size = std::make_shared<std::uint64_t>(bytes.size());
  MPI_Request request = MPI_REQUEST_NULL;
  check_mpi(MPI_Ibcast(size.get(), 1, MPI_UINT64_T, root, comm.get(), &request), "MPI_Ibcast");
  call.wait(request, size);
  const auto buffer = std::make_shared<std::string>(std::move(bytes));
  buffer->resize(*size);
  constexpr std::uint64_t piece = 16U << 20U;
  for (std::uint64_t done = 0; done < *size; done += piece) {
    const auto count = static_cast<int>(std::min(piece, *size - done));
    check_mpi(MPI_Ibcast(buffer->data() + done, count, MPI_BYTE, root, comm.get(), &request), "MPI_Ibcast");
    call.wait(request, buffer, Pace::eager);
    call.context().monitor.advance(call.is_in_background());
  }
  return std::move(*buffer);
}

/// The buffers of a gather or a scatter in which each rank's part has its own length.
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
  put_text(own, std::exchange(bytes, {}));
  const auto total = static_cast<std::uint64_t>(reduce_numbers<1>(call, comm, {std::ssize(own)}, MPI_SUM)[0]);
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

/// This rank's element of the root's `parts`, which has one for each rank. Up to 2 GiB together.
inline std::string scatter_bytes(const MpiWait& call, const Comm& comm, std::vector<std::string> parts, int root) {
  if (comm.size() == 1) return std::move(parts.front());
  const auto buffers = std::make_shared<VaryingParts>();
  auto& [own, joined, counts, offsets, count] = *buffers;
  for (std::string& part : parts) {
    counts.push_back(static_cast<int>(part.size()));
    offsets.push_back(static_cast<int>(joined.size()));
    joined += std::exchange(part, {});
  }
  if (joined.size() > INT_MAX) counts.assign(counts.size(), -1);  // so that all ranks throw
  MPI_Request request = MPI_REQUEST_NULL;
  check_mpi(MPI_Iscatter(counts.data(), 1, MPI_INT, &count, 1, MPI_INT, root, comm.get(), &request), "MPI_Iscatter");
  call.wait(request, buffers);
  if (count < 0) throw CollectiveError(concat(call.call_name(), " cannot scatter more than 2.1 GB"));

  own.resize(static_cast<std::size_t>(count));
  check_mpi(MPI_Iscatterv(joined.data(), counts.data(), offsets.data(), MPI_BYTE, own.data(), count, MPI_BYTE, root,
                          comm.get(), &request),
            "MPI_Iscatterv");
  call.wait(request, buffers, Pace::eager);
  return std::move(own);
}

}  // namespace ddpnode::detail
