// Trees that change behind the library's back, and the locks on them. Part of thread_group.cpp.
#pragma once

#include <sys/wait.h>

#include "background_cases.hpp"

namespace test {

/// Changes a file as a failing disk would: the entry's baseline vouches for it.
inline void rot(const fs::path& tree, const std::string& name) {
  std::string content = read_file(tree / name);
  content.front() = static_cast<char>(~content.front());
  write_file(tree / name, content);
  const fs::path entry = tree.parent_path();
  Baseline baseline = Baseline::of(entry);
  baseline.time = wait_for_tick(entry, file_system_time(entry));
  baseline.write(entry);
}

TEST_CASE("reuse reads only the files that were touched, once, and all without a baseline") {
  Cluster cluster({0});
  constexpr std::size_t size = 1'000'000;
  const fs::path source =
      cluster.add("set.tar", make_archive({{"a/1", std::string(size, '1')}, {"b/2", std::string(size, '2')}}, "pax"));
  REQUIRE(cluster.stage(source) == Texts(1));
  const fs::path tree = cluster.results[0]->path();
  const fs::path entry = tree.parent_path();
  const auto files_read = [&] {
    wait_for_tick(entry, file_system_time(entry));  // a change in the tick of a check is looked at twice
    const std::uint64_t before = bytes_read();
    REQUIRE(cluster.stage(source) == Texts(1));
    CHECK(cluster.results[0]->reused());
    return (bytes_read() - before) / size;
  };
  CHECK(files_read() == 0);
  fs::create_hard_link(tree / "a/1", tree / "a/added");
  CHECK(files_read() == 1);
  CHECK(files_read() == 0);

  SUBCASE("an entry of a release that kept none") { fs::remove(entry / "checked"); }
  SUBCASE("a baseline that is cut") { fs::resize_file(entry / "checked", 20); }
  SUBCASE("a reboot") { write_file(entry / "boot", "earlier"); }
  SUBCASE("a clock that was set back") { Baseline{file_system_time(entry) + std::chrono::hours(1)}.write(entry); }
  CHECK(files_read() == 2);
  CHECK(files_read() == 0);
}

TEST_CASE("damage that a copy to a cold node shows is repaired in the same call") {
  Cluster cluster({0, 1, 2});
  const Tree tree{{"a", "cat"}, {"b", "dog"}};
  const fs::path source = cluster.add("set.tar", make_archive(tree, "pax"));
  REQUIRE(cluster.stage(source) == Texts(3));
  rot(cluster.results[0]->path(), "a");
  fs::remove_all(cluster.folder / "scratch-2");
  REQUIRE(cluster.stage(source) == Texts(3));
  for (int rank = 0; rank < 3; ++rank) {
    CHECK(contents_of(*cluster.results[rank]) == tree);
    CHECK(cluster.results[rank]->reused() == (rank == 1));
  }
}

TEST_CASE("a change to a new tree is refused, or if many files came fast, found by the first reuse") {
  Tree files;
  for (int number = 0; number < 4100; ++number) files[concat("a/", number)] = "one";
  fs::path scratch;
  SUBCASE("on a disk") { scratch = fs::temp_directory_path(); }
  SUBCASE("on a tmpfs") { scratch = "/dev/shm"; }
  const TemporaryFolder entry(scratch);
  unpack_into(entry, "d.tar", make_archive(files, "pax"), {});
  const Manifest manifest = Manifest::open(entry / "manifest", true);
  Activity activity;
  const auto check_new = [&](Seconds build_time) {
    return error_of([&] { check_new_entry(entry.path(), build_time, 2, activity); });
  };
  const auto reuse = [&] { return error_of([&] { check_entry(entry.path(), manifest, false, 2, activity); }); };
  fs::remove(entry / "tree/a/2");
  CHECK(check_new(Seconds(0)) == "a/2 is missing");
  wait_for_tick(entry.path(), std::chrono::system_clock::now().time_since_epoch());
  write_file(entry / "tree/a/2", "two");
  CHECK(check_new(Seconds(100)) == "a/2 has changed: its checksum does not match");
  CHECK(check_new(Seconds(0)) == "no error");
  CHECK(Baseline::of(entry.path()).folders == verify_tree(entry / "tree", manifest, hash_none, 1, activity).folders);
  CHECK(reuse() == "a/2 has changed: its checksum does not match");
  write_file(entry / "tree/a/2", "one");
  CHECK(reuse() == "no error");
  CHECK_FALSE(fs::exists(entry / "written"));
}

/// A call in the background on one node, which has ended well.
struct Finished {
  Finished(const Cluster& cluster, const fs::path& source)
      : stage(waiting, {source}, {.scratch = cluster.folder / "scratch-0"}) {
    stage.start([source](const LogSink& own_log, const StageOptions& options, ReaderHandoff* handoff) {
      return stage_together(Call(own_log, Seconds(120), "stage"), {source}, options, handoff);
    });
    reader = stage.reader(waiting);
    staged = &stage.wait(waiting);
  }

  LogSink log;
  Call waiting{log, Seconds(120), "stage"};
  BackgroundStage<> stage;
  std::shared_ptr<const TreeReader<>> reader;
  const Staged* staged = nullptr;
};

TEST_CASE("read gives the right bytes from a damaged tree: cold, warm, and in another process") {
  Cluster cluster({0});
  run_shell(cluster.folder.path(),
            "mkdir set && cd set && for name in cut gone other rotten sound; do echo $name >$name; done && "
            "ln -s other link && ln -s sound moved && tar -cf ../set.tar . && zip -qry ../set.zip .");
  make_index(cluster.folder / "set.tar");
  for (const char* name : {"set", "set.tar", "set.zip"}) {
    for (const bool is_warm : {false, true}) {
      CAPTURE(name);
      CAPTURE(is_warm);
      fs::remove_all(cluster.folder / "scratch-0");
      if (is_warm) REQUIRE(cluster.stage(cluster.folder / name) == Texts(1));
      const Finished call(cluster, cluster.folder / name);
      REQUIRE(call.staged->reused == is_warm);
      run_shell(call.staged->tree(), ": >cut && rm gone && echo OTHER >other && ln -sfn cut moved");
      const auto address = WireReader(to_wire(call.reader->address())).get<TreeAddress>();
      const auto check = [&](const TreeReader<>& reader) {
        REQUIRE(reader.size() == 7);
        for (std::size_t index = 0; index < reader.size(); ++index)
          CHECK(reader.read(reader.name(index)) == read_file(cluster.folder / "set" / reader.name(index)));
      };
      const TreeReader copy(address, LogSink());
      check(*call.reader);
      check(copy);
      fs::remove_all(cluster.folder / "scratch-0");
      check(TreeReader(address, LogSink()));
    }
  }
}

TEST_CASE("or an error, where the source cannot help, and the next call repairs the tree") {
  Cluster cluster({0});
  const fs::path source = cluster.add("set.tgz", make_archive({{"a", "cat"}, {"b", "dog"}}, "pax", "gzip"));
  const Finished call(cluster, source);
  rot(call.staged->tree(), "a");
  const auto error = [&] { return error_of([&] { static_cast<void>(call.reader->read("a")); }); };
  CHECK(error() ==
        Containing{"a has changed: its checksum does not match, and set.tgz can be read only from its start"});
  CHECK(call.reader->read("b") == "dog");
  REQUIRE(cluster.stage(source) == Texts(1));
  CHECK(call.reader->read("a") == "cat");

  const Finished plain(cluster, cluster.add("set/a", "cat").parent_path());
  write_file(plain.staged->tree() / "a", "dog");
  write_file(cluster.folder / "set/a", "cow");
  const TreeReader copy(plain.reader->address(), LogSink());
  CHECK(error_of([&] { static_cast<void>(copy.read("a")); }) == Containing{"set has changed since it was staged"});
}

TEST_CASE("a warm node is free while a cold one builds, and cleaners and other calls leave the cold one's files") {
  Cluster cluster({0, 0, 1});
  const fs::path source = cluster.add("set/a", "1").parent_path();
  REQUIRE(cluster.stage(source) == Texts(3));
  const std::string name = cluster.results[0]->path().parent_path().filename();
  fs::remove_all(cluster.folder / "scratch-0");
  const auto [errors, seen] = read_early(cluster, {source}, {}, [&](const TreeReader<>& reader) {
    const Cache cold({.path = cluster.folder / "scratch-0"});
    const Cache warm({.path = cluster.folder / "scratch-1"});
    Activity activity;
    CHECK(warm.try_build_lock(name));
    CHECK(warm.remove_unless_used(name, activity) == "a running program");
    CHECK_FALSE(FileLock::try_take(cold.root(), FileLock::Mode::exclusive));  // as systemd-tmpfiles tries
    cold.reclaim(activity, name);                                             // as if the build had failed
    CHECK(fs::exists(reader.address().catalog));
  });
  CHECK(errors == Texts(3));
  CHECK(seen[0].was_early);
}

TEST_CASE("a lock ends with its process, though a forked child lives on") {
  const TemporaryFolder folder;
  std::array<int, 2> to_child{};
  std::array<int, 2> from_child{};
  REQUIRE((::pipe(to_child.data()) == 0 && ::pipe(from_child.data()) == 0));
  char byte = 0;
  const pid_t holder = ::fork();
  if (holder == 0) {
    const FileLock lock = FileLock::take(folder / "lock", FileLock::Mode::exclusive);
    if (::fork() != 0) ::_exit(0);
    ::close(to_child[1]);
    ::_exit(::write(from_child[1], "x", 1) == 1 && ::read(to_child[0], &byte, 1) == 0 ? 0 : 1);
  }
  REQUIRE(::waitpid(holder, nullptr, 0) == holder);
  REQUIRE(::read(from_child[0], &byte, 1) == 1);
  CHECK(FileLock::try_take(folder / "lock", FileLock::Mode::exclusive));
  for (const int descriptor : {to_child[0], to_child[1], from_child[0], from_child[1]}) ::close(descriptor);
}

}  // namespace test
