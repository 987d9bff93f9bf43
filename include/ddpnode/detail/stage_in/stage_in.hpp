// Staging for any Group: what stage(), stage_alone() and a caller with a Group of its own have in common.
#pragma once

#include <ddpnode/detail/stage_in/stager.hpp>
#include <ddpnode/staged_data.hpp>

namespace ddpnode::detail {

/// Checked, and free of the environment and the working directory.
inline StageOptions completed(StageOptions options) {
  if (options.chunk_bytes > 1U << 30U)
    throw ArgumentError(concat("chunk_bytes must be at most 1 GiB, not ", options.chunk_bytes));
  if (options.threads > 1024) throw ArgumentError(concat("threads must be at most 1024, not ", options.threads));
  if (!options.link.empty()) options.link = source_path(options.link);
  if (!options.everywhere.empty() && !options.shard)
    throw ArgumentError("everywhere needs shard: without it, all is on every node");
  if (options.join.find('/') != std::string::npos || options.join == "." || options.join == "..")
    throw ArgumentError(concat("join takes the name of a file, such as data.tar.gz, not ", options.join));
  for (const Words* patterns : {&options.include, &options.exclude, &options.everywhere})
    static_cast<void>(Patterns(*patterns));
  if (!options.cache_limit)
    options.cache_limit = lookup_parsed(current_environment(), "DDPNODE_CACHE_LIMIT", parse_size);
  options.on_log = nullptr;  // the call's log has it. Abandoned threads keep copies of the options
  return options;
}

using SourcePaths = std::vector<fs::path>;

inline std::string stage_call_name(const SourcePaths& sources, const StageOptions& options) {
  return "stage of " + label_of(sources, options.from_file);
}

/// Collective.
template <class = WhenUsed>
Staged stage_together(const Call& call, const SourcePaths& sources, const StageOptions& options,
                      ReaderHandoff* handoff = nullptr) {
  StageOptions own;
  const auto failure = failure_of([&] { own = completed(options); });
  const char* const unpack = std::array{"auto", "never", "nested"}.at(static_cast<std::size_t>(options.unpack));
  call.agree(
      concat("stage (unpack ", unpack, ", shard ", options.shard, ", link ", !options.link.empty(), ", chunk_bytes ",
             options.chunk_bytes, ", from_file ", !options.from_file.empty(), describe_choice(options), ')'),
      failure);
  try {
    return call.with_joint_cancelling([&](const Call& all) {
      return Stager(all, make_request(all, sources, options.from_file), own, handoff).run();
    });
  } catch (const CollectiveError&) {
    if (handoff != nullptr) handoff->was_cancelled = call.any(options.stop.stop_requested());
    throw;
  }
}

#ifdef DDPNODE_PRECOMPILED
// Beside stage_alone().
extern template Staged stage_together(const Call&, const SourcePaths&, const StageOptions&, ReaderHandoff*);
#endif

/// `hold` lives as long as any copy of the result.
inline StagedData result_of(const Staged& staged, std::shared_ptr<void> hold = nullptr, FileList::Gather gather = {}) {
  const ManifestHeader& header = staged.manifest->header();
  const auto name = [manifest = staged.manifest](std::size_t index) { return (*manifest)[index].path; };
  const auto folders = [manifest = staged.manifest] { return manifest->folders(); };
  const FileList files(header.files, name, staged.address.is_shard, folders, std::move(gather));
  return {staged.tree(), files, header.bytes, header.skipped, staged.reused, std::move(hold)};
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

/// Calls release() when the last copy of the result is destroyed.
template <class = WhenUsed>
std::shared_ptr<void> released_with_last_copy(const Staged& staged, bool remove, const LogSink& log, Seconds timeout) {
  return {nullptr, [staged = staged, remove, log, timeout](void*) mutable {
            const auto failure = failure_of([&] { release(staged, remove, log, timeout); });
            if (failure) log.write(LogLevel::warning, *failure);
          }};
}

}  // namespace ddpnode::detail
