// Where a process that hangs is in its own code.
#pragma once

#include <ddpnode/detail/report/keeper_pipe.hpp>

#include "blocked_call.hpp"
#include "process_tree.hpp"

namespace ddpnode::detail {

/// The keeper's end of keeper_pipe(). Not thread-safe.
class ProgramPipe {
 public:
  /// The value for keeper_pipe_variable.
  [[nodiscard]] std::string address() const {
    const fs::path path = concat("/proc/", ::getpid(), "/fd/", ends_.first.descriptor());
    std::error_code hidden;
    return concat(path, ' ', fs::read_symlink(path, hidden));
  }

  /// The number of the wait that the program is in, if it has told of one just now.
  std::optional<std::string> wait() {
    read(0);
    return since(told_) < Seconds(1.5) ? std::optional(wait_) : std::nullopt;
  }

  /// All other text, until there is a pause of that length.
  std::string read(int milliseconds) {
    std::string bytes;
    std::string text;
    while (bytes.size() < (1U << 20U) && read_available(ends_.first.descriptor(), milliseconds, bytes))
      milliseconds = std::min(milliseconds, 50);
    for (const std::string& line : split_words(bytes, "\n")) {
      if (line.starts_with(waiting_note)) {
        wait_ = line;
        told_ = Clock::now();
      } else {
        text += line + '\n';
      }
    }
    return text;
  }

 private:
  std::pair<File, File> ends_ = make_pipe();
  std::string wait_;
  Clock::time_point told_{};
};

/// Of what Python, py-spy or gdb has printed, each thread's heading and its innermost frames. All else is left out,
/// such as the command line, which may hold a password, and the threads of the Python package.
inline Words frames_in(const std::string& output) {
  constexpr std::size_t most_frames = 20;
  constexpr std::size_t most_lines = 200;
  std::vector<Words> threads;
  for (const std::string& line : split_words(output, "\n")) {
    const bool is_heading = matches_any(line.substr(0, line.find(' ')), "Thread Current");
    if (is_heading || (threads.empty() && line.starts_with('#'))) threads.emplace_back();
    const bool is_frame = line.starts_with('#') || (line.starts_with("  ") && !threads.empty());
    if ((is_heading || is_frame) && threads.back().size() <= most_frames)
      threads.back().emplace_back(cut_to(line, 500));
  }
  const auto is_users = [](const std::string& frame) {
    return frame.find("/threading.py") == std::string::npos && frame.find("/ddpnode/_") == std::string::npos;
  };
  Words lines;
  for (const Words& thread : threads) {
    if (lines.size() < most_lines && std::any_of(thread.begin() + 1, thread.end(), is_users)) add_words(lines, thread);
  }
  return lines;
}

/// Whether `number` is in a set of signals that /proc/PID/status shows.
inline bool has_signal(const std::string& status, std::string_view field, int number) {
  const std::string bits = status_field(status, field);
  return !bits.empty() && (std::stoull(bits, nullptr, 16) >> static_cast<unsigned>(number - 1) & 1U) != 0;
}

/// From a script that has imported ddpnode. A stopped process runs for the moment that this takes.
inline Words python_stack(pid_t process, bool is_in_file_call, ProgramPipe& pipe) {
  const std::string status = read_if_possible(concat("/proc/", process, "/status"));
  if (!has_signal(status, "SigCgt", stack_signal)) return {};
  pid_t writer = process;
  for (const ThreadId& id : is_in_file_call ? process_tree_threads() : std::vector<ThreadId>()) {
    const std::string other = read_if_possible(id.folder() / "status");  // one that hangs runs no handler
    if (id.process == process && status_field(other, "State").starts_with('S') &&
        !has_signal(other, "SigBlk", stack_signal) && !SleepingThread(id.folder(), false).file_wait())
      writer = id.thread;
  }
  const bool is_stopped = status_field(status, "State").starts_with('T');
  ::syscall(SYS_tgkill, process, writer, stack_signal);
  if (is_stopped) ::kill(process, SIGCONT);
  const std::string text = pipe.read(1000);
  if (is_stopped) ::kill(process, SIGSTOP);
  return frames_in(text);
}

/// It may take many seconds. Empty if there is no way to tell.
inline Words stack_of(pid_t process, bool is_in_file_call, ProgramPipe& pipe) {
  Environment env = current_environment();
  env.erase("DEBUGINFOD_URLS");  // gdb would download symbols
  const std::string id = concat(process);
  const auto ask = [&](const Words& command) { return frames_in(output_of(command, env, Seconds(60))); };
  Words lines = python_stack(process, is_in_file_call, pipe);
  if (lines.empty()) lines = ask({"py-spy", "dump", "--nonblocking", "--pid", id});
  // gdb cannot attach to a process that hangs in a file system, and may leave it stopped.
  if (lines.empty() && !is_in_file_call)
    lines = ask({"gdb", "-nx", "-batch", "-p", id, "-ex", "set print frame-arguments none", "-ex", "backtrace 20"});
  return lines;
}

}  // namespace ddpnode::detail
