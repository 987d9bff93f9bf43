#include <sys/wait.h>

#include <ddpnode/detail/base/ordered_pool.hpp>
#include <ddpnode/detail/base/stop_signals.hpp>
#include <ddpnode/detail/base/wire.hpp>
#include <ddpnode/detail/fs/pending_path.hpp>
#include <ddpnode/detail/report/line_file.hpp>
#include <ddpnode/detail/report/log_sink.hpp>
#include <future>
#include <support/helpers.hpp>

#include "secret_cases.hpp"
#include "typed_cases.hpp"

using namespace ddpnode;
using namespace ddpnode::detail;
using test::Containing;
using test::error_of;

TEST_CASE("sizes and times read well") {
  CHECK(human_bytes(999) == "999 B");
  CHECK(human_bytes(1500) == "1.5 kB");
  CHECK(human_bytes(999'999) == "1.0 MB");
  CHECK(human_bytes(UINT64_MAX) == "18.4 EB");
  CHECK(human_seconds(0.25) == "0.25 s");
  CHECK(human_seconds(200) == "3 min 20 s");
  CHECK(human_seconds(7500) == "2 h 5 min");
  CHECK(timestamp(std::chrono::system_clock::time_point(std::chrono::microseconds(86'400'000'042))) ==
        "1970-01-02T00:00:00.000042Z");
}

TEST_CASE("a record is one line, whatever the message holds") {
  const test::TemporaryFolder folder;
  LogSink log(7);
  log.copy_to(folder / "logs/7.log");
  log.write(LogLevel::warning, "a\nb\x1b[2J %s");
  log.write(LogLevel::debug, "hidden");
  log.finish(Seconds(60));
  CHECK(read_file(folder / "logs/7.log").substr(27) == concat(' ', host_name(), " rank 7 warning: a\\nb\\x1b[2J %s\n"));
}

TEST_CASE("while stderr stands still the log goes on, and later it delivers all in order or counts what it lacks") {
  std::array<int, 2> ends{};
  REQUIRE(::pipe(ends.data()) == 0);
  const File reading(ends[0], "a pipe");
  const File original(::dup(STDERR_FILENO), "stderr");
  ::dup2(File(ends[1], "a pipe").descriptor(), STDERR_FILENO);
  constexpr int records = 20'000;
  const auto record = [](int number) { return concat(1'000'000 + number, std::string(992, '.'), '\n'); };
  for (int number = 0; number < records; ++number) write_to_stderr(record(number));  // nobody reads yet

  std::string log;
  std::array<char, 4096> piece{};
  while (!log.ends_with("records\n")) {
    const auto count = ::read(reading.descriptor(), piece.data(), piece.size());
    log.append(piece.data(), static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
  }
  ::dup2(original.descriptor(), STDERR_FILENO);
  const auto kept = static_cast<int>(log.size() / 1000);
  std::string expected;
  for (int number = 0; number < kept; ++number) expected += record(number);
  CHECK(kept > 16'000);
  CHECK(log.starts_with(expected));
  CHECK(log.substr(expected.size()) ==
        concat("ddpnode: warning: stderr stood still, and lacks ", records - kept, " records\n"));
}

TEST_CASE("a line file says when it could not be written") {
  LineFile file("/dev/full");
  file.append("line\n");
  CHECK(file.finish(Seconds(60)) == "cannot write /dev/full: No space left on device");
}

TEST_CASE("a queue is bounded, and drains after it is closed") {
  Queue<int> queue(1);
  int item = 2;
  CHECK(queue.push(1));
  CHECK_FALSE(queue.try_push(item));
  queue.close();
  CHECK_FALSE(queue.push(3));
  CHECK(queue.pop() == 1);
  CHECK(queue.pop() == std::nullopt);
}

TEST_CASE("an ordered pool hands out results and errors in order, whichever work ends first") {
  std::promise<void> last_has_run;
  OrderedPool<std::unique_ptr<int>> pool(2, AtEnd::join);
  CHECK_FALSE(pool.ready());
  pool.submit([gate = last_has_run.get_future().share()] {
    gate.wait();
    return std::make_unique<int>(1);
  });
  pool.submit([]() -> std::unique_ptr<int> { fail("the second"); });
  pool.submit(
      [caller = std::this_thread::get_id()] {
        return std::make_unique<int>(std::this_thread::get_id() == caller ? 3 : 0);
      },
      false);
  CHECK_FALSE(pool.ready(Seconds(0.01)));
  pool.submit([&] {
    last_has_run.set_value();
    return std::make_unique<int>(4);
  });
  CHECK(pool.size() == 4);
  CHECK(*pool.take() == 1);
  CHECK(error_of([&] { pool.take(); }) == "the second");
  CHECK(*pool.take() == 3);
  CHECK(*pool.take() == 4);
  CHECK(pool.empty());
}

TEST_CASE("an ordered pool that ends abandons work that hangs, and drops work that has not begun") {
  std::promise<void> release;
  const auto begun = std::make_shared<std::promise<void>>();
  const auto owned_by_second = std::make_shared<int>();
  {
    OrderedPool<int> pool(1);
    auto first_has_begun = begun->get_future();
    pool.submit([begun, gate = release.get_future().share()] {
      begun->set_value();
      gate.wait();
      return 1;
    });
    pool.submit([owned_by_second] { return ++*owned_by_second; });
    first_has_begun.wait();
  }
  CHECK(owned_by_second.use_count() == 1);
  CHECK(*owned_by_second == 0);
  release.set_value();
}

TEST_CASE("a pending path is published whole, or removed even after a cancellation") {
  const test::TemporaryFolder folder;
  const PendingPath pending(folder / "target");
  const auto fill = [&] {
    make_folders(pending.path());
    write_file(pending.path() / "file", "new");
  };
  Activity cancelled;
  cancelled.cancel();
  CHECK(error_of([&] { pending.fill_and_publish(cancelled, fill); }) == "it was cancelled");
  CHECK(list_folder(folder / "").empty());

  Activity activity;
  pending.fill_and_publish(activity, fill);
  CHECK(read_file(folder / "target/file") == "new");
  CHECK(error_of([&] { pending.fill_and_publish(activity, fill); }) == Containing{"cannot rename"});
  CHECK(list_folder(folder / "") == std::vector<std::string>{"target"});
}

TEST_CASE("work that stalls is named and abandoned") {
  std::promise<void> release;
  const auto stall = [gate = release.get_future().share()](Activity& activity) {
    activity.advance(2000);
    activity.step("read", "/lustre/a", [&] { gate.wait(); });
  };
  const std::string error = error_of([&] { run_watched(LogSink(), Seconds(0.2), stall); });
  release.set_value();
  CHECK(error == Containing{"read of /lustre/a has stalled"});
  CHECK(error == Containing{host_name() + ", with 2.0 kB done"});
}

TEST_CASE("work that keeps moving outlasts its time-out") {
  const auto crawl = [](Activity& activity) {
    for (int i = 0; i < 75; ++i) activity.step("read", "a", [] { std::this_thread::sleep_for(Seconds(0.02)); });
    return activity.progress();
  };
  CHECK(run_watched(LogSink(), Seconds(1), crawl) == 75);
}

TEST_CASE("a message cannot be read past its end") {
  std::string bytes;
  put(bytes, std::string("text"));
  CHECK(WireReader(bytes).text() == "text");
  bytes.pop_back();
  CHECK(error_of([&] { WireReader(bytes).text(); }) == Containing{"cut short"});
}

namespace {
struct WireRecord {
  std::uint16_t number = 0;
  std::string_view name{};
  std::vector<std::filesystem::path> paths{};

  static auto fields(auto& self) { return std::tie(self.number, self.name, self.paths); }
};
}  // namespace

TEST_CASE("a struct travels as its fields, without padding") {
  const std::string bytes = to_wire(WireRecord{7, "ab", {"/c", ""}});
  CHECK(bytes.size() == 2 + (8 + 2) + 8 + (8 + 2) + 8);
  const auto record = WireReader(bytes).get<WireRecord>();
  CHECK(record.number == 7);
  CHECK(record.name == "ab");
  CHECK(record.paths == std::vector<std::filesystem::path>{"/c", ""});
  CHECK(error_of([&] { WireReader(bytes.substr(0, bytes.size() - 1)).get<WireRecord>(); }) == Containing{"cut short"});
}

TEST_CASE("a child that gets SIGTERM from its parent right after the fork ends, though the parent catches it") {
  static_cast<void>(std::signal(SIGTERM, SIG_DFL));  // in place of doctest's handler
  const StopSignals::Catcher catcher;
  const std::vector<int> cores = allowed_cores();
  run_on_cores({cores.front()});  // so that the signal usually comes before the child has run at all
  for (int round = 0; round < 50; ++round) {
    const pid_t child = ::fork();
    REQUIRE(child >= 0);
    if (child == 0) {
      ::alarm(20);
      for (;;) ::pause();
    }
    ::kill(child, SIGTERM);
    int status = 0;
    ::waitpid(child, &status, 0);
    REQUIRE(WTERMSIG(status) == SIGTERM);
  }
  run_on_cores(cores);
}
