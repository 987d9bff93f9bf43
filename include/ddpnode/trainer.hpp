// DDP, sampling, metrics and checkpoints, tied together. See docs/trainer.md.
#pragma once

#include <ddpnode/detail/base/compiler.hpp>
#include <ddpnode/loader.hpp>
#include <ddpnode/metrics.hpp>
#include <ddpnode/trainer_options.hpp>
#include <memory>

namespace ddpnode {
namespace detail {
class TrainingLoop;
}

/// Trains a model on all ranks. A data set is anything that DataLoader takes. A step function takes a Batch, which
/// is never empty and is on the model's device, and returns its mean loss or a StepResult. Use it from one thread.
class Trainer {
 public:
  /// Gives all ranks rank 0's weights, and sets LibTorch's thread count. Move the model to its device first. The
  /// optimiser must outlive this. Collective. Throws CollectiveError for bad options, or if the ranks' differ.
  Trainer(const Job& job, std::shared_ptr<torch::nn::Module> model, torch::optim::Optimizer& optimizer,
          const TrainerOptions& options = {});

  template <class Module>
  Trainer(const Job& job, const torch::nn::ModuleHolder<Module>& model, torch::optim::Optimizer& optimizer,
          const TrainerOptions& options = {})
      : Trainer(job, model.ptr(), optimizer, options) {}

  Trainer(const Job& job, const torch::jit::Module& model, torch::optim::Optimizer& optimizer,
          const TrainerOptions& options = {})
      : Trainer(job, as_module(model), optimizer, options) {}

  /// For a module that nothing shares, such as one on the stack. It must outlive this.
  Trainer(const Job& job, torch::nn::Module& model, torch::optim::Optimizer& optimizer,
          const TrainerOptions& options = {})
      : Trainer(job, detail::borrow(model), optimizer, options) {}

  ~Trainer();

  /// Resumes if there is a checkpoint, trains until `epochs` or `max_steps` are done, and waits until the last
  /// checkpoint is safe. Logs a verdict on where the time went. Returns the metrics of the last whole epoch.
  /// Collective. Throws Preempted if the job must stop, and CollectiveError, naming the rank, if a loss or a
  /// gradient is not finite, a data set or step function throws, or the ranks' weights have drifted apart.
  template <class Dataset, class Step>
  Metrics fit(Dataset training, Step step) {
    return run_fit(workload(std::move(training), step), std::nullopt);
  }

  /// The same, with an evaluation after each epoch. Its metrics are named "validation_loss" and so on.
  template <class Dataset, class Validation, class Step>
  Metrics fit(Dataset training, Validation validation, Step step) {
    return run_fit(workload(std::move(training), step), workload(std::move(validation), step));
  }

  /// The metrics over each sample exactly once, in eval() mode and without gradients. The same on all ranks.
  /// Collective. Throws CollectiveError if the data set or the step function throws on any rank.
  template <class Dataset, class Step>
  Metrics evaluate(Dataset dataset, Step step) {
    return run_evaluation(workload(std::move(dataset), step));
  }

  /// Adds a callback for after each optimiser step, or after each epoch. Add the same on all ranks. It runs before
  /// the checkpoint of that step is taken, and may make collective calls.
  void on_step(std::function<void(const Progress&)> callback);
  void on_epoch(std::function<void(const Progress&, const Metrics&)> callback);

  /// The same for each report of steps or of an epoch. All ranks get the same values: the report's metrics, and
  /// "time_shares/data" and so on. Only a report of steps also has "learning_rate" and "samples_per_second".
  void on_report(std::function<void(const Progress&, const Metrics&)> callback);

  /// The same for an epoch's metrics, after its validation and before they are reported or scored. The callback may
  /// add some that are no mean over samples, such as F1. All ranks then take rank 0's.
  void on_metrics(std::function<void(Metrics&)> callback);

  /// Runs `enter` before each validation and evaluate(), and `leave` after it, also if it throws: to put other weights
  /// into the model, say. No checkpoint is taken between the two. Both run without gradients. Add the same on all
  /// ranks.
  void around_evaluation(std::function<void()> enter, std::function<void()> leave);

  /// From a callback, on any rank: fit() saves and returns on all ranks once the callbacks have run. The next fit(),
  /// in this run or another, goes on from there.
  void stop();

  /// Like stop(), but for good, as in early stopping: it is saved, and no later fit() trains.
  void finish();

  [[nodiscard]] Progress progress() const;
  [[nodiscard]] const Job& job() const;
  [[nodiscard]] torch::nn::Module& model() const;

  /// To track more before fit(), or to find the best checkpoint after it. Throws Error without a directory.
  [[nodiscard]] Checkpointer& checkpoints();
  [[nodiscard]] bool has_checkpoints() const;

  /// For the library's own use.
  [[nodiscard]] detail::TrainingLoop& loop() const;

 private:
  /// A data set and the step function for its batches, without their types. It refers to the step function.
  struct Workload {
    detail::ErasedDataset dataset;
    std::function<StepResult(void* batch)> step;
  };

  template <class Dataset, class Step>
  static Workload workload(Dataset dataset, Step& step) {
    using BatchType = typename DataLoader<Dataset>::BatchType;
    static_assert(std::is_invocable_r_v<StepResult, Step&, BatchType&>,
                  "the step function takes a batch and returns its loss as a torch::Tensor, or a ddpnode::StepResult");
    return {detail::erase_dataset<BatchType>(std::make_shared<Dataset>(std::move(dataset))),
            [&step](void* batch) -> StepResult { return step(*static_cast<BatchType*>(batch)); }};
  }

  Metrics run_fit(const Workload& training, const std::optional<Workload>& validation);
  Metrics run_evaluation(const Workload& workload);

  std::unique_ptr<detail::TrainingLoop> loop_;
};

}  // namespace ddpnode

#ifndef DDPNODE_PRECOMPILED
#include <ddpnode/detail/loop/trainer_impl.hpp>
#endif
