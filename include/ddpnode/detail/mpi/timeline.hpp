// One timeline of all ranks, for DDPNODE_TRACE. Rank 0's setting counts: mpiexec need not give the others any.
#pragma once

#include <ddpnode/detail/fs/trace_file.hpp>
#include <ddpnode/detail/mpi/call.hpp>
#include <string>

namespace ddpnode::detail {

/// Collective.
inline void start_timeline(Context& context) {
  const auto own = lookup_path("DDPNODE_TRACE");
  const std::string path = MpiCall(context, "the start of the job").broadcast(own ? fs::absolute(*own).native() : "");
  if (path.empty()) return;
  Trace::instance().enable();
  context.timeline_file = path;
}

/// Collective. Throws on rank 0 alone if the file cannot be written.
inline void write_timeline(const MpiCall& call) {
  const fs::path& path = call.context().timeline_file;
  if (path.empty()) return;
  const std::size_t share = (std::size_t{1} << 29U) / static_cast<std::size_t>(call.size());
  std::string own = trace_track(call.rank(), call.topology().name_of(call.rank()), Trace::instance().take(), share);
  auto tracks = call.group().gather(std::move(own), 0);
  if (call.rank() != 0) return;
  // Shorter than the time-out of the other ranks, so that a hung file system costs the timeline and not the exit code.
  call.run_io([path, tracks = std::move(tracks)](Activity& activity) { write_trace_file(path, tracks, activity); },
              call.timeout() / 2);
}

}  // namespace ddpnode::detail
