// The order of a DataLoader's samples, as ddpnode/_core.pyi declares it.
#pragma once

#include <nanobind/ndarray.h>

#include <ddpnode/detail/data/sample_order.hpp>
#include <ddpnode/detail/data/shards.hpp>

#include "arguments.hpp"
#include "gloo_group.hpp"

namespace ddpnode::detail {

/// One rank's batches, from a position to the end of an epoch.
struct PlannedEpoch {
  BatchPlan plan;
  std::vector<std::size_t> indices;
};

struct BatchSampler {
  using Permutation = nb::ndarray<const std::int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

  SampleOrder order;
  std::int64_t batch_size;
  bool drop_last;
  std::string description;  ///< of all that a position depends on. Checkpoints hold it, so its wording must stay

  [[nodiscard]] std::int64_t steps(bool trains) const {
    return BatchPlan(order, batch_size, drop_last, 0, trains).steps();
  }

  [[nodiscard]] PlannedEpoch plan(const std::optional<Permutation>& shuffled, std::int64_t position,
                                  bool trains) const {
    const auto permutation = shuffled ? std::span(shuffled->data(), shuffled->size()) : std::span<const std::int64_t>();
    return {{order, batch_size, drop_last, position, trains}, order.indices(permutation, position, trains)};
  }
};

inline std::string describe_order(const Topology& topology, const std::vector<std::size_t>& sizes,
                                  const SamplerOptions& options) {
  std::size_t total = 0;
  std::uint64_t layout = 0;
  for (int node = 0; const std::size_t size : sizes) {
    total += size;
    layout = mix_bits(mix_bits(layout + size) + topology.ranks_on(node++).size());
  }
  return concat(total, " samples", options.node_local ? concat(" in shards of layout ", layout) : "",
                options.shuffle ? ", shuffled" : ", in order", ", seed ", options.seed);
}

/// `digest` and `failure` are what a SampleProbe would give or throw. Collective.
inline BatchSampler make_batch_sampler(JobContext& job, std::size_t size, std::int64_t batch_size, bool drop_last,
                                       bool shuffle, nb::handle seed, std::optional<bool> node_local,
                                       std::optional<std::uint64_t> digest, const std::optional<std::string>& failure) {
  SamplerOptions options{.shuffle = shuffle, .seed = argument<std::uint64_t>("seed", seed)};
  const auto probe = [&] {
    if (failure) fail(*failure);
    return digest;
  };
  return collectively(job, "DataLoader", std::nullopt, [&](const Call& all) {
    all.agree(loader_signature(batch_size, drop_last));
    options.node_local = node_local ? *node_local : is_found_node_local(all, job.shard_files, size, probe);
    const std::vector<std::size_t> sizes = agree_on_sizes(all, size, options);
    return BatchSampler{
        {job.topology, sizes, options}, batch_size, drop_last, describe_order(job.topology, sizes, options)};
  });
}

inline void bind_sampler(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<PlannedEpoch>(module, "PlannedEpoch")
      .def_prop_ro("steps", [](const PlannedEpoch& own) { return own.plan.steps(); })
      .def("batch", [](const PlannedEpoch& own, std::int64_t step) { return own.plan.batch(own.indices, step); })
      .def("position_after", [](const PlannedEpoch& own, std::int64_t step) { return own.plan.position_after(step); })
      .def("seed",
           [](const PlannedEpoch& own, std::int64_t epoch, std::int64_t step) { return own.plan.seed(epoch, step); });

  nb::class_<BatchSampler>(module, "BatchSampler")
      .def_ro("description", &BatchSampler::description)
      .def("steps", &BatchSampler::steps)
      .def("shuffle_seed", [](const BatchSampler& own, std::int64_t epoch) { return own.order.shuffle_seed(epoch); })
      .def("plan", &BatchSampler::plan, "permutation"_a.none(), "position"_a, "trains"_a);

  module.def("has_staged_shard", [](const JobContext& job) { return job.shard_files.has_value(); });
  module.def("make_batch_sampler", make_batch_sampler, "job"_a, "size"_a, "batch_size"_a, "drop_last"_a, "shuffle"_a,
             "seed"_a.none(), "node_local"_a.none(), "digest"_a.none(), "failure"_a.none());
}

}  // namespace ddpnode::detail
