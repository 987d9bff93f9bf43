// One program for all three, since each translation unit with LibTorch is slow to build.
#include <transport/helpers.hpp>  // first, as it puts doctest's CHECK in the place of LibTorch's

#include "callback_cases.hpp"
#include "drift_cases.hpp"
#include "hook_cases.hpp"
#include "planted_cases.hpp"
#include "state/checkpointer_cases.hpp"
#include "state/custom_optimizer_cases.hpp"
#include "state/weights_cases.hpp"
#include "step_cases.hpp"
#include "trainer_cases.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): MPI lets a program stand in front of any of its calls
int MPI_Iallreduce(const void* in, void* out, int count, MPI_Datatype type, MPI_Op operation, MPI_Comm comm,
                   MPI_Request* request) {
  ++trainer_cases::messages;
  return PMPI_Iallreduce(in, out, count, type, operation, comm, request);
}
