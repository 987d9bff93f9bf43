// Whether what this process writes to stderr ends on a terminal.
#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <ddpnode/detail/base/file.hpp>
#include <ddpnode/detail/base/variables.hpp>
#include <ddpnode/detail/base/words.hpp>

namespace ddpnode::detail {

/// `relayed`: through a launcher, which passes on whole lines only.
enum class Terminal : std::uint8_t { none, direct, relayed };

/// "bar" or "log". `ddpnode run` sets it for its ranks, whose stderr is a pipe.
inline constexpr const char* progress_variable = "DDPNODE_PROGRESS";

/// Whether an mpiexec on this host started this process, and has a terminal as its own stderr.
inline bool mpiexec_is_at_terminal() {
  for (std::string pid = concat(::getppid()); pid != "0";) {
    const std::string status = read_if_possible(concat("/proc/", pid, "/stat"));  // PID (NAME) STATE PARENT ...
    const std::size_t name = status.find('(') + 1;
    const std::size_t name_end = status.rfind(')');
    const Words rest = name_end == std::string::npos ? Words() : split_words(status.substr(name_end + 1));
    if (rest.size() < 2) return false;
    if (matches_any(status.substr(name, name_end - name), "mpiexec* mpirun* prterun orterun")) {
      std::error_code unknown;
      return matches_any(fs::read_symlink(concat("/proc/", pid, "/fd/2"), unknown).native(), "/dev/pts/* /dev/tty*");
    }
    pid = rest[1];
  }
  return false;
}

/// Whether the variable asks for a bar, if it is set.
inline std::optional<bool> progress_setting() {
  return lookup_parsed(current_environment(), progress_variable, [](const std::string& value) {
    if (!matches_any(lower_case(value), "bar log")) fail("use bar or log");
    return lower_case(value) == "bar";
  });
}

inline Terminal terminal_of_stderr() {
  const std::optional<bool> wants_bar = progress_setting();
  if (!wants_bar.value_or(true)) return Terminal::none;
  if (::isatty(STDERR_FILENO) != 0) return Terminal::direct;
  struct stat status{};
  if (::fstat(STDERR_FILENO, &status) != 0 || S_ISREG(status.st_mode)) return Terminal::none;
  return wants_bar || mpiexec_is_at_terminal() ? Terminal::relayed : Terminal::none;
}

}  // namespace ddpnode::detail
