// Counting GPUs without CUDA.
#pragma once

#include <ddpnode/launch/allocation.hpp>
#include <map>
#include <string>

namespace ddpnode::detail {

/// The GPUs in a value of CUDA_VISIBLE_DEVICES. As in CUDA, the list ends at an entry such as -1 or NoDevFiles.
inline Words listed_gpus(std::string_view list) {
  Words gpus;
  for (const std::string& entry : split_words(list, ", ")) {
    if (!parse_number<unsigned>(entry) && !matches_any(entry, "GPU-* MIG-*")) break;
    gpus.push_back(entry);
  }
  return gpus;
}

/// The numbers of the NVIDIA devices that this process may open.
inline Words gpu_devices() {
  Words gpus;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator("/dev", ignored)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with("nvidia") || !parse_number<unsigned>(name.substr(6))) continue;
    if (File(::open(entry.path().c_str(), O_RDONLY | O_CLOEXEC), name)) gpus.push_back(name.substr(6));
  }
  std::ranges::sort(gpus);
  return gpus;
}

/// Slurm and LSF name a job's GPUs in CUDA_VISIBLE_DEVICES, so there a host's other devices are not the job's.
inline bool names_its_gpus(Scheduler scheduler) { return scheduler == Scheduler::slurm || scheduler == Scheduler::lsf; }

inline Words own_gpus(const Environment& env, Scheduler scheduler) {
  if (const auto list = env.find("CUDA_VISIBLE_DEVICES"); list != env.end()) return listed_gpus(list->second);
  return names_its_gpus(scheduler) ? Words() : gpu_devices();
}

/// own_gpus() for a host that may have nothing of ours: a shell script that prints "gpus RANK LIST".
inline std::string gpu_survey_script(Scheduler scheduler) {
  return concat("l=; ",
                names_its_gpus(scheduler) ? "" : "for d in /dev/nvidia[0-9]*; do (: <$d) 2>/dev/null && l=$l,0; done; ",
                "echo gpus ${OMPI_COMM_WORLD_RANK:-$PMI_RANK} ${CUDA_VISIBLE_DEVICES-$l}");
}

/// Each rank's count, from the output of that script.
inline std::map<int, int> parse_gpu_survey(std::string_view output) {
  std::map<int, int> counts;
  for (const std::string& line : split_words(output, "\n")) {
    const Words words = split_words(line);
    const auto rank = words.size() >= 2 && words[0] == "gpus" ? parse_number<int>(words[1]) : std::nullopt;
    if (rank) counts[*rank] = static_cast<int>(listed_gpus(join_words({words.begin() + 2, words.end()})).size());
  }
  return counts;
}

/// The GPUs in one value of GRES=, such as "gpu:a100:2(IDX:0,2),nvme:100" or "gpu(IDX:0-3)".
inline int count_gres_gpus(const std::string& gres) {
  int count = 0;
  for (auto at = gres.find("(IDX:"); at != std::string::npos; at = gres.find("(IDX:", at + 1)) {
    const auto name = gres.rfind(',', at) + 1;
    if (!matches_any(gres.substr(name, at - name), "gpu gpu:*")) continue;
    const std::string indices = gres.substr(at + 5, gres.find(')', at) - at - 5);
    if (!indices.empty() && indices != "N/A") count += static_cast<int>(expand_ranges(indices).size());
  }
  return count;
}

/// Each node's GPUs, from `scontrol show job -d`, which lists a whole array when asked for its last job.
inline std::map<std::string, int> parse_slurm_gpus(std::string_view output, const std::string& job_id) {
  std::map<std::string, int> counts;
  bool ours = false;
  for (const std::string& line : split_words(output, "\n")) {
    const Words fields = split_words(line);
    if (line.starts_with("JobId=")) ours = fields[0] == "JobId=" + job_id;
    if (!ours || fields.size() < 2 || !fields[0].starts_with("Nodes=") || !fields[1].starts_with("CPU_IDs=")) continue;
    const int count =
        fields.back().starts_with("GRES") ? count_gres_gpus(fields.back().substr(fields.back().find('=') + 1)) : 0;
    for (const std::string& name : expand_node_list(fields[0].substr(6))) counts[name] = count;
  }
  return counts;
}

}  // namespace ddpnode::detail
