// The outbox of ddpnode.save, without Python. Part of tests/checkpoint/files.cpp, which the sanitizers run.
#pragma once

#include <ddpnode/detail/stage_out/outbox.hpp>

#include "support/helpers.hpp"

namespace outbox_cases {

using namespace ddpnode;
using namespace ddpnode::detail;
using test::error_of;

struct Sender {
  fs::path copy_of(const std::string& text) {
    fs::path local = scratch / concat(++sent) / "file";
    make_folders(local.parent_path());
    write_file(local, text);
    return local;
  }
  void send(const std::string& name, const std::string& text, bool is_save = false) {
    outbox->send(copy_of(text), shared / name, is_save);
  }
  void save(const std::string& name, const std::string& text) { outbox->save(copy_of(text), shared / name); }

  const test::TemporaryFolder folder;
  const fs::path scratch = folder.path() / "scratch";
  const fs::path shared = folder.path() / "shared";
  std::atomic<int> sent{0};
  std::shared_ptr<Outbox> outbox = SendQueue::open(std::make_shared<Outbox>(LogSink(), Seconds(60), Sweep::always));
};

TEST_CASE("of many saves from several threads, each path ends with its last, and scratch empty") {
  Sender sender;
  const auto save_often = [&](const std::string& name) {
    for (int version = 1; version <= 20; ++version) sender.send(name, concat(version));
  };
  std::jthread other(save_often, "a");
  save_often("b");
  other.join();
  sender.outbox->wait();
  CHECK(sender.outbox->report().empty());
  CHECK(read_file(sender.shared / "a") == "20");
  CHECK(read_file(sender.shared / "b") == "20");
  CHECK(fs::is_empty(sender.scratch));
}

TEST_CASE("a save returns when its file is there, and reading it back undoes nothing that the program does next") {
  Sender sender;
  for (int round = 0; round < 20; ++round) {
    const fs::path file = sender.shared / concat(round % 4);
    sender.save(file.filename(), concat("saved ", round));
    CHECK(read_file(file) == concat("saved ", round));
    round % 2 == 0 ? write_file(file, concat("other ", round)) : remove_file(file);
  }
  sender.outbox->wait();
  CHECK(list_folder(sender.shared) == std::vector<std::string>{"0", "2"});
  CHECK(read_file(sender.shared / "2") == "other 18");
  CHECK(fs::is_empty(sender.scratch));
}

TEST_CASE("a file that reads back differently is damaged, unless somebody has written it") {
  Sender sender;
  Activity activity;
  const fs::path local = sender.copy_of("right"), target = sender.shared / "file";
  const out::Settings settings{.is_save = true, .delivery = std::make_shared<out::Delivery>()};
  settings.delivery->is_urgent = true;
  out::publish(activity, LogSink(), local, target, settings);
  const auto read_back = [&](bool enough = false) {
    std::uint64_t done = 0;
    return out::read_back(activity, LogSink(), settings, local, target, settings.delivery->unchecked.value(), done,
                          [&] { return enough; });
  };
  CHECK(read_back() == out::ReadBack::over);
  CHECK(read_back(true) == out::ReadBack::interrupted);
  const auto time = fs::last_write_time(target);
  write_file(target, "wrong");
  CHECK(read_back() == out::ReadBack::over);
  fs::last_write_time(target, time);
  CHECK(read_back() == out::ReadBack::damaged);
}

TEST_CASE("a save that has failed gives way to whatever is written after it") {
  Sender sender;
  make_folders(sender.shared);
  write_file(sender.shared / "run7", "");  // so that nothing can be sent
  fs::create_symlink("run7", sender.shared / "latest");
  for (const char* name : {"run7/linked", "run7/plain", "run7/removed", "run7/alone"}) sender.send(name, "older", true);
  sender.outbox->wait();
  const fs::path alone = sender.shared / "latest/alone", removed = sender.shared / "run7/removed";
  CHECK(error_of([&] {
          sender.outbox->wait_for_path(alone, fs::weakly_canonical(sender.shared) / "run7/alone", false);
        }) == test::Containing{"run7/alone is only on scratch"});
  sender.outbox->wait_for_path(removed, removed, true);

  fs::remove(sender.shared / "run7");
  sender.save("latest/linked", "newer");
  write_file(sender.shared / "run7/plain", "newer");
  sender.outbox->wait();
  CHECK(sender.outbox->report().empty());
  CHECK(list_folder(sender.shared / "run7") == std::vector<std::string>{"alone", "linked", "plain"});
  for (const char* name : {"run7/linked", "run7/plain"}) CHECK(read_file(sender.shared / name) == "newer");
}

TEST_CASE("an older file is removed only once the newer one is safe") {
  Sender sender;
  sender.send("old", "1");
  sender.outbox->wait();
  make_folders(sender.shared / "new");  // so that it cannot be sent
  sender.send("new", "2");
  sender.outbox->remove(sender.shared / "old");
  sender.outbox->wait();
  CHECK(sender.outbox->report() == test::Containing{"new is only on scratch, as "});
  CHECK(sender.outbox->report().find((sender.shared / "new").native()) != std::string::npos);
  CHECK(fs::exists(sender.shared / "old"));

  fs::remove(sender.shared / "new");
  sender.outbox->wait();
  CHECK(read_file(sender.shared / "new") == "2");
  CHECK_FALSE(fs::exists(sender.shared / "old"));
}

TEST_CASE("a removal waits for no later file, unless that takes the place of an earlier one") {
  Sender sender;
  for (const char* name : {"first", "second"}) sender.send(name, "1");
  sender.outbox->wait();
  for (const char* name : {"third", "fourth"}) make_folders(sender.shared / name);  // so that they cannot be sent
  sender.outbox->remove(sender.shared / "first");
  sender.send("third", "3");
  sender.outbox->remove(sender.shared / "second");
  sender.outbox->wait();
  CHECK_FALSE(fs::exists(sender.shared / "first"));

  sender.send("fourth", "4");
  sender.outbox->remove(sender.shared / "third");
  sender.outbox->wait();
  CHECK(fs::exists(sender.shared / "second"));
}

}  // namespace outbox_cases
