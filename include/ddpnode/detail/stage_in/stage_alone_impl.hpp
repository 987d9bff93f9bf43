// The bodies of stage_alone.hpp.
#pragma once

#include <ddpnode/detail/stage_in/joint_call.hpp>
#include <ddpnode/detail/stage_in/stage_in.hpp>
#include <ddpnode/stage_alone.hpp>
#include <map>
#include <mutex>

namespace ddpnode {
namespace detail {

/// Keeps a tree, and its link, in use until the process ends.
template <class = WhenUsed>
void hold_for_good(const Staged& staged, const fs::path& link) {
  static std::mutex mutex;
  static std::map<std::pair<fs::path, fs::path>, std::vector<std::shared_ptr<void>>> holds;
  const std::scoped_lock lock(mutex);
  holds[{staged.tree(), link}] = staged.holds;
}

}  // namespace detail

template <class>
StagedData stage_alone(const std::vector<std::filesystem::path>& sources, const StageOptions& options) {
  using namespace detail;
  if (options.shard) {
    fail("sharding needs all nodes in one job: start it with `ddpnode run --`, `srun --mpi=pmix` or mpiexec, ",
         "and without --alone");
  }
  const CallLog log(LogSink(), options.on_log);
  const Seconds timeout = stall_timeout_or_default(options.stall_timeout);
  const Call call(log, timeout, stage_call_name(sources, options), options.stop);
  const StageOptions own = completed(options);
  Staged staged = JointCall(call, make_request(call, sources, options.from_file), own).run();
  if (!options.remove_at_end) {
    hold_for_good(staged, options.link);
    return result_of(staged);
  }
  return result_of(staged, released_with_last_copy(staged, true, log, timeout));
}

#ifdef DDPNODE_PRECOMPILED
template StagedData stage_alone(const std::vector<std::filesystem::path>&, const StageOptions&);
template detail::Staged detail::stage_together(const detail::Call&, const detail::SourcePaths&, const StageOptions&,
                                               const detail::EarlyReading&);
#endif

}  // namespace ddpnode
