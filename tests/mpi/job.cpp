#include <cmath>
#include <ddpnode/detail/mpi/call.hpp>
#include <ddpnode/detail/mpi/launch_check.hpp>
#include <ddpnode/once.hpp>
#include <support/helpers.hpp>
#include <support/test_job.hpp>

using namespace ddpnode;
using namespace ddpnode::detail;
using test::Containing;
using test::error_of;
using test::layout;

namespace {

RankStatus status(int rank, std::string_view call, double silent_for = 0) {
  RankStatus result{.rank = rank, .silent_for = Seconds(silent_for)};
  result.beat.set_call(call);
  return result;
}

Diagnosis after_an_hour(const std::vector<RankStatus>& ranks) {
  return diagnose(summarise(ranks), {"barrier", Seconds(3600), Seconds(3600), Seconds(600), Seconds(1)},
                  layout(0, {0, 1, 2}));
}

}  // namespace

TEST_CASE("any layout has one master per node") {
  const Topology uneven = layout(5, {9, 9, 9, 4, 7, 7});
  CHECK(uneven.node_count() == 3);
  CHECK(uneven.node_rank() == 2);
  CHECK(uneven.local_rank() == 1);
  CHECK(uneven.local_size() == 2);
  CHECK(uneven.place(3).is_node_master());
  CHECK(layout(0, {0, 1, 0, 1, 0}).ranks_on(1) == std::vector{1, 3});
  CHECK(error_of([&] { return uneven.place(6); }) == "there is no rank 6 in a job of 6 ranks");
}

TEST_CASE("a wait is blamed on the right rank") {
  const Diagnosis frozen = after_an_hour({status(0, "barrier"), status(1, ""), status(2, "stage", 700)});
  CHECK(frozen.fatal);
  CHECK(frozen.text == Containing{"for rank 2 on host2, which has been silent"});
  const Diagnosis busy = after_an_hour({status(0, "barrier"), status(1, ""), status(2, "barrier")});
  CHECK_FALSE(busy.fatal);
  CHECK(busy.text == Containing{"for rank 1 on host1, which is alive"});
  const Diagnosis deadlock = after_an_hour({status(0, "barrier"), status(1, "barrier"), status(2, "node_barrier")});
  CHECK(deadlock.fatal);
  CHECK(deadlock.text == Containing{"for rank 2 on host2, which makes no progress in node_barrier"});
}

TEST_CASE("the communicators match the topology") {
  const Job& job = test::job();
  int size = 0;
  MPI_Comm_size(job.node_comm(), &size);
  CHECK(size == job.topology().local_size());
  CHECK((job.master_comm() != MPI_COMM_NULL) == job.topology().is_node_master());
  job.node_barrier();
  job.master_barrier();
  job.barrier();
}

TEST_CASE("once runs on the masters, and shares its result exactly") {
  const Job& job = test::job();
  const Topology& t = job.topology();
  int runs = 0;
  once_per_node(job, [&] { ++runs; });
  CHECK(runs == (t.is_node_master() ? 1 : 0));
  CHECK(once_per_node(job, [&] { return t.rank(); }) == t.ranks_on(t.node_rank()).front());
  CHECK(once_per_job(job, [&] { return concat("caf\xe9 ", t.rank()); }) == "caf\xe9 0");
  CHECK(std::isnan(once_per_job(job, [] { return std::vector{std::nan("")}; }).at(0)));
  struct Pair {
    int first;
    float second;
  };
  CHECK(once_per_job(job, [&] { return Pair{t.rank() + 5, 0.5F}; }).first == 5);
}

TEST_CASE("a throw inside once reaches every rank, and the job goes on") {
  const Job& job = test::job();
  const Topology& t = job.topology();
  const auto fail_on_last_node = [&] {
    if (t.node_rank() == t.node_count() - 1) throw std::out_of_range("no labels");
  };
  CHECK(error_of([&] { once_per_node(job, fail_on_last_node); }) ==
        t.name_of(t.ranks_on(t.node_count() - 1).front()) + ": once_per_node failed: no labels");
  CHECK(once_per_job(job, [] { return 1; }) == 1);
}

TEST_CASE("ranks in different calls are both named") {
  const Job& job = test::job();
  const Topology& t = job.topology();
  const std::string error = error_of([&] { t.rank() == 1 ? job.barrier() : once_per_job(job, [] {}); });
  CHECK(error == Containing{t.size() == 1
                                ? "no error"
                                : concat(t.name_of(0), " is in once_per_job, but ", t.name_of(1), " is in barrier")});
}
