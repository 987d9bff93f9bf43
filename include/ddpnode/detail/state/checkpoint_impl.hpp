// The bodies of checkpoint.hpp. They turn what is tracked into files and back, and leave the rest to the store.
#pragma once

#include <ddpnode/checkpoint.hpp>
#include <ddpnode/detail/base/exit_code.hpp>
#include <ddpnode/detail/checkpoint/store.hpp>
#include <ddpnode/detail/mpi/lifetime.hpp>
#include <ddpnode/detail/optim/queued_steps.hpp>
#include <ddpnode/detail/state/tracked_state.hpp>

namespace ddpnode {
namespace detail {

/// Does a Checkpointer's work: see there for its calls. The Job must outlive it.
class CheckpointManager {
 public:
  CheckpointManager(const Job& job, const fs::path& directory, const CheckpointOptions& options)
      : job_(job),
        timeout_(options.stall_timeout),
        schedule_(options.every_steps, options.every, options.preemption.value_or(false)),
        tracked_(job.log()),
        stops_without_due_(options.preemption.value_or(false)) {
    std::vector<fs::path> directories{directory};
    if (!options.second_directory.empty()) directories.push_back(options.second_directory);
    const Retention retention{options.keep, options.higher_is_better};
    check_store_arguments(directories, retention);
    Context& context = job.context();
    const MpiCall call = call_of("Checkpointer");
    store_ = std::make_shared<CheckpointStore>(call,
                                               StoreOptions{directories, retention, context.scratch_option,
                                                            background_calls(call, "the second copy of a checkpoint")});
    context.at_end.emplace_back([weak = std::weak_ptr(store_)] {  // an uncaught exception runs no destructor
      if (const auto alive = weak.lock()) close(*alive);
    });
  }

  ~CheckpointManager() {
    const auto failure = failure_of([&] { close(*store_); });
    if (!failure) return;
    const Context& context = job_.context();
    context.log.write(LogLevel::error, *failure);
    if (context.owns_mpi && std::uncaught_exceptions() == 0) abort_job(context.log, 1);
  }

  void track(const std::string& name, const Trackable& item, bool per_rank) { tracked_.track(name, item, per_rank); }

  std::optional<std::int64_t> resume() {
    if (store_->is_busy()) store_->finish(call_of("Checkpointer::wait"));
    const Span span("checkpoint", "resume");
    const MpiCall call = call_of("Checkpointer::resume");
    call.agree(concat(call.name(), " of ", tracked_.signature()));
    if (!std::exchange(has_begun_, true)) tracked_.note_start();
    const auto step = store_->resume(
        call, [&](const LoadedCheckpoint& loaded, const fs::path& folder) { tracked_.restore(call, loaded, folder); });
    if (step) schedule_.note_save(*step);
    call.together([&] { reserve_memory(); });
    return step;
  }

  bool due(std::int64_t step) {
    const MpiCall call = call_of("Checkpointer::due");
    ControlMessage own;
    const auto failure = failure_of([&] { std::ranges::copy(reasons_to_save(step), own.minima.begin()); });
    const ControlMessage all = agree_and_combine(call, concat(call.name(), " at step ", step), own, failure);
    return is_due({all.minima[0], all.minima[1], all.minima[2]}, step);
  }

  void save(std::int64_t step, std::optional<double> score) {
    const std::optional<std::string> stop_message = take_snapshot(step, score);
    if (!stop_message) return;
    store_->skip_older();
    wait();
    TerminateHandler::watch_as_guest(job_.context());
    throw Preempted(*stop_message, step);
  }

  void wait() {
    const Span span("checkpoint", "wait");
    store_->wait(call_of("Checkpointer::wait"));
  }

  std::optional<fs::path> find(bool best) {
    store_->finish(call_of("Checkpointer::wait"));
    return store_->find(call_of(best ? "Checkpointer::best" : "Checkpointer::newest"), best);
  }

  // The rest is for a training loop.

  /// Promises to ask due(), so that no save needs to look for a reason to stop.
  void leave_stopping_to_due() { stops_without_due_ = false; }

  /// Nothing will resume from scratch, so close() may clear it.
  void note_end_of_run() { store_->note_end_of_run(); }

  /// due() in two halves, for a loop that takes the lowest of all ranks' reasons in a message of its own. The first
  /// half throws what all ranks must. It may come before the step's update once has_stepped(), that is, after a due().
  Group::Numbers reasons_to_save(std::int64_t step) {
    store_->check_for_rivals();
    if (!std::exchange(has_stepped_, true)) reserve_memory();  // an optimiser has its state only now
    return schedule_.reasons_to_save(job_.topology().rank(), step, store_->save_time(job_.topology()));
  }
  bool is_due(const Group::Numbers& reasons, std::int64_t step) {
    return schedule_.is_due(reasons, step, job_.topology(), job_.context().log);
  }
  [[nodiscard]] bool has_stepped() const { return has_stepped_; }

 private:
  [[nodiscard]] MpiCall call_of(const char* name) const { return {job_.context(), name, timeout_}; }

  static void close(CheckpointStore& store) {
    const auto failure = store.close();
    if (!failure) return;
    forbid_exit_code_0();
    fail(*failure);
  }

  /// Also finds out early, not at the first save, what cannot be saved.
  void reserve_memory() const {
    const Topology& topology = job_.topology();
    std::vector<FileLayout> files = tracked_.expected_files(has_stepped_, topology.rank());
    constexpr std::size_t per_rank = 8192;  // enough for a generator
    if (topology.is_global_master()) files.push_back({ranks_file_name, per_rank * topology.places().size()});
    store_->reserve(files, topology);
  }

  /// Returns what to say if the job must stop now. Only a loop that never asks due() is stopped by a save alone.
  std::optional<std::string> take_snapshot(std::int64_t step, std::optional<double> score) {
    const Span span("checkpoint", "save");
    require_finite_steps(job_.context());
    const MpiCall call = call_of("Checkpointer::save");
    has_begun_ = true;
    std::string own;
    CommonState common(call.context(), step);
    TrackedState::Collected collected;
    const auto failure = torch_failure_of([&] {
      store_->check_before_save(step);
      own = tracked_.capture_own(call.rank());
      collected = tracked_.capture_common(common);
    });
    const std::string signature = concat(call.name(), " of ", tracked_.signature(), " at step ", step);
    const NamedTensors buffers = common.compare(call, signature, failure, tracked_.modules());
    if (!buffers.empty()) own = tracked_.capture_own(call.rank(), buffers);
    const std::vector<std::string> ranks = call.group().gather(std::move(own), 0);
    common.take_first_ranks_buffers(call, tracked_.modules(), collected);
    std::optional<Snapshot> snapshot;
    call.together([&] {
      const TensorFiles files = tracked_.capture(call.rank(), ranks, std::move(collected));
      snapshot.emplace(store_->new_snapshot(call, files.layout()));
      const Span copying("checkpoint", "copy to memory");
      files.fill(*snapshot);
    });
    store_->save(call, step, score, std::move(*snapshot));
    if (stops_without_due_ && !has_stepped_)
      return schedule_.after_save(call, step, store_->save_time(job_.topology()));
    schedule_.note_save(step);
    return schedule_.take_stop_message();
  }

  const Job& job_;
  std::optional<Seconds> timeout_;
  SaveSchedule schedule_;
  TrackedState tracked_;
  std::shared_ptr<CheckpointStore> store_;
  bool stops_without_due_;
  bool has_begun_ = false;  // to resume or to save
  bool has_stepped_ = false;
};

}  // namespace detail

DDPNODE_INLINE Checkpointer::Checkpointer(const Job& job, const std::filesystem::path& directory,
                                          const CheckpointOptions& options)
    : manager_(std::make_unique<detail::CheckpointManager>(job, directory, options)) {}
DDPNODE_INLINE Checkpointer::~Checkpointer() = default;

DDPNODE_INLINE void Checkpointer::add(const std::string& name, const detail::Trackable& item, bool per_rank) {
  manager_->track(name, item, per_rank);
}
DDPNODE_INLINE std::optional<std::int64_t> Checkpointer::resume() { return manager_->resume(); }
DDPNODE_INLINE bool Checkpointer::due(std::int64_t step) { return manager_->due(step); }
DDPNODE_INLINE void Checkpointer::save(std::int64_t step, std::optional<double> score) { manager_->save(step, score); }
DDPNODE_INLINE void Checkpointer::wait() { manager_->wait(); }
DDPNODE_INLINE std::optional<std::filesystem::path> Checkpointer::newest() { return manager_->find(/*best=*/false); }
DDPNODE_INLINE std::optional<std::filesystem::path> Checkpointer::best() { return manager_->find(/*best=*/true); }

}  // namespace ddpnode
