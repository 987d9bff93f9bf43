// DDP, sampling, metrics and checkpoints, tied together. See docs/trainer.md.
#pragma once

#include <ddpnode/checkpoint.hpp>
#include <ddpnode/ddp.hpp>
#include <ddpnode/loader.hpp>
#include <ddpnode/metrics.hpp>
#include <ddpnode/train/training_loop.hpp>
#include <memory>

namespace ddpnode {

/// Trains a model on all ranks. A data set is anything that DataLoader takes. A step function takes a Batch, which
/// is never empty and is on the model's device, and returns its mean loss or a StepResult. Use it from one thread.
class Trainer {
 public:
  /// Gives all ranks rank 0's weights, and sets LibTorch's thread count. Move the model to its device first. The
  /// optimiser must outlive this. Collective. Throws CollectiveError for bad options, or if the ranks' differ.
  Trainer(const Job& job, std::shared_ptr<torch::nn::Module> model, torch::optim::Optimizer& optimizer,
          const TrainerOptions& options = {})
      : job_(job), loop_(job, std::move(model), optimizer, options) {}

  template <class Module>
  Trainer(const Job& job, const torch::nn::ModuleHolder<Module>& model, torch::optim::Optimizer& optimizer,
          const TrainerOptions& options = {})
      : Trainer(job, model.ptr(), optimizer, options) {}

  /// Resumes if there is a checkpoint, trains until `epochs` or `max_steps` are done, and waits until the last
  /// checkpoint is safe. Returns the metrics of the last whole epoch. Collective. Throws Preempted if the job must
  /// stop, and CollectiveError, naming the rank, if a loss is not finite or a data set or step function throws.
  template <class Dataset, class Step>
  Metrics fit(Dataset training, Step step) {
    detail::LoaderFeed<Dataset, Step> feed(job_, std::move(training), step, loading(true));
    return loop_.fit(feed, nullptr);
  }

  /// The same, with an evaluation after each epoch. Its metrics are named "validation_loss" and so on.
  template <class Dataset, class Validation, class Step>
  Metrics fit(Dataset training, Validation validation, Step step) {
    detail::LoaderFeed<Dataset, Step> feed(job_, std::move(training), step, loading(true));
    detail::LoaderFeed<Validation, Step> validating(job_, std::move(validation), step, loading(false));
    return loop_.fit(feed, &validating);
  }

  /// The metrics over each sample exactly once, in eval() mode and without gradients. The same on all ranks.
  /// Collective. Throws CollectiveError if the data set or the step function throws on any rank.
  template <class Dataset, class Step>
  Metrics evaluate(Dataset dataset, Step step) {
    detail::LoaderFeed<Dataset, Step> feed(job_, std::move(dataset), step, loading(false));
    return loop_.evaluate(feed);
  }

  /// Adds a callback for after each optimiser step, or after each epoch. Add the same on all ranks. It runs before
  /// the checkpoint of that step is taken, and may make collective calls.
  void on_step(std::function<void(const Progress&)> callback) { loop_.step_callbacks.push_back(std::move(callback)); }
  void on_epoch(std::function<void(const Progress&, const Metrics&)> callback) {
    loop_.epoch_callbacks.push_back(std::move(callback));
  }

  /// From a callback, on any rank: fit() saves and returns on all ranks once the callbacks have run.
  void stop() { loop_.wants_to_stop = true; }

  [[nodiscard]] Progress progress() const { return loop_.progress(); }

  /// To track more before fit(), or to find the best checkpoint after it. Throws Error without a directory.
  [[nodiscard]] Checkpointer& checkpoints() {
    if (!loop_.checkpoints) detail::fail("this Trainer has no checkpoint_directory");
    return *loop_.checkpoints;
  }

 private:
  [[nodiscard]] LoaderOptions loading(bool training) const {
    const TrainerOptions& options = loop_.options;
    return {.batch_size = options.batch_size,
            .sampler = {.shuffle = training && options.shuffle,
                        .seed = options.seed,
                        .remainder = Remainder::uneven,
                        .node_local = options.node_local},
            .drop_last = training && options.drop_last,
            .workers = options.workers,
            .device = loop_.device};
  }

  const Job& job_;
  detail::TrainingLoop loop_;
};

}  // namespace ddpnode
