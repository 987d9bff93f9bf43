// From a data set and some indices to a batch on a device.
#pragma once

#include <c10/core/StreamGuard.h>
#include <torch/data/example.h>

#include <ddpnode/device.hpp>
#include <ddpnode/sampler.hpp>
#include <ranges>
#include <vector>

namespace ddpnode::detail {

template <class Dataset>
concept TakesGenerator =
    requires(Dataset& dataset, std::size_t index, at::Generator& generator) { dataset.get(index, generator); };

template <class Dataset>
std::size_t size_of(const Dataset& dataset) {
  const auto size = dataset.size();
  if constexpr (std::is_integral_v<decltype(size)>) {
    return static_cast<std::size_t>(size);
  } else {
    if (!size) fail("the data set must know its size");
    return *size;
  }
}

/// Stacks a tensor of each sample. Names the samples if their shapes differ.
template <class Sample, class Member>
at::Tensor stack_member(const std::vector<Sample>& samples, const std::vector<std::size_t>& indices, Member member) {
  std::vector<at::Tensor> tensors;
  tensors.reserve(samples.size());
  for (const Sample& sample : samples) {
    tensors.push_back(member(sample));
    if (tensors.back().defined() && tensors.front().sizes() == tensors.back().sizes()) continue;
    if (!tensors.back().defined() && !tensors.front().defined()) continue;
    fail("cannot stack a batch: sample ", indices.front(), " is ", describe(tensors.front()), ", but sample ",
         indices.at(tensors.size() - 1), " is ", describe(tensors.back()));
  }
  return tensors.empty() || !tensors.front().defined() ? at::Tensor() : torch::stack(tensors);
}

/// Stacks a vector of tensors or of Examples. Anything else is a batch already.
template <class Loaded>
auto collate(Loaded&& value, const std::vector<std::size_t>& indices) {
  using Value = std::remove_cvref_t<Loaded>;
  using torch::data::Example;
  using torch::data::TensorExample;
  const auto data = [](const auto& example) { return example.data; };
  if constexpr (std::is_same_v<Value, std::vector<Example<>>>) {
    return Example<>(stack_member(value, indices, data),
                     stack_member(value, indices, [](const Example<>& example) { return example.target; }));
  } else if constexpr (std::is_same_v<Value, std::vector<TensorExample>>) {
    return TensorExample(stack_member(value, indices, data));
  } else if constexpr (std::is_same_v<Value, std::vector<at::Tensor>>) {
    return TensorExample(stack_member(value, indices, std::identity()));
  } else if constexpr (std::is_same_v<Value, at::Tensor>) {
    return TensorExample(std::forward<Loaded>(value));
  } else {
    return std::forward<Loaded>(value);
  }
}

template <class Dataset>
auto load_batch(Dataset& dataset, const DistributedSampler& sampler, std::int64_t epoch,
                const std::vector<std::size_t>& indices) {
  const auto each = [&](auto get) {
    std::vector<decltype(get(0))> samples;
    samples.reserve(indices.size());
    for (const std::size_t index : indices) samples.push_back(get(index));
    return collate(std::move(samples), indices);
  };
  if constexpr (TakesGenerator<Dataset>) {
    return each([&](std::size_t index) {
      at::Generator generator = sampler.generator(epoch, index);
      return dataset.get(index, generator);
    });
  } else if constexpr (requires { dataset.get_batch(indices); }) {
    return collate(dataset.get_batch(indices), indices);
  } else {
    return each([&](std::size_t index) { return dataset.get(index); });
  }
}

/// Visits the defined tensors in a batch: itself, its `data` and `target`, or its elements.
template <class Value, class Visit>
void for_each_tensor(Value& value, const Visit& visit) {
  if constexpr (std::is_same_v<Value, at::Tensor>) {
    if (value.defined()) visit(value);
  } else if constexpr (std::ranges::range<Value>) {
    for (auto&& element : value) for_each_tensor(element, visit);
  } else {
    if constexpr (requires { requires std::is_member_object_pointer_v<decltype(&Value::data)>; }) {
      for_each_tensor(value.data, visit);
    }
    if constexpr (requires { requires std::is_member_object_pointer_v<decltype(&Value::target)>; }) {
      for_each_tensor(value.target, visit);
    }
  }
}

/// Copies a batch to a GPU through pinned memory, on a stream that does not hold up training, and waits for it.
template <class Value>
void move_ahead(Value& value, c10::Device device) {
  if (!device.is_cuda()) {
    for_each_tensor(value, [&](at::Tensor& tensor) { tensor = tensor.to(device); });
    return;
  }
  make_current(device);
  const c10::impl::VirtualGuardImpl gpu(device.type());
  const c10::Stream stream = gpu.getStreamFromGlobalPool(device);
  const c10::StreamGuard on_stream(stream);
  for_each_tensor(value, [&](at::Tensor& tensor) {
    if (tensor.is_cpu()) tensor = tensor.pin_memory().to(device, /*non_blocking=*/true);
  });
  gpu.synchronizeStream(stream);
}

/// Tells the allocator that the calling thread's stream uses a batch from move_ahead().
template <class Value>
void take_over(Value& value) {
  for_each_tensor(value, [](at::Tensor& tensor) {
    if (tensor.is_cuda()) tensor.record_stream(c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(tensor.device()));
  });
}

}  // namespace ddpnode::detail
