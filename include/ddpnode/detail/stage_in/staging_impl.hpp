// The bodies of staging.hpp: where staging meets MPI.
#pragma once

#include <ddpnode/detail/mpi/call.hpp>
#include <ddpnode/detail/scratch/job_folder.hpp>
#include <ddpnode/detail/stage_in/background.hpp>
#include <ddpnode/staging.hpp>

namespace ddpnode {
namespace detail {

/// FileList::gather() for a shard, which may outlive its job.
template <class = WhenUsed>
FileList::Gather gather_from_nodes(Context& context) {
  const auto job = std::make_shared<Context*>(&context);
  context.at_end.emplace_back([job] { *job = nullptr; });
  return [job](const std::function<std::string()>& work) {
    if (*job == nullptr) fail("a data set of a shard needs the other nodes, but the job has ended");
    std::string own;
    const auto failure = failure_of([&] { own = work(); });  // outside any Call: it has no time limit
    const MpiCall call(**job, "making a data set of a shard");
    call.agree(call.name(), failure);
    const Topology& topology = call.context().topology;
    Words all = call.all_gather(topology.is_node_master() ? std::move(own) : "");
    std::erase(all, "");
    return all;
  };
}

inline StageOptions with_job_defaults(StageOptions options, const Context& context) {
  if (options.scratch.empty()) options.scratch = context.scratch_option;
  return options;
}

}  // namespace detail

template <class Lazy>
StagedData stage(const Job& job, const StageSources& sources, const StageOptions& options) {
  using namespace detail;
  Context& context = job.context();
  const CallLog log(context.log, options.on_log);
  const MpiCall call(context, stage_call_name(sources.paths, options), options.stall_timeout, &log);
  Staged staged =
      stage_together<Lazy>(call.cancelled_by(options.stop), sources.paths, with_job_defaults(options, context));
  context.at_end.emplace_back([&context, staged, remove = options.remove_at_end]() mutable {
    release(staged, remove, context.log, context.stall_timeout);
  });
  StagedData data = result_of(staged, nullptr, gather_from_nodes(context));
  if (data.is_shard()) context.shard_files = data.files().size();
  return data;
}

template <class Lazy>
PendingStage stage_in_background(const Job& job, const StageSources& sources, const StageOptions& options) {
  using namespace detail;
  Context& context = job.context();
  const MpiCall call(context, stage_call_name(sources.paths, options), options.stall_timeout);
  const auto background =
      std::make_shared<BackgroundStage<Lazy>>(call, sources.paths, with_job_defaults(options, context));
  context.before_end.emplace_back([background] { background->end(); });
  context.at_end.emplace_back([background] { background->end_and_release(); });

  if (call.any(!context.threads_may_call_mpi)) {
    background->run([&](const LogSink& log, const StageOptions& own, ReaderHandoff*) {
      if (call.rank() == 0)
        log.write(LogLevel::warning, "waiting for the whole tree, since MPI runs below MPI_THREAD_MULTIPLE");
      const MpiCall foreground(context, call.name(), call.timeout(), &log);
      return stage_together(foreground.cancelled_by(own.stop), sources.paths, own);
    });
  } else {
    const auto duplicate = [](const Comm& comm) { return comm ? Comm::duplicate(comm.get()) : Comm(); };
    const auto comms = std::make_shared<MpiCall::BackgroundComms>(
        MpiCall::BackgroundComms{duplicate(context.world), duplicate(context.node), duplicate(context.masters)});
    background->start([&context, comms, sources, name = call.name(), timeout = call.timeout()](
                          const LogSink& log, const StageOptions& own, ReaderHandoff* handoff) {
      const MpiCall staging(context, name, timeout, log, *comms);
      return stage_together(staging.cancelled_by(own.stop), sources.paths, own, handoff);
    });
  }

  const auto reader = background->reader(call);
  const FileList::Gather gather = gather_from_nodes(context);
  const auto wait = [&context, gather, pending = std::weak_ptr(background), name = background->wait_name] {
    const auto waited_for = pending.lock();
    if (!waited_for) fail(name, " was called after the job had ended");
    return result_of(waited_for->wait(MpiCall(context, name)), nullptr, gather);
  };
  FileList files = files_of(reader, gather);
  if (files.is_shard()) context.shard_files = files.size();
  return {std::move(files), [reader](std::string_view name) { return reader->read(name); }, wait};
}

#ifdef DDPNODE_PRECOMPILED
template StagedData stage(const Job&, const StageSources&, const StageOptions&);
template PendingStage stage_in_background(const Job&, const StageSources&, const StageOptions&);
#endif

DDPNODE_INLINE std::filesystem::path scratch(const Job& job) {
  using namespace detail;
  Context& context = job.context();
  if (!context.job_folder.empty()) return context.job_folder;
  context.job_folder = make_job_folder(context.log, context.stall_timeout, context.scratch_option,
                                       concat(context.id, '-', context.topology.node_rank()));
  context.at_end.emplace_back(
      [&context] { remove_job_folder_if_empty(context.log, context.stall_timeout, context.job_folder); });
  return context.job_folder;
}

}  // namespace ddpnode
