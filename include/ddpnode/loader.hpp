#pragma once

#include <atomic>
#include <ddpnode/detail/base/compiler.hpp>
#include <ddpnode/detail/data/collate.hpp>
#include <ddpnode/device.hpp>
#include <ddpnode/job.hpp>
#include <ddpnode/padding.hpp>
#include <ddpnode/sampler.hpp>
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
  /// Whether this is the epoch's last batch.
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

  Epoch(Epoch&&) = default;
  Epoch& operator=(Epoch&&) = default;

  /// The number of batches, which is the same on all ranks, but see Remainder::pad_to_train.
  [[nodiscard]] std::int64_t size() const { return steps_; }

  /// The next batch, or nothing at the end. Throws what the data set threw. Warns while the data set takes long.
  std::optional<Item> next() {
    if (taken_ == steps_) return std::nullopt;
    ++taken_;
    return std::move(*static_cast<Item*>(next_().typed.get()));
  }

  Iterator begin() { return Iterator(*this); }
  [[nodiscard]] std::default_sentinel_t end() const { return {}; }

 private:
  template <class>
  friend class DataLoader;
  Epoch(std::int64_t steps, std::function<detail::ErasedBatch()> next) : steps_(steps), next_(std::move(next)) {}

  std::int64_t steps_;
  std::int64_t taken_ = 0;
  std::function<detail::ErasedBatch()> next_;
  std::optional<Item> current_;
};

namespace detail {

/// Does DataLoader's work, for any type of data set.
class ErasedLoader {
 public:
  ErasedLoader(const Job& job, const ErasedDataset& dataset, const LoaderOptions& options);
  [[nodiscard]] std::int64_t steps(std::int64_t position) const { return plan_from(position).steps(); }
  /// Starts to load. The result owns the threads, and gives one batch per call, for steps(position) calls.
  [[nodiscard]] std::function<ErasedBatch()> epoch(std::int64_t number, std::int64_t position) const;

  DistributedSampler sampler;

 private:
  [[nodiscard]] BatchPlan plan_from(std::int64_t position) const {
    return {sampler.order(), options_.batch_size, options_.drop_last, position, at::GradMode::is_enabled()};
  }

  Context* context_;
  ErasedDataset dataset_;
  LoaderOptions options_;
  std::shared_ptr<std::atomic<bool>> warned_ = std::make_shared<std::atomic<bool>>(false);  // of a closed batch type
};

}  // namespace detail

/// This rank's batches, loaded ahead on threads. All ranks get the same number of them, except that by default, while
/// gradients are off, a rank gets no more batches than it has samples.
///
/// `Dataset` is any torch::data data set that is read by index, or any class with size() and get(index). If it has
/// get(index, at::Generator&), that is used, with the sample's own generator. Examples and tensors are stacked;
/// for anything else, see Collated. A member is_shard() says whether each node has samples of its own.
///
/// A batch's tensors are found, and moved to the device, inside plain structs, containers, tuples and optionals. A type
/// with a member to(torch::Device) moves itself. Any other class that could hold a tensor earns a warning.
template <class Dataset>
class DataLoader {
 public:
  using Value = decltype(detail::load_batch(std::declval<Dataset&>(), {}, {}));
  using BatchType = Batch<Value>;

  /// Collective. Throws CollectiveError if an option is out of range, or the ranks differ in batch size or sampler.
  DataLoader(const Job& job, Dataset dataset, const LoaderOptions& options = {})
      : dataset_(std::make_shared<Dataset>(std::move(dataset))),
        loader_(job, detail::erase_dataset<BatchType>(dataset_), options) {}

  /// The batches of epoch `number`, from `position` on, which is 0 or a Batch::position. Not collective.
  [[nodiscard]] Epoch<Value> epoch(std::int64_t number, std::int64_t position = 0) const {
    return {steps(position), loader_.epoch(number, position)};
  }

  /// The number of batches from `position` to the end of an epoch.
  [[nodiscard]] std::int64_t steps(std::int64_t position = 0) const { return loader_.steps(position); }

  [[nodiscard]] const DistributedSampler& sampler() const { return loader_.sampler; }
  [[nodiscard]] Dataset& dataset() const { return *dataset_; }

 private:
  std::shared_ptr<Dataset> dataset_;
  detail::ErasedLoader loader_;
};

/// A data set whose samples pass through `augment(sample, at::Generator&)`, with each sample's own generator.
/// Do not map Stack over the inner one: the loader stacks.
template <class Dataset, class Augment>
class Augmented {
 public:
  Augmented(Dataset dataset, Augment augment) : dataset_(std::move(dataset)), augment_(std::move(augment)) {}

  [[nodiscard]] std::size_t size() const { return detail::size_of(dataset_); }
  [[nodiscard]] std::optional<bool> is_shard() const { return detail::is_shard_of(dataset_); }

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

/// A data set whose batches are made by `collate(samples)` or `collate(samples, indices)`, such as Pad. It gets a
/// std::vector of samples, never empty, on the loader's threads, and returns a tensor or any class with a default
/// constructor. This is the outermost wrapper: put Augmented inside.
template <class Dataset, class Collate>
class Collated : public detail::MakesBatches {
 public:
  Collated(Dataset dataset, Collate collate) : dataset_(std::move(dataset)), collate_(std::move(collate)) {}

  [[nodiscard]] std::size_t size() const { return detail::size_of(dataset_); }
  [[nodiscard]] std::optional<bool> is_shard() const { return detail::is_shard_of(dataset_); }

  /// For the library's own use.
  auto load(const detail::SampleIndices& indices, const detail::GeneratorOf& generator_of) {
    auto samples = detail::load_samples(dataset_, indices, generator_of);
    if constexpr (requires { collate_(std::move(samples), indices); }) {
      return collate_(std::move(samples), indices);
    } else {
      return collate_(std::move(samples));
    }
  }

 private:
  Dataset dataset_;
  Collate collate_;
};

}  // namespace ddpnode

#ifndef DDPNODE_PRECOMPILED
#include <ddpnode/detail/data/loader_impl.hpp>
#endif
