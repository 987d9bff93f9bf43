#include "cache/cache_care.hpp"
#include "cache/cache_checkpoints.hpp"
#include "cache/job_folders.hpp"

namespace ddpnode::command {

struct CacheArguments {
  std::string scratch;
  Words sources;
  bool json = false;
  bool discard_checkpoints = false;
  std::optional<Seconds> stall_timeout;
};

struct CacheContents {
  std::vector<CachedTree> trees;
  CheckpointCare checkpoints;
  std::vector<JobFolder> job_folders;
};

static CacheContents chosen_contents(const Call& call, const CacheArguments& given) {
  const auto caches = find_own_caches(call, given.scratch);
  const auto trees = find_cached_trees(call, caches);
  Words names = given.sources;
  const auto job_folders = JobFolder::find(call, caches, names);
  // Unlike a tree, a checkpoint makes the command ask the shared file system, and a listing should not take minutes.
  CheckpointCare checkpoints(call, given.scratch, given.stall_timeout.value_or(std::min(call.timeout(), Seconds(10))));
  if (given.sources.empty()) return {trees, checkpoints, job_folders};
  const Words others = checkpoints.select(names, [&](const fs::path& path) {
    return std::ranges::any_of(trees, [&](const CachedTree& tree) { return is_label_of(tree.entry.source, path); });
  });
  return {others.empty() ? std::vector<CachedTree>() : select_trees(call, trees, others), checkpoints, job_folders};
}

static int list_cache(const Call& call, const CacheArguments& given) {
  Words rows;
  const CacheContents chosen = chosen_contents(call, given);
  for (const CachedTree& tree : chosen.trees) {
    const CacheEntry& entry = tree.entry;
    ListedEntry{tree.path(), entry.source, entry.files, entry.bytes, tree.in_use, entry.idle}.list(
        given.json ? &rows : nullptr,
        tree.in_use ? "in use" : concat("used ", human_seconds(entry.idle.count()), " ago"), {{"kind", "tree"}});
  }
  chosen.checkpoints.list(given.json ? &rows : nullptr);
  for (const JobFolder& folder : chosen.job_folders) folder.list(given.json ? &rows : nullptr);
  if (given.json) print_json_array(rows);
  return 0;
}

static int verify_cache(const Call& call, const CacheArguments& given) {
  int damaged = 0;
  for (const CachedTree& tree :
       select_trees(call, find_cached_trees(call, find_own_caches(call, given.scratch)), given.sources)) {
    const auto damage = verify_cached_tree(call, tree);
    print_row(tree.path(), damage ? "damaged: " + *damage : "ok");
    damaged += damage ? 1 : 0;
  }
  if (damaged > 0) fail(counted(damaged, "tree"), " damaged: staging the same source again repairs it");
  return 0;
}

static int clean_cache(const Call& call, const CacheArguments& given) {
  const CacheContents chosen = chosen_contents(call, given);
  for (const CachedTree& tree : chosen.trees) {
    print_row(tree.path(), remove_cached_tree(call, tree) ? "removed" : "kept: in use");
  }
  chosen.checkpoints.clean(given.discard_checkpoints);
  for (const JobFolder& folder : chosen.job_folders) folder.clean(call, given.discard_checkpoints);
  return 0;
}

void add_cache(Program& program) {
  static CacheArguments given;
  CLI::App& cache =
      *program.app.add_subcommand("cache", "Look after this node's staged trees, checkpoints and job folders");
  cache.footer("Example:\n  srun --ntasks-per-node=1 ddpnode cache list");
  cache.require_subcommand(1)->fallthrough();
  cache.add_option("--scratch", given.scratch, "Look in this folder only")->type_name("DIR")->transform(typed_path());
  add_stall_timeout(cache, given.stall_timeout);
  const auto add = [&](const std::string& name, const std::string& summary, auto action) -> CLI::App& {
    const auto run = [action] {
      const LogSink log;
      return action(Call(log, stall_timeout_or_default(given.stall_timeout), "cache"), given);
    };
    CLI::App& command = program.add(name, summary, "ddpnode cache " + name + " --scratch /local", run, &cache);
    command.add_option("SOURCE", given.sources,
                       "Only what belongs to these sources, checkpoint directories, folders or links");
    return command;
  };
  add("list", "Print one line per tree, checkpoint or job folder", list_cache)
      .add_flag("--json", given.json, "Print a JSON array");
  add("verify", "Check the checksum of every file of the trees", verify_cache);
  add("clean", "Remove what no other job is using, but not a checkpoint's only copy", clean_cache)
      .add_flag("--discard-checkpoints", given.discard_checkpoints,
                "Also remove checkpoints and saves that exist nowhere else");
}

}  // namespace ddpnode::command
