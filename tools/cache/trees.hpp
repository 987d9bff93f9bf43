// What `ddpnode cache` does with staged trees.
#pragma once

#include <ddpnode/detail/source/request.hpp>
#include <ddpnode/detail/stage_in/build_lock.hpp>

#include "row.hpp"

namespace ddpnode::command {

struct CachedTree {
  Cache cache;
  std::string name;
  CacheRow row;
  fs::path real_path;  ///< row.path without links

  /// Those of this user on this node. Also removes what killed jobs left.
  static std::vector<CachedTree> find(const Call& call, const std::vector<Cache>& caches) {
    return call.run_io([caches](Activity& activity) {
      std::vector<CachedTree> trees;
      for (const Cache& cache : caches) {
        cache.reclaim(activity);
        for (const auto& [name, source, files, bytes, idle] : cache.entries(activity)) {
          const auto lock = cache.try_build_lock(name);
          const CacheRow row{cache.tree_of(name), source, files, bytes, !lock || cache.find_user(name, activity), idle};
          trees.push_back({cache, name, row, watched::real_path(activity, row.path.parent_path()) / "tree"});
        }
      }
      return trees;
    });
  }

  /// Prints a line, or adds it to `rows`.
  void list(Words* rows) const {
    row.list(rows, row.in_use ? "in use" : concat("used ", human_seconds(row.idle.count()), " ago"),
             {{"kind", "tree"}});
  }

  /// Checks every file's checksum, and returns whether all match. The next staging replaces a damaged tree.
  [[nodiscard]] bool verify(const Call& call) const {
    const auto build_lock = take_build_lock(call, &cache, name, row.source);
    const auto damage = call.run_io([cache = cache, name = name](Activity& activity) -> std::optional<std::string> {
      if (!status_of(cache.folder_of(name))) return std::nullopt;  // evicted meanwhile
      return cache.find_damage(name, true, std::min<std::size_t>(allowed_cores().size(), 16), activity);
    });
    print_row(row.path, damage ? "damaged: " + *damage : "ok");
    return !damage;
  }

  /// Removes it, unless another job uses it or may.
  void clean(const Call& call) const {
    const auto user = call.run_io([cache = cache, name = name](Activity& activity) {
      return cache.remove_unless_used(name, activity, own_scheduler_job());
    });
    if (user) call.log().write(LogLevel::info, concat(row.path, " is in use by ", *user));
    print_row(row.path, user ? "kept: in use" : "removed");
  }
};

}  // namespace ddpnode::command
