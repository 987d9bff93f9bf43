// The bodies of checkpoint.hpp. They turn what is tracked into files and back, and leave the rest to the store.
#pragma once

#include <ddpnode/checkpoint.hpp>
#include <ddpnode/detail/base/exit_code.hpp>
#include <ddpnode/detail/checkpoint/save_schedule.hpp>
#include <ddpnode/detail/mpi/lifetime.hpp>
#include <ddpnode/detail/state/tracked_state.hpp>

namespace ddpnode {

struct Checkpointer::State {
  State(const Job& owner, const CheckpointOptions& options)
      : job(owner),
        timeout(options.stall_timeout),
        schedule(options.every_steps, options.every, options.preemption.value_or(false)),
        tracked(owner.log()),
        stops_without_due(options.preemption.value_or(false)) {}

  [[nodiscard]] detail::MpiCall call(const char* name) const { return {job.context(), name, timeout}; }
  [[nodiscard]] bool is_saver() const { return job.topology().is_global_master(); }

  /// Takes the directories for this job, or takes them anew with another rule for the best. Collective.
  void open(bool higher_is_better) {
    using namespace detail;
    if (store && higher_is_better == retention.higher_is_better) return;
    if (store) call("Checkpointer").together([&] { close(*store); });
    retention.higher_is_better = higher_is_better;
    store =
        std::make_shared<CheckpointStore>(call("Checkpointer"), directories, retention, job.context().scratch_option);
    job.context().at_end.emplace_back([weak = std::weak_ptr(store)] {  // an uncaught exception runs no destructor
      if (const auto alive = weak.lock()) close(*alive);
    });
  }

  void settle_direction() {
    if (is_higher_better) open(is_higher_better());
  }

  static void close(detail::CheckpointStore& open) {
    const auto failure = open.close();
    if (!failure) return;
    detail::forbid_exit_code_0();
    detail::fail(*failure);
  }

  /// Also finds out early, not at the first save, what cannot be saved.
  void reserve_memory() const {
    constexpr std::size_t per_rank = 8192;  // enough for a generator
    if (is_saver()) store->reserve(tracked.expected_bytes(has_stepped) + per_rank * job.topology().places().size());
  }

  [[nodiscard]] std::optional<detail::SaveTime> save_time() const {
    return is_saver() ? std::optional(store->save_time()) : std::nullopt;
  }

  /// What to say if the job must stop now. Only a loop that never asks due() is stopped by a save alone. Collective.
  std::optional<std::string> after_save(const detail::Call& all, std::int64_t step) {
    if (stops_without_due && !has_stepped) return schedule.after_save(all, step, save_time());
    schedule.note_save(step);
    return schedule.take_stop_message();
  }

  /// This rank's part in due(). Throws what all ranks must.
  detail::Group::Numbers vote(std::int64_t step) {
    store->check_for_rivals();
    if (!std::exchange(has_stepped, true)) reserve_memory();  // an optimiser has its state only now
    return schedule.vote(job.topology().rank(), step, save_time());
  }
  bool is_due(const detail::Group::Numbers& votes, std::int64_t step) {
    return schedule.is_due(votes, step, job.topology(), job.context().log);
  }

  const Job& job;
  std::optional<Seconds> timeout;
  detail::SaveSchedule schedule;
  detail::TrackedState tracked;
  bool stops_without_due;
  std::function<bool()> is_higher_better;  // a Trainer's, which may learn that after this was made
  std::vector<std::filesystem::path> directories;
  detail::Retention retention;
  std::shared_ptr<detail::CheckpointStore> store;
  bool has_begun = false;  // to resume or to save
  bool has_stepped = false;
};

DDPNODE_INLINE Checkpointer::Checkpointer(const Job& job, const std::filesystem::path& directory,
                                          const CheckpointOptions& options)
    : state_(std::make_unique<State>(job, options)) {
  using namespace detail;
  if (directory.empty()) fail("a Checkpointer needs a directory");
  if (options.keep < 1) fail("a Checkpointer must keep at least 1 checkpoint, not ", options.keep);
  state_->directories = {directory};
  if (!options.second_directory.empty()) state_->directories.push_back(options.second_directory);
  state_->retention.keep = options.keep;
  job.context().takes_checkpoints = true;
  state_->open(options.higher_is_better);
}

DDPNODE_INLINE Checkpointer::~Checkpointer() {
  const auto failure = detail::failure_of([&] { State::close(*state_->store); });
  if (!failure) return;
  const detail::Context& context = state_->job.context();
  context.log.write(LogLevel::error, *failure);
  if (context.owns_mpi && std::uncaught_exceptions() == 0) detail::abort_job(context.log, 1);
}

DDPNODE_INLINE void Checkpointer::add(const std::string& name, const detail::Trackable& item, bool per_rank) {
  state_->tracked.track(name, item, per_rank);
}

DDPNODE_INLINE std::optional<std::int64_t> Checkpointer::resume() {
  using namespace detail;
  if (state_->store->needs_wait()) wait();
  state_->settle_direction();
  const Span span("checkpoint", "resume");
  const MpiCall call = state_->call("Checkpointer::resume");
  const Call& all = call;
  all.agree(concat(call.name(), " of ", state_->tracked.signature()));
  if (!std::exchange(state_->has_begun, true)) state_->tracked.note_start();
  const auto step = state_->store->resume(all, [&](int root, LoadedCheckpoint loaded, const fs::path& folder) {
    state_->tracked.restore(state_->job, call, root, std::move(loaded), folder);
  });
  if (step) state_->schedule.note_save(*step);
  all.together([&] { state_->reserve_memory(); });
  return step;
}

DDPNODE_INLINE bool Checkpointer::due(std::int64_t step) {
  using namespace detail;
  const MpiCall call = state_->call("Checkpointer::due");
  ControlMessage own;
  const auto failure = failure_of([&] { std::ranges::copy(state_->vote(step), own.votes.begin()); });
  const ControlMessage all = agree_and_combine(call, concat(call.name(), " at step ", step), own, failure);
  return state_->is_due({all.votes[0], all.votes[1], all.votes[2]}, step);
}

DDPNODE_INLINE void Checkpointer::save(std::int64_t step, std::optional<double> score) {
  using namespace detail;
  std::optional<std::string> message;
  {
    const Span span("checkpoint", "save");
    if (const auto& check = state_->job.context().before_save) check();
    const MpiCall call = state_->call("Checkpointer::save");
    const Call& all = call;
    TrackedState& tracked = state_->tracked;
    state_->has_begun = true;
    std::string own;
    CommonState common(call.context(), step);
    TrackedState::Collected collected;
    const auto failure = torch_failure_of([&] {
      state_->store->check_before_save(step);
      own = tracked.capture_own(all.rank());
      collected = tracked.capture_common(common);
    });
    const std::string signature = concat(call.name(), " of ", tracked.signature(), " at step ", step);
    const NamedTensors buffers = common.compare(call, signature, failure, tracked.modules());
    if (!buffers.empty()) own = tracked.capture_own(all.rank(), buffers);
    const std::vector<std::string> ranks = all.group().gather(std::move(own), 0);
    tracked.collect(call, collected);
    state_->store->save(all, step, score, [&] { return tracked.capture(ranks, std::move(collected)); });
    message = state_->after_save(all, step);
  }
  if (!message) return;
  if (state_->is_saver()) state_->store->skip_older();
  wait();
  TerminateHandler::watch_as_guest(state_->job.context());
  throw Preempted(*message, step);
}

DDPNODE_INLINE void Checkpointer::wait() {
  const detail::Span span("checkpoint", "wait");
  state_->store->wait(state_->call("Checkpointer::wait"));
}

DDPNODE_INLINE std::optional<std::filesystem::path> Checkpointer::newest() {
  wait();
  return state_->store->find(state_->call("Checkpointer::newest"), false);
}

DDPNODE_INLINE std::optional<std::filesystem::path> Checkpointer::best() {
  wait();
  state_->settle_direction();
  return state_->store->find(state_->call("Checkpointer::best"), true);
}

}  // namespace ddpnode
