// Work that one rank does for its node, or for the job.
#pragma once

#include <ddpnode/detail/base/compiler.hpp>
#include <ddpnode/detail/group/values.hpp>
#include <ddpnode/detail/mpi/once_templates.hpp>
#include <ddpnode/job.hpp>

namespace ddpnode {
// NOLINTBEGIN(readability-redundant-declaration): staging.hpp has the definitions without this header

/// Runs `work` on each node master while the other ranks sleep, and gives its result, if any, to the node's
/// ranks. Collective over the whole job; `work` must not be. If it throws anywhere, every rank throws the same
/// CollectiveError. The result is anything that nlohmann::json converts, or a plain struct without pointers.
template <class Work>
auto once_per_node(const Job& job, Work work, detail::CallSite site);

/// The same, on the global master only. Every rank gets the result.
template <class Work>
auto once_per_job(const Job& job, Work work, detail::CallSite site);

// NOLINTEND(readability-redundant-declaration)
}  // namespace ddpnode

#ifndef DDPNODE_PRECOMPILED
#include <ddpnode/detail/mpi/once_impl.hpp>
#endif
