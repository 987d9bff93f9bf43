// Durations as people type them, for a program's own flags.
#pragma once

#include <ddpnode/detail/base/compiler.hpp>
#include <ddpnode/error.hpp>
#include <ddpnode/seconds.hpp>
#include <string_view>

namespace ddpnode {

/// Reads "90" (seconds), "5m", "1h 30m", "02:00:00" or "1-02:00:00", as ddpnode's own flags and variables do.
/// Throws an Error that quotes the text if it is anything else, or if it is ambiguous, as "0,5" and "10:30" are.
Seconds parse_seconds(std::string_view text);

}  // namespace ddpnode

#ifndef DDPNODE_PRECOMPILED
#include <ddpnode/detail/base/duration_impl.hpp>
#endif
