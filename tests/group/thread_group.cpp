// Read-once staging through a Group that is neither MPI's nor a single process. Each node has a scratch of its own.
#include <ddpnode/stage_alone.hpp>
#include <numeric>

#include "background_cases.hpp"
#include "cluster.hpp"
#include "damage_cases.hpp"

#ifdef MPI_VERSION
#error "staging has included mpi.h"
#endif

using namespace test;

TEST_CASE("uneven nodes read a source once, send no byte twice, and then reuse it") {
  Cluster cluster({0, 1, 0, 2, 3, 3});
  const Tree tree = sample(1, 40, 400'000);
  const std::string tar = make_archive(tree, "pax");
  const fs::path source = cluster.add("set.tar", tar);

  const std::uint64_t before = bytes_read();
  REQUIRE(cluster.stage(source) == Texts(6));
  const std::uint64_t read = bytes_read() - before;
  CHECK(read >= tar.size());
  CHECK(read < tar.size() * 5 / 4);
  CHECK(cluster.trees() == 4);
  for (const auto& data : cluster.results) CHECK(contents_of(*data) == tree);
  const auto& sent = cluster.job.store.bytes_sent;
  CHECK(std::ranges::max(sent) <= tar.size());
  CHECK(std::accumulate(sent.begin(), sent.end(), std::size_t{0}) == 3 * tar.size());

  fs::remove_all(cluster.folder / "scratch-2");
  REQUIRE(cluster.stage(source) == Texts(6));
  for (int rank = 0; rank < 6; ++rank) CHECK(cluster.results[rank]->reused() == (rank != 3));
  CHECK(contents_of(*cluster.results[3]) == tree);
}

TEST_CASE("each kind of source crosses whole, and a folder's shares cover it once") {
  Cluster cluster({0, 1, 2});
  const Tree tree = sample(2, 20, 5000);
  for (const auto& [name, content] : tree) static_cast<void>(cluster.add("set/" + name, content));
  for (const fs::path& source : {cluster.folder / "set", cluster.add("set.zip", make_archive(tree, "zip")),
                                 cluster.add("set.tgz", make_archive(tree, "pax", "gzip"))}) {
    CAPTURE(source);
    REQUIRE(cluster.stage(source, {.chunk_bytes = 700}) == Texts(3));
    for (const auto& data : cluster.results) CHECK(contents_of(*data) == tree);
  }
  REQUIRE(cluster.stage(cluster.folder / "set", {.shard = true}) == Texts(3));
  Tree joined;
  for (const auto& data : cluster.results) {
    Tree share = contents_of(*data);
    CHECK_FALSE(share.empty());
    CHECK((data->is_shard() && data->files().is_shard()));
    joined.merge(share);
    CHECK(share.empty());  // merge() leaves what was there already
  }
  CHECK(joined == tree);

  REQUIRE(cluster.stage(cluster.folder / "set") == Texts(3));
  CHECK_FALSE(cluster.results[0]->is_shard());
  Cluster one_node({0, 0});
  REQUIRE(one_node.stage(cluster.folder / "set", {.shard = true}) == Texts(2));
  CHECK_FALSE(one_node.results[0]->is_shard());
}

TEST_CASE("a fault stops all ranks with one error, and leaves no tree") {
  Cluster cluster({0, 1, 1, 2});
  const std::string tar = make_archive(sample(3, 30, 20'000), "pax");
  fs::path source = cluster.add("set.tar", tar);
  std::function<void(int, StageOptions&)> adjust;
  std::string cause;

  SUBCASE("no source") {
    source = cluster.folder / "missing.tar";
    cause = "missing.tar";
  }
  SUBCASE("a source that is cut") {
    source = cluster.add("cut.tar", tar.substr(0, tar.size() / 2));
    cause = "truncated";
  }
  SUBCASE("one node fails in mid-exchange") {
    adjust = [](int rank, StageOptions& options) { options.limits.entries = rank == 3 ? 15 : 1000; };
    cause = "rank 3 on host2: stage failed";
  }
  SUBCASE("ranks ask for different things") {
    adjust = [](int rank, StageOptions& options) { options.unpack = rank == 2 ? Unpack::never : Unpack::automatic; };
    cause = "ranks disagree";
  }
  SUBCASE("a rank dies in mid-exchange") {
    cluster.job.store.on_send = [&](int rank, std::size_t sent) {
      if (rank == 1 && sent > tar.size() / 3) cluster.job.store.dead = rank;
    };
    cause = "rank 1 has died";
  }
  SUBCASE("a rank that writes nothing has cancelled") {
    std::stop_source stop;
    stop.request_stop();
    adjust = [stop](int rank, StageOptions& options) {
      options.stop = rank == 2 ? stop.get_token() : std::stop_token();
    };
    cause = "stage failed: it was cancelled";
  }

  const Texts errors = cluster.stage(source, {.chunk_bytes = 1000}, adjust);
  CHECK(errors[0] == Containing{cause});
  CHECK(errors == Texts(4, errors[0]));
  CHECK(cluster.trees() == 0);
}

TEST_CASE("any rank can cancel in mid-exchange, and the next call works") {
  Cluster cluster({0, 1, 1, 2});
  const Tree tree = sample(4, 30, 100'000);
  const std::string tar = make_archive(tree, "pax");
  const fs::path source = cluster.add("set.tar", tar);
  for (int canceller = 0; canceller < 4; ++canceller) {
    CAPTURE(canceller);
    std::stop_source stop;
    std::ranges::fill(cluster.job.store.bytes_sent, 0);
    cluster.job.store.on_send = [&](int, std::size_t sent) {
      if (sent > tar.size() / 20) stop.request_stop();
    };
    const Texts errors = cluster.stage(source, {.chunk_bytes = 500}, [&](int rank, StageOptions& options) {
      if (rank == canceller) options.stop = stop.get_token();
    });
    CHECK(errors[0] == Containing{"it was cancelled"});
    CHECK(errors == Texts(4, errors[0]));
    CHECK(cluster.trees() == 0);
    CHECK(std::ranges::max(cluster.job.store.bytes_sent) < tar.size() / 2);
  }
  cluster.job.store.on_send = nullptr;
  REQUIRE(cluster.stage(source) == Texts(4));
  CHECK(contents_of(*cluster.results[3]) == tree);
}

TEST_CASE("stage_alone gives its records to the callback, and can be cancelled") {
  Cluster cluster({0});
  const fs::path source = cluster.add("set.tar", make_archive({{"a", "1"}}, "pax"));
  std::stop_source stop;
  Texts records;
  const StageOptions options{.scratch = cluster.folder / "scratch",
                             .stop = stop.get_token(),
                             .on_log = [&](LogLevel, std::string_view message) { records.emplace_back(message); }};
  CHECK(stage_alone(source, options).files().size() == 1);
  REQUIRE(records.size() == 1);
  CHECK(records[0] == Containing{concat("staged ", source)});
  stop.request_stop();
  CHECK(error_of([&] { stage_alone(source, options); }) == Containing{"it was cancelled"});
}

TEST_CASE("a callback is not called after its call, and one that throws fails nothing") {
  int calls = 0;
  std::optional<LogSink> copy;
  {
    const CallLog log(LogSink(), [&](LogLevel, std::string_view) { fail("call ", ++calls); });
    copy = log;
    CHECK_NOTHROW(copy->write(LogLevel::warning, "during the call"));
  }
  copy->write(LogLevel::warning, "after the call");
  CHECK(calls == 1);
}
