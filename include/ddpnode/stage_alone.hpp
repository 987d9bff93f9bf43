// Staging on one node, without MPI.
#pragma once

#include <ddpnode/detail/base/compiler.hpp>
#include <ddpnode/stage_options.hpp>
#include <ddpnode/staged_data.hpp>

namespace ddpnode {

/// Stages files, archives or folders on this node, or reuses the tree that it has. Of the processes that stage one
/// source at once, one does the work. The tree counts as in use until the process ends, or with `remove_at_end`, until
/// the last copy of the result is destroyed. Throws Error.
template <class = detail::WhenUsed>
StagedData stage_alone(const StageSources& sources, const StageOptions& options = {});

}  // namespace ddpnode

#ifndef DDPNODE_PRECOMPILED
#include <ddpnode/detail/stage_in/stage_alone_impl.hpp>
#endif
