#include "cache/checkpoints.hpp"
#include "cache/job_folders.hpp"
#include "cache/trees.hpp"

namespace ddpnode::command {

struct CacheArguments {
  std::string scratch;
  Words sources;
  bool json = false;
  bool discard_checkpoints = false;
  std::optional<Seconds> stall_timeout;
};

/// Those of this user in all of this node's scratch places. It makes no scratch that is missing.
static std::vector<Cache> find_own_caches(const Call& call, const fs::path& scratch) {
  return call.run_io([scratch](Activity& activity) {
    const ScratchPlace first = scratch_candidates(scratch, current_environment()).front();
    if (first.forced && !activity.step("stat", first.path.native(), [&] { return status_of(first.path); })) {
      if (!scratch.empty()) fail(scratch, ": No such file or directory");
      return std::vector<Cache>();
    }
    return find_caches(find_scratch_places(scratch, activity), activity);
  });
}

/// For looks at the shared file system, which should not make a listing take minutes.
static Call with_short_timeout(const Call& call, const CacheArguments& given) {
  return {call.log(), given.stall_timeout.value_or(std::min(call.timeout(), Seconds(10))), call.name()};
}

/// What the command line selects of all that this user keeps on this node's scratch.
struct CacheContents {
  std::vector<CachedTree> trees;
  std::vector<ScratchCheckpoints> checkpoints;
  std::vector<JobFolder> job_folders;

  CacheContents(const Call& call, const CacheArguments& given, bool only_trees = false) {
    const auto caches = find_own_caches(call, given.scratch);
    trees = CachedTree::find(call, caches);
    if (!only_trees) checkpoints = ScratchCheckpoints::find(call, caches);
    if (!only_trees) job_folders = JobFolder::find(call, caches);
    if (!given.sources.empty()) select(with_short_timeout(call, given), given.sources);
  }

 private:
  /// A name is first taken as it is written, since a source's file system may hang, and only then are links followed.
  void select(const Call& call, const Words& names) {
    std::set<fs::path> selected;
    for (const std::string& name : names) {
      const fs::path path = shown_name(full_name(name));
      const auto resolve = [path](Activity& activity) { return watched::real_path(activity, path); };
      std::set<fs::path> paths = paths_for(path);
      if (paths.empty()) try_or_warn(call, [&] { paths = paths_for(call.run_io(resolve)); });
      if (paths.empty()) call.log().write(LogLevel::warning, "this node has no tree of " + shown_name(name));
      selected.merge(paths);
    }
    std::erase_if(trees, [&](const CachedTree& tree) { return !selected.contains(tree.row.path); });
    for (ScratchCheckpoints& held : checkpoints)
      std::erase_if(held.checkpoints, [&](const auto& one) { return !selected.contains(one.found.folder); });
    for (JobFolder& folder : job_folders)
      std::erase_if(folder.parts, [&](const CacheRow& part) { return !selected.contains(part.path); });
    std::erase_if(job_folders, [](const JobFolder& folder) { return folder.parts.empty(); });
  }

  /// The paths of all that has `name` as its folder, or as its source, checkpoint directory or destination.
  std::set<fs::path> paths_for(const fs::path& name) {
    std::set<fs::path> paths;
    for (const CachedTree& tree : trees) {
      if (name == tree.real_path || is_label_of(tree.row.source, name)) paths.insert(tree.row.path);
    }
    for (ScratchCheckpoints& held : checkpoints) {
      for (const ScratchCheckpoint& one : held.checkpoints) {
        if (name == one.found.folder || held.match_directory(name)) paths.insert(one.found.folder);
      }
    }
    for (const JobFolder& folder : job_folders) {
      for (const CacheRow& part : folder.parts) {
        if (name == folder.path() || name == part.path || name == part.source) paths.insert(part.path);
      }
    }
    return paths;
  }
};

static int list_cache(const Call& call, const CacheArguments& given) {
  Words json;
  Words* const rows = given.json ? &json : nullptr;
  CacheContents contents(call, given);
  for (const CachedTree& tree : contents.trees) tree.list(rows);
  for (ScratchCheckpoints& held : contents.checkpoints) {
    held.ask_directories(with_short_timeout(call, given), CopyCheck::manifest);
    held.list(rows);
  }
  for (const JobFolder& folder : contents.job_folders) folder.list(rows);
  if (given.json) print_json_array(json);
  return 0;
}

static int verify_cache(const Call& call, const CacheArguments& given) {
  int damaged = 0;
  for (const CachedTree& tree : CacheContents(call, given, true).trees) damaged += tree.verify(call) ? 0 : 1;
  if (damaged > 0) fail(counted(damaged, "tree"), " damaged: staging the same source again repairs it");
  return 0;
}

static int clean_cache(const Call& call, const CacheArguments& given) {
  const bool discard = given.discard_checkpoints;
  CacheContents contents(call, given);
  for (const CachedTree& tree : contents.trees) tree.clean(call);
  for (ScratchCheckpoints& held : contents.checkpoints) {
    held.ask_directories(with_short_timeout(call, given), discard ? CopyCheck::none : CopyCheck::checksums);
    held.clean(call, discard);
  }
  for (const JobFolder& folder : contents.job_folders) folder.clean(call, discard);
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
