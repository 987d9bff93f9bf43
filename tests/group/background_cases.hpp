// Reading a tree before it is whole. Part of thread_group.cpp, which the sanitizers run.
#pragma once

#include <ddpnode/detail/stage_in/background.hpp>
#include <ddpnode/index.hpp>
#include <latch>

#include "cluster.hpp"

namespace test {

/// What a rank has seen.
struct Seen {
  Tree before, during, after;
  bool was_early = false;
  Texts warnings;
};

/// Stages in the background on two nodes. No rank builds anything until each has read all files once, and has run
/// `then`.
inline std::pair<Texts, std::array<Seen, 3>> read_early(Cluster& cluster, const SourcePaths& sources,
                                                        const StageOptions& options,
                                                        const std::function<void(const TreeReader<>&)>& then = {}) {
  std::array<Seen, 3> seen;
  std::latch all_have_read(3);
  const Texts errors = cluster.job.run([&](const JobGroups& groups) {
    Seen& own = seen.at(groups.topology->rank());
    StageOptions given = options;
    given.scratch = cluster.folder / concat("scratch-", groups.topology->node_rank());
    given.chunk_bytes = 3000;
    std::mutex mutex;  // the staging thread logs while this one reads
    given.on_log = [&](LogLevel level, std::string_view text) {
      if (text.ends_with("can be read while it is staged")) {
        own.was_early = true;
        all_have_read.wait();
      }
      const std::scoped_lock lock(mutex);
      if (level >= LogLevel::warning) own.warnings.emplace_back(text);
    };
    LogSink log;
    log.set_level(LogLevel::debug);
    const Call waiting(log, Seconds(120), "stage");  // of this rank alone, since the staging thread has the groups
    BackgroundStage stage(waiting, sources, given);
    stage.start([&](const LogSink& own_log, const StageOptions& completed, ReaderHandoff* handoff) {
      return stage_together(Call(own_log, Seconds(120), "stage", completed.stop, groups), sources, completed, handoff);
    });
    const auto reader = stage.reader(waiting);
    CHECK(files_of(reader).is_shard() == options.shard);
    const auto read_all_files = [&](Tree& tree) {
      for (const std::string_view name : files_of(reader)) tree[std::string(name)] = reader->read(name);
    };
    const auto failure = failure_of([&] {
      read_all_files(own.before);
      if (then && groups.topology->rank() == 0) then(*reader);
    });
    all_have_read.count_down();
    if (failure) given.on_log(LogLevel::error, *failure);
    if (!then) read_all_files(own.during);
    cluster.results[groups.topology->rank()] = result_of(stage.wait(waiting));
    read_all_files(own.after);
  });
  return {errors, seen};
}

/// Returns the tree.
inline Tree check_early_reading(Cluster& cluster, const SourcePaths& sources, const StageOptions& options = {}) {
  const auto [errors, seen] = read_early(cluster, sources, options);
  REQUIRE(errors == Texts(3));
  for (std::size_t rank = 0; rank < 3; ++rank) {
    const Tree staged = contents_of(*cluster.results[rank]);
    CHECK(seen[rank].warnings == Texts());
    CHECK(seen[rank].was_early);
    CHECK((seen[rank].before == staged && seen[rank].during == staged && seen[rank].after == staged));
  }
  return seen[0].after;
}

inline void run_shell(const fs::path& folder, const std::string& command) {
  // NOLINTNEXTLINE(bugprone-command-processor): make_archive() writes no links
  REQUIRE(std::system(concat("cd ", shell_word(folder.native()), " && ", command).c_str()) == 0);
}

TEST_CASE("files read the same before, while and after they are staged") {
  Cluster cluster({0, 0, 1});
  Tree tree = sample(5, 25, 20'000);
  const Tree junk{{"a/._finder", std::string(apple_double_signature) + "x"}, {"__MACOSX/b", "x"}};
  tree["._no finder file"] = "text";
  Tree packed = tree;
  packed.insert(junk.begin(), junk.end());
  for (const auto& [name, content] : packed) static_cast<void>(cluster.add("set/" + name, content));
  const fs::path tar = cluster.add("set.tar", make_archive(packed, "pax"));
  const fs::path zip = cluster.add("zipped.zip", make_archive(packed, "zip"));
  CHECK(make_index(tar) == SourcePaths{tar.native() + ".ddpindex"});
  for (const fs::path& source : {cluster.folder / "set", tar, zip}) {
    CAPTURE(source);
    CHECK(check_early_reading(cluster, {source}) == tree);
  }
  CHECK(check_early_reading(cluster, {tar}, {.unpack = Unpack::never}).size() == 1);
  CHECK(check_early_reading(cluster, {tar, zip}, {.include = {"._*"}}).size() == 2);
  CHECK(check_early_reading(cluster, {cluster.folder / "set"}, {.shard = true}).size() < tree.size());

  const std::string bytes = read_file(zip);
  const SourcePaths parts{cluster.add("xaa", bytes.substr(0, bytes.size() / 2)),
                          cluster.add("xab", bytes.substr(bytes.size() / 2))};
  CHECK(check_early_reading(cluster, parts, {.join = "set.zip"}) == tree);

  fs::remove_all(cluster.folder / "scratch-1");  // and from a warm node
  CHECK(check_early_reading(cluster, {tar}) == tree);
}

TEST_CASE("so do tars in tars, links, and a member that is replaced") {
  Cluster cluster({0, 0, 1});
  const std::string inner =
      make_archive({{"1.jpg", "one"}, {"deep.tar", make_archive({{"2.jpg", "two"}}, "pax")}}, "pax");
  static_cast<void>(cluster.add("set/train.tar", make_archive({{"n01.tar", inner}, {"n02.tar", inner}}, "pax")));
  run_shell(cluster.folder.path(),
            "echo old >a && ln a hard && ln -s ./a soft && tar -cf set/val.tar a hard soft && "
            "rm a && echo new >a && tar -rf set/val.tar a && echo same >set/x && ln set/x set/y");
  CHECK(make_index(cluster.folder / "set").size() == 2);

  const Tree whole = check_early_reading(cluster, {cluster.folder / "set"}, {.unpack = Unpack::nested});
  CHECK(whole.size() == 9);
  CHECK(whole.contains("train/n02/deep.tar"));
  CHECK(whole.at("val/hard") + whole.at("val/soft") == "old\nnew\n");
  CHECK(check_early_reading(cluster, {cluster.folder / "set/train.tar"},
                            {.unpack = Unpack::nested, .exclude = {"n01"}}) ==
        Tree{{"n02/1.jpg", "one"}, {"n02/deep/2.jpg", "two"}});
}

TEST_CASE("where files cannot be read early, the call waits and says why") {
  Cluster cluster({0, 0, 1});
  Tree tree{{"a", "1"}};
  fs::path source = cluster.add("set.tar", make_archive(tree, "pax"));
  std::string reason = "set.tar has no index. Make one with: ddpnode index ";
  SUBCASE("no index") {}
  SUBCASE("a tar that has changed, with the same size and time") {
    make_index(source);
    const auto time = fs::last_write_time(source);
    tree = {{"b", "2"}};
    write_file(source, make_archive(tree, "pax"));
    fs::last_write_time(source, time);
    reason = "has a stale index";
  }
  SUBCASE("an index that is cut") {
    fs::resize_file(make_index(source).front(), 5);
    reason = "has a damaged index";
  }
  SUBCASE("compression") {
    source = cluster.add("set.tar.gz", make_archive(tree, "pax", "gzip"));
    CHECK(error_of([&] { make_index(source); }) == Containing{"it is no plain tar"});
    reason = "set.tar.gz can be read only from its start";
  }
  const auto [errors, seen] = read_early(cluster, {source}, {});
  REQUIRE(errors == Texts(3));
  REQUIRE(seen[0].warnings.size() == 1);
  CHECK(seen[0].warnings[0] == Containing{reason});
  for (const Seen& one : seen) CHECK((!one.was_early && one.before == tree));
}

TEST_CASE("a failure in the background reaches every rank, and no wrong bytes do") {
  Cluster cluster({0, 0, 1});
  const Tree tree = sample(6, 10, 20'000);
  const fs::path zip = cluster.add("set.zip", make_archive(tree, "zip"));
  std::string own_error;
  const auto [errors, seen] = read_early(cluster, {zip}, {}, [&](const TreeReader<>& reader) {
    CHECK(error_of([&] { static_cast<void>(reader.read("../set.zip")); }) ==
          "there is no file ../set.zip among the staged ones");
    fs::last_write_time(zip, fs::last_write_time(zip) + std::chrono::hours(1));
    own_error = error_of([&] { static_cast<void>(reader.read(tree.begin()->first)); });
  });
  CHECK(seen[0].before == tree);
  CHECK(own_error == Containing{"set.zip changed while it was read"});
  CHECK(errors[0] == Containing{"set.zip changed while it was read"});
  CHECK(errors == Texts(3, errors[0]));
  CHECK(cluster.trees() == 0);
  CHECK(fs::is_empty(private_folder({cluster.folder / "scratch-1"}) / "tmp"));
}

TEST_CASE("a cancel on one rank fails the wait on all, and no rank logs an error") {
  Cluster cluster({0, 1});
  const SourcePaths sources{cluster.add("set/a", "1").parent_path()};
  std::stop_source stop;
  std::latch both_have_begun(2);
  std::atomic<int> logged_errors = 0;
  const Texts errors = cluster.job.run([&](const JobGroups& groups) {
    const int rank = groups.topology->rank();
    const auto on_log = [&](LogLevel level, std::string_view text) {
      if (level == LogLevel::error) ++logged_errors;
      if (!text.ends_with("can be read while it is staged")) return;
      if (rank == 0) stop.request_stop();
      both_have_begun.arrive_and_wait();
    };
    LogSink log;
    log.set_level(LogLevel::debug);
    const Call waiting(log, Seconds(120), "stage");
    BackgroundStage stage(waiting, sources,
                          {.scratch = cluster.folder / concat("scratch-", rank),
                           .stop = rank == 0 ? stop.get_token() : std::stop_token(),
                           .on_log = on_log});
    stage.start([&](const LogSink& own_log, const StageOptions& options, ReaderHandoff* handoff) {
      return stage_together(Call(own_log, Seconds(120), "stage", options.stop, groups), sources, options, handoff);
    });
    CHECK(stage.reader(waiting)->read("a") == "1");
    stage.wait(waiting);
  });
  CHECK(errors[0] == Containing{"it was cancelled"});
  CHECK(errors[1] == errors[0]);
  CHECK(logged_errors == 0);
  CHECK(cluster.trees() == 0);
}

}  // namespace test
