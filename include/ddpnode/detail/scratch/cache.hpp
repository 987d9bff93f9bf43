// One user's staged trees in one scratch place. docs/formats.md gives the layout.
//
// Whoever checks, builds or removes an entry holds its build lock, and whoever uses it shares its use lock. Claims
// stand in for the use lock after its process has ended, and on a network scratch.
// Any call here may hang on a network scratch, so make it through run_watched().
#pragma once

#include <ddpnode/detail/fs/lock.hpp>
#include <ddpnode/detail/fs/pending_path.hpp>
#include <ddpnode/detail/group/call.hpp>
#include <ddpnode/detail/scratch/baseline.hpp>
#include <ddpnode/detail/scratch/claims.hpp>
#include <ddpnode/detail/scratch/open_trees.hpp>
#include <ddpnode/detail/scratch/probe.hpp>
#include <optional>
#include <string>
#include <vector>

namespace ddpnode::detail {

/// Starts the name of the link by which ranks find out whether they share a cache's disk.
inline constexpr std::string_view disk_token_prefix = "token-";

struct CacheEntry {
  std::string name;
  std::string source;
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
  Seconds idle{0};  ///< since it was last staged or reused
};

inline Claims claims_on(const fs::path& tree) { return Claims(tree.parent_path() / "users"); }

/// Keeps locks and claims until the process ends, in place of those that had this `key` before.
inline void hold_in_process(const std::string& key, std::vector<std::shared_ptr<void>> holds) {
  static std::mutex mutex;
  static std::map<std::string, std::vector<std::shared_ptr<void>>> all;
  const std::scoped_lock lock(mutex);
  all[key].swap(holds);
}

class Cache {
 public:
  explicit Cache(ScratchPlace place) : place_(std::move(place)), root_(private_folder(place_)) {}

  [[nodiscard]] const ScratchPlace& place() const { return place_; }
  [[nodiscard]] const fs::path& root() const { return root_; }
  [[nodiscard]] bool is_local() const { return place_.medium != Medium::network; }
  [[nodiscard]] fs::path folder_of(const std::string& name) const { return root_ / "cache" / name; }
  [[nodiscard]] fs::path tree_of(const std::string& name) const { return folder_of(name) / "tree"; }
  [[nodiscard]] fs::path job_folder_of(const std::string& name) const { return root_ / "jobs" / name; }
  [[nodiscard]] fs::path build_lock_of(const std::string& name) const { return root_ / "locks" / (name + ".build"); }
  [[nodiscard]] fs::path call_lock_of(const std::string& key) const { return root_ / "locks" / (key + ".call"); }
  /// Jobs of any release may share the cache, and each finds an unfinished entry's build lock by this form of name.
  [[nodiscard]] PendingPath pending_entry(const std::string& name, const std::string& token = random_token()) const {
    return {folder_of(name), root_ / "tmp" / concat(name, '.', token)};
  }

  /// Runs `work(cache)` as one watched step of `call`. It may be abandoned, so it must own all that it touches.
  template <class Work>
  auto run_step(const Call& call, const char* step, Work work) const {
    return call.run_io([step, work, cache = *this](Activity& activity) {
      return activity.step(step, cache.root().native(), [&] { return work(cache); });
    });
  }

  /// Whether this user has made it. Another user's folder of that name is never read.
  [[nodiscard]] bool exists() const {
    struct stat status{};
    return ::lstat(root_.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == ::geteuid();
  }

  void create() const {
    claim_private_folder(place_);
    for (const char* part : {"cache", "locks", "tmp"}) make_folders(root_ / part, 0700);
  }

  [[nodiscard]] bool has_or_builds(const std::string& name) const {
    return exists() && (status_of(folder_of(name)) || status_of(build_lock_of(name)));
  }

  /// A network file system gets no locks: its builders work side by side, and the first to finish wins.
  [[nodiscard]] std::optional<FileLock> try_build_lock(const std::string& name) const {
    return is_local() ? FileLock::try_take(build_lock_of(name), FileLock::Mode::exclusive) : FileLock();
  }
  /// systemd-tmpfiles passes over a folder that has a BSD lock, with all below it. The lock is not on a tree, where
  /// programs may want one of their own.
  [[nodiscard]] std::shared_ptr<void> keep_cleaners_out() const {
    return is_local() ? FileLock::share_once(root_) : nullptr;
  }
  /// Marks an entry or a job's folder as in use, until the last copy of the result is destroyed.
  [[nodiscard]] std::shared_ptr<void> use(const std::string& name) const {
    if (!is_local()) return nullptr;
    return std::make_shared<std::array<std::shared_ptr<void>, 2>>(
        std::array<std::shared_ptr<void>, 2>{keep_cleaners_out(), FileLock::share_once(use_lock_of(name))});
  }
  /// Names a user of the entry, if it has one. The answer holds while the caller has the build lock.
  /// `done` is a scheduler's job that does not count, since it is the one that asks.
  [[nodiscard]] std::optional<std::string> find_user(const std::string& name, Activity& activity,
                                                     const std::string& done = "") const {
    return find_user(name, claims_on(tree_of(name)), activity, done);
  }
  /// The same for anything that use() has marked, and that has these `claims`.
  [[nodiscard]] std::optional<std::string> find_user(const std::string& name, const Claims& claims, Activity& activity,
                                                     const std::string& done) const {
    if (is_local() && !FileLock::try_take(use_lock_of(name), FileLock::Mode::exclusive)) return "a running program";
    return claims.find_user({.scheduler_job = done}, activity);
  }
  /// The job owns every name in its folder, so the claims on it lie beside the locks.
  [[nodiscard]] static fs::path claims_beside_job(const fs::path& folder) {
    return folder.parent_path().parent_path() / "locks" / (folder.filename() += ".users");
  }
  [[nodiscard]] Claims claims_on_job(const std::string& name) const {
    return Claims(claims_beside_job(job_folder_of(name)));
  }

  [[nodiscard]] Manifest manifest_of(const std::string& name) const {
    return manifest_beside(tree_of(name), is_local());
  }
  /// What unpacking has warned of, one to a line.
  [[nodiscard]] std::string warnings_of(const std::string& name) const {
    return read_if_possible(folder_of(name) / "warnings");
  }
  /// For a process that knows only where the tree is.
  [[nodiscard]] static Manifest manifest_beside(const fs::path& tree, bool is_local) {
    return Manifest::open(tree.parent_path() / "manifest", is_local);
  }

  /// What is wrong with the entry, if anything. Throws if it cannot tell. Needs the build lock.
  [[nodiscard]] std::optional<std::string> find_damage(const std::string& name, bool hashes, std::size_t threads,
                                                       Activity& activity) const {
    const fs::path entry = folder_of(name);
    try {
      check_entry(entry, activity.step("read", entry.native(), [&] { return manifest_of(name); }), hashes, threads,
                  activity);
      return std::nullopt;
    } catch (const TreeDamage& damage) {
      const Activity::Uncancellable to_the_end;
      activity.step("unlink", entry.native(), [&] { Baseline::invalidate(entry); });
      return damage.what();
    }
  }

  void mark_used(const std::string& name) const { ::utimensat(AT_FDCWD, folder_of(name).c_str(), nullptr, 0); }

  /// It renames the entry first, so that nobody finds a part of it. Needs the build lock.
  void remove(const std::string& name, Activity& activity) const {
    const fs::path aside = pending_entry(name).path();
    activity.step("rename", aside.native(), [&] { rename_path(folder_of(name), aside); });
    watched::remove_all(activity, aside);
  }

  /// Returns who keeps it from being removed, if anybody does.
  std::optional<std::string> remove_unless_used(const std::string& name, Activity& activity,
                                                const std::string& done = "") const {
    auto lock = try_build_lock(name);
    if (!lock) return "a job that is staging it";
    lock->start_pulse();
    if (auto user = find_user(name, activity, done)) return user;
    if (watched::symlink_status(activity, folder_of(name))) remove(name, activity);
    return std::nullopt;
  }

  /// The least recently used first.
  template <class = WhenUsed>
  [[nodiscard]] std::vector<CacheEntry> entries(Activity& activity) const {
    std::vector<CacheEntry> found;
    for (const std::string& name : watched::list_if_exists(activity, root_ / "cache")) {
      activity.step("read", folder_of(name).native(), [&] {
        ManifestHeader header;
        failure_of([&] { header = manifest_of(name).header(); });  // a damaged entry is listed as empty
        const Seconds idle = age_of(folder_of(name));
        found.push_back({name, read_if_possible(folder_of(name) / "source"), header.files, header.bytes, idle});
      });
    }
    std::ranges::stable_sort(found, std::greater(), &CacheEntry::idle);
    return found;
  }

  /// Removes idle entries other than `keep` until the rest take at most `limit` bytes. Returns what they take.
  template <class = WhenUsed>
  std::uint64_t evict(std::uint64_t limit, const std::string& keep, Activity& activity) const {
    const auto all = entries(activity);
    std::uint64_t total = 0;
    for (const CacheEntry& entry : all) total += entry.bytes;
    if (!is_local() || total <= limit) return total;
    const auto open = entries_open_in_processes(activity);
    for (const CacheEntry& entry : all) {
      if (total > limit && entry.name != keep && !open.contains(entry.name) &&
          !remove_unless_used(entry.name, activity))
        total -= entry.bytes;
    }
    return total;
  }

  /// Removes the idle entries that the same `request` gave before its source changed: nothing can reuse them.
  void remove_outdated(const std::string& request, const std::string& keep, Activity& activity) const {
    if (!is_local()) return;
    for (const std::string& name : watched::list_if_exists(activity, root_ / "cache")) {
      const fs::path file = folder_of(name) / "request";
      if (name == keep || activity.step("read", file.native(), [&] { return read_if_possible(file); }) != request)
        continue;
      if (!entries_open_in_processes(activity).contains(name)) remove_unless_used(name, activity);
    }
  }

  /// Removes what killed jobs left. `held` names an entry whose build lock the caller has.
  void reclaim(Activity& activity, const std::string& held = "") const {
    for (const std::string& debris : watched::list_if_exists(activity, root_ / "tmp")) {
      const std::string name = debris.substr(0, debris.rfind('.'));
      const fs::path path = root_ / "tmp" / debris;
      auto lock = name == held ? FileLock() : try_build_lock(name);
      if (!lock || (!is_local() && age_of(path) < std::chrono::hours(24))) continue;
      // A catalog that is still read has a lock of its own: it outlives a build that has failed.
      const auto status = watched::symlink_status(activity, path);
      const bool may_be_locked = is_local() && status && S_ISREG(status->st_mode);
      if (may_be_locked && !FileLock::try_take(path, FileLock::Mode::exclusive)) continue;
      lock->start_pulse();
      watched::remove_all(activity, path);
    }
    for (const std::string& lock : watched::list_if_exists(activity, root_ / "locks")) {
      if (lock.ends_with(".build") || lock.ends_with(".call"))
        static_cast<void>(FileLock::try_take(root_ / "locks" / lock, FileLock::Mode::exclusive));
    }
    for (const std::string& token : watched::list_if_exists(activity, root_)) {
      if (token.starts_with(disk_token_prefix) && age_of(root_ / token) > std::chrono::hours(1)) {
        watched::remove_all(activity, root_ / token);
      }
    }
  }

 private:
  [[nodiscard]] fs::path use_lock_of(const std::string& name) const { return root_ / "locks" / (name + ".use"); }

  ScratchPlace place_;
  fs::path root_;
};

/// This user's caches on this node.
template <class = WhenUsed>
std::vector<Cache> find_caches(const std::vector<ScratchPlace>& places, Activity& activity) {
  std::vector<Cache> caches;
  for (const ScratchPlace& place : places) {
    const Cache cache(place);
    const bool known = std::ranges::count(caches, cache.root(), &Cache::root) > 0;
    if (known || !is_usable(place) || !activity.step("stat", place.path.native(), [&] { return cache.exists(); }))
      continue;
    activity.step("mkdir", cache.root().native(), [&] { cache.create(); });
    caches.push_back(cache);
  }
  return caches;
}

}  // namespace ddpnode::detail
