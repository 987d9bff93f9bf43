// One timeline of all ranks, for DDPNODE_TRACE. Rank 0's setting counts: mpiexec need not give the others any.
#pragma once

#include <ddpnode/detail/fs/trace_file.hpp>
#include <ddpnode/detail/mpi/call.hpp>
#include <string>

namespace ddpnode::detail {

/// Collective.
inline void start_timeline(Context& context) {
  const auto wanted = lookup_path("DDPNODE_TRACE");
  const std::string path = broadcast_bytes(MpiCall(context, "the start of the job"), context.world,
                                           wanted ? fs::absolute(*wanted).native() : "", 0);
  if (path.empty()) return;
  Trace::instance().enable();
  context.timeline_file = path;
}

/// Collective. Throws on rank 0 alone if the file cannot be written.
inline void write_timeline(const MpiCall& call) {
  Context& context = call.context();
  if (context.timeline_file.empty()) return;
  const int rank = context.topology.rank();
  const std::size_t share = (std::size_t{1} << 29U) / static_cast<std::size_t>(context.topology.size());
  auto tracks = gather_bytes(call, context.world,
                             trace_track(rank, context.topology.name_of(rank), Trace::instance().take(), share), 0);
  if (rank != 0) return;
  // Shorter than the time-out of the other ranks, so that a hung file system costs the timeline and not the exit code.
  call.run_io([path = context.timeline_file,
               tracks = std::move(tracks)](Activity& activity) { write_trace_file(path, tracks, activity); },
              call.timeout() / 2);
}

}  // namespace ddpnode::detail
