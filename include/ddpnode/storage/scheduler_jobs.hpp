// A job script uses a tree long after `ddpnode stage` has exited and its lock is gone. So the command notes the
// scheduler's job beside the tree, which then counts as in use while that job has a process on this node.
#pragma once

#include <ddpnode/base/folder.hpp>
#include <ddpnode/base/system.hpp>
#include <string>

namespace ddpnode::detail {

/// Such as "SLURM_JOB_ID=17", or "" outside a job.
inline std::string own_scheduler_job() {
  for (const char* name : {"SLURM_JOB_ID", "LSB_JOBID", "PBS_JOBID"}) {
    if (const auto id = lookup(name); id && id->find('/') == std::string::npos) return concat(name, '=', *id);
  }
  return "";
}

inline void note_scheduler_job(const fs::path& entry) {
  const std::string job = own_scheduler_job();
  if (job.empty()) return;
  make_folders(entry / "users");
  for (const std::string& other : list_if_possible(entry / "users")) {
    if (age_of(entry / "users" / other) > std::chrono::days(90)) remove_file(entry / "users" / other);
  }
  write_file(entry / "users" / job, "");
}

/// Whether a job that was noted there, other than `except`, has a process of this user on this node.
inline bool has_live_scheduler_job(const fs::path& entry, const std::string& except) {
  std::vector<std::string> jobs = list_if_possible(entry / "users");
  std::erase(jobs, except);
  if (jobs.empty()) return false;
  return std::ranges::any_of(list_if_possible("/proc"), [&](const std::string& process) {
    const fs::path file = fs::path("/proc") / process / "environ";
    struct stat status{};
    if (!parse_number<int>(process) || ::stat(file.c_str(), &status) != 0 || status.st_uid != ::geteuid()) return false;
    const std::string variables = '\0' + read_if_possible(file);
    return std::ranges::any_of(
        jobs, [&](const std::string& job) { return variables.find('\0' + job + '\0') != std::string::npos; });
  });
}

}  // namespace ddpnode::detail
