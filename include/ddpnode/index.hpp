// Lets stage_in_background() read the members of a plain tar before it is staged.
#pragma once

#include <ddpnode/detail/base/compiler.hpp>
#include <ddpnode/detail/base/inline.hpp>
#include <ddpnode/error.hpp>
#include <ddpnode/log.hpp>
#include <ddpnode/seconds.hpp>
#include <filesystem>
#include <optional>
#include <stop_token>
#include <vector>

namespace ddpnode {

struct IndexOptions {
  /// Accept a tar without its end marker, which otherwise counts as truncated.
  bool allow_unterminated = false;
  /// Default: DDPNODE_STALL_TIMEOUT, else ten minutes.
  std::optional<Seconds> stall_timeout{};
  std::stop_token stop{};
  LogCallback on_log{};
};

/// Writes the index of a plain tar, or of each one in a folder, unless it has one that is up to date. That goes beside
/// the tar, or into DDPNODE_INDEX_DIR, whole or not at all. Returns the indexes' paths. Needs no MPI; throws Error.
template <class = detail::WhenUsed>
std::vector<std::filesystem::path> make_index(const std::filesystem::path& source, const IndexOptions& options = {});

}  // namespace ddpnode

#ifndef DDPNODE_PRECOMPILED
#include <ddpnode/detail/stage_in/index_impl.hpp>
#endif
