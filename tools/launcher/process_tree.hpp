// The processes below this one.
#pragma once

#include <sys/prctl.h>

#include <ddpnode/detail/base/folder.hpp>
#include <ddpnode/detail/base/process.hpp>
#include <set>

namespace ddpnode::detail {

struct ThreadId {
  pid_t process;
  pid_t thread;

  [[nodiscard]] fs::path folder() const { return concat("/proc/", process, "/task/", thread); }
};

/// From now on, a process below this one whose parent ends becomes its child, and so stays below it.
inline void adopt_orphans() { ::prctl(PR_SET_CHILD_SUBREAPER, 1); }

/// Clears away the children that have ended. The end of `kept` is for its ChildProcess to see.
inline void reap_children_but(pid_t kept) {
  for (;;) {
    siginfo_t ended{};
    if (::waitid(P_ALL, 0, &ended, WEXITED | WNOHANG | WNOWAIT) != 0 || ended.si_pid == 0 || ended.si_pid == kept)
      return;
    ::waitpid(ended.si_pid, nullptr, 0);
  }
}

inline std::vector<pid_t> children_of(const ThreadId& id) {
  std::vector<pid_t> children;
  for (const std::string& child : split_words(read_if_possible(id.folder() / "children"))) {
    children.push_back(std::stoi(child));
  }
  return children;
}

/// Those of this process, of its children, of theirs and so on.
inline std::vector<ThreadId> process_tree_threads() {
  std::vector<ThreadId> threads;
  std::vector<pid_t> processes{::getpid()};
  for (std::size_t i = 0; i < processes.size(); ++i) {
    for (const std::string& name : list_if_possible(concat("/proc/", processes[i], "/task"))) {
      threads.push_back({processes[i], std::stoi(name)});
      for (const pid_t child : children_of(threads.back())) processes.push_back(child);
    }
  }
  return threads;
}

/// To each process below this one, once. Returns whether there is any. Signal 0 only asks.
inline bool signal_descendants(int number) {
  std::set<pid_t> seen{::getpid()};
  for (const ThreadId& id : process_tree_threads()) {
    if (seen.insert(id.process).second) ::kill(id.process, number);
  }
  return seen.size() > 1;
}

/// SIGTERM, and a second later SIGKILL. It does not wait for that: they may be stuck in a file system.
inline void end_descendants() {
  const auto start = Clock::now();
  for (bool any = signal_descendants(SIGTERM); any && since(start) < Seconds(1); any = signal_descendants(0)) {
    std::this_thread::sleep_for(Seconds(0.02));
    reap_children_but(0);
  }
  signal_descendants(SIGKILL);
}

}  // namespace ddpnode::detail
