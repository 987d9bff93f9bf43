// A timed write, fsync, rename and read-back. It runs in a process of its own: one that is stuck in a file system
// may be unable to exit, and would keep the launcher waiting.
#pragma once

#include <ddpnode/detail/launch/hand_over.hpp>

#include "../launcher/message.hpp"
#include "../print.hpp"

namespace ddpnode::command {

inline constexpr std::size_t disk_test_blocks = 16;
inline constexpr std::size_t disk_test_block_bytes = 1 << 20;

struct DiskTest {
  std::map<std::string, double> seconds;  ///< by call
  std::string problem;

  [[nodiscard]] std::string speed(std::initializer_list<const char*> calls) const {
    double total = 1e-6;
    for (const char* call : calls) total += seconds.at(call);
    return human_bytes(static_cast<std::uint64_t>(disk_test_blocks * disk_test_block_bytes / total)) + "/s";
  }
};

/// Gives up once a single call has taken `timeout`.
inline DiskTest test_disk(const std::filesystem::path& folder, Seconds timeout) {
  const std::string path = fs::absolute(folder) / concat(".ddpnode-doctor-", host_name(), '-', random_token());
  ChildProcess tester({own_program(), "test-disk", path}, current_environment(), {.capture = true});
  DiskTest test;
  std::string call = "start";
  double began = 0;
  for (std::string unread; call != "done" && test.problem.empty();) {
    const auto message = take_message(unread);
    if (!message) {
      const auto piece = tester.read_output(call == "start" ? std::max(timeout, Seconds(60)) : timeout);
      if (!piece) test.problem = concat(call, " hangs: no answer for ", human_seconds(timeout.count()), " at ", path);
      if (piece && piece->empty()) test.problem = concat("the test process died in ", call);
      unread += piece.value_or("");
    } else if (message->kind == "failed") {
      test.problem = message->text("text");
    } else if (message->kind == "call") {
      const auto now = message->number<double>("seconds");
      test.seconds[std::exchange(call, message->text("name"))] += now - std::exchange(began, now);
    }
  }
  return test;
}

}  // namespace ddpnode::command
