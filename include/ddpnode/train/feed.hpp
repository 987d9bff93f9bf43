// A data set and the user's step function, with their types hidden from the loop.
#pragma once

#include <ddpnode/loader.hpp>
#include <ddpnode/metrics.hpp>
#include <optional>

namespace ddpnode::detail {

class Feed {
 public:
  Feed() = default;
  Feed(const Feed&) = delete;
  Feed& operator=(const Feed&) = delete;
  virtual ~Feed() = default;

  /// Begins an epoch at `position`, and returns how many batches it has left.
  virtual std::int64_t open(std::int64_t epoch, std::int64_t position) = 0;
  /// Takes the next batch, and returns its samples on this rank.
  virtual const std::vector<std::size_t>& next() = 0;
  /// Runs the step function on that batch.
  virtual StepResult run() = 0;
  /// Where the epoch goes on after that batch.
  [[nodiscard]] virtual std::int64_t position() const = 0;
  [[nodiscard]] virtual std::int64_t end_position() const = 0;
  [[nodiscard]] virtual std::int64_t batches_per_epoch() const = 0;
};

template <class Dataset, class Step>
class LoaderFeed final : public Feed {
 public:
  using Loader = DataLoader<Dataset>;
  static_assert(std::is_invocable_r_v<StepResult, Step&, typename Loader::BatchType&>,
                "the step function takes a batch and returns its loss as a torch::Tensor, or a ddpnode::StepResult");

  LoaderFeed(const Job& job, Dataset dataset, Step& step, const LoaderOptions& options)
      : loader_(job, std::move(dataset), options), step_(step) {}

  std::int64_t open(std::int64_t epoch, std::int64_t position) override {
    epoch_.reset();
    return epoch_.emplace(loader_.epoch(epoch, position)).size();
  }
  const std::vector<std::size_t>& next() override {
    batch_.reset();
    batch_ = epoch_->next();
    return batch_->indices;
  }
  StepResult run() override { return step_(*batch_); }
  [[nodiscard]] std::int64_t position() const override { return batch_->position; }
  [[nodiscard]] std::int64_t end_position() const override { return loader_.sampler().end_position(); }
  [[nodiscard]] std::int64_t batches_per_epoch() const override { return loader_.steps(); }

 private:
  Loader loader_;
  Step& step_;
  std::optional<Epoch<typename Loader::Value>> epoch_;
  std::optional<typename Loader::BatchType> batch_;
};

}  // namespace ddpnode::detail
