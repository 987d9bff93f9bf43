// The checks of `ddpnode doctor`.
#pragma once

#include <ddpnode/detail/base/url.hpp>
#include <ddpnode/detail/base/wire.hpp>
#include <ddpnode/detail/mpi/launch_check.hpp>
#include <ddpnode/detail/mpi/mpi_group.hpp>
#include <ddpnode/detail/scratch/probe.hpp>
#include <ddpnode/detail/stage_in/disks.hpp>
#include <ddpnode/job.hpp>

#include "../launcher/layout.hpp"
#include "disk_test.hpp"
#include "network_test.hpp"
#include "resources.hpp"

namespace ddpnode::command {

/// Every rank takes every step, and rank 0 prints each section as soon as it is known.
class Doctor {
 public:
  Doctor(const Job& job, Seconds timeout) : job_(job), topology_(job.topology()), timeout_(timeout) {}

  /// `env` is from before MPI_Init, in which Open MPI 4 gives a lone process the variables of a launcher.
  void check_launch(const Environment& env) {
    std::string scheduler;
    const auto unreadable = failure_of([&] {
      const Allocation allocation = read_allocation(env);
      scheduler_ = allocation.scheduler;
      scheduler = std::array{"no scheduler", "Slurm", "LSF", "PBS"}.at(static_cast<std::size_t>(scheduler_));
      if (scheduler_ != Scheduler::none) scheduler += ", " + counted(allocation.hosts.size(), "host");
    });
    if (unreadable) problems_.push_back(*unreadable);
    std::vector<int> ranks;
    ranks.reserve(static_cast<std::size_t>(topology_.node_count()));
    for (int node = 0; node < topology_.node_count(); ++node)
      ranks.push_back(static_cast<int>(topology_.ranks_on(node).size()));
    const MpiLibrary mpi = own_mpi_library();
    section("Launch",
            {concat("scheduler: ", unreadable ? "unknown" : scheduler),
             concat("launcher: ", read_launcher(env).name, lookup(env, "DDPNODE_RUN") ? ", through ddpnode run" : ""),
             concat("MPI: ", mpi.name, " (", mpi.file.empty() ? "linked statically" : mpi.file.native(), ')'),
             concat("layout: ", counted(topology_.size(), "rank"), " on ", counted(topology_.node_count(), "node"),
                    ", per node ", compress_counts(ranks))});
    for (const auto& warning :
         {forgotten_launcher_warning(env, shown_line(own_command()), OnEach::task), split_host_warning(topology_)}) {
      if (warning) advice_.push_back(*warning);
    }
    if (!job_.context().threads_may_call_mpi) {
      advice_.emplace_back(
          "MPI runs below MPI_THREAD_MULTIPLE, so there are no heartbeats, and gradients are reduced after "
          "backward instead of during it. Load an MPI that has it, and leave DDPNODE_MPI_THREAD_LEVEL unset");
    }
  }

  void check_ranks() {
    const Words all = gather(to_wire(own_gpus(current_environment(), scheduler_),
                                     static_cast<int>(::sysconf(_SC_NPROCESSORS_ONLN)), allowed_cores()));
    Words lines;
    for (int node = 0; node < topology_.node_count() && topology_.is_global_master(); ++node) {
      std::vector<RankResources> ranks;
      for (const int rank : topology_.ranks_on(node)) {
        WireReader facts(all[static_cast<std::size_t>(rank)]);
        ranks.push_back({.gpus = facts.get<Words>(), .host_cores = facts.get<int>()});
        ranks.back().cores = facts.get<std::vector<int>>();
        lines.push_back(concat(topology_.name_of(rank), ": ", describe(ranks.back())));
      }
      for (const std::string& text : advise_on_resources(ranks)) advice_.push_back(concat(node_name(node), ": ", text));
    }
    section("Cores and GPUs", lines);
  }

  void check_network() {
    if (topology_.node_count() < 2) return;
    std::string own;
    if (topology_.is_node_master()) {
      const MpiCall call(job_.context(), "doctor");
      MpiGroup masters(call, job_.context().masters);
      for (const LinkSpeed& link : test_network(masters, timeout_)) put(own, link);
    }
    const std::string all = join_words(gather(own), "");
    if (!topology_.is_global_master()) return;
    std::vector<LinkSpeed> links;
    for (WireReader wire(all); !wire.empty();) links.push_back(wire.get<LinkSpeed>());
    Words hosts;
    for (int node = 0; node < topology_.node_count(); ++node) hosts.push_back(node_name(node));
    const NetworkFindings findings(std::move(links), std::move(hosts));
    section("Network", findings.lines());
    if (const auto problem = findings.problem()) problems_.push_back(*problem);
    add_words(advice_, findings.advice());
  }

  void check_scratch() {
    ScratchPlace place;
    fs::path folder;
    const auto failure = failure_of([&] {
      std::tie(place, folder) = run_watched(job_.context().log, timeout_, [](Activity& activity) {
        const ScratchPlace best = choose_scratch(find_scratch_places({}, activity), 0);
        return std::pair(best, activity.step("mkdir", best.path.native(), [&] { return claim_private_folder(best); }));
      });
    });
    const std::string found = concat(place.path, " (from ", place.origin, "), ", place.file_system, ", ",
                                     human_bytes(place.free_bytes), " free");
    const bool roomy = place.free_bytes > 2 * disk_test_blocks * disk_test_block_bytes;
    const DiskTest test = failure || !roomy ? DiskTest{{}, failure.value_or("")} : test_on_master(folder);
    const auto describe_test = [&] { return found + (roomy ? ", writes " + test.speed({"write", "fsync"}) : ""); };
    std::string note;
    if (!roomy)
      note = "is nearly full. Free some space with `ddpnode cache clean`, or name another with DDPNODE_SCRATCH";
    if (place.medium == Medium::memory) note = "is in memory, so staged data counts against the job's memory";
    if (place.medium == Medium::network) note = "is on a network file system. Name a local disk with DDPNODE_SCRATCH";
    const Words notes = gather(failure ? "" : note);
    Words lines = lines_per_node("scratch", test, describe_test);
    const auto owners = find_owners(folder, test);
    for (int node = 0; node < topology_.node_count(); ++node) {
      if (const std::string& text = notes[master_of(node)]; !text.empty()) {
        advice_.push_back(concat(node_name(node), ": scratch ", text));
      }
      if (!owners.empty()) lines[static_cast<std::size_t>(node)] += ", " + sharing(owners, node);
    }
    section("Scratch", lines);
  }

  void check_shared(const std::string& folder) {
    const DiskTest test = test_on_master(folder);
    const auto took = [&](const char* call) {
      return concat(call, ' ', fixed(test.seconds.at(call) * 1000, 1), " ms, ");
    };
    section(concat("Shared folder ", folder, ", ", human_bytes(disk_test_blocks * disk_test_block_bytes),
                   " from each node"),
            lines_per_node(folder, test, [&] {
              return concat(took("open"), "write ", test.speed({"write"}), ", ", took("fsync"), took("rename"),
                            "read back ", test.speed({"read"}));
            }));
    const auto owners = find_owners(folder, test);
    if (const auto apart = std::ranges::find_if(owners, [](int owner) { return owner != 0; }); apart != owners.end()) {
      problems_.push_back(concat(folder, " is not shared: ", topology_.place(*apart).hostname, " does not see what ",
                                 node_name(0), " writes there"));
    }
  }

  /// Returns the exit code.
  [[nodiscard]] int conclude() const {
    if (!advice_.empty()) section("Advice", advice_);
    section(problems_.empty() ? "No problem found" : "Problems", problems_);
    job_.barrier();  // a launcher may drop the output once a rank has failed
    return topology_.is_global_master() && !problems_.empty() ? 1 : 0;
  }

 private:
  void section(const std::string& title, const Words& lines) const {
    std::string text = printable(title);
    for (const std::string& line : lines) text += "\n  " + printable(line);
    if (topology_.is_global_master()) print(text);
  }

  [[nodiscard]] std::size_t master_of(int node) const { return static_cast<std::size_t>(topology_.ranks_on(node)[0]); }
  [[nodiscard]] const std::string& node_name(int node) const { return topology_.places()[master_of(node)].hostname; }

  [[nodiscard]] Words gather(const std::string& text) const {
    const MpiCall call(job_.context(), "doctor");
    call.agree();
    return call.all_gather(text);
  }

  [[nodiscard]] DiskTest test_on_master(const std::filesystem::path& folder) const {
    return topology_.is_node_master() ? test_disk(folder, timeout_) : DiskTest{};
  }

  /// Each node's result, or its problem, which is also noted.
  template <class Describe>
  Words lines_per_node(const std::string& subject, const DiskTest& test, Describe describe) {
    const Words failures = gather(test.problem);
    const Words results = gather(test.problem.empty() && topology_.is_node_master() ? describe() : "FAILED");
    Words lines;
    for (int node = 0; node < topology_.node_count(); ++node) {
      lines.push_back(concat(node_name(node), ": ", results[master_of(node)]));
      const std::string& failure = failures[master_of(node)];
      if (!failure.empty()) problems_.push_back(concat(node_name(node), ": ", subject, ": ", failure));
    }
    return lines;
  }

  /// find_disk_owners(), or nothing if the folder has a problem somewhere.
  std::vector<int> find_owners(const std::filesystem::path& folder, const DiskTest& test) {
    const MpiCall call(job_.context(), "doctor");
    if (call.try_agree(call.name(), test.problem.empty() ? std::nullopt : std::optional(test.problem))) {
      return {};
    }
    try {
      return find_disk_owners(call, folder);
    } catch (const CollectiveError& error) {
      problems_.emplace_back(error.what());
      return {};
    }
  }

  [[nodiscard]] std::string sharing(const std::vector<int>& owners, int node) const {
    Words others;
    for (int other = 0; other < topology_.node_count(); ++other) {
      if (other == node || owners[master_of(other)] != owners[master_of(node)]) continue;
      others.push_back(node_name(other));
    }
    return others.empty() ? "this node's own" : "shared with " + join_some(others);
  }

  const Job& job_;
  const Topology& topology_;
  Seconds timeout_;
  Scheduler scheduler_ = Scheduler::none;
  Words advice_;
  Words problems_;
};

}  // namespace ddpnode::command
