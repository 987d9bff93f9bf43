// The bodies of loader.hpp.
#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <c10/core/StreamGuard.h>
#include <c10/util/Type.h>

#include <ddpnode/detail/base/ordered_pool.hpp>
#include <ddpnode/detail/data/shards.hpp>
#include <ddpnode/detail/mpi/call.hpp>
#include <ddpnode/detail/report/trace.hpp>
#include <ddpnode/detail/transport/device_clock.hpp>
#include <ddpnode/detail/transport/drift.hpp>
#include <ddpnode/loader.hpp>

namespace ddpnode::detail {

DDPNODE_INLINE at::Tensor stack_rows(std::size_t rows, const std::function<at::Tensor(std::size_t)>& tensor_of,
                                     const SampleIndices& indices) {
  std::vector<at::Tensor> tensors(rows);
  for (std::size_t row = 0; row < rows; ++row) {
    tensors[row] = tensor_of(row);
    const bool both_defined = tensors[row].defined() && tensors[0].defined();
    if (both_defined ? tensors[row].sizes() == tensors[0].sizes() : tensors[row].is_same(tensors[0])) continue;
    fail("cannot stack a batch: sample ", indices.front(), " is ", describe(tensors[0]), ", but sample ",
         indices.at(row), " is ", describe(tensors[row]),
         ". To pad sequences, use ddpnode::Collated(dataset, ddpnode::Pad())");
  }
  return rows == 0 || !tensors[0].defined() ? at::Tensor() : torch::stack(tensors);
}

/// A GPU gets the batch through pinned memory, on a stream that does not hold up training. Nobody waits for the copy.
inline void move_to_device(ErasedBatch& batch, c10::Device device) {
  if (!device.is_cuda()) {
    for (at::Tensor* tensor : batch.parts.tensors) *tensor = tensor->to(device);
    return;
  }
  const c10::Stream stream = side_stream(device, Purpose::loading);
  const c10::StreamGuard on_stream(stream);
  for (at::Tensor* tensor : batch.parts.tensors) {
    if (tensor->is_cpu()) *tensor = tensor->pin_memory().to(device, /*non_blocking=*/true);
  }
  batch.hand_over = [copied = event_on(stream), tensors = batch.parts.tensors, device] {
    const c10::Stream user = current_stream(device);
    copied->block(user);
    for (const at::Tensor* tensor : tensors) {
      if (tensor->device() == device) tensor->record_stream(user);  // or the allocator would reuse it too early
    }
  };
}

/// The rest of the move, on the thread that takes the batch. A part's own to() runs here, and so on the stream that
/// will use its tensors: we could not tell the allocator about those.
inline void finish_move(const ErasedBatch& batch, c10::Device device) {
  if (batch.hand_over) batch.hand_over();
  for (const auto& move : batch.parts.movers) move(device);
}

/// A SampleProbe, which loads three samples twice.
inline std::optional<std::uint64_t> probe_samples(const ErasedDataset& dataset, std::size_t size) {
  std::array<std::string, 2> digests;
  for (std::string& round : digests) {
    for (const std::size_t index : {std::size_t{0}, size / 2, size - 1}) {
      ErasedBatch batch{.indices = {index}};
      dataset.load(batch, [](std::size_t) { return at::detail::createCPUGenerator(0); }, at::kMeta);  // finds all parts
      for (const at::Tensor* tensor : batch.parts.tensors) {
        if (tensor->layout() == at::kStrided) put(round, digest_of(on_host(*tensor)));
      }
    }
  }
  return !digests[0].empty() && digests[0] == digests[1] ? std::optional(hash_bytes(digests[0])) : std::nullopt;
}

/// Checks the options. Collective.
inline DistributedSampler sampler_for(const Job& job, const ErasedDataset& dataset, const LoaderOptions& options) {
  std::size_t size = 0;
  const auto failure = torch_failure_of([&] {
    if (options.batch_size < 1) fail("batch_size must be at least 1, not ", options.batch_size);
    if (options.workers < 0) fail("workers must be at least 0, not ", options.workers);
    if (options.prefetch < 1) fail("prefetch must be at least 1, not ", options.prefetch);
    size = dataset.size();
  });
  SamplerOptions sampler = options.sampler;
  {
    const MpiCall call(job.context(), "DataLoader");
    call.agree(loader_signature(options.batch_size, options.drop_last), failure);
    if (!sampler.node_local.stated()) {
      const auto probe = [&] { return probe_samples(dataset, size); };
      sampler.node_local =
          dataset.is_shard ? *dataset.is_shard : is_found_node_local(call, job.context().shard_files, size, probe);
    }
  }
  return {job, size, sampler};
}

DDPNODE_INLINE ErasedLoader::ErasedLoader(const Job& job, const ErasedDataset& dataset, const LoaderOptions& options)
    : sampler(sampler_for(job, dataset, options)), context_(&job.context()), dataset_(dataset), options_(options) {
  if (options.device.is_cuda() && !options.device.has_index()) {
    options_.device = c10::impl::VirtualGuardImpl(torch::kCUDA).getDevice();
  }
}

DDPNODE_INLINE std::function<ErasedBatch()> ErasedLoader::epoch(std::int64_t number, std::int64_t position) const {
  const std::int64_t count = steps(position);
  // The threads work on a copy of the loader, since an Epoch may outlive its DataLoader.
  auto load = [*this, order = sampler.indices(number, position), plan = plan_from(position),
               number](std::int64_t step) {
    const Span span("loader", "load batch");
    ErasedBatch batch{.indices = plan.batch(order, step), .last = step + 1 == plan.steps()};
    batch.position = plan.position_after(step);
    make_current(options_.device);  // first, as the data set may use CUDA too
    dataset_.load(batch, [&](std::size_t index) { return sampler.generator(number, index); }, options_.device);
    move_to_device(batch, options_.device);
    return batch;
  };
  const auto batches =
      std::make_shared<OrderedPool<ErasedBatch>>(static_cast<std::size_t>(options_.workers), AtEnd::join);
  const auto shared_load = std::make_shared<const decltype(load)>(std::move(load));
  const auto load_another = [shared_load, batches, count, asked = std::make_shared<std::int64_t>(0)] {
    if (*asked < count) batches->submit([shared_load, step = (*asked)++] { return (*shared_load)(step); });
  };
  const std::int64_t ahead = std::max<std::int64_t>(std::int64_t{options_.workers} * options_.prefetch, 1);
  for (std::int64_t step = 0; step < std::min(ahead, count); ++step) load_another();
  return [load_another, batches, context = context_, device = options_.device, warned = warned_, count,
          taken = std::int64_t{0}]() mutable {
    const Span span("loader", "wait for batch");
    ++taken;
    StallClock clock(context->stall_timeout);
    while (!batches->ready(Seconds(0.1))) {
      clock.observe(0);
      if (!clock.warning_is_due()) continue;
      context->log.write(LogLevel::warning, concat("has waited ", human_seconds(clock.idle().count()),
                                                   " for the data set to give batch ", taken, " of ", count));
    }
    load_another();
    ErasedBatch batch = batches->take();
    finish_move(batch, device);
    if (batch.parts.closed != nullptr && context->topology.is_global_master() && !warned->exchange(true)) {
      context->log.write(LogLevel::warning,
                         concat("the loader cannot see all members of ", c10::demangle(batch.parts.closed->name()),
                                ", so tensors among them do not reach ", device.str(),
                                ": give it, or the batch that holds it, a member to(torch::Device) that moves them"));
    }
    return batch;
  };
}

}  // namespace ddpnode::detail
