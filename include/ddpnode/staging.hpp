// Gets a data set from the shared file system onto every node's own disk.
#pragma once

#include <ddpnode/detail/base/compiler.hpp>
#include <ddpnode/detail/mpi/once_templates.hpp>
#include <ddpnode/job.hpp>
#include <ddpnode/pending_stage.hpp>
#include <ddpnode/stage_alone.hpp>
#include <ddpnode/stage_options.hpp>
#include <ddpnode/staged_data.hpp>
#include <filesystem>

namespace ddpnode {

/// Stages files, archives or folders on every node, reading them once for the whole job, or reuses the tree that a node
/// has. One source gives the tree its contents. Several, or a pattern, each get a name in it. The tree counts as in use
/// until the Job ends. Collective; throws the same CollectiveError on all ranks, and then leaves no partial tree.
template <class = detail::WhenUsed>
StagedData stage(const Job& job, const StageSources& sources, const StageOptions& options = {});

/// Like stage(), but returns once the names of the files are known, and goes on while the program runs. Where a source
/// cannot be read at random, it waits for the tree and logs why. What is unfinished when the Job ends is cancelled, and
/// until then `options.on_log` may be called. Collective.
template <class = detail::WhenUsed>
PendingStage stage_in_background(const Job& job, const StageSources& sources, const StageOptions& options = {});

/// A folder on this node for the job's own files, the same for the node's ranks and new for each job. What is left
/// in it stays until `ddpnode cache clean`. Not collective. Throws if the node has no usable scratch.
std::filesystem::path scratch(const Job& job);

}  // namespace ddpnode

#ifndef DDPNODE_PRECOMPILED
#include <ddpnode/detail/mpi/once_impl.hpp>
#include <ddpnode/detail/stage_in/staging_impl.hpp>
#endif
