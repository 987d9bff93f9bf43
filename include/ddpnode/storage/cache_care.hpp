// Looking after this node's caches, for `ddpnode cache`.
#pragma once

#include <ddpnode/storage/cache.hpp>
#include <ddpnode/storage/turn.hpp>
#include <string>
#include <vector>

namespace ddpnode::detail {

struct CachedTree {
  Cache cache;
  CacheEntry entry;
  bool in_use = false;

  [[nodiscard]] fs::path path() const { return cache.tree_of(entry.name); }
};

/// The trees of this user in all of this node's scratch places. Reclaims what killed jobs left, on the way.
inline std::vector<CachedTree> find_cached_trees(const Crew& crew, const fs::path& scratch) {
  return crew.run_io([scratch](Activity& activity) {
    if (!scratch.empty() && !activity.step("stat", scratch.native(), [&] { return status_of(scratch); })) {
      fail(scratch, ": No such file or directory");
    }
    std::vector<CachedTree> trees;
    for (const Cache& cache : find_caches(find_scratch_places(scratch, activity), activity)) {
      cache.reclaim(activity);
      for (const CacheEntry& entry : cache.entries(activity)) {
        const auto lock = cache.try_build_lock(entry.name);
        trees.push_back({cache, entry, cache.is_local() && (!lock || !cache.is_idle(entry.name))});
      }
    }
    return trees;
  });
}

/// Checks every file's checksum. A damaged tree is marked, so that the next staging replaces it.
inline std::optional<std::string> verify_cached_tree(const Crew& crew, const CachedTree& tree) {
  const auto turn = take_turn(crew, &tree.cache, tree.entry.name, tree.entry.source);
  return crew.run_io([tree](Activity& activity) -> std::optional<std::string> {
    if (!status_of(tree.path().parent_path())) return std::nullopt;  // evicted meanwhile
    return tree.cache.find_damage(tree.entry.name, true, std::min<std::size_t>(allowed_cores().size(), 16), activity);
  });
}

/// False if another job uses it. On a network scratch nobody can tell, and the user's word counts.
inline bool remove_cached_tree(const Crew& crew, const CachedTree& tree) {
  return crew.run_io([tree](Activity& activity) {
    if (tree.cache.is_local()) return tree.cache.remove_if_idle(tree.entry.name, activity, own_scheduler_job());
    tree.cache.remove(tree.entry.name, activity);
    return true;
  });
}

}  // namespace ddpnode::detail
