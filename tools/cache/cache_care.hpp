// Looking after this node's caches, for `ddpnode cache`.
#pragma once

#include <ddpnode/detail/scratch/cache.hpp>
#include <ddpnode/detail/source/request.hpp>
#include <ddpnode/detail/stage_in/build_lock.hpp>

namespace ddpnode::detail {

struct CachedTree {
  Cache cache;
  CacheEntry entry;
  bool in_use = false;

  [[nodiscard]] fs::path path() const { return cache.tree_of(entry.name); }
};

/// Those of this user in all of this node's scratch places.
inline std::vector<Cache> find_own_caches(const Call& call, const fs::path& scratch) {
  return call.run_io([scratch](Activity& activity) {
    const ScratchPlace first = scratch_candidates(scratch, current_environment()).front();
    if (first.forced && !activity.step("stat", first.path.native(), [&] { return status_of(first.path); })) {
      if (!scratch.empty()) fail(scratch, ": No such file or directory");
      return std::vector<Cache>();  // staging would make it
    }
    return find_caches(find_scratch_places(scratch, activity), activity);
  });
}

/// Reclaims what killed jobs left, on the way.
inline std::vector<CachedTree> find_cached_trees(const Call& call, const std::vector<Cache>& caches) {
  return call.run_io([caches](Activity& activity) {
    std::vector<CachedTree> trees;
    for (const Cache& cache : caches) {
      cache.reclaim(activity);
      for (const CacheEntry& entry : cache.entries(activity)) {
        const auto lock = cache.try_build_lock(entry.name);
        trees.push_back({cache, entry, !lock || cache.find_user(entry.name, activity)});
      }
    }
    return trees;
  });
}

/// The trees that `names` stand for: each is a source, or else a tree's folder or a link to it. No name stands for all.
inline std::vector<CachedTree> select_trees(const Call& call, std::vector<CachedTree> trees,
                                            const std::vector<std::string>& names) {
  std::set<fs::path> chosen;
  const auto choose = [&](const auto& fits) {
    bool any = false;
    for (const CachedTree& tree : trees) {
      if (!fits(tree)) continue;
      chosen.insert(tree.path());
      any = true;
    }
    return any;
  };
  for (const std::string& name : names) {
    const fs::path path = shown_name(full_name(name));
    // A source is known by its name alone, so that its file system may hang.
    if (choose([&](const CachedTree& tree) { return is_label_of(tree.entry.source, path); })) continue;
    const auto is_its_folder = [&](const CachedTree& tree) {
      return call.run_io([path, folder = tree.path()](Activity& activity) {
        std::error_code unknown;
        return activity.step("stat", path.native(), [&] { return fs::equivalent(path, folder, unknown); });
      });
    };
    if (!choose(is_its_folder)) call.log().write(LogLevel::warning, "this node has no tree of " + shown_name(name));
  }
  std::erase_if(trees, [&](const CachedTree& tree) { return !names.empty() && !chosen.contains(tree.path()); });
  return trees;
}

/// Checks every file's checksum. A damaged tree is marked, so that the next staging replaces it.
inline std::optional<std::string> verify_cached_tree(const Call& call, const CachedTree& tree) {
  const auto build_lock = take_build_lock(call, &tree.cache, tree.entry.name, tree.entry.source);
  return call.run_io([tree](Activity& activity) -> std::optional<std::string> {
    if (!status_of(tree.path().parent_path())) return std::nullopt;  // evicted meanwhile
    return tree.cache.find_damage(tree.entry.name, true, std::min<std::size_t>(allowed_cores().size(), 16), activity);
  });
}

/// False if another job uses it, or may.
inline bool remove_cached_tree(const Call& call, const CachedTree& tree) {
  const auto user = call.run_io([tree](Activity& activity) {
    return tree.cache.remove_unless_used(tree.entry.name, activity, own_scheduler_job());
  });
  if (user) call.log().write(LogLevel::info, concat(tree.path(), " is in use by ", *user));
  return !user;
}

}  // namespace ddpnode::detail
