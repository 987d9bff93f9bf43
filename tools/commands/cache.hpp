#pragma once

#include <ddpnode/storage/cache_care.hpp>
#include <ddpnode/storage/source.hpp>
#include <memory>
#include <string>

#include "command.hpp"

namespace ddpnode::command {

struct CacheArguments {
  std::string scratch;
  std::vector<std::string> sources;
  bool json = false;
  std::optional<Seconds> stall_timeout;
};

inline std::vector<detail::CachedTree> chosen_trees(const detail::Crew& crew, const CacheArguments& given) {
  return detail::select_trees(crew, detail::find_cached_trees(crew, given.scratch), given.sources);
}

inline int list_cache(const detail::Crew& crew, const CacheArguments& given) {
  using namespace detail;
  auto rows = nlohmann::ordered_json::array();
  for (const CachedTree& tree : chosen_trees(crew, given)) {
    const CacheEntry& entry = tree.entry;
    rows.push_back({{"hostname", crew.log().host()},
                    {"path", tree.path().native()},
                    {"source", entry.source},
                    {"files", entry.files},
                    {"bytes", entry.bytes},
                    {"in_use", tree.in_use},
                    {"idle_seconds", entry.idle.count()}});
    if (given.json) continue;
    print(printable(concat(crew.log().host(), '\t', tree.path(), '\t', entry.source, '\t', counted(entry.files, "file"),
                           '\t', human_bytes(entry.bytes), '\t',
                           tree.in_use ? "in use" : concat("used ", human_seconds(entry.idle.count()), " ago"))));
  }
  if (given.json) print_json(rows);
  return 0;
}

inline int verify_cache(const detail::Crew& crew, const CacheArguments& given) {
  using namespace detail;
  int damaged = 0;
  for (const CachedTree& tree : chosen_trees(crew, given)) {
    const auto damage = verify_cached_tree(crew, tree);
    print(printable(concat(crew.log().host(), '\t', tree.path(), '\t', damage ? "damaged: " + *damage : "ok")));
    damaged += damage ? 1 : 0;
  }
  if (damaged > 0) fail(counted(damaged, "tree"), " damaged: staging the same source again repairs it");
  return 0;
}

inline int clean_cache(const detail::Crew& crew, const CacheArguments& given) {
  using namespace detail;
  for (const CachedTree& tree : chosen_trees(crew, given)) {
    const char* const outcome = remove_cached_tree(crew, tree) ? "removed" : "kept: in use";
    print(printable(concat(crew.log().host(), '\t', tree.path(), '\t', outcome)));
  }
  return 0;
}

inline void add_cache(Program& program) {
  const auto given = std::make_shared<CacheArguments>();
  CLI::App& cache = *program.app.add_subcommand("cache", "Look after this node's staged trees");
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
    command.add_option("SOURCE", given->sources, "Only the trees of these sources, or with these folders or links");
    return command;
  };
  add("list", "Print one line per tree", list_cache).add_flag("--json", given->json, "Print a JSON array");
  add("verify", "Check every file's checksum", verify_cache);
  add("clean", "Remove the trees that no other job is using", clean_cache);
}

}  // namespace ddpnode::command
