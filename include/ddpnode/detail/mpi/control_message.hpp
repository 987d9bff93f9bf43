// The message that opens every collective call. It has one shape, so ranks that are in different calls still match each
// other's, and room for all that a training step must settle, so a step needs no other.
#pragma once

#include <algorithm>
#include <array>
#include <bitset>
#include <cstdint>
#include <cstring>
#include <ddpnode/detail/mpi/comm.hpp>

namespace ddpnode::detail {

/// Votes are combined by taking the lowest. A rank that has no opinion gives this.
inline constexpr std::int64_t abstention = INT64_MAX;

/// One rank's part of the message, or all ranks' combined.
struct ControlMessage {
  std::array<std::int64_t, 3> opening{};  ///< the lowest of each: see group/agreement.hpp
  std::array<std::int64_t, 7> votes{abstention, abstention, abstention, abstention, abstention, abstention, abstention};
  std::array<std::int64_t, 2> counts{};  ///< added up
  std::bitset<2048> flags{};             ///< set if any rank has set them

  void combine(const ControlMessage& other) {
    for (std::size_t i = 0; i < opening.size(); ++i) opening[i] = std::min(opening[i], other.opening[i]);
    for (std::size_t i = 0; i < votes.size(); ++i) votes[i] = std::min(votes[i], other.votes[i]);
    for (std::size_t i = 0; i < counts.size(); ++i) counts[i] += other.counts[i];
    flags |= other.flags;
  }
};

/// Teaches MPI what a ControlMessage is.
class ControlMessageType {
 public:
  ControlMessageType() {
    check_mpi(MPI_Type_contiguous(sizeof(ControlMessage), MPI_BYTE, &type_), "MPI_Type_contiguous");
    check_mpi(MPI_Type_commit(&type_), "MPI_Type_commit");
    check_mpi(MPI_Op_create(&combine, /*commute=*/1, &operation_), "MPI_Op_create");
  }
  ControlMessageType(const ControlMessageType&) = delete;
  ControlMessageType& operator=(const ControlMessageType&) = delete;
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
  /// MPI takes them for bytes, so they need not be aligned. There is never more than one.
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
