// Where a node keeps the checkpoints of one directory. The path depends on nothing else, so a later job finds them.
#pragma once

#include <ddpnode/detail/checkpoint/folders.hpp>
#include <ddpnode/detail/scratch/kept_folders.hpp>
#include <ddpnode/detail/scratch/probe.hpp>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

namespace ddpnode::detail {

/// `checkpoints/KEY` in a scratch place, and what lies beside it.
struct ScratchFolder {
  fs::path path;

  static fs::path parent_in(const ScratchPlace& place) { return private_folder(place) / "checkpoints"; }
  static std::string key_of(const fs::path& directory) { return hex(text_hash(directory.native())); }

  [[nodiscard]] fs::path lock() const { return checkpoints_lock_of(path); }
  /// The directories that the checkpoints are meant for, each ended by a zero byte. It may be missing.
  [[nodiscard]] fs::path note() const { return path.native() + ".directories"; }

  void remove_if_empty(Activity& activity) const {
    activity.step("rmdir", path.native(), [&] {
      ::rmdir(kept_folder_of(path).c_str());
      if (::rmdir(path.c_str()) == 0 || errno == ENOENT) ::unlink(note().c_str());
    });
  }
};

/// Thread-safe. Copies share the locks, which the last one gives up.
class CheckpointScratch {
 public:
  /// A node without scratch.
  explicit CheckpointScratch(std::string problem = "there is none") : problem_(std::move(problem)) {}

  /// Looks at the candidates, once: later on, one of them may be on the very file system that hangs.
  CheckpointScratch(const fs::path& option, const std::vector<fs::path>& directories, Activity& activity)
      : places_(find_scratch_places(option, activity)), key_(ScratchFolder::key_of(directories.front())) {
    for (const fs::path& directory : directories) note_ += directory.native() + '\0';
  }

  /// A folder with room for `bytes`, in the best place that has had it. Throws, naming the cause, if there is none.
  [[nodiscard]] fs::path folder_for(std::uint64_t bytes, Activity& activity) const {
    if (!problem_.empty()) fail(problem_);
    const bool some_had_room = std::ranges::any_of(
        places_, [&](const ScratchPlace& one) { return is_usable(one) && one.free_bytes >= bytes; });
    ScratchPlace place = choose_scratch(places_, some_had_room ? bytes : 0);
    const ScratchFolder folder = folder_in(place);
    activity.step("statfs", fs::path(place.path).native(), [&] {
      place.problem.clear();
      claim_private_folder(choose_scratch({probe_scratch(place)}, bytes));
      make_folders(folder.path.parent_path());
    });
    use(place, activity);
    activity.step("write", folder.note().native(), [&] { write_file(folder.note(), note_); });
    return folder.path;
  }

  /// The folders in which earlier jobs of this user have left something. From now on they are in use.
  [[nodiscard]] std::set<fs::path> folders(Activity& activity) const {
    std::set<fs::path> found;
    for (const ScratchPlace& place : places_) {
      const auto status = is_usable(place) ? watched::symlink_status(activity, private_folder(place)) : std::nullopt;
      const bool is_ours = is_folder(status) && status->st_uid == ::geteuid();
      const fs::path folder = folder_in(place).path;
      const auto has = [&](const fs::path& path) { return watched::symlink_status(activity, path).has_value(); };
      if (!is_ours || !(has(folder) || has(kept_folder_of(folder)))) continue;
      use(place, activity);
      found.insert(folder);
    }
    return found;
  }

  /// Removes the kept shares: these checkpoints', and those that no job uses.
  void remove_kept(Activity& activity) const {
    for (const fs::path& folder : folders(activity)) watched::remove_all(activity, kept_folder_of(folder));
    for (const ScratchPlace& place : places_) {
      if (is_usable(place)) remove_idle_kept_folders(ScratchFolder::parent_in(place), activity);
    }
  }

 private:
  struct Locks {
    std::mutex mutex;
    std::map<fs::path, FileLock> by_path;
  };

  [[nodiscard]] ScratchFolder folder_in(const ScratchPlace& place) const {
    return {ScratchFolder::parent_in(place) / key_};
  }

  /// A disk that is too full for the lock can still be resumed from, so a failure is none.
  void use(const ScratchPlace& place, Activity& activity) const {
    if (place.medium == Medium::network) return;
    const fs::path path = folder_in(place).lock();
    FileLock lock;
    activity.step("flock", path.native(), [&] {
      if (failure_of([&] { lock = FileLock::share(path); })) return;
      const std::scoped_lock guard(locks_->mutex);
      std::swap(locks_->by_path[path], lock);  // afresh each time: a cleaner of scratch may have removed the file
    });
  }

  std::vector<ScratchPlace> places_;
  std::string key_;
  std::string note_;
  std::string problem_;
  std::shared_ptr<Locks> locks_ = std::make_shared<Locks>();
};

}  // namespace ddpnode::detail
