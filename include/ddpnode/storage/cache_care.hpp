// Looking after this node's caches, for `ddpnode cache`.
#pragma once

#include <ddpnode/storage/cache.hpp>
#include <ddpnode/storage/source.hpp>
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
    std::vector<CachedTree> trees;
    const ScratchPlace first = scratch_candidates(scratch, current_environment()).front();
    if (first.forced && !activity.step("stat", first.path.native(), [&] { return status_of(first.path); })) {
      if (!scratch.empty()) fail(scratch, ": No such file or directory");
      return trees;  // staging would make it
    }
    for (const Cache& cache : find_caches(find_scratch_places(scratch, activity), activity)) {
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
inline std::vector<CachedTree> select_trees(const Crew& crew, const std::vector<CachedTree>& trees,
                                            const std::vector<std::string>& names) {
  std::vector<bool> chosen(trees.size(), names.empty());
  const auto choose = [&](const auto& fits) {
    bool any = false;
    for (std::size_t i = 0; i < trees.size(); ++i) {
      if (fits(trees[i])) chosen[i] = any = true;
    }
    return any;
  };
  for (const std::string& name : names) {
    const fs::path path = source_path(name);
    // A source is known by its name alone, so that its file system may hang.
    if (choose([&](const CachedTree& tree) { return path == tree.entry.source; })) continue;
    const auto is_its_folder = [&](const CachedTree& tree) {
      return crew.run_io([path, folder = tree.path()](Activity& activity) {
        std::error_code unknown;
        return activity.step("stat", path.native(), [&] { return fs::equivalent(path, folder, unknown); });
      });
    };
    if (!choose(is_its_folder)) crew.log().write(LogLevel::warning, "this node has no tree of " + name);
  }
  std::vector<CachedTree> selected;
  for (std::size_t i = 0; i < trees.size(); ++i) {
    if (chosen[i]) selected.push_back(trees[i]);
  }
  return selected;
}

/// Checks every file's checksum. A damaged tree is marked, so that the next staging replaces it.
inline std::optional<std::string> verify_cached_tree(const Crew& crew, const CachedTree& tree) {
  const auto turn = take_turn(crew, &tree.cache, tree.entry.name, tree.entry.source);
  return crew.run_io([tree](Activity& activity) -> std::optional<std::string> {
    if (!status_of(tree.path().parent_path())) return std::nullopt;  // evicted meanwhile
    return tree.cache.find_damage(tree.entry.name, true, std::min<std::size_t>(allowed_cores().size(), 16), activity);
  });
}

/// False if another job uses it, or may.
inline bool remove_cached_tree(const Crew& crew, const CachedTree& tree) {
  const auto user = crew.run_io([tree](Activity& activity) {
    return tree.cache.remove_unless_used(tree.entry.name, activity, own_scheduler_job());
  });
  if (user) crew.log().write(LogLevel::info, concat(tree.path(), " is in use by ", *user));
  return !user;
}

}  // namespace ddpnode::detail
