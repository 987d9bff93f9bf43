// The first message of every collective call. It always has the same shape, so it matches that of a rank in another
// call. It has room for all that the ranks must agree on in a training step, so a step needs no second one.
#pragma once

#include <algorithm>
#include <array>
#include <bitset>
#include <cstdint>
#include <cstring>
#include <ddpnode/detail/group/agreement.hpp>
#include <ddpnode/detail/mpi/comm.hpp>

namespace ddpnode::detail {

/// One rank's part of the message, or all ranks' combined.
struct ControlMessage {
  Group::Numbers header{};  ///< see call_header()
  /// The lowest at each position. What a position means is up to the call.
  std::array<std::int64_t, 7> minima{no_value, no_value, no_value, no_value, no_value, no_value, no_value};
  std::array<std::int64_t, 2> counts{};  ///< added up
  std::bitset<2048> flags{};             ///< set if any rank has set them

  void combine(const ControlMessage& other) {
    for (std::size_t i = 0; i < header.size(); ++i) header[i] = std::min(header[i], other.header[i]);
    for (std::size_t i = 0; i < minima.size(); ++i) minima[i] = std::min(minima[i], other.minima[i]);
    for (std::size_t i = 0; i < counts.size(); ++i) counts[i] += other.counts[i];
    flags |= other.flags;
  }
};

/// Owns the MPI datatype and reduction of a ControlMessage.
class ControlMessageType : NonCopyable {
 public:
  ControlMessageType() {
    check_mpi(MPI_Type_contiguous(sizeof(ControlMessage), MPI_BYTE, &type_), "MPI_Type_contiguous");
    check_mpi(MPI_Type_commit(&type_), "MPI_Type_commit");
    check_mpi(MPI_Op_create(&combine, /*commute=*/1, &operation_), "MPI_Op_create");
  }
  ~ControlMessageType() {
    if (!mpi_is_running()) return;
    MPI_Op_free(&operation_);
    MPI_Type_free(&type_);
  }

  /// Starts to combine the messages of all ranks of `comm`, in place.
  [[nodiscard]] MPI_Request start(ControlMessage& control, const Comm& comm) const {
    MPI_Request request = MPI_REQUEST_NULL;
    check_mpi(MPI_Iallreduce(MPI_IN_PLACE, &control, 1, type_, operation_, comm.get(), &request), "MPI_Iallreduce");
    return request;
  }

 private:
  /// MPI's buffers hold one message each, as bytes that need not be aligned.
  static void combine(void* incoming, void* result, int*, MPI_Datatype*) {
    std::array<ControlMessage, 2> messages;
    std::memcpy(&messages[0], result, sizeof(ControlMessage));
    std::memcpy(&messages[1], incoming, sizeof(ControlMessage));
    messages[0].combine(messages[1]);
    std::memcpy(result, &messages[0], sizeof(ControlMessage));
  }

  MPI_Datatype type_ = MPI_DATATYPE_NULL;
  MPI_Op operation_ = MPI_OP_NULL;
};

}  // namespace ddpnode::detail
