// What one process on each node does for --stage and --env, before the ranks start. The fields of its orders:
//
//   launch, scratch   for LaunchTrees
//   request           a list of StageRequest::line()
//   entry             if given, a list of their cache entries: only look for those, and print `warm` if all are sound
#pragma once

#include <ddpnode/detail/stage_in/stage_in.hpp>

#include "everywhere.hpp"
#include "launch_trees.hpp"

namespace ddpnode::command {

inline constexpr std::string_view warm_line = "ddpnode: warm";

/// The name of the cache entry that staging would make now, without shards. It lists the sources.
inline std::string entry_of(const StageRequest& request, const LogSink& log) {
  const StageOptions options = completed(request.options);
  const Call call(log, stall_timeout_or_default(options.stall_timeout), stage_call_name(request.paths(), options));
  return Sources<>(call, make_request(call, request.paths(), {}), options, {}).name;
}

/// The entry's tree, if it is sound. It touches no source.
inline std::optional<StagedTree> find_warm(const StageRequest& request, const std::string& entry) {
  const StageOptions options = completed(request.options);
  const LogSink log;
  const Call call(log, stall_timeout_or_default(options.stall_timeout), "stage");
  auto staged = call.run_io([=, is_environment = request.name == environment_name](Activity& activity) {
    std::optional<Staged> found;
    const auto place = find_entry(find_scratch_places(options.scratch, activity), entry, activity);
    if (!place) return found;
    const Cache cache(*place);
    const auto lock = cache.try_build_lock(entry);
    if (!lock || !watched::symlink_status(activity, cache.tree_of(entry))) return found;
    if (is_environment && Relocation(cache.tree_of(entry)).was_cut_short()) {
      cache.remove(entry, activity);
    } else if (!cache.find_damage(entry, options.verify, default_threads(allowed_cores().size()), activity)) {
      found = Staged{.cache = cache, .name = entry, .is_writer = true, .holds = {cache.use(entry)}};
    }
    return found;
  });
  if (!staged) return std::nullopt;
  take_into_use(call, *staged, options, label_of(request.paths(), {}));
  hold_in_process(staged->tree(), staged->holds);
  return StagedTree{staged->tree()};
}

inline int stage_for_launch(const LaunchMessage& orders) {
  std::vector<StageRequest> requests;
  for (const std::string& line : orders.list("request")) requests.push_back(StageRequest::from_line(line));
  if (requests.empty()) fail("this subcommand is only for `ddpnode run` to start");
  const auto claim = [&](const StageRequest& request, const StagedTree& tree) {
    if (request.name == environment_name) Relocation(tree.path).run();
    keep_for_scheduler_job(request, tree);
    LaunchTrees(orders).add(request.name, tree.path);
  };
  const Words entries = orders.list("entry");
  if (entries.empty()) return stage_everywhere(requests, false, claim, [](const auto&...) {});
  std::size_t warm = 0;
  for (std::size_t number = 0; number < requests.size(); ++number) {
    const auto tree = find_warm(requests[number], entries.at(number));
    if (tree) claim(requests[number], *tree);
    warm += tree ? 1 : 0;
  }
  if (warm == requests.size()) print(std::string(warm_line));
  return 0;
}

}  // namespace ddpnode::command
