// Checkpoints that outlast a hung file system, a full quota and a killed job. See docs/checkpoints.md.
#pragma once

#include <ddpnode/job.hpp>
#include <ddpnode/train/checkpoint_search.hpp>
#include <ddpnode/train/save_schedule.hpp>
#include <ddpnode/train/tracked_state.hpp>
#include <ddpnode/weights.hpp>
#include <filesystem>
#include <optional>
#include <string>

namespace ddpnode {

struct CheckpointOptions {
  /// How many of the newest checkpoints stay. The one with the best score stays too.
  int keep = 3;
  /// due() is true at each multiple of this many steps. 0: never.
  std::int64_t every_steps = 0;
  /// due() is true this long after the last save, such as std::chrono::minutes(30).
  std::optional<Seconds> every{};
  bool higher_is_better = false;
  /// Gets each checkpoint too. Put it on another file system.
  std::filesystem::path second_directory{};
  /// How long to wait for a file system that makes no progress, where waiting is needed. Default: the job's.
  std::optional<Seconds> stall_timeout{};
  /// Catch SIGUSR1, SIGUSR2 and SIGTERM, and mind the job's end time. Default: off, but on in a Trainer.
  std::optional<bool> preemption{};
};

/// The job was told to stop or ran out of time, and its checkpoint is safe. Uncaught, the job exits with 75.
class Preempted : public CollectiveError {
 public:
  Preempted(const std::string& message, std::int64_t step) : CollectiveError(message), step_(step) {}

  [[nodiscard]] int exit_code() const noexcept override { return 75; }
  /// The step that the next run resumes from.
  [[nodiscard]] std::int64_t step() const noexcept { return step_; }

 private:
  std::int64_t step_;
};

/// Saves what it tracks, and brings it back. Use it from one thread. Collective calls throw CollectiveError.
class Checkpointer {
 public:
  /// Creates the directory and takes it for this job. Collective. Throws if another live job has it.
  Checkpointer(const Job& job, const std::filesystem::path& directory, const CheckpointOptions& options = {})
      : job_(job),
        timeout_(options.stall_timeout),
        schedule_(options.every_steps, options.every, options.preemption.value_or(false)) {
    if (directory.empty()) detail::fail("a Checkpointer needs a directory");
    if (options.keep < 1) detail::fail("a Checkpointer must keep at least 1 checkpoint, not ", options.keep);
    std::vector<std::filesystem::path> directories{directory};
    if (!options.second_directory.empty()) directories.push_back(options.second_directory);
    site_ = std::make_shared<detail::CheckpointSite>(call("Checkpointer"), directories,
                                                     detail::Retention{options.keep, options.higher_is_better});
    job.context().at_end.emplace_back([weak = std::weak_ptr(site_)] {  // an uncaught exception runs no destructor
      const auto site = weak.lock();
      if (const auto failure = site ? site->close() : std::nullopt) detail::fail(*failure);
    });
    track_generator("random", torch::kCPU);
  }
  Checkpointer(const Checkpointer&) = delete;
  Checkpointer& operator=(const Checkpointer&) = delete;

  /// Not collective. Waits for what wait() has not, and if that fails, logs why and ends the job with exit code 1.
  /// It cannot end a Job(MPI_Comm): there, call wait().
  ~Checkpointer() {
    const auto failure = site_->close();
    if (!failure) return;
    job_.log().error(*failure);
    if (job_.context().owns_mpi && std::uncaught_exceptions() == 0) detail::abort_job(job_.context().log, 1);
  }

  /// Adds something that is the same on all ranks, and that outlives this object: a module ("model" gives
  /// model.safetensors), an optimiser, an LRScheduler, a tensor, a torch::Generator, or any value that
  /// nlohmann::json converts both ways. Throws Error for a bad name or an optimiser of an unknown kind.
  template <class T>
  void track(const std::string& name, T& item) {
    add(name, item, false);
  }

  /// The same for something small that each rank has for itself. LibTorch's default generators are included anyway.
  template <class T>
  void track_per_rank(const std::string& name, T& item) {
    add(name, item, true);
  }

  /// Restores all that is tracked from the newest whole checkpoint, and returns its step; nothing if there has
  /// never been one. Collective. Throws, with nothing changed, if all are damaged, or if the newest cannot be read
  /// or does not fit.
  std::optional<std::int64_t> resume() {
    if (site_->owes_drain) wait();
    const detail::Span span("checkpoint", "resume");
    const detail::Call call = this->call("Checkpointer::resume");
    detail::agree(call, job_.context().world, detail::concat(call.name(), " of ", state_.signature()));
    detail::CheckpointSearch search(call, *site_);
    detail::LoadedCheckpoint loaded;
    const auto found = search.read_newest(loaded);
    has_looked_ = true;
    if (found) {
      const auto manifest = state_.restore(job_, call, found->rank, std::move(loaded), found->found.folder);
      search.settle(*found);
      site_->owes_drain = true;
      last_ = found->found.summary;
      schedule_.note_save(manifest.step);
      if (is_saver()) log_resumption(manifest, found->found.folder.native() + search.where(*found));
    }
    detail::together(call, [&] { reserve_memory(); });
    return found ? std::optional(last_->step) : std::nullopt;
  }

  /// Whether to call save() now: by the options, or because the job must stop. Call it after each step. Collective.
  [[nodiscard]] bool due(std::int64_t step) {
    const detail::Call call = this->call("Checkpointer::due");
    detail::agree(call, job_.context().world, detail::concat(call.name(), " at step ", step), detail::failure_of([&] {
                    site_->check_for_rivals();
                    if (!std::exchange(has_stepped_, true)) reserve_memory();  // an optimiser has its state only now
                  }));
    return schedule_.is_due(call, step, is_saver() ? std::optional(site_->store().save_time(bytes_)) : std::nullopt);
  }

  /// Copies all that is tracked to memory and returns; threads do the rest. A `score` makes it a candidate for
  /// the best. If due() found that the job must stop, this also calls wait() and throws Preempted. Collective.
  void save(std::int64_t step, std::optional<double> score = std::nullopt) {
    snapshot(step, score && std::isfinite(*score) ? score : std::nullopt);
    const auto reason = schedule_.take_stop_reason();
    if (!reason) return;
    if (is_saver()) site_->store().change([](detail::Conveyor& conveyor) { conveyor.backlog.keep_at_most(1); });
    wait();
    throw Preempted(
        detail::concat("preempted at step ", step, ": ", *reason, ". The checkpoint is safe; run again to resume"),
        step);
  }

  /// Returns once the newest and the best checkpoint are in the directory, or at least in the second one.
  /// Collective. Throws if the file system fails or stalls, saying where the only copy is.
  void wait() {
    const detail::Span span("checkpoint", "wait");
    const detail::Call call = this->call("Checkpointer::wait");
    detail::agree(call);
    site_->owes_drain = false;
    detail::together(call, [&] { site_->drain(job_.context()); });
    if (last_) detail::together(call, [&] { site_->remove_stale(); });
  }

  /// The folder of the newest checkpoint, or of the best, after a wait(). Collective.
  std::optional<std::filesystem::path> newest() { return find(false); }
  std::optional<std::filesystem::path> best() { return find(true); }

 private:
  [[nodiscard]] detail::Call call(const char* name) const { return {job_.context(), name, timeout_}; }
  [[nodiscard]] bool is_saver() const { return job_.topology().is_global_master(); }

  template <class T>
  void add(const std::string& name, T& item, bool per_rank) {
    if constexpr (std::is_base_of_v<torch::detail::ModuleHolderIndicator, T>) {
      add(name, *item, per_rank);
    } else if constexpr (std::is_base_of_v<torch::optim::Optimizer, T>) {
      state_.add(name, detail::tracked(item, [this] { return state_.parameter_names(); }), per_rank);
    } else {
      state_.add(name, detail::tracked(item), per_rank);
      if constexpr (std::is_base_of_v<torch::nn::Module, T> || std::is_same_v<T, torch::Tensor>)
        state_.name_parameters(name, item);
      if constexpr (std::is_base_of_v<torch::nn::Module, T>) {
        for (const torch::Tensor& parameter : item.parameters()) {
          if (parameter.is_cuda() && !state_.has("random-cuda")) track_generator("random-cuda", parameter.device());
        }
      }
    }
  }

  void track_generator(const std::string& name, torch::Device device) {
    torch::Generator generator = at::globalContext().defaultGenerator(device);
    state_.add(name, detail::tracked(generator), true);
  }

  /// Also finds out early, not at the first save, what cannot be saved.
  void reserve_memory() {
    if (!is_saver()) return;
    bytes_ = state_.capture({}).bytes + 8192 * static_cast<std::size_t>(job_.topology().size());
    site_->store().reserve(bytes_);
  }

  void snapshot(std::int64_t step, std::optional<double> score) {
    using namespace detail;
    const Span span("checkpoint", "save");
    const Call call = this->call("Checkpointer::save");
    Context& context = job_.context();
    std::string own;
    agree(call, context.world, concat(call.name(), " of ", state_.signature(), " at step ", step), failure_of([&] {
            if (const std::int64_t least = last_ ? last_->step : 0; step < least)
              fail("step ", step, " comes before step ", least);
            site_->check_for_rivals();
            own = state_.capture_own(context.topology.rank());
          }));
    const std::vector<std::string> ranks = gather_bytes(call, context.world, std::move(own), 0);

    const CheckpointManifest manifest{
        step, std::max<std::int64_t>(microseconds_since_epoch(), last_ ? last_->time_us + 1 : 0),
        context.topology.size(), score, site_->series()};
    together(call, [&] {
      if (!is_saver()) return;
      if (!std::exchange(has_looked_, true) && site_->had_checkpoints()) {
        job_.log().warning(site_->settings().directories.front(),
                           " holds checkpoints of an earlier run, but resume() was not called");
      }
      const Span copying("checkpoint", "copy to memory");
      const Capture capture = state_.capture(ranks);
      site_->store().wait_for_memory([&] { CheckpointSite::keep_peers_waiting(context); });
      site_->store().save({manifest, capture.files}, capture.bytes, [&](char* memory) { capture.copy_to(memory); });
      bytes_ = capture.bytes;
    });
    last_ = {.step = step, .time_us = manifest.time_us};
    site_->owes_drain = true;
    schedule_.note_save(step);
  }

  void log_resumption(const detail::CheckpointManifest& manifest, const std::string& place) const {
    job_.log().info("resumed at step ", manifest.step, " from ", place);
    if (manifest.ranks == job_.topology().size()) return;
    job_.log().warning("the checkpoint was saved by ", detail::counted(manifest.ranks, "rank"), " and this job has ",
                       job_.topology().size(), ": per-rank state is restored only for ranks that both have");
  }

  std::optional<std::filesystem::path> find(bool best) {
    wait();
    const std::string folder =
        detail::find_in_directories(call(best ? "Checkpointer::best" : "Checkpointer::newest"), *site_, best);
    return folder.empty() ? std::nullopt : std::optional<std::filesystem::path>(folder);
  }

  const Job& job_;
  std::optional<Seconds> timeout_;
  detail::SaveSchedule schedule_;
  detail::TrackedState state_;
  std::shared_ptr<detail::CheckpointSite> site_;
  std::optional<detail::CheckpointSummary> last_;
  std::size_t bytes_ = 0;
  bool has_looked_ = false;
  bool has_stepped_ = false;
};

}  // namespace ddpnode
