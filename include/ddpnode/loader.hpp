#pragma once

#include <ddpnode/base/trace.hpp>
#include <ddpnode/job.hpp>
#include <ddpnode/sampler.hpp>
#include <ddpnode/train/collate.hpp>
#include <ddpnode/train/prefetcher.hpp>
#include <iterator>
#include <memory>
#include <optional>
#include <vector>

namespace ddpnode {

struct LoaderOptions {
  /// Per rank.
  std::int64_t batch_size = 1;
  SamplerOptions sampler{};
  /// Ends the epoch before the first step in which some rank would get a short batch.
  bool drop_last = false;
  /// Threads that load ahead. They share the data set, so more than one need it to be thread-safe. 0 loads on demand.
  int workers = 1;
  /// How many batches each worker may be ahead.
  int prefetch = 2;
  /// Where batches arrive. For a GPU they are pinned and copied ahead.
  torch::Device device = torch::kCPU;
};

/// What the data set gave, such as an Example with `data` and `target`, and where in the epoch that is.
template <class Value>
struct Batch : Value {
  /// On this rank. With Remainder::uneven it can be 0, and the tensors are then undefined.
  std::int64_t samples = 0;
  std::vector<std::size_t> indices{};
  /// Where the epoch goes on after this batch: see DistributedSampler. The same on all ranks.
  std::int64_t position = 0;
  /// Whether this is the epoch's last batch. The same on all ranks.
  bool last = false;
};

/// One pass over batches, for a range-based for loop. It can be left at any point.
template <class Value>
class Epoch {
 public:
  using Item = Batch<Value>;

  class Iterator {
   public:
    using value_type = Item;
    using difference_type = std::ptrdiff_t;
    explicit Iterator(Epoch& epoch) : epoch_(&epoch) { ++*this; }
    Item& operator*() const { return *epoch_->current_; }
    Item* operator->() const { return &**this; }
    Iterator& operator++() {
      epoch_->current_.reset();
      epoch_->current_ = epoch_->next();
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t) const { return !epoch_->current_; }

   private:
    Epoch* epoch_;
  };

  /// For the library's own use.
  Epoch(detail::Context& context, std::function<Item(std::int64_t)> load, std::int64_t steps,
        const LoaderOptions& options)
      : context_(&context),
        steps_(steps),
        batches_(std::make_unique<detail::Prefetcher<Item>>(std::move(load), steps, options.workers,
                                                            std::int64_t{options.workers} * options.prefetch)) {}

  /// The number of batches, which is the same on all ranks.
  [[nodiscard]] std::int64_t size() const { return steps_; }

  /// The next batch, or nothing at the end. Throws what the data set threw. Warns while the data set takes long.
  std::optional<Item> next() {
    using namespace detail;
    if (taken_ == steps_) return std::nullopt;
    const Span span("loader", "wait for batch");
    ++taken_;
    StallClock clock(context_->stall_timeout);
    Item batch = batches_->next([&] {
      clock.observe(0);
      if (!clock.warning_is_due()) return;
      context_->log.write(LogLevel::warning, concat("has waited ", human_seconds(clock.idle().count()),
                                                    " for the data set to give batch ", taken_, " of ", steps_));
    });
    take_over<Value>(batch);
    return batch;
  }

  Iterator begin() { return Iterator(*this); }
  [[nodiscard]] std::default_sentinel_t end() const { return {}; }

 private:
  detail::Context* context_;
  std::int64_t steps_;
  std::int64_t taken_ = 0;
  std::unique_ptr<detail::Prefetcher<Item>> batches_;
  std::optional<Item> current_;
};

/// This rank's batches, loaded ahead on threads. All ranks get the same number of them.
///
/// `Dataset` is any torch::data data set that is read by index, or any class with size() and get(index). If it has
/// get(index, at::Generator&), that is used, with the sample's own generator. Examples and tensors are stacked.
template <class Dataset>
class DataLoader {
 public:
  using Value =
      decltype(detail::load_batch(std::declval<Dataset&>(), std::declval<const DistributedSampler&>(), 0, {}));
  using BatchType = Batch<Value>;

  /// Collective. Throws CollectiveError if an option is out of range, or the ranks differ in batch size or sampler.
  DataLoader(const Job& job, Dataset dataset, const LoaderOptions& options = {})
      : context_(&job.context()),
        options_(options),
        sampler_(job, checked_size(job, dataset, options), options.sampler),
        dataset_(std::make_shared<Dataset>(std::move(dataset))) {
    if (options.device.is_cuda() && !options.device.has_index()) {
      options_.device = c10::impl::VirtualGuardImpl(torch::kCUDA).getDevice();
    }
  }

  /// The batches of epoch `number`, from `position` on, which is 0 or a Batch::position. Not collective.
  [[nodiscard]] Epoch<Value> epoch(std::int64_t number, std::int64_t position = 0) const {
    const std::int64_t count = steps(position);
    auto load = [dataset = dataset_, sampler = sampler_, options = options_, order = sampler_.indices(number, position),
                 number, position, count](std::int64_t step) {
      const detail::Span span("loader", "load batch");
      const auto bound = [&](std::int64_t steps) {
        return order.begin() + std::min<std::int64_t>(steps * options.batch_size, std::ssize(order));
      };
      std::vector<std::size_t> indices(bound(step), bound(step + 1));
      Value value = indices.empty() ? Value() : detail::load_batch(*dataset, sampler, number, indices);
      detail::move_ahead(value, options.device);
      const bool last = step + 1 == count;
      const std::int64_t samples = std::ssize(indices);
      return BatchType{std::move(value), samples, std::move(indices),
                       last ? sampler.end_position() : sampler.advance(position, (step + 1) * options.batch_size),
                       last};
    };
    return {*context_, std::move(load), count, options_};
  }

  /// The number of batches from `position` to the end of an epoch.
  [[nodiscard]] std::int64_t steps(std::int64_t position = 0) const {
    if (options_.drop_last) return sampler_.fewest_per_rank(position) / options_.batch_size;
    const std::int64_t samples = sampler_.most_per_rank(position);
    return samples == 0 ? 0 : (samples - 1) / options_.batch_size + 1;
  }

  [[nodiscard]] const DistributedSampler& sampler() const { return sampler_; }
  [[nodiscard]] Dataset& dataset() const { return *dataset_; }

 private:
  static std::size_t checked_size(const Job& job, const Dataset& dataset, const LoaderOptions& options) {
    using namespace detail;
    const Call call(job.context(), "DataLoader");
    std::size_t size = 0;
    const auto failure = torch_failure_of([&] {
      if (options.batch_size < 1) fail("batch_size must be at least 1, not ", options.batch_size);
      if (options.workers < 0) fail("workers must be at least 0, not ", options.workers);
      if (options.prefetch < 1) fail("prefetch must be at least 1, not ", options.prefetch);
      size = size_of(dataset);
    });
    agree(call, job.context().world,
          concat("DataLoader (batches of ", options.batch_size, options.drop_last ? ", drop_last)" : ")"), failure);
    return size;
  }

  detail::Context* context_;
  LoaderOptions options_;
  DistributedSampler sampler_;
  std::shared_ptr<Dataset> dataset_;
};

/// A data set whose samples pass through `augment(sample, at::Generator&)`, with each sample's own generator.
/// Do not map Stack over the inner one: the loader stacks.
template <class Dataset, class Augment>
class Augmented {
 public:
  Augmented(Dataset dataset, Augment augment) : dataset_(std::move(dataset)), augment_(std::move(augment)) {}

  [[nodiscard]] std::size_t size() const { return detail::size_of(dataset_); }

  auto get(std::size_t index, at::Generator& generator) {
    if constexpr (detail::TakesGenerator<Dataset>) {
      return augment_(dataset_.get(index, generator), generator);
    } else if constexpr (requires { dataset_.get(index); }) {
      return augment_(dataset_.get(index), generator);
    } else {
      return augment_(std::move(dataset_.get_batch(std::vector{index}).at(0)), generator);
    }
  }

 private:
  Dataset dataset_;
  Augment augment_;
};

}  // namespace ddpnode
