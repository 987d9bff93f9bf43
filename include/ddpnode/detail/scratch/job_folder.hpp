// The folder on scratch for a job's own files. Only the job and `ddpnode cache clean` remove what is in it.
#pragma once

#include <ddpnode/detail/scratch/cache.hpp>

namespace ddpnode::detail {

/// Free space plays no part in the choice: a node's ranks ask at different times, and must get the same answer.
/// The folder counts as in use while this process or its scheduler's job runs.
inline fs::path make_job_folder(const LogSink& log, Seconds timeout, const fs::path& option, const std::string& name) {
  return run_watched(log, timeout, [option, name](Activity& activity) {
    const Cache cache(choose_scratch(find_scratch_places(option, activity), 0));
    fs::path folder = cache.job_folder_of(name);
    activity.step("mkdir", cache.place().path.native(), [&] {
      cache.create();
      hold_in_process(folder, {cache.use(name)});
      make_folders(folder);
    });
    failure_of([&] {  // a disk that is too full for a claim may still do for the job
      cache.claims_on_job(name).add_scheduler_job(activity);
      if (!cache.is_local()) cache.claims_on_job(name).add_process(random_token(), activity);
    });
    return folder;
  });
}

inline void remove_empty_job_folder(const fs::path& folder, Activity& activity) {
  if (activity.step("rmdir", folder.native(), [&] { return ::rmdir(folder.c_str()) == 0 || errno == ENOENT; }))
    watched::remove_all(activity, Cache::claims_beside_job(folder));
}

/// For a process that is done with the folder: it also ends its lock.
inline void remove_job_folder_if_empty(const LogSink& log, Seconds timeout, const fs::path& folder) {
  run_watched(log, timeout, [folder](Activity& activity) {
    remove_empty_job_folder(folder, activity);
    hold_in_process(folder, {});
  });
}

}  // namespace ddpnode::detail
