// Passes batches through the user's step function. What fails on one rank becomes the same error on all.
#pragma once

#include <ddpnode/detail/loop/batch_numbers.hpp>
#include <ddpnode/detail/loop/modes.hpp>
#include <ddpnode/detail/reducer/reducer.hpp>
#include <ddpnode/loader.hpp>
#include <ddpnode/trainer_options.hpp>
#include <deque>

namespace ddpnode::detail {

class BatchRunner {
 public:
  /// `step` takes an ErasedBatch::typed of this data set. Collective.
  BatchRunner(const Job& job, const ErasedDataset& dataset, std::function<StepResult(void*)> step,
              const TrainerOptions& options, torch::Device device, bool trains)
      : loader(job, dataset, loading(dataset, options, device, trains)),
        context_(job.context()),
        step_(std::move(step)) {
    if (options.bf16) autocast_device_ = device.type();
  }

  /// Begins an epoch at `position`, and returns how many batches it has left.
  std::int64_t open(std::int64_t epoch, std::int64_t position) {
    next_ = nullptr;  // ends the last epoch's threads first: the data set need not be thread-safe
    next_ = loader.epoch(epoch, position);
    return loader.steps(position);
  }

  /// Runs backward on the next batches, and reduces after the last, with the piggyback. Collective.
  /// A rank whose batch fails still joins in with the reduction, so that all ranks can throw the same error.
  std::vector<BatchNumbers> accumulate_gradients(Reducer& reducer, std::int64_t batches, Piggyback& piggyback) {
    std::vector<BatchNumbers> numbers;
    for (std::int64_t batch = 1; batch <= batches; ++batch) {
      StepResult result;
      std::int64_t samples = 0;  // stays 0 after a failure, so that backward ignores the loss
      const auto forward = [&] {
        if (const Timed loading(reducer.timer, TimeUse::data); !take_batch()) return;
        result = run_step();
        const DeviceClock clock = reducer.clock();
        numbers.emplace_back(result, batch_.indices, clock);
        if (const auto failure = clock ? std::nullopt : numbers.back().loss_on_host().failure()) fail(*failure);
        if (!result.loss.requires_grad()) fail("the loss does not depend on any parameter that requires a gradient");
        samples = std::ssize(batch_.indices);
      };
      if (!piggyback.failure) piggyback.failure = torch_failure_of(forward);
      if (batch == batches) {
        reducer.backward(result.loss, samples, &piggyback);
      } else if (!piggyback.failure) {
        const std::shared_ptr<void> accumulating =
            reducer.pause_token;  // NOLINT(performance-unnecessary-copy-initialization)
        piggyback.failure = torch_failure_of([&] { reducer.backward(result.loss, samples); });
      }
    }
    return numbers;
  }

  /// The sums of all ranks over the whole data set. Collective.
  MetricSums evaluate(const DeviceClock& clock, const std::function<void()>& after_each_batch) {
    MetricSums sums;
    std::deque<BatchNumbers> pending;
    const auto add_arrived = [&] {
      for (; !pending.empty() && pending.front().has_arrived(); pending.pop_front()) pending.front().add_to(sums);
      return pending.empty();
    };
    const std::int64_t batches = open(0, 0);
    if (batches == 0) throw CollectiveError("cannot evaluate: the data set is empty");
    for (std::int64_t batch = 1; batch <= batches; ++batch) {
      const auto failure = torch_failure_of([&] {
        if (take_batch()) pending.emplace_back(run_step(), batch_.indices, clock);
        add_arrived();
      });
      {
        const Span span("trainer", "wait for other ranks");
        const MpiCall call(context_, concat("evaluation of batch ", batch));
        call.agree(call.name(), failure);
      }
      after_each_batch();
    }
    MpiCall(context_, "a wait for the GPU").wait_until(add_arrived);
    return sums.over_all_ranks(context_);
  }

  /// Where the epoch goes on after the last batch that was taken.
  [[nodiscard]] std::int64_t position() const { return batch_.position; }

  const ErasedLoader loader;

 private:
  static LoaderOptions loading(const ErasedDataset& dataset, const TrainerOptions& options, torch::Device device,
                               bool trains) {
    OptionalFlag node_local = !trains && dataset.is_shard ? OptionalFlag() : options.node_local;
    if (!trains && options.validation_node_local) node_local = *options.validation_node_local;
    return {.batch_size = options.batch_size,
            .sampler = {trains && options.shuffle, options.seed, Remainder::uneven, node_local},
            .drop_last = trains && options.drop_last,
            .workers = options.workers,
            .device = device};
  }

  /// False if the batch has no samples on this rank.
  bool take_batch() {
    batch_ = {};  // frees the last one's memory before the wait
    batch_ = next_();
    return !batch_.indices.empty();
  }

  StepResult run_step() {
    const Span span("trainer", "forward");
    std::optional<Bf16Autocast> autocast;
    if (autocast_device_) autocast.emplace(*autocast_device_);
    return step_(batch_.typed.get());
  }

  Context& context_;
  std::function<StepResult(void*)> step_;
  std::optional<torch::DeviceType> autocast_device_;
  std::function<ErasedBatch()> next_;
  ErasedBatch batch_;  // lives until the next is taken, as backward may use its memory
};

}  // namespace ddpnode::detail
