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

/// stage(), which also says where a TreeReader finds the tree and its source.
template <class = WhenUsed>
std::pair<StagedData, TreeAddress> stage_for_job(Context& context, const std::vector<fs::path>& sources,
                                                 const StageOptions& options) {
  const CallLog log(context.log, options.on_log);
  const MpiCall call(context, stage_call_name(sources, options), options.stall_timeout, &log);
  StageOptions own = options;
  if (own.scratch.empty()) own.scratch = context.scratch_option;
  Staged staged = stage_together(call.cancelled_by(options.stop), sources, own);
  context.at_end.emplace_back([&context, staged, remove = options.remove_at_end]() mutable {
    release(staged, remove, context.log, context.stall_timeout);
  });
  StagedData data = result_of(staged, nullptr, gather_from_nodes(context));
  if (data.is_shard()) context.shard_files = data.files().size();
  return {std::move(data), staged.address};
}

}  // namespace detail

template <class Lazy>
StagedData stage(const Job& job, const std::vector<std::filesystem::path>& sources, const StageOptions& options) {
  return detail::stage_for_job<Lazy>(job.context(), sources, options).first;
}

template <class Lazy>
PendingStage stage_in_background(const Job& job, const std::vector<std::filesystem::path>& sources,
                                 const StageOptions& options) {
  using namespace detail;
  Context& context = job.context();
  const MpiCall call(context, stage_call_name(sources, options), options.stall_timeout);
  call.agree("stage_in_background");

  if (call.any(!context.threads_may_call_mpi)) {
    if (context.topology.is_global_master()) {
      CallLog(context.log, options.on_log)
          .write(LogLevel::warning, "waiting for the whole tree, since MPI runs below MPI_THREAD_MULTIPLE");
    }
    const auto staged = stage_for_job<Lazy>(context, sources, options);
    const StagedData& data = staged.first;
    const auto reader = std::make_shared<const TreeReader<Lazy>>(staged.second, context.log);
    return {data.files(), [reader](std::string_view name) { return reader->read(name); },
            [data] { return StagedData(data); }};
  }

  const auto duplicate = [](const Comm& comm) { return comm ? Comm::duplicate(comm.get()) : Comm(); };
  const auto comms = std::make_shared<MpiCall::BackgroundComms>(
      MpiCall::BackgroundComms{duplicate(context.world), duplicate(context.node), duplicate(context.masters)});
  const auto work = [&context, comms, sources, name = call.name(), timeout = call.timeout()](
                        const LogSink& log, const StageOptions& given, const EarlyReading& early) {
    const MpiCall own(context, name, timeout, log, *comms);
    return stage_together(own.cancelled_by(given.stop), sources, given, early);
  };
  StageOptions own = options;
  if (own.scratch.empty()) own.scratch = context.scratch_option;
  const auto background = std::make_shared<BackgroundStage<Lazy>>(context.log, own, call.timeout(), work);
  context.before_end.emplace_back([background] { background->end(); });
  context.at_end.emplace_back([&context, background, remove = options.remove_at_end] {
    if (auto& staged = background->end()) release(*staged, remove, context.log, context.stall_timeout);
  });

  const auto reader = background->reader([&] { call.keep_in_touch(false); });
  const FileList::Gather gather = gather_from_nodes(context);
  const auto wait = [&context, gather, sources, pending = std::weak_ptr(background),
                     name = "the wait for the " + call.name()] {
    const auto waited_for = pending.lock();
    if (!waited_for) fail(name, " was called after the job had ended");
    const MpiCall waiting(context, name);
    waiting.agree("the wait for staging");
    const Staged& staged = waited_for->result([&] { waiting.keep_in_touch(false); });
    waited_for->repair(waiting, sources);
    return result_of(staged, nullptr, gather);
  };
  FileList files = files_of(reader, gather);
  if (files.is_shard()) context.shard_files = files.size();
  return {std::move(files), [reader](std::string_view name) { return reader->read(name); }, wait};
}

#ifdef DDPNODE_PRECOMPILED
template StagedData stage(const Job&, const std::vector<std::filesystem::path>&, const StageOptions&);
template PendingStage stage_in_background(const Job&, const std::vector<std::filesystem::path>&, const StageOptions&);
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
