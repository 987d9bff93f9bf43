// Collectives on strings of bytes, with sleeping waits under the call's time-out. Agree first (agreement.hpp).
#pragma once

#include <algorithm>
#include <array>
#include <climits>
#include <ddpnode/comm/call.hpp>
#include <memory>
#include <string>
#include <vector>

namespace ddpnode::detail {

/// Combines a few numbers over all ranks of `comm` with MPI_MIN, MPI_MAX or MPI_SUM.
template <std::size_t Count>
std::array<std::int64_t, Count> reduce_numbers(const Call& call, const Comm& comm,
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
inline std::string broadcast_bytes(const Call& call, const Comm& comm, std::string bytes, int root) {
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
    call.context().monitor.advance();
  }
  return std::move(*buffer);
}

inline constexpr int all_ranks = -1;

/// Every rank's bytes in rank order, on `root` (others get none) or on all ranks. Up to 2 GiB together.
inline std::vector<std::string> gather_bytes(const Call& call, const Comm& comm, std::string bytes,
                                             int root = all_ranks) {
  if (comm.size() == 1) return {std::move(bytes)};
  struct Buffers {
    std::string own, joined;
    std::vector<std::uint64_t> sizes;
    std::vector<int> counts, offsets;
  };
  const auto buffers = std::make_shared<Buffers>();
  auto& [own, joined, sizes, counts, offsets] = *buffers;
  own = std::move(bytes);
  sizes.assign(static_cast<std::size_t>(comm.size()), own.size());
  MPI_Request request = MPI_REQUEST_NULL;
  // NOLINTNEXTLINE(mpi-type-mismatch): it does not see std::uint64_t through the vector
  check_mpi(MPI_Iallgather(MPI_IN_PLACE, 1, MPI_UINT64_T, sizes.data(), 1, MPI_UINT64_T, comm.get(), &request),
            "MPI_Iallgather");
  call.wait(request, buffers);

  std::uint64_t total = 0;
  for (const std::uint64_t size : sizes) {
    counts.push_back(static_cast<int>(size));
    offsets.push_back(static_cast<int>(total));
    total += size;
  }
  if (total > INT_MAX) {
    throw CollectiveError(concat(call.name(), " cannot gather ", human_bytes(total), "; the limit is 2.1 GB"));
  }
  const bool receives = root == all_ranks || root == comm.rank();
  if (receives) joined.resize(total);
  const auto count = static_cast<int>(own.size());
  check_mpi(root == all_ranks ? MPI_Iallgatherv(own.data(), count, MPI_BYTE, joined.data(), counts.data(),
                                                offsets.data(), MPI_BYTE, comm.get(), &request)
                              : MPI_Igatherv(own.data(), count, MPI_BYTE, joined.data(), counts.data(), offsets.data(),
                                             MPI_BYTE, root, comm.get(), &request),
            "gathering with MPI");
  call.wait(request, buffers, Pace::eager);

  std::vector<std::string> parts;
  for (std::size_t rank = 0; receives && rank < sizes.size(); ++rank) {
    parts.push_back(joined.substr(static_cast<std::size_t>(offsets[rank]), sizes[rank]));
  }
  return parts;
}

/// This rank's element of the root's `parts`, which has one for each rank. Up to 2 GiB together.
inline std::string scatter_bytes(const Call& call, const Comm& comm, std::vector<std::string> parts, int root) {
  if (comm.size() == 1) return std::move(parts.front());
  struct Buffers {
    std::string own, joined;
    std::vector<int> counts, offsets;
    int count = 0;
  };
  const auto buffers = std::make_shared<Buffers>();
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
  if (count < 0) throw CollectiveError(concat(call.name(), " cannot scatter more than 2.1 GB"));

  own.resize(static_cast<std::size_t>(count));
  check_mpi(MPI_Iscatterv(joined.data(), counts.data(), offsets.data(), MPI_BYTE, own.data(), count, MPI_BYTE, root,
                          comm.get(), &request),
            "MPI_Iscatterv");
  call.wait(request, buffers, Pace::eager);
  return std::move(own);
}

}  // namespace ddpnode::detail
