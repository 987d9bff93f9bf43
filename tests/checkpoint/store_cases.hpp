// The CheckpointStore on three ranks of two nodes, which are threads. Part of files.cpp, which is slow to build.
#pragma once

#include <ddpnode/detail/checkpoint/store.hpp>
#include <random>

#include "faults.hpp"
#include "support/helpers.hpp"
#include "support/thread_group.hpp"

namespace store_cases {

using namespace ddpnode;
using namespace ddpnode::detail;
using test::Containing;
using test::error_of;
using Steps = std::vector<std::int64_t>;

/// Bytes that all ranks have. They tell their step, and their place.
inline std::string common_bytes(std::int64_t step, std::size_t size) {
  std::string bytes(size, '\0');
  for (std::size_t i = 0; i < size; i += 509) bytes[i] = static_cast<char>(step + static_cast<std::int64_t>(i / 509));
  return bytes;
}

/// One rank of a job whose state is the text "state of <step>", `size` common bytes, and a text of each rank's own.
struct Rank {
  const Call& call;
  CheckpointStore store;
  std::size_t size;

  void save(std::int64_t step, std::optional<double> score = std::nullopt) {
    const std::map<std::string, std::string> files{{"common.bin", common_bytes(step, size)},
                                                   {concat("own/", call.rank()), concat(call.rank(), " at ", step)},
                                                   {"state.bin", concat("state of ", step)}};
    std::vector<FileLayout> layout;
    layout.reserve(files.size());
    for (const auto& [name, bytes] : files) layout.push_back({name, bytes.size(), !name.starts_with("own/")});
    std::optional<Snapshot> snapshot;
    call.together([&] {
      store.check_before_save(step);
      snapshot.emplace(store.new_snapshot(call, layout));
      for (std::size_t i = 0; i < snapshot->files().size(); ++i)
        snapshot->put(i, 0, files.at(snapshot->files()[i].name));
    });
    store.save(call, step, score, std::move(*snapshot));
  }

  /// "state of 20", or "nothing". Checks the rest, where each rank takes what the next one has saved.
  std::string resume() {
    std::string state = "nothing";
    store.resume(call, [&](const LoadedCheckpoint& loaded, const fs::path&) {
      const CheckpointManifest& manifest = loaded.manifest();
      state = loaded.read_common(call, "state.bin");
      CHECK((loaded.read_common(call, "common.bin") == common_bytes(manifest.step, size)));
      const std::int64_t next = (call.rank() + 1) % manifest.ranks;
      std::string own = concat(next, " at ", manifest.step);
      const std::string right = own;
      std::string half(size / 2, '?');
      std::ranges::fill(own, '?');
      loaded.read_own(call, {{concat("own/", next), 0, own}, {"common.bin", size / 3, half}});
      CHECK(own == right);
      CHECK((half == common_bytes(manifest.step, size).substr(size / 3, size / 2)));
    });
    return state;
  }

  [[nodiscard]] std::string find(bool best) const { return store.find(call, best).value_or("").filename(); }

  template <class Work>
  void once(Work work) const {
    call.together([&] {
      if (call.rank() == 0) work();
    });
  }
};

/// A directory, whose name is not UTF-8, and a scratch for each host. They outlast the jobs.
struct Cluster {
  /// Runs one job, and gives rank 0's warnings.
  std::string run(const std::function<void(Rank&)>& work, const std::vector<int>& nodes = {0, 0, 1}) const {
    std::string warnings;
    std::mutex mutex;
    const auto failures = test::ThreadJob(nodes).run([&](const JobGroups& groups) {
      const CallLog log(LogSink(groups.all->rank()), [&](LogLevel level, std::string_view text) {
        const std::scoped_lock lock(mutex);
        if (groups.all->rank() == 0 && level == LogLevel::warning) warnings += concat(text, '\n');
      });
      const Call call(log, timeout, "the call", {}, groups);
      StoreOptions options{directories, {keep}, folder / groups.topology->hostname(), {}, has_prescribed_names};
      JobGroups apart = groups;
      apart.all = groups.all->split(0);
      if (has_background)
        options.background = [&](const auto& step) { step(Call(log, timeout, "exchange", {}, apart)); };
      Rank rank{call, {call, options}, size};
      work(rank);
      if (const auto failure = rank.store.close()) fail(*failure);
    });
    CHECK(failures == std::vector<std::string>(nodes.size()));
    return warnings;
  }

  /// The checkpoints anywhere below `name`, by step.
  [[nodiscard]] std::map<std::int64_t, fs::path> checkpoints_in(const fs::path& name) const {
    std::map<std::int64_t, fs::path> found;
    for (const fs::path& path : fs::recursive_directory_iterator(folder / name)) {
      const std::string last = path.filename();
      if (is_checkpoint_name(last)) found.emplace(std::stoll(last.substr(5)), path);
    }
    return found;
  }

  [[nodiscard]] Steps steps_in(const fs::path& name) const {
    Steps steps;
    for (const auto& checkpoint : checkpoints_in(name)) steps.push_back(checkpoint.first);
    return steps;
  }

  void cut_off_directory() const {
    fs::rename(folder / "shared", folder / "aside");
    write_file(folder / "shared", "");
  }
  void bring_back_directory() const {
    fs::remove(folder / "shared");
    fs::rename(folder / "aside", folder / "shared");
  }

  test::TemporaryFolder folder;
  fs::path directory = folder / "shared" / "caf\xe9";
  std::vector<fs::path> directories{directory};
  std::size_t size = 100;
  int keep = 2;
  Seconds timeout{60};
  bool has_background = true;
  bool has_prescribed_names = false;
};

TEST_CASE("a job keeps the last ones and the best, and all ranks of the next one resume from the newest") {
  const Cluster cluster;
  const auto first_job = [](Rank& rank) {
    CHECK(rank.resume() == "nothing");
    CHECK(rank.find(false).empty());
    for (std::int64_t step = 1; step <= 8; ++step) rank.save(step, step == 3 ? 0.1 : 0.5);
    rank.store.finish(rank.call);
    CHECK(rank.find(false) == Containing{"step-000000008-"});
    CHECK(rank.find(true) == Containing{"step-000000003-"});
  };
  CHECK(cluster.run(first_job) == "");
  CHECK(cluster.steps_in("shared") == Steps{3, 7, 8});
  CHECK(cluster.steps_in("host0").empty());

  CHECK(cluster.run([](Rank& rank) {
    CHECK(rank.resume() == "state of 8");
    rank.save(9);  // close() drains it
  }) == "");
  CHECK(cluster.steps_in("shared") == Steps{3, 8, 9});
  CHECK(cluster.run([](Rank& rank) { rank.save(10); }) == Containing{"but resume() was not called"});
}

TEST_CASE("the link follows the best checkpoint through pruning, reruns, kills and renaming") {
  const Cluster cluster;
  const fs::path link = cluster.directory / "best";
  const auto linked = [&] { return read_if_possible(link / "state.bin"); };
  cluster.run([](Rank& rank) { rank.save(1); });
  CHECK_FALSE(fs::is_symlink(link));
  const std::string warnings = cluster.run([&](Rank& rank) {
    rank.resume();
    for (std::int64_t step = 2; step <= 8; ++step) {
      rank.save(step, static_cast<double>(std::abs(step - 5)));
      rank.store.wait(rank.call);
      CHECK(linked() == concat("state of ", std::min<std::int64_t>(step, 5)));
      CHECK(rank.find(true) == fs::read_symlink(link).native());
    }
  });
  CHECK(warnings.empty());
  CHECK(cluster.steps_in("shared") == Steps{5, 7, 8});

  fs::remove(link);  // as after a kill between publishing a checkpoint and linking it
  fs::create_symlink(cluster.checkpoints_in("shared").at(7).filename(), link);
  const fs::path unfinished = PendingPath(link).path();
  fs::create_symlink("nothing", unfinished);
  CHECK(cluster.run([](Rank& rank) { rank.resume(); }) == "");
  CHECK(linked() == "state of 5");
  CHECK_FALSE(fs::is_symlink(unfinished));

  fs::rename(cluster.checkpoints_in("shared").at(5), cluster.directory / "for good");
  fs::create_symlink("best", cluster.directory / "top");
  const auto go_on = [&](std::int64_t step, double score) {
    return cluster.run([&](Rank& rank) {
      rank.resume();
      rank.save(step, score);
    });
  };
  CHECK(go_on(9, 1) == "");
  CHECK(fs::read_symlink(link) == "for good");

  fs::remove(link);
  write_file(link, "the user's");
  CHECK(go_on(10, -1) == Containing{"best is yours"});
  CHECK(read_file(link) == "the user's");
}

TEST_CASE("pruning spares what the link leads to, even if the link is out of date") {
  const Cluster cluster;
  cluster.run([](Rank& rank) { rank.save(1); });
  fs::create_symlink(cluster.checkpoints_in("shared").at(1).filename(), cluster.directory / "best");
  cluster.run([](Rank& rank) {
    rank.resume();
    for (std::int64_t step = 2; step <= 4; ++step) rank.save(step);
  });
  CHECK(cluster.steps_in("shared") == Steps{1, 3, 4});
}

TEST_CASE("all ranks pass over a damaged newest checkpoint, which stays and displaces nothing") {
  const Cluster cluster;
  cluster.run([](Rank& rank) {
    rank.save(10);
    rank.save(20);
  });
  write_file(cluster.checkpoints_in("shared").at(20) / "state.bin", "state of 21");
  const std::string warnings = cluster.run([](Rank& rank) {
    CHECK(rank.resume() == "state of 10");
    CHECK(rank.find(false) == Containing{"step-000000010-"});
    rank.save(30);
  });
  CHECK(warnings == Containing{"passing over the checkpoint of step 20: "});
  CHECK(warnings == Containing{"state.bin is damaged: its checksum"});
  CHECK(cluster.steps_in("shared") == Steps{10, 20, 30});

  for (const std::int64_t step : {10, 30}) fs::remove(cluster.checkpoints_in("shared").at(step) / "state.bin");
  cluster.run([](Rank& rank) { CHECK(error_of([&] { rank.resume(); }) == Containing{" are damaged: "}); });
  CHECK(cluster.steps_in("shared") == Steps{10, 20, 30});
}

TEST_CASE("a checkpoint that is only on scratch fails all ranks, and the next job drains it from another rank") {
  const Cluster cluster;
  cluster.run([&](Rank& rank) {
    rank.save(1);
    rank.store.wait(rank.call);
    rank.once([&] { cluster.cut_off_directory(); });
    rank.save(2);
    CHECK(error_of([&] { rank.store.wait(rank.call); }) ==
          Containing{"the call failed: the checkpoint of step 2 is only on scratch"});
  });
  cluster.bring_back_directory();
  CHECK(cluster.steps_in("shared") == Steps{1});

  const auto go_on = [](Rank& rank) {
    CHECK(rank.resume() == "state of 2");
    rank.store.wait(rank.call);
  };
  cluster.run(go_on, {1, 1, 0});
  CHECK(cluster.steps_in("shared") == Steps{1, 2});
  CHECK(cluster.steps_in("host0").empty());
}

/// A job whose checkpoint of step 2 stays on scratch, after that of step 1 has arrived.
inline void leave_unsent(const Cluster& cluster, const std::vector<int>& nodes) {
  const auto job = [&](Rank& rank) {
    rank.save(1);
    rank.store.finish(rank.call);
    rank.once([&] { cluster.cut_off_directory(); });
    rank.save(2);
    CHECK(error_of([&] { rank.store.wait(rank.call); }) == Containing{"step 2 is only on scratch"});
  };
  cluster.run(job, nodes);
  cluster.bring_back_directory();
}

TEST_CASE("the ranks' shares are whole pieces, nearly equal, and cover each file once") {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): a failure must repeat
  for (int round = 0; round < 200; ++round) {
    const int ranks = 1 + static_cast<int>(random() % 9);
    std::vector<FileLayout> files;
    std::uint64_t total = 0;
    for (std::uint64_t count = 1 + random() % 4; count > 0; --count)
      total += files.emplace_back(FileLayout{concat(count), random() >> (30U + random() % 34), true}).size;
    std::vector<CheckpointManifest> shares;
    for (int rank = 0; rank < ranks; ++rank) {
      shares.push_back({.files = share_of_files(files, rank, ranks), .shares = ranks});
      CHECK(shares.back().bytes() <= total / static_cast<std::uint64_t>(ranks) * 17 / 16 + 2 * smallest_piece);
      for (const CheckpointFile& file : shares.back().files) CHECK(file.begin() % smallest_piece == 0);
    }
    const CheckpointManifest whole = join_shares(shares);
    CHECK(whole.files.size() == files.size());
    CHECK(whole.bytes() == total);
  }
}

TEST_CASE("every rank writes a part of large state, which comes back on any number of ranks") {
  Cluster cluster;
  cluster.size = 7'000'000;
  cluster.has_background = false;
  CHECK(cluster.run([](Rank& rank) { rank.save(1); }) == "");
  const fs::path checkpoint = cluster.checkpoints_in("shared").at(1);
  CHECK((read_file(checkpoint / "common.bin") == common_bytes(1, cluster.size)));
  std::set<std::int64_t> writers;
  const CheckpointManifest manifest = parse_checkpoint_manifest(read_file(checkpoint / "manifest.json"));
  for (const FilePiece& piece : manifest.find("common.bin")->pieces) writers.insert(piece.rank);
  CHECK(writers.size() == 3);
  for (const std::vector<int>& nodes : {std::vector{0, 0, 1}, {1}, {2, 3, 3, 4}, {5, 6, 7}})
    CHECK(cluster.run([](Rank& rank) { CHECK(rank.resume() == "state of 1"); }, nodes) == "");
}

TEST_CASE("a checkpoint that is not yet safe outlasts the loss of any one node, but not of two") {
  for (const std::vector<int>& nodes : {std::vector{1, 2, 3}, {0, 2}, {1, 0, 0, 0}, {2, 3}}) {
    Cluster cluster;
    cluster.size = 5'000'000;
    leave_unsent(cluster, {0, 0, 1, 2});
    const bool is_there = nodes != std::vector{2, 3};
    CHECK(cluster.run([&](Rank& rank) { CHECK(rank.resume() == concat("state of ", is_there ? 2 : 1)); }, nodes) == "");
    CHECK(cluster.steps_in("shared") == (is_there ? Steps{1, 2} : Steps{1}));
    cluster.run([&](Rank& rank) { CHECK(rank.resume() == concat("state of ", is_there ? 2 : 1)); }, {9});
  }
}

TEST_CASE("a damaged share gives way to its second copy, and shares that a user has copied home are taken too") {
  Cluster cluster;
  cluster.size = 3'000'000;
  leave_unsent(cluster, {0, 1});
  fs::copy(cluster.folder / "host1", cluster.folder / "spare", fs::copy_options::recursive);
  for (const fs::path& path : fs::recursive_directory_iterator(cluster.folder / "host0")) {
    if (path.filename() == "common.bin") File(path, O_WRONLY).write_at("!", 7);
  }
  const auto resume = [](Rank& rank) { CHECK(rank.resume() == "state of 2"); };
  CHECK(cluster.run(resume, {0, 1}) == Containing{"taking another copy of a share: "});
  fs::remove_all(cluster.checkpoints_in("shared").at(2));

  for (const fs::path& path : fs::recursive_directory_iterator(cluster.folder / "spare")) {
    if (is_checkpoint_name(path.filename().native()))
      fs::copy(path, cluster.directory / path.filename(), fs::copy_options::recursive);
  }
  const auto resume_and_find = [&](Rank& rank) {
    resume(rank);
    rank.store.finish(rank.call);
    CHECK(read_file(cluster.directory / rank.find(false) / "own/1") == "1 at 2");
  };
  CHECK(cluster.run(resume_and_find, {5, 5, 6}) == "");
}

TEST_CASE("a resume on the same nodes takes the kept shares, as long as the directory's files are untouched") {
  Cluster cluster;
  cluster.size = 5'000'000;
  cluster.run([](Rank& rank) {
    rank.save(1);
    rank.save(2);
  });
  const fs::path file = cluster.checkpoints_in("shared").at(2) / "common.bin";
  const auto time = fs::last_write_time(file);
  File(file, O_WRONLY).write_at("!", 7);
  const auto resumed = [&](bool ends_run) {
    std::string state;
    cluster.run([&](Rank& rank) {
      const std::string own = rank.resume();
      if (rank.call.rank() == 0) state = own;
      if (ends_run) rank.store.note_end_of_run();
    });
    return state;
  };
  CHECK(resumed(false) == "state of 1");
  fs::last_write_time(file, time);  // so only a read would show the damage
  CHECK(resumed(true) == "state of 2");
  CHECK(resumed(false) == "state of 1");
}

TEST_CASE("saves that outrun the directory leave whole checkpoints and nothing else") {
  Cluster cluster;
  cluster.size = 4'000'000;
  cluster.keep = 1;
  const auto save_quickly = [](Rank& rank) {
    for (std::int64_t step = 1; step <= 15; ++step) rank.save(step);
  };
  CHECK(cluster.run(save_quickly) == "");
  CHECK(cluster.steps_in("shared") == Steps{15});
  CHECK(list_folder(cluster.directory).size() == 2);
  CHECK(cluster.steps_in("host0").empty());
  cluster.run([](Rank& rank) { CHECK(rank.resume() == "state of 15"); }, {7, 8});
}

TEST_CASE("a rank that finds its unfinished checkpoint removed by another starts afresh, and blames no file system") {
  for (const std::size_t size : {100U, 4'000'000U}) {
    for (const std::string_view moment : {"/files/common.bin", "/files/own/0", "/files/manifest.json"}) {
      CAPTURE(size);
      CAPTURE(moment);
      Cluster cluster;
      cluster.size = size;
      std::atomic<int> syncs = 0;
      faults::before_sync = [&](int descriptor) {
        const fs::path path = fs::read_symlink(concat("/proc/self/fd/", descriptor));
        if (!path.native().ends_with(moment) || syncs++ > 0) return;
        fs::rename(cluster.directory / *path.lexically_relative(cluster.directory).begin(), cluster.folder / "removed");
      };
      CHECK(cluster.run([](Rank& rank) { rank.save(1); }) == "");
      faults::before_sync = nullptr;
      CHECK(syncs > 1);
      cluster.run([](Rank& rank) { CHECK(rank.resume() == "state of 1"); }, {7, 8});
    }
  }
}

TEST_CASE("files that a framework has written become a checkpoint under its name, beside the user's folders") {
  Cluster cluster;
  cluster.has_prescribed_names = true;
  make_folders(cluster.directory / "checkpoint-1");
  make_folders(cluster.directory / "checkpoint-3");
  const std::string warnings = cluster.run([&](Rank& rank) {
    const fs::path own = cluster.folder / concat("output", rank.call.rank());
    const std::string name = concat("deep/.shard ", rank.call.rank());
    for (int round = 0; const std::int64_t step : {2, 3, 4, 4}) {
      make_folders(own / "deep");
      write_file(own / name, concat("round ", round++));
      rank.store.save_files(rank.call, step, {}, own, rank.call.rank() == 1 ? Words() : Words{name});
      fs::remove_all(own);
      rank.store.wait(rank.call);
    }
  });
  CHECK(warnings == Containing{"checkpoint-3 was not made by ddpnode, and is kept as "});
  Words names = list_folder(cluster.directory);
  for (std::string& name : names) name.resize(std::min<std::size_t>(name.size(), 12));
  names.pop_back();  // the series
  CHECK(names == Words{"checkpoint-1", "checkpoint-3", "checkpoint-4", "replaced-che"});
  CHECK(read_file(cluster.directory / "checkpoint-4/deep/.shard 2") == "round 3");
}

TEST_CASE("what is gone from the first directory does not come back from the second in silence") {
  Cluster cluster;
  cluster.directories.push_back(cluster.folder / "second");
  const auto resumed = [&] {
    std::string outcome;
    const auto resume = [&](Rank& rank) {
      if (const auto failure = failure_of([&] { outcome = rank.resume(); })) outcome = *failure;
    };
    cluster.run(resume, {0});
    return outcome;
  };
  cluster.run([](Rank& rank) {
    rank.save(1);
    rank.save(2);
  });
  fs::remove_all(cluster.checkpoints_in("shared").at(2));
  CHECK(resumed() == Containing{"that of step 2 is gone from "});
  fs::remove_all(cluster.checkpoints_in("second").at(2));
  CHECK(resumed() == "state of 1");

  fs::remove_all(cluster.directory);
  for (int run = 0; run < 2; ++run) CHECK(resumed() == Containing{"that of step 1 is gone from "});
  fs::copy(cluster.checkpoints_in("second").at(1), cluster.directory / "copy");
  CHECK(resumed() == "state of 1");
}

TEST_CASE("what fails on one rank is thrown on all, and the store goes on") {
  const Cluster cluster;
  cluster.run([](Rank& rank) {
    rank.save(4);
    CHECK(error_of([&] { rank.save(rank.call.rank() == 2 ? 3 : 5); }) ==
          "rank 2 on host1: the call failed: step 3 comes before step 4");
    rank.save(5);
  });
  CHECK(cluster.steps_in("shared") == Steps{4, 5});
}

TEST_CASE("all ranks save and stop at the same steps") {
  Cluster().run([](Rank& rank) {
    SaveSchedule schedule(3, std::nullopt, true);
    const auto save_time = rank.store.save_time(rank.call.topology());
    Steps due;
    for (std::int64_t step = 1; step <= 7; ++step) {
      if (step == 7 && rank.call.rank() == 2) CHECK(std::raise(SIGUSR2) == 0);
      const auto reasons = rank.call.group().minimum(schedule.reasons_to_save(rank.call.rank(), step, save_time));
      if (schedule.is_due(reasons, step, rank.call.topology(), rank.call.log())) due.push_back(step);
    }
    CHECK(due == Steps{3, 6, 7});
    SaveSchedule other(3, std::nullopt, false);
    const auto early = other.reasons_to_save(0, 3, SaveTime());
    other.note_save(3);
    CHECK_FALSE(other.is_due(early, 3, rank.call.topology(), rank.call.log()));
    CHECK(schedule.take_stop_message().value_or("") == Containing{" got SIGUSR2"});
  });
}

TEST_CASE("a program that never asks whether a save is due stops at its next one") {
  Cluster().run([](Rank& rank) {
    SaveSchedule schedule(0, std::nullopt, true);
    CHECK_FALSE(schedule.after_save(rank.call, 1, std::nullopt));
    if (rank.call.rank() == 2) CHECK(std::raise(SIGUSR1) == 0);
    CHECK(schedule.after_save(rank.call, 2, std::nullopt).value_or("") == Containing{"preempted at step 2: "});
  });
}

TEST_CASE("a run whose end is near saves once to measure how long that takes") {
  const auto is_due = [](int seconds_left, bool has_saved) {
    ::setenv("DDPNODE_END_TIME", concat(std::time(nullptr) + seconds_left).c_str(), 1);
    SaveSchedule schedule(0, std::nullopt, true);
    ::unsetenv("DDPNODE_END_TIME");
    const Topology alone(0, {{0, "host"}});
    const bool due =
        schedule.is_due(schedule.reasons_to_save(0, 1, SaveTime{.has_saved = has_saved}), 1, alone, LogSink());
    CHECK_FALSE(schedule.take_stop_message());
    return due;
  };
  CHECK(is_due(3000, false));
  CHECK_FALSE(is_due(3000, true));
  CHECK_FALSE(is_due(9000, false));
}

TEST_CASE("SIGTERM still reaches the program's own handler while saves are under way") {
  static std::atomic<int> calls;
  const auto before = std::signal(SIGTERM, [](int) { ++calls; });
  const auto asked = std::make_shared<Completion>();
  {
    const Grace grace({[asked] { return asked->after([] {}), std::string(); }, [] {}});
    CHECK(std::raise(SIGTERM) == 0);
    asked->wait();
  }
  CHECK(std::raise(SIGTERM) == 0);
  CHECK(calls == 2);
  static_cast<void>(std::signal(SIGTERM, before));
}

TEST_CASE("SIGURG is a warning, unless the program has a use of its own for it") {
  const auto caught = [] {
    const StopSignals::Catcher catcher;
    CHECK(std::raise(SIGURG) == 0);
    return StopSignals::Catcher::take();
  };
  CHECK(caught() == SIGURG);
  const auto before = std::signal(SIGURG, [](int) {});
  CHECK(caught() == 0);
  static_cast<void>(std::signal(SIGURG, before));
}

}  // namespace store_cases
