// From a data set and some indices to a batch. Only this is compiled for each type of data set.
#pragma once

#include <torch/data/example.h>

#include <ddpnode/detail/data/batch_parts.hpp>
#include <ddpnode/error.hpp>
#include <functional>
#include <iterator>
#include <memory>
#include <optional>
#include <vector>

namespace ddpnode::detail {

using SampleIndices = std::vector<std::size_t>;
using GeneratorOf = std::function<at::Generator(std::size_t index)>;

template <class Dataset>
concept TakesGenerator =
    requires(Dataset& dataset, std::size_t index, at::Generator& generator) { dataset.get(index, generator); };

template <class Dataset>
std::size_t size_of(const Dataset& dataset) {
  const auto size = dataset.size();
  if constexpr (std::is_integral_v<decltype(size)>) {
    return static_cast<std::size_t>(size);
  } else {
    if (!size) throw Error("the data set must know its size");
    return *size;
  }
}

/// What the data set says, or one that LibTorch's map() has wrapped.
template <class Dataset>
std::optional<bool> is_shard_of(const Dataset& dataset) {
  if constexpr (requires { dataset.is_shard(); }) {
    return dataset.is_shard();
  } else if constexpr (requires(Dataset& mapped) { mapped.dataset(), mapped.transform(); }) {
    return is_shard_of(const_cast<Dataset&>(dataset).dataset());  // it only reads, but is not declared const
  } else {
    return std::nullopt;
  }
}

/// Stacks `tensor_of(row)` for the first `rows` rows. Names the samples if their shapes differ. In loader_impl.hpp.
at::Tensor stack_rows(std::size_t rows, const std::function<at::Tensor(std::size_t)>& tensor_of,
                      const SampleIndices& indices);

/// Stacks a vector of tensors or of Examples. Anything else is a batch already.
template <class Value>
auto collate(Value value, const SampleIndices& indices) {  // NOLINT(performance-unnecessary-value-param)
  using torch::data::Example;
  using torch::data::TensorExample;
  const auto stack = [&](const auto& samples, auto member) {
    const auto tensor_of = [&](std::size_t row) { return std::invoke(member, samples[row]); };
    return stack_rows(samples.size(), tensor_of, indices);
  };
  if constexpr (std::is_same_v<Value, std::vector<Example<>>>) {
    return Example<>(stack(value, &Example<>::data), stack(value, &Example<>::target));
  } else if constexpr (std::is_same_v<Value, std::vector<TensorExample>>) {
    return TensorExample(stack(value, &TensorExample::data));
  } else if constexpr (std::is_same_v<Value, std::vector<at::Tensor>>) {
    return TensorExample(stack(value, std::identity()));
  } else if constexpr (std::is_same_v<Value, at::Tensor>) {
    return TensorExample(std::move(value));
  } else {
    return value;
  }
}

/// A vector of samples, or whatever the data set's own get_batch() gives.
template <class Dataset>
auto load_samples(Dataset& dataset, const SampleIndices& indices, const GeneratorOf& generator_of) {
  const auto each = [&](auto get) {
    std::vector<decltype(get(0))> samples;
    samples.reserve(indices.size());
    for (const std::size_t index : indices) samples.push_back(get(index));
    return samples;
  };
  if constexpr (TakesGenerator<Dataset>) {
    return each([&](std::size_t index) {
      at::Generator generator = generator_of(index);
      return dataset.get(index, generator);
    });
  } else if constexpr (requires { dataset.get_batch(indices); }) {
    return dataset.get_batch(indices);
  } else {
    return each([&](std::size_t index) { return dataset.get(index); });
  }
}

/// The base of Collated.
struct MakesBatches {};

template <class Dataset>
auto load_batch(Dataset& dataset, const SampleIndices& indices, const GeneratorOf& generator_of) {
  if constexpr (!std::is_base_of_v<MakesBatches, Dataset>) {
    return collate(load_samples(dataset, indices, generator_of), indices);
  } else if constexpr (std::is_same_v<decltype(dataset.load(indices, generator_of)), at::Tensor>) {
    return torch::data::TensorExample(dataset.load(indices, generator_of));
  } else {
    return dataset.load(indices, generator_of);
  }
}

/// A Batch without its type. The data set sets `typed` and `parts`, and the loader the rest.
struct ErasedBatch {
  SampleIndices indices{};
  std::int64_t position = 0;
  bool last = false;
  std::shared_ptr<void> typed{};      ///< owns the Batch
  BatchParts parts{};                 ///< of that
  std::function<void()> hand_over{};  ///< for a GPU: makes the calling thread's stream wait for their copies
};

/// A data set without its type. Copies share the data set.
struct ErasedDataset {
  std::function<std::size_t()> size;
  std::function<void(ErasedBatch&, const GeneratorOf&, c10::Device)> load;
  std::optional<bool> is_shard;
};

template <class BatchType, class Dataset>
ErasedDataset erase_dataset(const std::shared_ptr<Dataset>& dataset) {
  const auto load = [dataset](ErasedBatch& batch, const GeneratorOf& generator_of, c10::Device device) {
    using Value = decltype(load_batch(*dataset, {}, {}));
    static_assert(std::is_default_constructible_v<Value>,
                  "a batch needs a default constructor, for a rank that has no samples left");
    const auto typed = std::make_shared<BatchType>(
        BatchType{batch.indices.empty() ? Value() : load_batch(*dataset, batch.indices, generator_of),
                  std::ssize(batch.indices), batch.indices, batch.position, batch.last});
    if (!batch.indices.empty()) batch.parts = parts_to_move<Value>(*typed, device);
    batch.typed = typed;
  };
  return {[dataset] { return size_of(*dataset); }, load, is_shard_of(*dataset)};
}

}  // namespace ddpnode::detail
