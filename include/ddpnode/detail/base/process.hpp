// Child processes and signals.
#pragma once

#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <ddpnode/detail/base/file.hpp>
#include <ddpnode/detail/base/linux.hpp>
#include <ddpnode/detail/base/system.hpp>
#include <ddpnode/detail/base/words.hpp>
#include <functional>
#include <optional>
#include <string>
#include <thread>
#include <vector>

namespace ddpnode::detail {

/// The end to read, and the end to write.
inline std::pair<File, File> make_pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail_errno("cannot make a pipe");
  return {File(ends[0], "a pipe"), File(ends[1], "a pipe")};
}

/// Appends what has arrived on a pipe or a socket to `bytes`, and returns its size, which is 0 at the end. Nothing if
/// a signal comes first, or the time passes.
inline std::optional<std::size_t> read_available(int descriptor, int milliseconds, std::string& bytes) {
  pollfd ready{descriptor, POLLIN, 0};
  if (::poll(&ready, 1, milliseconds) <= 0) return std::nullopt;
  std::array<char, 1U << 16U> buffer;
  const auto count = ::read(descriptor, buffer.data(), buffer.size());
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return std::nullopt;
  const std::size_t size = count > 0 ? static_cast<std::size_t>(count) : 0;
  bytes.append(buffer.data(), size);
  return size;
}

struct ChildOptions {
  bool capture = false;          ///< stdout and stderr go to read_output(), and it inherits no other file
  bool own_group = false;        ///< signals to our process group miss it
  bool ignores_sigusr2 = false;  ///< MPICH's mpiexec would die of it
  bool traceable = false;        ///< our other children may attach to it, as gdb does
  int if_orphaned = SIGKILL;     ///< what it gets if we die
  int output = -1;               ///< its stdout, if that is not ours
  int error = -1;                ///< its stderr, if that is not ours
  int input = -1;                ///< a descriptor to be its stdin
};

/// A running program. It gets ChildOptions::if_orphaned when this is destroyed, and is not waited for: it may be
/// stuck in a file system.
class ChildProcess : NonCopyable {
 public:
  /// Looks for the program on this process's PATH. Throws SystemError if it cannot start.
  ChildProcess(Words command, const Environment& env, const ChildOptions& options) : if_orphaned_(options.if_orphaned) {
    Words variables;
    for (const auto& [name, value] : env) variables.push_back(concat(name, '=', value));
    const std::vector<char*> argv = pointers(command);
    const std::vector<char*> envp = pointers(variables);
    auto [failure, failure_end] = make_pipe();
    auto [output, output_end] = options.capture ? make_pipe() : std::pair<File, File>();
    auto [input, input_end] = options.capture ? make_pipe() : std::pair<File, File>();
    const pid_t parent = ::getpid();
    pid_ = ::fork();
    if (pid_ < 0) fail_errno("cannot start ", command[0]);
    if (pid_ == 0) {
      prepare(options, input.descriptor(), output_end.descriptor());
      if (::getppid() == parent) ::execvpe(argv[0], argv.data(), envp.data());
      const int code = errno;
      ::_exit(::write(failure_end.descriptor(), &code, sizeof code) < 0 ? 126 : 127);
    }
    failure_end.close();
    output_ = std::move(output);
    input_ = std::move(input_end);
    int code = 0;
    if (uninterrupted([&, from = failure.descriptor()] { return ::read(from, &code, sizeof code); }) > 0) {
      uninterrupted([&] { return ::waitpid(pid_, nullptr, 0); });
      throw SystemError("cannot start " + command[0], code);
    }
  }
  ~ChildProcess() { signal(if_orphaned_); }

  [[nodiscard]] pid_t id() const { return pid_; }

  void signal(int number) const {
    if (!exit_code_) ::kill(pid_, number);
  }

  /// Also to the processes that it has started, if it has ChildOptions::own_group.
  void signal_group(int number) const {
    if (!exit_code_ && ::kill(-pid_, number) != 0) signal(number);
  }

  /// Once it has ended: as a shell reports it, so 128 + n after signal n.
  std::optional<int> exit_code() { return collect(WNOHANG); }

  /// Blocks until it has ended, and returns exit_code().
  int wait() {
    while (true) {
      if (const auto code = collect(0)) return *code;
    }
  }

  /// What it has written next, "" at the end, or nothing if it stays silent for `timeout`.
  [[nodiscard]] std::optional<std::string> read_output(Seconds timeout) const {
    std::string piece;
    for (const auto start = Clock::now(); !read_available(output_.descriptor(), 50, piece);) {
      if (since(start) > timeout) return std::nullopt;
    }
    return piece;
  }

 private:
  std::optional<int> collect(int flags) {
    int status = 0;
    const pid_t ended = exit_code_ ? 0 : ::waitpid(pid_, &status, flags);
    if (ended > 0) exit_code_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    if (ended < 0 && errno == ECHILD) exit_code_ = 1;
    return exit_code_;
  }

  static std::vector<char*> pointers(Words& words) {
    std::vector<char*> result;
    for (std::string& word : words) result.push_back(word.data());
    result.push_back(nullptr);
    return result;
  }

  /// Runs between fork and exec, so it must not allocate.
  static void prepare(const ChildOptions& options, int input, int output) {
    sys::prctl(sys::pr_set_pdeathsig, options.if_orphaned);
    if (options.traceable) sys::prctl(sys::pr_set_ptracer, ::getppid());
    if (options.own_group) ::setpgid(0, 0);
    if (options.own_group) static_cast<void>(std::signal(SIGTTOU, SIG_IGN));  // it may still write to the terminal
    if (options.ignores_sigusr2) static_cast<void>(std::signal(SIGUSR2, SIG_IGN));
    sigset_t none;
    ::sigemptyset(&none);
    ::sigprocmask(SIG_SETMASK, &none, nullptr);
    if (options.output >= 0) ::dup2(options.output, STDOUT_FILENO);
    if (options.error >= 0) ::dup2(options.error, STDERR_FILENO);
    if (options.input >= 0) ::dup2(options.input, STDIN_FILENO);
    if (!options.capture) return;
    ::dup2(output, STDOUT_FILENO);
    ::dup2(output, STDERR_FILENO);
    ::dup2(input, STDIN_FILENO);
    for (int descriptor = 3; descriptor < 1024; ++descriptor) ::fcntl(descriptor, F_SETFD, FD_CLOEXEC);
  }

  pid_t pid_ = -1;
  int if_orphaned_;
  // Silent, and never at its end: MPICH's mpiexec passes an end on to rank 0, and if that has finished, dies of
  // SIGPIPE.
  File input_;
  File output_;
  std::optional<int> exit_code_;
};

/// What a program writes to stdout and stderr until it ends or stays silent for `timeout`. If it cannot start, why.
/// Once `is_enough(output)`, it has a moment only to end.
inline std::string output_of(const Words& command, const Environment& env, Seconds timeout,
                             const std::function<bool(const std::string&)>& is_enough = {}) {
  std::string output;
  try {
    ChildProcess child(command, env, {.capture = true, .if_orphaned = SIGTERM});
    for (auto piece = child.read_output(timeout); piece && !piece->empty(); piece = child.read_output(timeout)) {
      output += *piece;
      if (is_enough && is_enough(output)) timeout = std::min(timeout, Seconds(3));
    }
    for (int tries = 0; tries < 200 && !child.exit_code(); ++tries) std::this_thread::sleep_for(Seconds(0.005));
  } catch (const SystemError& error) {
    output += error.what();
  }
  return output;
}

/// From now on, the signals that warn or end a job only interrupt waits and are noted, as is a child's end.
class SignalInbox {
 public:
  SignalInbox() {
    for (const int number : {SIGUSR1, SIGUSR2, SIGURG, SIGTERM, SIGINT, SIGQUIT, SIGHUP, SIGCHLD}) {
      struct sigaction action{};
      ::sigaction(number, nullptr, &action);
      if (number == SIGHUP && action.sa_handler == SIG_IGN) continue;  // nohup
      action = {};
      action.sa_handler = [](int caught) { arrived_.fetch_or(std::uint64_t{1} << static_cast<unsigned>(caught)); };
      ::sigaction(number, &action, nullptr);
    }
  }

  /// Those that came since the last call.
  [[nodiscard]] std::vector<int> take() const {
    const std::uint64_t bits = arrived_.exchange(0);
    std::vector<int> numbers;
    for (int number = 1; number < 64; ++number) {
      if (number != SIGCHLD && (bits >> static_cast<unsigned>(number) & 1U) != 0) numbers.push_back(number);
    }
    return numbers;
  }

 private:
  static inline std::atomic<std::uint64_t> arrived_{0};  // a bit for each signal
};

}  // namespace ddpnode::detail
