// A timed write, fsync, rename and read-back. It runs in a process of its own: one that is stuck in a file system
// may be unable to exit, and would keep the launcher waiting.
#pragma once

#include <ddpnode/launch/hand_over.hpp>
#include <random>
#include <string>

#include "command.hpp"

namespace ddpnode::command {

inline constexpr std::size_t disk_test_blocks = 16;
inline constexpr std::size_t disk_test_block_bytes = 1 << 20;

/// The other process. Before each call it prints the call's name and the seconds so far.
inline void test_disk_here(const std::string& path) {
  using namespace detail;
  std::string block(disk_test_block_bytes, '\0');
  std::minstd_rand bytes(std::random_device{}());
  for (char& byte : block) byte = static_cast<char>(bytes() >> 8U);
  const auto start = Clock::now();
  const auto announce = [&](const char* call) { print(concat(call, ' ', since(start).count())); };
  const std::string part = path + ".part";
  try {
    announce("open");
    File file(part, O_WRONLY | O_CREAT | O_EXCL, 0600);
    for (std::size_t i = 0; i < disk_test_blocks; ++i) {
      announce("write");
      block[0] = static_cast<char>(i);
      file.write(block);
    }
    announce("fsync");
    file.sync();
    file.close();
    announce("rename");
    rename_path(part, path);
    announce("read");
    file = File(path, O_RDONLY);
    ::posix_fadvise(file.descriptor(), 0, 0, POSIX_FADV_DONTNEED);
    std::string back(block.size(), '\0');
    for (std::size_t i = 0; i < disk_test_blocks; ++i) {
      announce("read");
      block[0] = static_cast<char>(i);
      if (file.read_at(back, i * block.size()) != block.size() || back != block) fail(path, " reads back wrong");
    }
    announce("unlink");
    file.close();
    remove_file(path);
    announce("done");
  } catch (const Error& error) {
    announce("unlink");
    ::unlink(part.c_str());
    ::unlink(path.c_str());
    print("failed " + printable(error.what()));
  }
}

struct DiskTest {
  std::map<std::string, double> seconds;  ///< by call
  std::string problem;

  [[nodiscard]] std::string speed(std::initializer_list<const char*> calls) const {
    double total = 1e-6;
    for (const char* call : calls) total += seconds.at(call);
    return detail::human_bytes(static_cast<std::uint64_t>(disk_test_blocks * disk_test_block_bytes / total)) + "/s";
  }
};

/// Gives up once a single call has taken `patience`.
inline DiskTest test_disk(const std::filesystem::path& folder, Seconds patience) {
  using namespace detail;
  const std::string path = fs::absolute(folder) / concat(".ddpnode-doctor-", host_name(), '-', random_token());
  ChildProcess tester({own_program(), "test-disk", path}, current_environment(), {.capture = true});
  DiskTest test;
  std::string call = "start";
  double began = 0;
  for (std::string unread; call != "done" && test.problem.empty();) {
    const auto end = unread.find('\n');
    if (end == std::string::npos) {
      const auto piece = tester.read_output(call == "start" ? std::max(patience, Seconds(60)) : patience);
      if (!piece) test.problem = concat(call, " hangs: no answer for ", human_seconds(patience.count()), " at ", path);
      if (piece && piece->empty()) test.problem = concat("the test process died in ", call);
      unread += piece.value_or("");
      continue;
    }
    const std::string line = unread.substr(0, end);
    unread.erase(0, end + 1);
    const std::string rest = line.substr(line.find(' ') + 1);
    if (line.starts_with("failed ")) test.problem = rest;
    if (const auto now = parse_number<double>(rest)) {
      test.seconds[call] += *now - std::exchange(began, *now);
      call = line.substr(0, line.find(' '));
    }
  }
  return test;
}

inline void add_disk_test(Program& program) {
  const auto path = std::make_shared<std::string>();
  CLI::App& command =
      program.add("test-disk", "Tests one folder for `ddpnode doctor`", "ddpnode doctor /lustre/me", [path] {
        test_disk_here(*path);
        return 0;
      });
  command.group("")->add_option("FILE", *path)->required();
}

}  // namespace ddpnode::command
