// The bodies of stage_alone.hpp.
#pragma once

#include <ddpnode/detail/stage_in/joint_call.hpp>
#include <ddpnode/detail/stage_in/stage_in.hpp>
#include <ddpnode/stage_alone.hpp>

namespace ddpnode {

template <class>
StagedData stage_alone(const StageSources& sources, const StageOptions& options) {
  using namespace detail;
  if (options.shard) {
    throw ArgumentError(
        "sharding needs all nodes in one job: start it with `ddpnode run --`, `srun --mpi=pmix` or mpiexec, and "
        "without --alone. In a program, call stage, not stage_alone");
  }
  const CallLog log(LogSink(), options.on_log);
  const Seconds timeout = stall_timeout_or_default(options.stall_timeout);
  const Call call(log, timeout, stage_call_name(sources.paths, options), options.stop);
  const StageOptions own = completed(options);
  Staged staged = JointCall(call, make_request(call, sources.paths, options.from_file), own).run();
  if (options.remove_at_end) return result_of(staged, released_with_last_copy(staged, true, log, timeout));
  hold_in_process(concat(staged.tree(), '\0', options.link), staged.holds);
  return result_of(staged);
}

#ifdef DDPNODE_PRECOMPILED
template StagedData stage_alone(const StageSources&, const StageOptions&);
template detail::Staged detail::stage_together(const detail::Call&, const detail::SourcePaths&, const StageOptions&,
                                               detail::ReaderHandoff*);
#endif

}  // namespace ddpnode
