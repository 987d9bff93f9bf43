// Gets a data set from the shared file system onto every node's own disk.
#pragma once

#include <ddpnode/comm/once_per.hpp>
#include <ddpnode/job.hpp>
#include <ddpnode/storage/job_scratch.hpp>
#include <ddpnode/storage/joint_call.hpp>
#include <ddpnode/storage/stage_options.hpp>
#include <ddpnode/storage/staged_data.hpp>
#include <ddpnode/storage/stager.hpp>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>

namespace ddpnode {
namespace detail {

inline StageOptions completed(StageOptions options) {
  if (options.chunk_bytes > 1U << 30U) fail("chunk_bytes is ", options.chunk_bytes, "; the limit is 1 GiB");
  if (!options.link.empty()) options.link = source_path(options.link);
  options.cache_limit = cache_limit_or_default(options.cache_limit);
  return options;
}

/// Lets go of a tree, and with `remove`, removes it unless others use it. A network scratch is never cleaned unasked.
template <class = WhenUsed>
void release(Staged& staged, bool remove, const LogSink& log, Seconds timeout) {
  staged.holds.clear();
  if (!remove || !staged.is_writer || !staged.cache.is_local()) return;
  run_watched(log, timeout, [cache = staged.cache, name = staged.name](Activity& activity) {
    cache.remove_unless_used(name, activity, own_scheduler_job());
  });
}

/// Keeps a tree, and its link, in use until the process ends.
template <class = WhenUsed>
void hold_for_good(const Staged& staged, const fs::path& link) {
  static std::mutex mutex;
  static std::map<std::pair<fs::path, fs::path>, std::vector<std::shared_ptr<void>>> holds;
  const std::scoped_lock lock(mutex);
  holds[{staged.tree(), link}] = staged.holds;
}

}  // namespace detail

/// Stages a file, an archive or a folder on every node, reading it once for the whole job, or reuses the tree that
/// a node has. The tree counts as in use until the Job ends. Collective; throws the same CollectiveError on all
/// ranks, and then leaves no partial tree.
template <class = detail::WhenUsed>
StagedData stage(const Job& job, const std::filesystem::path& source, const StageOptions& options = {}) {
  using namespace detail;
  Context& context = job.context();
  const Call call(context, concat("stage of ", source), options.stall_timeout);
  fs::path path;
  StageOptions own;
  const auto failure = failure_of([&] {
    path = source_path(source);
    own = completed(options);
    if (own.scratch.empty()) own.scratch = context.options.scratch;
  });
  const char* const unpack = options.unpack == Unpack::nested  ? "nested"
                             : options.unpack == Unpack::never ? "never"
                                                               : "auto";
  agree(call, context.world,
        concat("stage of ", path, " (unpack ", unpack, ", shard ", options.shard, ", link ", !options.link.empty(),
               ", chunk_bytes ", options.chunk_bytes, ')'),
        failure);

  Staged staged = Stager(Crew(call), path, own).run();
  StagedData data(staged.tree(), staged.manifest, staged.reused, nullptr);
  context.at_end.emplace_back([&context, staged, remove = own.remove_at_end]() mutable {
    release(staged, remove, context.log, context.stall_timeout);
  });
  return data;
}

/// The same on this node only, without MPI. Of the processes that stage one source at once, one does the work.
/// The tree counts as in use until the process ends, or with `remove_at_end`, until the last copy of the result is
/// destroyed. Throws Error.
template <class = detail::WhenUsed>
StagedData stage_alone(const std::filesystem::path& source, const StageOptions& options = {}) {
  using namespace detail;
  if (options.shard)
    fail("sharding needs all nodes in one job: start it with `ddpnode run --`, `srun --mpi=pmix` or mpiexec, ",
         "and without --alone");
  const LogSink log;
  const Seconds timeout = stall_timeout_or_default(options.stall_timeout);
  Staged staged =
      JointCall(Crew(log, timeout, concat("stage of ", source)), source_path(source), completed(options)).run();
  const fs::path tree = staged.tree();
  if (!options.remove_at_end) {
    hold_for_good(staged, options.link);
    return {tree, staged.manifest, staged.reused, nullptr};
  }
  const auto remove = [log, timeout, staged](void*) mutable {
    if (const auto failure = failure_of([&] { release(staged, true, log, timeout); }))
      log.write(LogLevel::warning, *failure);
  };
  return {tree, staged.manifest, staged.reused, std::shared_ptr<void>(nullptr, remove)};
}

}  // namespace ddpnode
