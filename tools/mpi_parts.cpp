#include "mpi_parts.hpp"

#include <ddpnode/detail/mpi/lifetime.hpp>
#include <ddpnode/staging.hpp>

#include "doctor/checks.hpp"

namespace ddpnode::command {

static struct LinkedMpiParts final : MpiParts {
  LinkedMpiParts() { linked = this; }

  MpiLibrary library() override { return own_mpi_library(); }
  void with_topology(const std::function<void(const Topology&)>& use) override { use(Job(argc, argv).topology()); }

  int stage(const std::vector<StageRequest>& requests, const WithTree& claim, const WithTree& report) override {
    const Job job(argc, argv, {.stall_timeout = requests.front().options.stall_timeout});
    try {
      std::vector<StagedData> in_use;
      for (const StageRequest& request : requests) {
        const StagedData& data = in_use.emplace_back(ddpnode::stage(job, request.paths(), request.options));
        once_per_node(job, [&] { claim(request, StagedTree::of(data)); });
        const std::string first = once_per_job(job, [&] { return data.path().native(); });
        const bool is_printed = request.name.empty() && request.options.link.empty();
        if (first != data.path() && is_printed && job.topology().is_node_master())
          job.log().warning("on this node the folder is ", data.path(), "; --link gives it one name on all nodes");
        if (job.topology().is_global_master()) report(request, StagedTree::of(data));
      }
      return 0;
    } catch (const CollectiveError& error) {
      log_collective_error(job.context(), error);
      return 1;
    }
  }

  int doctor(const std::string& shared_folder, Seconds timeout) override {
    const Environment launch = current_environment();
    const Job job(argc, argv, {.stall_timeout = timeout + Seconds(100)});
    Doctor doctor(job, timeout);
    doctor.check_launch(launch);
    doctor.check_ranks();
    doctor.check_network();
    doctor.check_scratch();
    if (!shared_folder.empty()) doctor.check_shared(shared_folder);
    return doctor.conclude();
  }
} parts;

}  // namespace ddpnode::command
