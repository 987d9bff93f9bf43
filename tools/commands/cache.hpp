#pragma once

#include <ddpnode/storage/cache_care.hpp>
#include <ddpnode/storage/source.hpp>
#include <memory>
#include <string>

#include "cache_checkpoints.hpp"
#include "command.hpp"

namespace ddpnode::command {

struct CacheArguments {
  std::string scratch;
  std::vector<std::string> sources;
  bool json = false;
  bool discard_checkpoints = false;
  std::optional<Seconds> stall_timeout;
};

struct CacheContents {
  std::vector<detail::CachedTree> trees;
  CheckpointCare checkpoints;
};

inline CacheContents chosen_contents(const detail::Crew& crew, const CacheArguments& given) {
  const auto trees = detail::find_cached_trees(crew, given.scratch);
  // Unlike a tree, a checkpoint makes the command ask the shared file system, and a listing should not take minutes.
  CheckpointCare checkpoints(crew, given.scratch, given.stall_timeout.value_or(std::min(crew.timeout(), Seconds(10))));
  if (given.sources.empty()) return {trees, checkpoints};
  const std::vector<std::string> others = checkpoints.select(given.sources, [&](const std::filesystem::path& path) {
    return std::ranges::any_of(trees, [&](const detail::CachedTree& tree) { return path == tree.entry.source; });
  });
  return {others.empty() ? std::vector<detail::CachedTree>() : detail::select_trees(crew, trees, others), checkpoints};
}

inline int list_cache(const detail::Crew& crew, const CacheArguments& given) {
  using namespace detail;
  auto rows = nlohmann::ordered_json::array();
  const CacheContents chosen = chosen_contents(crew, given);
  for (const CachedTree& tree : chosen.trees) {
    const CacheEntry& entry = tree.entry;
    rows.push_back({{"hostname", crew.log().host()},
                    {"path", tree.path().native()},
                    {"source", entry.source},
                    {"files", entry.files},
                    {"bytes", entry.bytes},
                    {"in_use", tree.in_use},
                    {"idle_seconds", entry.idle.count()},
                    {"kind", "tree"}});
    if (given.json) continue;
    print(printable(concat(crew.log().host(), '\t', tree.path(), '\t', entry.source, '\t', counted(entry.files, "file"),
                           '\t', human_bytes(entry.bytes), '\t',
                           tree.in_use ? "in use" : concat("used ", human_seconds(entry.idle.count()), " ago"))));
  }
  chosen.checkpoints.list(given.json ? &rows : nullptr);
  if (given.json) print_json(rows);
  return 0;
}

inline int verify_cache(const detail::Crew& crew, const CacheArguments& given) {
  using namespace detail;
  int damaged = 0;
  for (const CachedTree& tree : select_trees(crew, find_cached_trees(crew, given.scratch), given.sources)) {
    const auto damage = verify_cached_tree(crew, tree);
    print(printable(concat(crew.log().host(), '\t', tree.path(), '\t', damage ? "damaged: " + *damage : "ok")));
    damaged += damage ? 1 : 0;
  }
  if (damaged > 0) fail(counted(damaged, "tree"), " damaged: staging the same source again repairs it");
  return 0;
}

inline int clean_cache(const detail::Crew& crew, const CacheArguments& given) {
  using namespace detail;
  const CacheContents chosen = chosen_contents(crew, given);
  for (const CachedTree& tree : chosen.trees) {
    const char* const outcome = remove_cached_tree(crew, tree) ? "removed" : "kept: in use";
    print(printable(concat(crew.log().host(), '\t', tree.path(), '\t', outcome)));
  }
  chosen.checkpoints.clean(given.discard_checkpoints);
  return 0;
}

inline void add_cache(Program& program) {
  const auto given = std::make_shared<CacheArguments>();
  CLI::App& cache = *program.app.add_subcommand("cache", "Look after this node's staged trees and checkpoints");
  cache.footer("Example:\n  srun --ntasks-per-node=1 ddpnode cache list");
  cache.require_subcommand(1)->fallthrough();
  cache.add_option("--scratch", given->scratch, "Look in this folder only")->type_name("DIR");
  add_stall_timeout(cache, given->stall_timeout);
  const auto add = [&](const std::string& name, const std::string& summary, auto action) -> CLI::App& {
    CLI::App& command =
        program.add(cache, name, summary, "ddpnode cache " + name + " --scratch /local", [given, action] {
          const detail::LogSink log;
          return action(detail::Crew(log, detail::stall_timeout_or_default(given->stall_timeout), "cache"), *given);
        });
    command.add_option("SOURCE", given->sources,
                       "Only what belongs to these sources, checkpoint directories, folders or links");
    return command;
  };
  add("list", "Print one line per tree or checkpoint", list_cache)
      .add_flag("--json", given->json, "Print a JSON array");
  add("verify", "Check the checksum of every file of the trees", verify_cache);
  add("clean", "Remove what no other job is using, but not a checkpoint's only copy", clean_cache)
      .add_flag("--discard-checkpoints", given->discard_checkpoints, "Also remove checkpoints that exist nowhere else");
}

}  // namespace ddpnode::command
