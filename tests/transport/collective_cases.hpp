#pragma once

#include <ddpnode/detail/transport/gpu_choice.hpp>
#include <ddpnode/detail/transport/module_state.hpp>
#include <ddpnode/detail/transport/network_reduction.hpp>
#include <numeric>

#include "helpers.hpp"

namespace test {

using ddpnode::ReduceOp;

inline std::vector<torch::Dtype> all_types() {
  return {torch::kBool, torch::kByte,     torch::kChar,  torch::kShort,  torch::kInt,          torch::kLong,
          torch::kHalf, torch::kBFloat16, torch::kFloat, torch::kDouble, torch::kComplexFloat, torch::kComplexDouble};
}

/// Small whole numbers that every type holds exactly, in a tensor that is not contiguous.
inline torch::Tensor numbers_of(int rank, torch::Dtype type, std::int64_t rows = 301) {
  const torch::Tensor values = (torch::arange(3 * rows).view({3, rows}) * (rank + 2) + rank) % 7;
  const bool is_signed = type != torch::kBool && type != torch::kByte;
  if (c10::isComplexType(type))
    return torch::complex(values.to(torch::kDouble), 2.0 - values.to(torch::kDouble)).to(type).t();
  return (is_signed ? values - 3 : values).to(type).t();
}

TEST_CASE("all_reduce combines every dtype as LibTorch does") {
  for (const torch::Dtype type : all_types()) {
    CAPTURE(type);
    const bool complex = c10::isComplexType(type);
    std::vector<torch::Tensor> inputs;
    inputs.reserve(static_cast<std::size_t>(ranks()));
    for (int other = 0; other < ranks(); ++other) inputs.push_back(numbers_of(other, type));
    const torch::Tensor all = torch::stack(inputs).to(complex ? torch::kComplexDouble : torch::kDouble);
    const auto reduced = [&](ReduceOp op) {
      const torch::Tensor tensor = numbers_of(rank(), type);
      all_reduce(job(), tensor, op);
      return tensor;
    };
    CHECK(same_bits(reduced(ReduceOp::sum), all.sum(0).to(type)));
    if (complex) {
      CHECK(distance(reduced(ReduceOp::mean), all.mean(0)) < 1e-6);
      CHECK(error_of([&] { reduced(ReduceOp::min); }) == Containing{"complex numbers have no min"});
      continue;
    }
    CHECK(same_bits(reduced(ReduceOp::min), all.amin(0).to(type)));
    CHECK(same_bits(reduced(ReduceOp::max), all.amax(0).to(type)));
    if (c10::isFloatingType(type)) {
      CHECK(same_bits(reduced(ReduceOp::mean), all.mean(0).to(type)));
    } else {
      CHECK(error_of([&] { reduced(ReduceOp::mean); }) == Containing{"cannot hold a mean"});
    }
  }
}

TEST_CASE("all_reduce at the edges") {
  const torch::Tensor near_overflow = torch::full({}, 60000, torch::kHalf);
  all_reduce(job(), near_overflow, ReduceOp::mean);
  CHECK(near_overflow.item<double>() == 60000);

  for (const ReduceOp op : {ReduceOp::min, ReduceOp::max}) {
    const torch::Tensor with_nan = torch::tensor({is_last() ? NAN : 1.F, rank() == 0 ? NAN : 1.F});
    all_reduce(job(), with_nan, op);
    CHECK(with_nan.isnan().all().item<bool>());
  }

  const torch::Tensor exact = torch::tensor((std::int64_t{1} << 60) + 1);
  all_reduce(job(), exact);
  CHECK(exact.item<std::int64_t>() == ((std::int64_t{1} << 60) + 1) * ranks());

  const torch::Tensor base = torch::ones({4, 2}, torch::requires_grad());
  all_reduce(job(), base.select(1, 0));
  CHECK(base.sum().item<int>() == 4 * ranks() + 4);
  all_reduce(job(), torch::empty({0, 3}));

  const torch::Tensor ramp = torch::arange(2'500'003, torch::kInt);  // several arenas, and many pieces
  const torch::Tensor large = ramp + rank();
  all_reduce(job(), large);
  CHECK(large.equal(ramp * ranks() + ranks() * (ranks() - 1) / 2));

  const torch::Tensor noise = random({5000}, rank(), torch::kFloat);
  all_reduce(job(), noise);
  CHECK(same_on_all_ranks(noise));
}

TEST_CASE("broadcast works from every root, into defined and undefined tensors") {
  for (const torch::Dtype type : all_types()) {
    const int root = static_cast<int>(type) % ranks();
    torch::Tensor tensor = numbers_of(rank(), type);
    if (rank() != root && rank() % 2 == 1) tensor = torch::Tensor();
    broadcast(job(), tensor, root);
    CHECK(same_bits(tensor, numbers_of(root, type)));
  }
  torch::Tensor empty = is_last() ? torch::empty({2, 0}, torch::kHalf) : torch::Tensor();
  broadcast(job(), empty, ranks() - 1);
  CHECK(ddpnode::detail::describe(empty) == "Half[2, 0]");

  const torch::Tensor base = torch::full({2, 2}, rank() + 1);
  broadcast(job(), base.select(1, 0));
  CHECK(base.sum().item<int>() == 2 + 2 * (rank() + 1));
}

TEST_CASE("broadcast gives a module the root's parameters and buffers") {
  const auto make = [](int seed) {
    torch::manual_seed(seed);
    torch::nn::Sequential model(torch::nn::Linear(3, 600), torch::nn::BatchNorm1d(600), torch::nn::Linear(600, 600));
    for (int pass = 0; pass <= seed; ++pass) model->forward(torch::randn({4, 3}));
    return model;
  };
  const auto model = make(rank());
  broadcast(job(), model, ranks() - 1);
  const auto wanted = ddpnode::detail::state_of(*make(ranks() - 1));
  const auto state = ddpnode::detail::state_of(*model);
  REQUIRE(state.size() == 9);
  for (std::size_t i = 0; i < state.size(); ++i) CHECK(same_bits(state[i].tensor, wanted[i].tensor));
}

TEST_CASE("gather and all_gather take uneven first dimensions") {
  for (const torch::Dtype type : all_types()) {
    const std::int64_t scale = type == torch::kDouble ? 400'000 : 5;  // one case takes several rounds
    const torch::Tensor own = numbers_of(rank(), type, rank() * scale);
    const auto everywhere = all_gather(job(), own);
    const auto on_root = gather(job(), own, ranks() - 1);
    REQUIRE(std::ssize(everywhere) == ranks());
    REQUIRE(std::ssize(on_root) == (is_last() ? ranks() : 0));
    for (int other = 0; other < ranks(); ++other) {
      const torch::Tensor wanted = numbers_of(other, type, other * scale);
      CHECK(same_bits(everywhere[other], wanted));
      if (is_last()) CHECK(same_bits(on_root[other], wanted));
    }
  }
  CHECK(torch::stack(all_gather(job(), torch::tensor(rank()))).equal(torch::arange(ranks())));
}

TEST_CASE("values are gathered") {
  const auto value_of = [](int rank) {
    return nlohmann::json{{"rank", rank}, {"text", std::string(rank * 1000UL, 'x')}};
  };
  const auto all = ddpnode::all_gather_object(job(), value_of(rank()));
  REQUIRE(std::ssize(all) == ranks());
  for (int other = 0; other < ranks(); ++other) CHECK(all[other] == value_of(other));
  std::vector<int> wanted(is_last() ? ranks() : 0);
  std::iota(wanted.begin(), wanted.end(), 0);
  CHECK(ddpnode::gather_object(job(), rank(), ranks() - 1) == wanted);
}

TEST_CASE("one rank's bad argument is an error on all") {
  const std::string last = name_of(ranks() - 1);
  const torch::Tensor good = torch::ones({2});
  CHECK(error_of([&] { all_reduce(job(), is_last() ? torch::Tensor() : good); }) ==
        last + ": all_reduce failed: the tensor is undefined");
  CHECK(error_of([&] { all_reduce(job(), is_last() ? torch::ones({1}).expand({2}) : good); }) ==
        Containing{"its elements share memory"});
  CHECK(error_of([&] { all_gather(job(), is_last() ? good.to_sparse() : good); }) == Containing{"sparse"});
  CHECK(error_of([&] { broadcast(job(), torch::Tensor()); }) == Containing{"the tensor is undefined"});
  CHECK(error_of([&] { broadcast(job(), good, ranks()); }) == Containing{"there is no rank"});
  CHECK(error_of([&] { gather(job(), good, -1); }) == Containing{"there is no rank -1"});
}

TEST_CASE("ranks that disagree are both named") {
  if (ranks() == 1) return;
  const auto sides = [](const std::string& first, const std::string& last) {
    return Containing{name_of(0) + " is in " + first + ", but " + name_of(ranks() - 1) + " is in " + last};
  };
  const torch::Tensor shaped = torch::ones({2, is_last() ? 4 : 3});
  const torch::Tensor typed = torch::ones({2}, is_last() ? torch::kDouble : torch::kFloat);
  const torch::Tensor same = torch::ones({2});
  CHECK(error_of([&] { all_reduce(job(), shaped); }) ==
        sides("all_reduce (sum) of Float[2, 3]", "all_reduce (sum) of Float[2, 4]"));
  CHECK(error_of([&] { all_reduce(job(), same, is_last() ? ReduceOp::max : ReduceOp::min); }) ==
        sides("all_reduce (min) of Float[2]", "all_reduce (max) of Float[2]"));
  CHECK(error_of([&] { broadcast(job(), typed); }) == sides("broadcast of Float[2]", "broadcast of Double[2]"));
  CHECK(error_of([&] { broadcast(job(), same, is_last() ? 1 : 0); }) ==
        sides("broadcast from rank 0", "broadcast from rank 1"));
  CHECK(error_of([&] { all_gather(job(), shaped); }) ==
        sides("all_gather of rows of Float[3]", "all_gather of rows of Float[4]"));
  CHECK(error_of([&] { is_last() ? job().barrier() : broadcast(job(), same); }) ==
        sides("broadcast from rank 0", "barrier"));
  CHECK(error_of([&] {
          is_last() ? void(ddpnode::all_gather_object(job(), 1.0)) : void(ddpnode::all_gather_object(job(), 1));
        }) == sides("all_gather_object of int", "all_gather_object of double"));
}

TEST_CASE("the grid covers any number of nodes, in short lines and with nearly the least traffic") {
  using namespace ddpnode::detail;
  if (ranks() > 1) return;  // it takes seconds, and involves no other rank
  for (const int size : {1, 2, 17, 18, 34, 127, 251, 257, 1000, 1021, 4096}) {
    CAPTURE(size);
    int extras = 0;
    for (int rank = 0; rank < size; ++rank) {
      const auto lines = plan_grid(size, rank);
      double share = 1;
      double sent = 0;
      for (std::size_t dimension = 0; dimension < lines.size(); ++dimension) {
        const GridLine& line = lines[dimension];
        REQUIRE(line.ranks.at(line.own) == rank);
        REQUIRE(line.ranks.size() <= 18);
        REQUIRE(plan_grid(size, line.ranks.back()).at(dimension).ranks == line.ranks);
        const bool is_extra = line.own >= line.members;
        extras += is_extra ? 1 : 0;
        share /= static_cast<double>(line.members);
        sent += share * static_cast<double>(is_extra ? line.members : line.members + line.ranks.size() - 2);
      }
      REQUIRE(sent < 2.1);
      if (size == 18 || size == 1000 || size == 4096) REQUIRE(sent == doctest::Approx(2.0 * (size - 1) / size));
    }
    CHECK(extras * 16 <= size);
  }
  // With weights, the shares tile the whole in proportion.
  const std::vector<std::size_t> weights{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};
  std::string owners(78, '-');
  for (std::size_t rank = 0; rank < weights.size(); ++rank) {
    const Elements share =
        share_in(plan_grid(12, static_cast<int>(rank), 3, weights), {owners.data(), owners.size(), torch::kByte});
    CHECK(share.count == weights[rank]);
    std::fill_n(share.data, share.count, '+');
  }
  CHECK(owners == std::string(78, '+'));
  CHECK(grid_shape(127, 16) == std::vector{14, 9});
  CHECK(grid_shape(4096, 16) == std::vector{16, 16, 16});
}

TEST_CASE("a grid reduces in two dimensions, and with an extra rank") {
  using namespace ddpnode::detail;
  const MpiCall call(job().context(), "test");
  const Comm comm = Comm::duplicate(job().comm());
  if (ranks() == 1) return;
  // Three ranks make a line of two with an extra rank, four a square, and five a square with an extra rank.
  NetworkReduction reduction(comm, plan_grid(ranks(), rank(), 2), /*longest_message=*/250);
  for (const std::size_t count : {1, 3, 1001}) {
    const torch::Tensor ramp = torch::arange(static_cast<std::int64_t>(count), torch::kFloat);
    const torch::Tensor values = ramp * (rank() + 1);
    reduction.start({bytes_of(values).data(), count, torch::kFloat}, Collective::all_reduce, Combination::sum, false,
                    count);
    call.wait_until([&] { return reduction.poll() && !reduction.running(); });
    CHECK(values.equal(ramp * (ranks() * (ranks() + 1) / 2)));
  }
}

using test::layout;

TEST_CASE("each rank takes its own GPU") {
  using namespace ddpnode::detail;
  const std::vector round_robin{0, 1, 0, 1};
  CHECK(choose_gpu(layout(1, round_robin), 2) == 0);
  CHECK(choose_gpu(layout(2, round_robin), 2) == 1);
  CHECK(choose_gpu(layout(3, round_robin), 1) == 0);  // --gpus-per-task=1

  const ddpnode::Topology two_each = layout(0, round_robin);
  CHECK_FALSE(idle_gpu_warning(two_each, 2, {}));
  CHECK_FALSE(idle_gpu_warning(two_each, 1, {{"SLURM_GPUS_ON_NODE", "2"}}));
  CHECK(*idle_gpu_warning(two_each, 4, {}) == Containing{"host0 has 4 GPUs for this job but 2 ranks"});
  CHECK(*idle_gpu_warning(two_each, 1, {{"SLURM_GPUS_ON_NODE", "3"}}) == Containing{"leaves 1 idle"});

  CHECK(*unused_gpu_warning({{"SLURM_JOB_ID", "7"}, {"CUDA_VISIBLE_DEVICES", "0,1"}}, false) ==
        "the job has 2 GPUs here but trains on the CPU, because this program is linked to a LibTorch without CUDA");
  CHECK_FALSE(unused_gpu_warning({{"SLURM_JOB_ID", "7"}, {"CUDA_VISIBLE_DEVICES", "NoDevFiles"}}, false));

  CHECK_FALSE(shared_gpu_error(two_each, {"a", "c", "b", "d"}));
  CHECK(*shared_gpu_error(two_each, {"a", "c", "b", "c"}) ==
        Containing{"rank 1 on host1 and rank 3 on host1 both use GPU c"});

  const std::string busy = "CUDA error: CUDA-capable device(s) is/are busy or unavailable\nmore advice";
  CHECK(explain_cuda_error(busy, {}) == Containing{"exclusive-process mode"});
  CHECK(explain_cuda_error(busy, {{"LSB_JOBID", "7"}}) == Containing{"bsub -gpu"});
  CHECK(explain_cuda_error("out of memory", {}) == "out of memory");
  if (!torch::cuda::is_available()) CHECK(ddpnode::device(job()).is_cpu());
}

}  // namespace test
