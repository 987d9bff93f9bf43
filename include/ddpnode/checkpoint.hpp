// Checkpoints that outlast a hung file system, a full quota and a killed job. See docs/checkpoints.md.
#pragma once

#include <ddpnode/detail/base/compiler.hpp>
#include <ddpnode/detail/base/optional_flag.hpp>
#include <ddpnode/detail/state/trackable.hpp>
#include <ddpnode/weights.hpp>
#include <filesystem>
#include <optional>
#include <string>

namespace ddpnode {
namespace detail {
class CheckpointManager;
}

struct CheckpointOptions {
  /// How many of the newest checkpoints stay. The one with the best score stays too.
  int keep = 3;
  /// due() is true at each multiple of this many steps. 0: never.
  std::int64_t every_steps = 0;
  /// due() is true this long after the last save, such as std::chrono::minutes(30).
  std::optional<Seconds> every{};
  /// For scores. Unless it is set, the lowest wins; a Trainer demands it for any best_metric but a loss.
  detail::OptionalFlag higher_is_better{};
  /// Gets each checkpoint too. Put it on another file system.
  std::filesystem::path second_directory{};
  /// How long to wait for a file system that makes no progress, where waiting is needed. Default: the job's.
  std::optional<Seconds> stall_timeout{};
  /// Catch SIGUSR1, SIGUSR2, SIGURG and SIGTERM, and mind the job's end time. Default: off, but on in a Trainer.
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
  Checkpointer(const Job& job, const std::filesystem::path& directory, const CheckpointOptions& options = {});
  Checkpointer(const Checkpointer&) = delete;
  Checkpointer& operator=(const Checkpointer&) = delete;

  /// Not collective. Waits for what wait() has not, and if that fails, logs why and ends the job with exit code 1.
  /// A Job(MPI_Comm) goes on, and the process exits with 1 in place of 0.
  ~Checkpointer();

  /// Adds something that is the same on all ranks, and that outlives this object: a module, also of TorchScript
  /// ("model" gives model.safetensors), an optimiser, an LRScheduler, a tensor, a torch::Generator, or any value that
  /// nlohmann::json converts both ways. Throws Error for a bad name.
  template <class T>
  void track(const std::string& name, T& item) {
    add(name, detail::trackable(item), false);
  }

  /// The same for something small that each rank has for itself. LibTorch's default generators are included anyway.
  template <class T>
  void track_per_rank(const std::string& name, T& item) {
    add(name, detail::trackable(item), true);
  }

  /// Restores all that is tracked from the newest whole checkpoint, and returns its step; nothing if there has
  /// never been one. Collective. Throws, with nothing changed, if all are damaged, or if the newest cannot be read
  /// or does not fit.
  std::optional<std::int64_t> resume();

  /// Whether to call save() now: by the options, or because the job must stop. Call it after each step. Collective.
  [[nodiscard]] bool due(std::int64_t step);

  /// Copies all that is tracked to memory and returns; threads do the rest. A `score` makes it a candidate for
  /// the best. If the job must stop, this also calls wait() and throws Preempted. Collective.
  /// Throws, and saves nothing, if the ranks differ in something given to track(), or it sees NaN in a parameter.
  void save(std::int64_t step, std::optional<double> score = std::nullopt);

  /// Returns once the newest and the best checkpoint are in the directory, or at least in the second one.
  /// Collective. Throws if the file system fails or stalls, saying where the only copy is.
  void wait();

  /// These wait(), and return the folder of the newest checkpoint, or of the one with the best score: nothing if no
  /// checkpoint has one. They load nothing; load_weights() takes the folder. The link "best" in the directory leads
  /// to the same checkpoint as best(), and follows when a better one comes. Collective.
  std::optional<std::filesystem::path> newest();
  std::optional<std::filesystem::path> best();

  /// For the library's own use.
  [[nodiscard]] detail::CheckpointManager& manager() const { return *manager_; }

 private:
  void add(const std::string& name, const detail::Trackable& item, bool per_rank);

  std::unique_ptr<detail::CheckpointManager> manager_;
};

}  // namespace ddpnode

#ifndef DDPNODE_PRECOMPILED
#include <ddpnode/detail/state/checkpoint_impl.hpp>
#endif
