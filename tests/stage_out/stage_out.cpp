#include <csignal>
#include <ddpnode/detail/stage_out/publish.hpp>
#include <ddpnode/pack.hpp>
#include <ddpnode/stage_out.hpp>
#include <set>

#include "support/helpers.hpp"

namespace {

namespace fs = std::filesystem;
namespace out = ddpnode::detail::out;
using ddpnode::Seconds;
using ddpnode::stage_out;
using ddpnode::detail::CallSize;
using ddpnode::detail::HiddenName;
using ddpnode::detail::read_file;
using test::Containing;
using test::error_of;

void put(const fs::path& path, const std::string& content) {
  fs::create_directories(path.parent_path());
  ddpnode::detail::write_file(path, content);
}

/// The names in a folder, hidden ones too.
std::string names(const fs::path& folder) {
  std::set<std::string> sorted;
  for (const auto& entry : fs::directory_iterator(folder)) sorted.insert(entry.path().filename());
  std::string text;
  for (const std::string& name : sorted) text += (text.empty() ? "" : " ") + name;
  return text;
}

/// The name that a sender on another host would have picked `age` seconds ago.
fs::path foreign(const fs::path& destination, const std::string& role, int age) {
  return destination.parent_path() / ddpnode::detail::concat(".x.ddpnode-", role, '-', HiddenName::key_of(destination),
                                                             "-0123456789abcdef-1-", std::time(nullptr) - age, '-',
                                                             ddpnode::detail::random_token());
}

/// Asks to stop once a hidden part in `folder` has begun to fill.
std::jthread stop_in_mid_copy(const fs::path& folder, std::stop_source source) {
  return std::jthread([folder, source = std::move(source)](const std::stop_token& test_is_over) mutable {
    for (; !test_is_over.stop_requested() && !source.stop_requested(); ::usleep(1000)) {
      std::error_code gone;
      for (fs::recursive_directory_iterator entry(folder, gone), end; !gone && entry != end; entry.increment(gone)) {
        const bool is_part = entry->path().native().find(".ddpnode-part-") != std::string::npos;
        if (is_part && entry->is_regular_file(gone) && entry->file_size(gone) > 0) source.request_stop();
      }
    }
  });
}

}  // namespace

TEST_CASE("a file gets the name given, or goes into a folder") {
  const test::TemporaryFolder t;
  std::string content(9'000'001, '\0');
  for (std::size_t i = 0; i < content.size(); ++i) content[i] = static_cast<char>(i * i >> 7U);
  put(t / "model.pt", content);
  CHECK(stage_out(t / "model.pt", t / "new/deep/a.pt") == t / "new/deep/a.pt");
  CHECK((read_file(t / "new/deep/a.pt") == content));

  put(t / "model.pt", "");
  CHECK(stage_out(t / "model.pt", t / "new/deep/a.pt") == t / "new/deep/a.pt");
  CHECK(read_file(t / "new/deep/a.pt").empty());
  CHECK(stage_out(t / "model.pt", t / "new/deep", {.replace = true}) == t / "new/deep/model.pt");
  CHECK(stage_out(t / "model.pt", t / "other/") == t / "other/model.pt");
  CHECK(names(t / "new/deep") == "a.pt model.pt");

  const std::string longest(255, 'n');
  CHECK(fs::exists(stage_out(t / "model.pt", t / longest)));
}

TEST_CASE("a folder keeps its shape, its modes and its inner links") {
  const test::TemporaryFolder t;
  put(t / "run/step 1/w\n\xff", "weights");
  put(t / "run/key", "secret");
  put(t / "blob", "outside");
  fs::permissions(t / "run/key", fs::perms::owner_read);
  fs::create_directory(t / "run/empty");
  fs::create_symlink("step 1", t / "run/latest");
  fs::create_symlink("../blob", t / "run/blob");
  fs::create_symlink("/no/such/place", t / "run/dangling");
  REQUIRE(::mkfifo((t / "run/pipe").c_str(), 0600) == 0);

  CHECK(stage_out(t / "run/", t / "out/") == t / "out");
  CHECK(names(t / "out") == "blob dangling empty key latest step 1");
  CHECK(read_file(t / "out/step 1/w\n\xff") == "weights");
  CHECK(fs::status(t / "out/key").permissions() == fs::perms::owner_read);
  CHECK(fs::read_symlink(t / "out/latest") == "step 1");
  CHECK_FALSE(fs::is_symlink(t / "out/blob"));
  CHECK(read_file(t / "out/blob") == "outside");
}

TEST_CASE("a folder replaces another only on request, also behind a link") {
  const test::TemporaryFolder t;
  put(t / "run/new", "new");
  put(t / "shared/out/locked/old", "old");
  put(t / "kept/file", "kept");
  fs::create_symlink(t / "kept", t / "shared/out/link");
  fs::permissions(t / "shared/out/locked", fs::perms::owner_write, fs::perm_options::remove);
  fs::create_symlink("shared/out", t / "alias");

  CHECK(error_of([&] { stage_out(t / "run", t / "shared/out"); }) == Containing{"--replace"});
  CHECK(names(t / "shared/out") == "link locked");
  stage_out(t / "run", t / "alias", {.replace = true});
  CHECK(names(t / "shared/out") == "new");
  CHECK(names(t / "shared") == "out");
  CHECK(fs::is_symlink(t / "alias"));
  CHECK(names(t / "kept") == "file");
}

TEST_CASE("what would lose data, or makes no sense, is refused") {
  const test::TemporaryFolder t;
  put(t / "a/run/file", "x");
  put(t / "b/file/inner", "y");
  fs::create_symlink("a", t / "link");
  fs::create_symlink("loop", t / "loop");
  REQUIRE(::mkfifo((t / "pipe").c_str(), 0600) == 0);
  const auto refusal = [&](const fs::path& from, const fs::path& to) {
    return error_of([&] { stage_out(t / from, t / to, {.replace = true}); });
  };
  CHECK(refusal("missing", "new/out") == Containing{"missing does not exist"});
  CHECK(refusal("a/run", "link/run") == Containing{"its own destination"});
  CHECK(refusal("a/run/file", "a/run") == Containing{"its own destination"});
  CHECK(refusal("a/run", "link/run/copy") == Containing{"lies inside"});
  CHECK(refusal("a/run", "link") == Containing{"holds the folder"});
  CHECK(refusal("a/run", "b/file/inner") == Containing{"is no folder"});
  CHECK(refusal("a/run/file", "b") == Containing{"is no file"});
  CHECK(refusal("a/run/file", "pipe") == Containing{"is no file"});
  CHECK(refusal("a/run/file", "b/file/inner/x") == Containing{"Not a directory"});
  CHECK(refusal("a/run/file", "loop") == Containing{"Too many levels"});
  CHECK(refusal("a/run/file/", "new/") == Containing{"is no folder"});
  CHECK(refusal("pipe", "out") == Containing{"neither a file nor a folder"});
  CHECK(error_of([&] { stage_out(t / "a", ""); }) == Containing{"empty"});
  CHECK(error_of([&] { stage_out(t / "a", "s3://bucket/a"); }) == Containing{"not a URL"});
  CHECK(error_of([&] { stage_out(t / "a", t / "c", {.retries = -1}); }) == Containing{"retries"});
  CHECK(error_of([&] { stage_out(t / "a", t / "c", {.stall_timeout = Seconds(0)}); }) == Containing{"above 0"});
  CHECK(names(t.path()) == "a b link loop pipe");
  CHECK(read_file(t / "a/run/file") == "x");
  CHECK(read_file(t / "b/file/inner") == "y");
}

TEST_CASE("a folder without files replaces none that has some") {
  const test::TemporaryFolder t;
  put(t / "run7/deep/model", "the only copy");
  fs::create_directory(t / "empty");
  fs::create_directories(t / "hollow/a/b");
  fs::create_directory(t / "no-files");
  fs::create_symlink("/no/such/place", t / "no-files/dangling");
  REQUIRE(::mkfifo((t / "no-files/pipe").c_str(), 0600) == 0);
  fs::create_symlink("empty", t / "alias");
  for (const char* local : {"empty", "hollow", "no-files", "alias"}) {
    CHECK(error_of([&] { stage_out(t / local, t / "run7", {.replace = true}); }) == Containing{"has no files"});
    CHECK(read_file(t / "run7/deep/model") == "the only copy");
    for (int time = 0; time < 2; ++time) stage_out(t / local, t / "copies" / local, {.replace = true});
  }
  CHECK(error_of([&] { stage_out(t / "empty", t / "copies/no-files", {.replace = true}); }) ==
        Containing{"has no files"});
  CHECK(names(t / "copies") == "alias empty hollow no-files");
}

TEST_CASE("a folder replaces none that its links lead into") {
  const test::TemporaryFolder t;
  put(t / "shared/run7/deep/model", "the only copy");
  put(t / "node/results/sub/file", "new");
  fs::create_symlink("shared", t / "mount");
  fs::create_symlink("mount/run7/deep", t / "hop");
  fs::create_symlink(t / "node/results", t / "shared/run7/back");
  const auto with_link_to = [&](const fs::path& target) {
    fs::remove(t / "node/results/sub/link");
    fs::create_symlink(target, t / "node/results/sub/link");
    return error_of([&] { stage_out(t / "node/results", t / "mount/run7", {.replace = true}); });
  };
  for (const fs::path& target :
       {t / "shared/run7", t / "shared/run7/deep", t / "shared/run7/deep/model", t / "shared/run7/missing", t / "hop",
        t / "hop/..", t / "shared/run7/back/sub", fs::path("../../../shared/run7/deep"),
        fs::path("../../run7/deep")}) {  // the last leads there only from the copy
    CHECK_MESSAGE(with_link_to(target) == Containing{"sub/link leads into"}, target);
    REQUIRE(read_file(t / "shared/run7/deep/model") == "the only copy");
  }
  CHECK(error_of([&] { stage_out(t / "hop", t / "shared/run7", {.replace = true}); }) ==
        Containing{"holds the folder"});
  CHECK(error_of([&] { stage_out(t / "shared/run7/back", t / "shared/run7", {.replace = true}); }) ==
        Containing{"back leads into"});
  for (const fs::path& target : {t / "shared", t / "shared/run7/../run8", fs::path("file"), fs::path("link")}) {
    CHECK_MESSAGE(with_link_to(target) == "no error", target);
  }
  CHECK(names(t / "shared/run7") == "sub");
}

TEST_CASE("{rank} and {host} expand") {
  const test::TemporaryFolder t;
  put(t / "{rank}", "x");
  CHECK(stage_out(t / "{rank}", t / "{host}/{rank}/", {.rank = 3}) == t / ddpnode::detail::host_name() / "3/{rank}");
  CHECK(stage_out(t / "{rank}", t / "{rank}-{rank}{x}{", {.rank = 12}) == t / "12-12{x}{");
  CHECK(error_of([&] { stage_out(t / "{rank}", t / "all-{rank}"); }) == Containing{"no launcher has given"});
  CHECK_FALSE(fs::exists(t / "all-0"));
}

TEST_CASE("a file is no more open than the one that it replaces") {
  const test::TemporaryFolder t;
  put(t / "new", "new");
  put(t / "private", "old");
  fs::permissions(t / "new", fs::perms(0755));
  fs::permissions(t / "private", fs::perms(0600));
  CHECK(fs::status(stage_out(t / "new", t / "private")).permissions() == fs::perms(0700));
}

TEST_CASE("an earlier request never overwrites a later one, under whatever name") {
  const test::TemporaryFolder t;
  put(t / "older", "older");
  put(t / "newer", "newer");
  fs::create_symlink("run7", t / "latest");
  const out::Settings earlier{.delivery = std::make_shared<out::Delivery>()};
  stage_out(t / "newer", t / "latest/file");
  ddpnode::detail::Activity activity;
  out::publish(activity, ddpnode::detail::LogSink(), t / "older", t / "run7/file", earlier);
  CHECK(read_file(t / "run7/file") == "newer");
  CHECK(names(t / "run7") == "file");
}

TEST_CASE("a folder that was set aside comes back, even if the next call fails") {
  const test::TemporaryFolder t;
  put(t / "run/new", "new");
  put(foreign(t / "shared/out", "old", 9) / "older", "");
  put(foreign(t / "shared/out", "old", 1) / "old", "");
  const fs::path unrelated = foreign(t / "shared/other", "old", 99999);
  put(unrelated / "only copy", "");

  CHECK(error_of([&] { stage_out(t / "missing", t / "shared/out"); }) == Containing{"does not exist"});
  CHECK(names(t / "shared/out") == "old");
  stage_out(t / "run", t / "shared/out", {.replace = true});
  CHECK(names(t / "shared") == unrelated.filename().native() + " out");
}

TEST_CASE("copies from other hosts are removed once they have been idle for long") {
  const test::TemporaryFolder t;
  put(t / "file", "x");
  const auto leave = [&](const char* destination, int age, int idle) {
    const fs::path path = foreign(t / "shared" / destination, "part", age);
    put(path, "half");
    fs::last_write_time(path, fs::file_time_type::clock::now() - std::chrono::seconds(idle));
    return path;
  };
  const std::vector kept{leave("out", 0, 0), leave("out", 9000, 0), leave("other", 900, 900)};
  const std::vector removed{leave("out", 900, 900), leave("other", 9000, 9000)};
  put(t / "shared/.mine.ddpnode-part-notes", "the user's");
  const fs::path renamed = foreign(t / "shared/out", "part", 9000).native() + ".saved";
  fs::rename(leave("out", 9000, 9000), renamed);
  stage_out(t / "file", t / "shared/out");
  CHECK(fs::exists(renamed));
  for (const fs::path& path : kept) CHECK(fs::exists(path));
  for (const fs::path& path : removed) CHECK_FALSE(fs::exists(path));
  CHECK(fs::exists(t / "shared/.mine.ddpnode-part-notes"));
}

TEST_CASE("a copy that differs, or an original that changes, is noticed") {
  const test::TemporaryFolder t;
  put(t / "run/file", std::string(100'000, 'a'));
  ddpnode::detail::Activity activity;
  const out::Inventory inventory(activity, t / "run");
  const auto copy_while = [&](const std::function<void()>& change) {
    fs::remove(t / "copy");
    return error_of([&] {
      out::FileCopier copier(activity, Seconds(1), change);
      std::uint64_t done = 0;
      copier.copy(inventory.items[1], t / "run/file", t / "copy", "copy", 0600);
      copier.check(inventory.items[1], t / "run/file", t / "copy", "copy", done, [] { return false; });
    });
  };
  const auto write_at = [](const fs::path& path, std::uint64_t offset) {
    return [=] { ddpnode::detail::File(path, O_WRONLY).write_at("b", offset); };
  };
  CHECK(copy_while([] {}) == "no error");
  CHECK(copy_while(write_at(t / "copy", 5)) == Containing{"reads back differently"});
  CHECK(copy_while(write_at(t / "copy", 100'000)) == Containing{"reads back differently"});

  put(t / "run/late", "");
  CHECK(error_of([&] { inventory.check_unchanged(activity); }) == Containing{"late changed while"});
  CHECK(copy_while([&] { fs::resize_file(t / "run/file", 10); }) == Containing{"file changed while"});
}

TEST_CASE("the sizes of calls follow the file system's speed") {
  CallSize slow(Seconds(600));
  CHECK(slow.bytes() == 4U << 20U);

  for (const double rate : {1e4, 1e6, 1e9}) {
    const Seconds timeout(2);
    CallSize size(timeout, 64);
    for (int call = 0; call < 50; ++call) {
      const Seconds took(static_cast<double>(size.bytes()) / rate);
      CHECK(took < timeout / 2);
      size.observe(size.bytes(), took);
    }
    CHECK(static_cast<double>(size.bytes()) >= std::min(rate / 4, 8e6));
  }
}

TEST_CASE("a cancelled stage-out or pack publishes nothing, and has cleaned up when it ends") {
  const test::TemporaryFolder t;
  put(t / "run/huge", "");
  fs::resize_file(t / "run/huge", std::uint64_t{16} << 30U);  // one hole
  put(t / "shared/file", "old");
  put(t / "shared/folder/file", "old");
  put(t / "shared/run.tar.zst", "old");
  const std::vector<std::function<void(const std::stop_token&)>> calls{
      [&](const auto& stop) { stage_out(t / "run/huge", t / "shared/file", {.stop = stop}); },
      [&](const auto& stop) { stage_out(t / "run", t / "shared/folder", {.replace = true, .stop = stop}); },
      [&](const auto& stop) { ddpnode::stage_out_in_background(t / "run", t / "shared/new", {.stop = stop}).wait(); },
      [&](const auto& stop) { ddpnode::pack(t / "run", t / "shared/run.tar.zst", {.stop = stop}); }};
  for (std::size_t call = 0; call < calls.size(); ++call) {
    const std::stop_source source;
    const std::jthread stopper = stop_in_mid_copy(t / "shared", source);
    for (const std::string moment : {"in mid-copy", "before the start"}) {
      INFO("call ", call, ", cancelled ", moment);
      CHECK(error_of([&] { calls[call](source.get_token()); }) == Containing{"it was cancelled"});
      CHECK(names(t / "shared") == "file folder run.tar.zst");
    }
  }
  CHECK(names(t / "shared/folder") == "file");
  for (const char* name : {"file", "folder/file", "run.tar.zst"}) CHECK(read_file(t / "shared" / name) == "old");
}

TEST_CASE("a request to stop that comes after the rename changes nothing") {
  const test::TemporaryFolder t;
  put(t / "run/new", "new");
  put(t / "shared/out/old", "old");
  std::stop_source source;
  const auto stop_at_warning = [&](ddpnode::LogLevel, std::string_view) { source.request_stop(); };
  CHECK(stage_out(t / "run", t / "shared/out/",
                  {.replace = true, .stop = source.get_token(), .on_log = stop_at_warning}) == t / "shared/out");
  CHECK(source.stop_requested());
  CHECK(names(t / "shared") == "out");
  CHECK(names(t / "shared/out") == "new");
}

TEST_CASE("a callback gets the records of its call, which keeps no copy of it") {
  const test::TemporaryFolder t;
  fs::create_directory(t / "empty");
  const auto records = std::make_shared<std::string>();
  const auto collect = [&]() -> ddpnode::LogCallback {
    records->clear();
    return [records](ddpnode::LogLevel level, std::string_view message) {
      *records +=
          ddpnode::detail::concat(ddpnode::detail::log_level_names[static_cast<int>(level)], ": ", message, '\n');
    };
  };
  stage_out(t / "empty", t / "{RANK}", {.on_log = collect()});
  CHECK(*records == Containing{"warning: only {rank} and {host} expand, so other braces stay in "});
  CHECK(*records == Containing{"empty is empty"});
  CHECK(records.use_count() == 1);

  auto pending = ddpnode::stage_out_in_background(t / "missing", t / "out", {.on_log = collect()});
  CHECK(error_of([&] { pending.wait(); }) == Containing{"does not exist"});
  CHECK(*records == Containing{"error: cannot stage out"});
  CHECK(records.use_count() == 1);

  ddpnode::pack(t / "empty", t / "empty.tar.zst", {.on_log = collect()});
  CHECK(*records == Containing{"empty has no files"});
  CHECK(*records == Containing{"info: packed 0 files"});
  CHECK(records.use_count() == 1);
}

TEST_CASE("in the background") {
  const test::TemporaryFolder t;
  put(t / "file", "x");
  ddpnode::PendingStageOut pending;
  CHECK(pending.done());
  CHECK(pending.wait().empty());

  pending = ddpnode::stage_out_in_background(t / "file", t / "first");
  pending = ddpnode::stage_out_in_background(t / "file", t / "second");
  CHECK(fs::exists(t / "first"));
  CHECK(pending.wait() == t / "second");
  CHECK(pending.done());

  pending = ddpnode::stage_out_in_background(t / "missing", t / "third");
  for (int call = 0; call < 2; ++call) CHECK(error_of([&] { pending.wait(); }) == Containing{"does not exist"});

  static_cast<void>(ddpnode::stage_out_in_background(t / "file", t / "dropped"));
  CHECK(names(t.path()) == "dropped file first second");
}

TEST_CASE("eight threads that replace one folder leave one whole version") {
  const test::TemporaryFolder t;
  for (int sender = 0; sender < 8; ++sender) {
    for (const char* name : {"a", "b", "c"}) put(t / std::to_string(sender) / name, std::to_string(sender));
  }
  for (int round = 0; round < 5; ++round) {
    std::vector<ddpnode::PendingStageOut> senders(8);
    for (int sender = 0; sender < 8; ++sender) {
      senders[sender] = stage_out_in_background(t / std::to_string(sender), t / "shared/out",
                                                ddpnode::StageOutOptions{.replace = true});
    }
    for (auto& sender : senders) sender.wait();
    CHECK(names(t / "shared") == "out");
    CHECK(names(t / "shared/out") == "a b c");
    CHECK(read_file(t / "shared/out/a") == read_file(t / "shared/out/c"));
  }
}

// stage_out_faults.sh runs these, each in a process of its own, and looks at how that ends.
TEST_SUITE("exit" * doctest::skip()) {
  TEST_CASE("a failure is left to the destructor") {
    CHECK_NOTHROW(static_cast<void>(ddpnode::stage_out_in_background("/mnt/scratch/missing", "/mnt/shared/never")));
  }

  TEST_CASE("a cancelled one is left to the destructor") {
    std::stop_source source;
    source.request_stop();
    CHECK_NOTHROW(static_cast<void>(
        ddpnode::stage_out_in_background("/mnt/scratch/missing", "/mnt/shared/never", {.stop = source.get_token()})));
  }

  TEST_CASE("SIGTERM comes while one is under way") {
    put("/mnt/scratch/last", "last words");
    static_cast<void>(std::signal(SIGTERM, SIG_DFL));  // doctest has a handler
    const auto pending = ddpnode::stage_out_in_background("/mnt/scratch/last", "/mnt/shared/last");
    CHECK(std::raise(SIGTERM) == 0);
  }
}

// stage_out_faults.sh runs these on a host of the test cluster.
TEST_SUITE("cluster" * doctest::skip()) {
  void meter(const std::string& setting) {
    REQUIRE(std::system(("meter set " + setting).c_str()) == 0);  // NOLINT(bugprone-command-processor)
  }

  TEST_CASE("a copy that was given up is removed when the file system answers again") {
    put("/mnt/scratch/result", "new");
    put("/mnt/shared/late/result", "old");
    meter("stall_writes 1");
    const auto warnings = std::make_shared<int>();
    auto pending = ddpnode::stage_out_in_background(
        "/mnt/scratch/result", "/mnt/shared/late",
        {.stall_timeout = Seconds(2), .on_log = [warnings](ddpnode::LogLevel, std::string_view) { ++*warnings; }});
    CHECK(error_of([&] { pending.wait(); }) == Containing{"write of /mnt/shared/late/result has stalled"});
    CHECK(*warnings > 0);
    CHECK(warnings.use_count() == 1);  // the abandoned thread has no callback to call
    meter("stall_writes 0");
    for (int poll = 0; poll < 1200 && names("/mnt/shared/late") != "result"; ++poll) ::usleep(50'000);
    CHECK(names("/mnt/shared/late") == "result");
    CHECK(read_file("/mnt/shared/late/result") == "old");
  }

  TEST_CASE("an error that lasts is thrown with its code") {
    put("/mnt/scratch/result", "new");
    meter("fail_writes 3");
    int code = 0;
    try {
      stage_out("/mnt/scratch/result", "/mnt/shared/failing/", {.retries = 2});
    } catch (const ddpnode::SystemError& error) {
      code = error.code();
    }
    CHECK(code == EIO);
    CHECK(names("/mnt/shared/failing").empty());
  }
}
