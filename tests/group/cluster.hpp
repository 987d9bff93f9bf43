// Nodes that are threads, each with a scratch of its own.
#pragma once

#include <ddpnode/detail/stage_in/stage_in.hpp>
#include <support/thread_group.hpp>
#include <unpack/archives.hpp>

namespace test {

using namespace ddpnode;
using namespace ddpnode::detail;

using Texts = std::vector<std::string>;

/// What this process has got from read calls so far.
inline std::uint64_t bytes_read() { return std::stoull(read_file("/proc/self/io").substr(std::size("rchar:"))); }

inline Tree contents_of(const StagedData& data) {
  Tree tree;
  for (const std::string_view file : data.files()) tree[std::string(file)] = read_file(data.path() / file);
  return tree;
}

class Cluster {
 public:
  explicit Cluster(const std::vector<int>& nodes) : job(nodes), results(nodes.size()) {}

  [[nodiscard]] fs::path add(const fs::path& name, const std::string& content) const {
    make_folders((folder / name).parent_path());
    write_file(folder / name, content);
    return folder / name;
  }

  /// Each rank's error. `adjust` may change a rank's options.
  Texts stage(const fs::path& source, const StageOptions& options = {},
              const std::function<void(int, StageOptions&)>& adjust = {}) {
    return job.run([&](const JobGroups& groups) {
      StageOptions own = options;
      own.scratch = folder / concat("scratch-", groups.topology->node_rank());
      if (adjust) adjust(groups.topology->rank(), own);
      const CallLog log(LogSink(groups.topology->rank()), own.on_log);
      const Call call(log, Seconds(120), "stage", own.stop, groups);
      results[call.rank()] = result_of(stage_together(call, {source}, own));
    });
  }

  /// Whole or partial, on any node.
  [[nodiscard]] int trees() const {
    int count = 0;
    for (const auto& entry : fs::recursive_directory_iterator(folder.path()))
      count += entry.path().filename() == "tree";
    return count;
  }

  TemporaryFolder folder;
  ThreadJob job;
  std::vector<std::optional<StagedData>> results;
};

inline Tree sample(unsigned seed, std::size_t files, std::size_t largest) {
  MESSAGE("seed ", seed);
  std::mt19937 random(seed);
  return random_tree(random, files, largest);
}

}  // namespace test
