// What `ddpnode cache` does with the folders that jobs have left on scratch.
#pragma once

#include <ddpnode/detail/scratch/job_folder.hpp>

#include "row.hpp"

namespace ddpnode::command {

/// One folder of scratch(job), or the one in which a Python process keeps the saves that it is sending.
class JobFolder {
 public:
  JobFolder(Cache cache, std::string name) : cache_(std::move(cache)), name_(std::move(name)) {}

  /// Those of this user on this node.
  static std::vector<JobFolder> find(const Call& call, const std::vector<Cache>& caches) {
    return call.run_io([caches](Activity& activity) {
      std::vector<JobFolder> found;
      for (const Cache& cache : caches) {
        for (const std::string& name : watched::list_if_exists(activity, cache.root() / "jobs"))
          found.emplace_back(cache, name).look(activity);
      }
      return found;
    });
  }

  [[nodiscard]] fs::path path() const { return cache_.job_folder_of(name_); }

  /// Prints a line for each part that has files, or adds it to `rows`.
  void list(Words* rows) const {
    for (const CacheRow& part : parts) {
      if (is_save(part)) {
        part.list(rows, part.in_use ? "save, in use" : "save, perhaps the only copy", {{"kind", "save"}});
      } else if (part.files > 0) {
        part.list(rows, part.in_use ? "job folder, in use" : "job folder", {{"kind", "job"}});
      }
    }
  }

  /// Unless a job uses it, removes all but the saves, and those too if the user is ready to `discard` them.
  void clean(const Call& call, bool discard) const {
    const bool is_used = call.run_io([self = *this, discard](Activity& activity) {
      if (self.find_user(activity, own_scheduler_job())) return true;
      self.remove(discard, activity);
      return false;
    });
    for (const CacheRow& part : parts) {
      if (!is_save(part) && part.files == 0) continue;
      print_row(part.path, is_used                     ? "kept: in use"
                           : is_save(part) && !discard ? "kept: perhaps the only copy. --discard-checkpoints removes it"
                                                       : "removed");
    }
  }

  std::vector<CacheRow> parts;  ///< each whole save, with its destination as the source, and then all the rest

 private:
  /// A folder with a whole save has a note of where that is going. Empty for any other.
  static fs::path destination_in(const fs::path& folder, Activity& activity) {
    return activity.step("read", folder.native(), [&] { return read_if_possible(folder / ".ddpnode-destination"); });
  }

  static bool is_save(const CacheRow& part) { return !part.source.empty(); }

  [[nodiscard]] std::optional<std::string> find_user(Activity& activity, const std::string& done) const {
    return cache_.find_user(name_, cache_.claims_on_job(name_), activity, done);
  }

  /// None if the job has removed it meanwhile, or it may not be read.
  static Words names_in(const fs::path& folder, Activity& activity) {
    return activity.step("listing", folder.native(), [&] { return list_if_possible(folder); });
  }

  static void measure(const fs::path& path, CacheRow& part, Activity& activity) {
    struct stat status{};
    if (activity.step("stat", path.native(), [&] { return ::lstat(path.c_str(), &status); }) != 0) return;
    if (S_ISDIR(status.st_mode)) {
      for (const std::string& name : names_in(path, activity)) measure(path / name, part, activity);
    } else {
      ++part.files;
      part.bytes += static_cast<std::uint64_t>(status.st_size);
    }
  }

  void look(Activity& activity) {
    const Seconds idle = activity.step("stat", path().native(), [&] { return age_of(path()); });
    CacheRow rest{.path = path(), .source = "", .in_use = find_user(activity, "").has_value(), .idle = idle};
    for (const std::string& name : names_in(path(), activity)) {
      if (const fs::path destination = destination_in(path() / name, activity); destination.empty()) {
        measure(path() / name, rest, activity);
      } else {
        parts.push_back({path() / name / destination.filename(), destination, 0, 0, rest.in_use, idle});
        measure(parts.back().path, parts.back(), activity);
      }
    }
    parts.push_back(rest);
  }

  void remove(bool discard, Activity& activity) const {
    if (!watched::make_writable(activity, path(), watched::symlink_status(activity, path()))) return;
    for (const CacheRow& part : parts) {
      if (is_save(part) && discard) watched::remove_all(activity, part.path.parent_path());
      if (is_save(part)) continue;
      for (const std::string& name : names_in(path(), activity)) {
        if (destination_in(path() / name, activity).empty()) watched::remove_all(activity, path() / name);
      }
    }
    remove_empty_job_folder(path(), activity);
  }

  Cache cache_;
  std::string name_;
};

}  // namespace ddpnode::command
