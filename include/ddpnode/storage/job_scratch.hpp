#pragma once

#include <ddpnode/job.hpp>
#include <ddpnode/storage/scratch_probe.hpp>
#include <filesystem>

namespace ddpnode {

/// A folder on this node for the job's own files, the same for the node's ranks and new for each job. What is left
/// in it stays when the job ends. Not collective. Throws if the node has no usable scratch.
template <class = detail::WhenUsed>
std::filesystem::path scratch(const Job& job) {
  using namespace detail;
  Context& context = job.context();
  std::any& known = context.state["scratch"];
  if (known.has_value()) return std::any_cast<fs::path>(known);
  const fs::path name = fs::path("jobs") / concat(context.id, '-', context.topology.node_rank());
  fs::path folder =
      run_watched(context.log, context.stall_timeout, [option = context.options.scratch, name](Activity& activity) {
        const auto places = find_scratch_places(option, activity);
        // Free space plays no part: ranks ask at different times, and must get the same answer.
        const ScratchPlace place = choose_scratch(places, 0);
        return activity.step("mkdir", place.path.native(), [&] {
          fs::path own = claim_private_folder(place) / name;
          make_folders(own);
          return own;
        });
      });
  known = folder;
  context.at_end.emplace_back([&context, folder] {
    run_watched(context.log, context.stall_timeout, [folder](Activity& activity) {
      activity.step("rmdir", folder.native(), [&] { ::rmdir(folder.c_str()); });  // only if it is empty
    });
  });
  return folder;
}

}  // namespace ddpnode
