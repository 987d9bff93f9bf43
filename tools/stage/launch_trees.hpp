// How the keepers of a node learn where their trees are: from a folder on scratch with a link for each name.
#pragma once

#include <ddpnode/detail/scratch/job_folder.hpp>

#include "../launcher/message.hpp"
#include "environment.hpp"

namespace ddpnode::detail {

/// A keeper's exit code if a tree is not there. The next attempt stages again.
inline constexpr int lost_tree_code = 74;

class LaunchTrees {
 public:
  /// `orders` have the fields launch and scratch.
  explicit LaunchTrees(const LaunchMessage& orders)
      : scratch_(orders.text("scratch")),
        folder_(make_job_folder(log_, timeout_, scratch_, concat(orders.text("launch"), '-', host_name(), suffix))) {}

  void add(const std::string& name, const fs::path& tree) const {
    run_watched(log_, timeout_, [folder = folder_, name, tree](Activity& activity) {
      activity.step("symlink", folder.native(), [&] {
        remove_file(folder / name);
        fs::create_symlink(tree, folder / name);
      });
      for (const std::string& other : watched::list_if_exists(activity, folder.parent_path())) {
        const fs::path path = folder.parent_path() / other;  // nobody knows when a launch has needed its own for good
        if (other.ends_with(suffix) && age_of(path) > std::chrono::days(30)) watched::remove_all(activity, path);
      }
    });
  }

  /// The tree, which is in use from now until this process ends.
  [[nodiscard]] fs::path take(const std::string& name) const {
    return run_watched(log_, timeout_, [scratch = scratch_, link = folder_ / name, name](Activity& activity) {
      const auto caches = find_caches(find_scratch_places(scratch, activity), activity);
      return activity.step("readlink", link.native(), [&] {
        std::error_code missing;
        const fs::path tree = fs::read_symlink(link, missing);
        const std::string entry = tree.parent_path().filename();
        for (const Cache& cache : caches) {
          if (missing || cache.tree_of(entry) != tree) continue;
          hold_in_process(tree, {cache.use(entry)});
          if (status_of(tree)) return tree;
        }
        fail("what was staged for ", name, " has gone from this node's scratch");
      });
    });
  }

  /// For a cache that nodes must not share.
  [[nodiscard]] fs::path private_folder() const { return folder_.parent_path().parent_path(); }

 private:
  static constexpr const char* suffix = "-staged";

  LogSink log_;
  Seconds timeout_ = stall_timeout_or_default(std::nullopt);
  fs::path scratch_;
  fs::path folder_;
};

/// Gives a rank the trees that its keeper's `orders` name: as variables, in its `command`, and as its environment.
inline void use_staged_trees(const LaunchMessage& orders, Words& command, Environment& env) {
  if (orders.list("staged").empty()) return;
  const LaunchTrees trees(orders);
  Environment folders;
  for (const std::string& name : orders.list("staged")) {
    if (name != environment_name) env[name] = folders['{' + name + '}'] = trees.take(name);
  }
  for (std::string& word : command) {
    for (std::size_t at = word.find('{'); at != std::string::npos; at = word.find('{', at + 1)) {
      const auto folder = folders.find(word.substr(at, word.find('}', at) - at + 1));
      if (folder == folders.end()) continue;
      word.replace(at, folder->first.size(), folder->second);
      at += folder->second.size() - 1;
    }
  }
  if (std::ranges::count(orders.list("staged"), environment_name) == 0) return;
  command = in_environment(trees.take(environment_name), command);
  env.try_emplace("TRITON_CACHE_DIR", trees.private_folder() / ("triton-" + host_name()));
}

}  // namespace ddpnode::detail
