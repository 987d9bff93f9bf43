#pragma once

#include <ddpnode/loader.hpp>
#include <numeric>
#include <set>
#include <transport/helpers.hpp>

namespace test {

using ddpnode::DataLoader;
using ddpnode::DistributedSampler;
using ddpnode::Remainder;
using Indices = std::vector<std::size_t>;

inline DistributedSampler sampler_of(int rank, int ranks, std::size_t size, const ddpnode::SamplerOptions& options) {
  return {layout(rank, std::vector(static_cast<std::size_t>(ranks), 0)), {size}, options};
}

inline Indices up_to(std::size_t count) {
  Indices all(count);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

inline Indices sorted(Indices indices) {
  std::ranges::sort(indices);
  return indices;
}

/// Sample i is the number i, with the target 10 i.
struct Counting : torch::data::Dataset<Counting> {
  explicit Counting(std::size_t count) : count(count) {}
  torch::data::Example<> get(std::size_t index) override {
    if (index == bad) throw ddpnode::Error("a bad sample");
    const auto number = static_cast<std::int64_t>(index);
    return {torch::full({index == long_one ? 2 : 1}, static_cast<double>(number)), torch::tensor(10 * number)};
  }
  [[nodiscard]] c10::optional<std::size_t> size() const override { return count; }

  std::size_t count;
  std::size_t bad = SIZE_MAX;
  std::size_t long_one = SIZE_MAX;
};

TEST_CASE("by default the loader pads to train, and gives each sample once to evaluate") {
  const std::size_t count = 2 * ranks() + 1;
  const DataLoader loader(job(), Counting(count), {.batch_size = 2});
  const auto samples_of_all_ranks = [&] {
    Indices own;
    for (const auto& batch : loader.epoch(0)) {
      CHECK(batch.samples > 0);
      own.insert(own.end(), batch.indices.begin(), batch.indices.end());
    }
    CHECK(loader.steps() == 2);
    Indices all;
    for (const Indices& part : ddpnode::all_gather_object(job(), own)) all.insert(all.end(), part.begin(), part.end());
    return sorted(all);
  };
  CHECK(std::ssize(samples_of_all_ranks()) == 3 * ranks());
  const torch::NoGradGuard no_grad;
  CHECK(samples_of_all_ranks() == up_to(count));
}

TEST_CASE("the sampler pads, drops or leaves uneven") {
  const auto in_order = [](int rank, std::size_t size, Remainder remainder) {
    return sampler_of(rank, 4, size, {.shuffle = false, .remainder = remainder}).indices(0);
  };
  CHECK(in_order(3, 10, Remainder::pad) == Indices{3, 7, 1});
  CHECK(in_order(3, 1, Remainder::pad) == Indices{0});
  CHECK(in_order(0, 10, Remainder::drop) == Indices{0, 4});
  CHECK(in_order(1, 10, Remainder::uneven) == Indices{1, 5, 9});
  CHECK(in_order(2, 10, Remainder::uneven) == Indices{2, 6});
  CHECK(in_order(2, 2, Remainder::uneven).empty());
  CHECK(in_order(0, 0, Remainder::pad).empty());
  // What Python's DistributedSampler(range(10), num_replicas=3, rank=1, seed=7) gives in epoch 2.
  CHECK(sampler_of(1, 3, 10, {.seed = 7}).indices(2) == Indices{5, 6, 1, 0});
  CHECK(error_of([] { return sampler_of(0, 1, 5, {}).indices(0, -1); }) == Containing{"cannot be -1"});
}

TEST_CASE("an epoch goes on from any position, with any number of ranks") {
  constexpr std::size_t size = 23;
  for (const Remainder remainder : {Remainder::pad, Remainder::uneven}) {
    const ddpnode::SamplerOptions options{.seed = 3, .remainder = remainder};
    for (std::int64_t taken = 0; taken <= 8; ++taken) {
      const std::int64_t position = sampler_of(0, 3, size, options).advance(0, taken);
      Indices before;
      for (int rank = 0; rank < 3; ++rank) {
        const Indices whole = sampler_of(rank, 3, size, options).indices(5);
        const auto middle = whole.begin() + std::min<std::int64_t>(taken, std::ssize(whole));
        CHECK(sampler_of(rank, 3, size, options).indices(5, position) == Indices(middle, whole.end()));
        before.insert(before.end(), whole.begin(), middle);
      }
      for (const int ranks : {1, 2, 5}) {
        Indices seen = before;
        for (int rank = 0; rank < ranks; ++rank) {
          for (const std::size_t index : sampler_of(rank, ranks, size, options).indices(5, position))
            seen.push_back(index);
        }
        CHECK(std::set(seen.begin(), seen.end()).size() == size);
        if (remainder == Remainder::uneven) CHECK(seen.size() == size);
      }
    }
  }
}

TEST_CASE("node-local shards give all ranks equal step counts") {
  const std::vector nodes{0, 0, 0, 1, 2, 2};
  const Indices sizes{10, 5, 4};
  const auto sampler = [&](int rank, Remainder remainder) {
    return DistributedSampler(layout(rank, nodes), sizes, {.remainder = remainder, .node_local = true});
  };
  std::vector<std::set<std::size_t>> padded(3);
  std::vector<Indices> uneven(3);
  for (int rank = 0; rank < 6; ++rank) {
    const Indices own = sampler(rank, Remainder::pad).indices(1);
    CHECK(own.size() == 5);
    CHECK(sampler(rank, Remainder::drop).indices(1).size() == 2);
    CHECK(sampler(rank, Remainder::uneven).most_per_rank() == 5);
    CHECK(sampler(rank, Remainder::pad).indices(1, sampler(rank, Remainder::pad).advance(0, 3)) ==
          Indices(own.begin() + 3, own.end()));
    padded[nodes[rank]].insert(own.begin(), own.end());
    for (const std::size_t index : sampler(rank, Remainder::uneven).indices(1)) uneven[nodes[rank]].push_back(index);
  }
  for (std::size_t node = 0; node < 3; ++node) {
    CHECK(Indices(padded[node].begin(), padded[node].end()) == up_to(sizes[node]));
    CHECK(sorted(uneven[node]) == up_to(sizes[node]));
  }
  CHECK(error_of([&] { DistributedSampler(layout(0, nodes), {3, 0, 3}, {.node_local = true}); }) ==
        Containing{"host1 has no samples"});

  const ddpnode::Topology& t = job().topology();
  const DistributedSampler real(job(), 12UL * (t.node_rank() + 1), {.node_local = true});
  CHECK(real.size() == 12 * (t.node_rank() + 1));
  CHECK(same_on_all_ranks(torch::tensor(std::ssize(real.indices(0)))));
}

TEST_CASE("the loader gives each sample once, and all ranks the same steps") {
  const std::size_t size = 4 * ranks() + 1;
  for (const int workers : {0, 1, 3}) {
    const DataLoader loader(job(), Counting(size),
                            {.batch_size = 2, .sampler = {.remainder = Remainder::uneven}, .workers = workers});
    Indices seen;
    std::vector<std::int64_t> positions;
    for (const auto& batch : loader.epoch(1)) {
      positions.push_back(batch.position);
      CHECK(batch.last == (positions.size() == 3));
      CHECK(batch.samples == (!batch.last ? 2 : rank() == 0 ? 1 : 0));
      CHECK(batch.data.defined() == (batch.samples > 0));
      for (std::int64_t row = 0; row < batch.samples; ++row) {
        seen.push_back(batch.data[row].item<int>());
        CHECK(batch.indices[row] == seen.back());
        CHECK(batch.target[row].item<int>() == 10 * seen.back());
      }
    }
    CHECK(positions == std::vector<std::int64_t>{2L * ranks(), 4L * ranks(), 4L * ranks() + 1});
    CHECK(seen == loader.sampler().indices(1));
    CHECK(loader.epoch(1, positions[0]).next()->indices == Indices(seen.begin() + 2, seen.begin() + 4));
    CHECK(loader.epoch(1, positions[2]).size() == 0);
  }
  const DataLoader whole(job(), Counting(size).map(torch::data::transforms::Stack<>()),
                         {.batch_size = 2, .drop_last = true});
  CHECK(whole.steps() == 2);
  CHECK(whole.epoch(0).next()->data.sizes().vec() == std::vector<std::int64_t>{2, 1});
}

TEST_CASE("a sample's augmentation depends on seed, epoch and index alone") {
  const auto add_noise = [](torch::data::Example<> example, at::Generator& generator) {
    example.data = torch::rand({3}, generator);
    return example;
  };
  const DataLoader loader(job(), ddpnode::Augmented(Counting(20), add_noise),
                          {.batch_size = 3, .sampler = {.seed = 9}, .workers = 2});
  const auto noise = [](std::uint64_t seed, int epoch, std::size_t index) {
    return torch::rand({3}, sampler_of(0, 1, 20, {.seed = seed}).generator(epoch, index));
  };
  for (const auto& batch : loader.epoch(4)) {
    for (std::int64_t row = 0; row < batch.samples; ++row)
      CHECK(batch.data[row].equal(noise(9, 4, batch.indices[row])));
  }
  const std::set<std::string> kinds{bits_of(noise(0, 0, 0)), bits_of(noise(1, 0, 0)), bits_of(noise(0, 1, 0)),
                                    bits_of(noise(0, 0, 1))};
  CHECK(kinds.size() == 4);
}

TEST_CASE("the loader works ahead, but only so far") {
  struct Watched {
    std::shared_ptr<std::atomic<int>> loaded = std::make_shared<std::atomic<int>>(0);
    [[nodiscard]] static std::size_t size() { return 1000; }
    [[nodiscard]] torch::Tensor get(std::size_t /*index*/) const { return torch::tensor(++*loaded); }
  };
  const DataLoader loader(job(), Watched(), {.workers = 2, .prefetch = 3});
  {
    auto epoch = loader.epoch(0);
    CHECK(epoch.next()->data.numel() == 1);
    while (*loader.dataset().loaded < 7) std::this_thread::sleep_for(ddpnode::Seconds(0.001));
  }
  CHECK(*loader.dataset().loaded == 7);
}

TEST_CASE("a batch of the data set's own type keeps its parts, and its tensors reach the device") {
  struct Parts {
    std::vector<torch::Tensor> data;
    std::unique_ptr<std::size_t> target;
  };
  struct Whole {
    [[nodiscard]] static std::size_t size() { return 2UL * ranks(); }
    static Parts get_batch(const Indices& indices) {
      return {{torch::ones({2}), torch::Tensor()}, std::make_unique<std::size_t>(indices.front())};
    }
  };
  const auto batch = DataLoader(job(), Whole(), {.batch_size = 2, .device = torch::kMeta}).epoch(0).next();
  CHECK(batch->data.at(0).is_meta());
  CHECK_FALSE(batch->data.at(1).defined());
  CHECK(*batch->target == batch->indices.front());
}

TEST_CASE("the loader names what is wrong") {
  Counting faulty(100);
  faulty.bad = 2 * ranks() + rank();
  faulty.long_one = 5 * ranks() + rank();
  auto epoch = DataLoader(job(), faulty, {.batch_size = 2, .sampler = {.shuffle = false}}).epoch(0);
  CHECK(epoch.next());
  CHECK(error_of([&] { epoch.next(); }) == "a bad sample");
  CHECK(error_of([&] { epoch.next(); }) == Containing{"is Float[1], but sample " + std::to_string(faulty.long_one)});

  CHECK(error_of([] { DataLoader(job(), Counting(5), {.batch_size = 0}); }) == Containing{"must be at least 1, not 0"});
  if (ranks() == 1) return;
  CHECK(error_of([] { DataLoader(job(), Counting(is_last() ? 6 : 5)); }) ==
        Containing{name_of(ranks() - 1) + " is in DistributedSampler of 6 samples"});
  CHECK(error_of([] { DataLoader(job(), Counting(5), {.sampler = {.seed = is_last() ? 8U : 0U}}); }) ==
        Containing{"seed 8"});
  CHECK(error_of([] { DataLoader(job(), Counting(5), {.batch_size = rank() + 1}); }) == Containing{"ranks disagree"});
}

}  // namespace test
