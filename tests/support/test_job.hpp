#pragma once

#include <ddpnode/job.hpp>

namespace test {

/// The job of all ranks, in tests that are registered with RANKS.
const ddpnode::Job& job();

}  // namespace test
