// Turns a folder into the archive that stages fastest.
#pragma once

#include <ddpnode/detail/base/compiler.hpp>
#include <ddpnode/error.hpp>
#include <ddpnode/stage_options.hpp>
#include <filesystem>
#include <optional>
#include <stop_token>

namespace ddpnode {

struct PackOptions {
  /// zstd's level, from 1 to 19.
  int level = 3;
  /// Default: this process's cores, up to 16.
  std::size_t threads = 0;
  /// Default: DDPNODE_STALL_TIMEOUT, else ten minutes.
  std::optional<Seconds> stall_timeout{};
  /// A request makes the call fail and remove what it has written, unless the archive has its name already.
  std::stop_token stop{};
  LogCallback on_log{};
};

/// Writes the contents of `folder` to a seekable .tar.zst, which staging decodes in parallel and plain tar reads.
/// Links are followed. `archive` appears whole or not at all, in place of any older one. Needs no MPI; throws Error.
void pack(const std::filesystem::path& folder, const std::filesystem::path& archive, PackOptions options = {});

}  // namespace ddpnode

#ifndef DDPNODE_PRECOMPILED
#include <ddpnode/detail/source/pack_impl.hpp>
#endif
