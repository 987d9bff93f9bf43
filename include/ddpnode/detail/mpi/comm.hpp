// MPI's handles and results.
#pragma once

#include <mpi.h>

#include <array>
#include <ddpnode/detail/base/fail.hpp>
#include <memory>
#include <utility>

namespace ddpnode::detail {

inline void check_mpi(int result, const char* call) {
  if (result == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(result, text.data(), &length);
  fail(call, " failed: ", text.data());
}

inline bool mpi_is_running() {
  int started = 0;
  int ended = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&ended);
  return started != 0 && ended == 0;
}

/// Lets MPI make progress, and says whether the request is complete. A null request is.
inline bool is_complete(MPI_Request& request) {
  int done = 0;
  check_mpi(MPI_Test(&request, &done, MPI_STATUS_IGNORE), "MPI_Test");
  return done != 0;
}

/// For the buffers of a transfer that was given up: MPI, or a GPU, may write to them at any later time.
inline void keep_forever(std::shared_ptr<void> owner) {
  static_cast<void>(std::make_unique<std::shared_ptr<void>>(std::move(owner)).release());
}

/// A communicator whose errors are returned. Copies share it, and the last one frees it. Making one is collective and
/// has no time-out, so agree first.
class Comm {
 public:
  Comm() = default;

  static Comm duplicate(MPI_Comm original) {
    MPI_Comm copy = MPI_COMM_NULL;
    check_mpi(MPI_Comm_dup(original, &copy), "MPI_Comm_dup");
    return Comm(copy);
  }

  /// The ranks that pass the same colour, in the order of `key`, then of rank. A negative colour gives an empty Comm.
  [[nodiscard]] Comm split(int colour, int key = 0) const {
    MPI_Comm part = MPI_COMM_NULL;
    check_mpi(MPI_Comm_split(get(), colour < 0 ? MPI_UNDEFINED : colour, key, &part), "MPI_Comm_split");
    return Comm(part);
  }

  [[nodiscard]] Comm split_by_node() const {
    MPI_Comm part = MPI_COMM_NULL;
    check_mpi(MPI_Comm_split_type(get(), MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &part), "MPI_Comm_split_type");
    return Comm(part);
  }

  explicit operator bool() const { return handle_ != nullptr; }
  [[nodiscard]] MPI_Comm get() const { return handle_ ? *handle_ : MPI_COMM_NULL; }
  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }

 private:
  explicit Comm(MPI_Comm handle) {
    if (handle == MPI_COMM_NULL) return;
    handle_ = std::shared_ptr<MPI_Comm>(new MPI_Comm(handle), [](MPI_Comm* owned) {
      if (mpi_is_running()) MPI_Comm_free(owned);
      delete owned;
    });
    check_mpi(MPI_Comm_set_errhandler(handle, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
    check_mpi(MPI_Comm_rank(handle, &rank_), "MPI_Comm_rank");
    check_mpi(MPI_Comm_size(handle, &size_), "MPI_Comm_size");
  }

  std::shared_ptr<MPI_Comm> handle_;
  int rank_ = 0;
  int size_ = 0;
};

}  // namespace ddpnode::detail
