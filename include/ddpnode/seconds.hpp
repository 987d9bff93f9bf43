#pragma once

#include <chrono>
#include <ddpnode/detail/base/compiler.hpp>

namespace ddpnode {

/// A span of time. Any std::chrono duration converts to it.
using Seconds = std::chrono::duration<double>;

}  // namespace ddpnode
