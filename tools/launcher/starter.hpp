// Starts ranks where there is neither srun nor an MPI. Each other host gets one call of blaunch or ssh, which runs this
// program there. Its standard input brings these messages, and when that ends, so do the host's ranks:
//
//   start first ranks size command variable    the host's first rank, its number of ranks and the job's, and two lists:
//                                              the words to run, and NAME=VALUE, which belongs on no command line
//   signal number
#pragma once

#include <ddpnode/detail/launch/prepare.hpp>
#include <list>

#include "channel.hpp"

namespace ddpnode::detail {

/// This host's ranks, and the agents that reach other hosts.
class Starter {
 public:
  Starter() {
    static_cast<void>(std::signal(SIGPIPE, [](int) {}));  // SIG_IGN would be inherited
  }

  /// With `shares_input`, rank 0 gets our standard input.
  void start_here(const LaunchMessage& orders, bool shares_input) {
    Environment env = current_environment();
    for (const std::string& variable : orders.list("variable")) {
      env[variable.substr(0, variable.find('='))] = variable.substr(variable.find('=') + 1);
    }
    env["WORLD_SIZE"] = orders.text("size");
    const File nothing("/dev/null", O_RDONLY);
    for (std::int64_t local = 0; local < orders.number("ranks"); ++local) {
      env["RANK"] = concat(orders.number("first") + local);
      env["LOCAL_RANK"] = concat(local);
      const int input = shares_input && env["RANK"] == "0" ? -1 : nothing.descriptor();
      children_.emplace_back().process.emplace(orders.list("command"), env,
                                               ChildOptions{.own_group = apart_, .input = input});
    }
  }

  void start_there(const std::string& agent, const std::string& host, const LaunchMessage& orders) {
    auto [input, pipe] = make_pipe();
    ::fcntl(pipe.descriptor(), F_SETFL, O_NONBLOCK);
    Child& child = children_.emplace_back();
    child.input = Channel(std::move(pipe));
    child.input.send(orders);
    child.process.emplace(
        Words{agent, host, shell_word(own_program()), "start-ranks"}, current_environment(),
        ChildOptions{
            .own_group = apart_, .ignores_sigusr2 = true, .if_orphaned = SIGTERM, .input = input.descriptor()});
  }

  /// Returns the first exit code that is not 0. The ranks are ended when whoever started us has gone. That is the
  /// writer of `input`, if there is one, and else the parent process.
  int run(Channel input = {}) {
    const bool has_input = static_cast<bool>(input);
    while (tend_children()) {
      input.read(50);
      while (const auto message = input.next()) {
        if (message->kind == "signal") pass_on(message->number<int>("number"));
      }
      for (const int number : signals_.take()) {
        if (number == SIGUSR1 || number == SIGTERM) pass_on(number);  // all that a LaunchSupervisor sends
      }
      const bool is_orphaned = has_input ? !input : ::getppid() != parent_;
      if (!next_force_ && (code_ != 0 || is_orphaned)) next_force_ = is_orphaned ? Clock::now() : Clock::now() + grace;
      if (!next_force_ || Clock::now() < *next_force_) continue;
      next_force_ = Clock::now() + grace;
      if (++force_ > 2) return code_ != 0 ? code_ : 1;  // what is left is stuck in a file system
      pass_on(force_ == 1 ? SIGTERM : SIGKILL);
    }
    return code_;
  }

 private:
  /// After a failure, `ddpnode run` ends the other ranks sooner than this, if it reaches them.
  static constexpr std::chrono::seconds grace{3};

  struct Child {
    std::optional<ChildProcess> process;
    Channel input;  ///< an agent's
  };

  /// Whether any is left.
  bool tend_children() {
    children_.remove_if([&](Child& child) {
      child.input.flush();
      const std::optional<int> code = child.process->exit_code();
      if (code_ == 0) code_ = code.value_or(0);
      return code.has_value();
    });
    return !children_.empty();
  }

  void pass_on(int number) {
    for (Child& child : children_) {
      if (child.input) {
        child.input.send({"signal", {{"number", number}}});
      } else {
        child.process->signal_group(number);
      }
    }
  }

  pid_t parent_ = ::getppid();
  SignalInbox signals_;
  bool apart_ = ::isatty(STDIN_FILENO) == 0;  // a process that reads the terminal must stay in its foreground group
  std::list<Child> children_;
  std::optional<Clock::time_point> next_force_;
  int force_ = 0;
  int code_ = 0;
};

/// Runs `command` once for each rank, with RANK, LOCAL_RANK and WORLD_SIZE.
inline int start_ranks(const RankLayout& layout, const std::string& agent, const Words& command) {
  const Environment env = current_environment();
  LaunchMessage for_all{"start", {{"size", count_ranks(layout)}}};
  for (const std::string& word : command) for_all.fields.emplace_back("command", word);
  for (const std::string& name : forwarded_variables(env))
    for_all.fields.emplace_back("variable", name + '=' + env.at(name));
  Starter starter;
  std::int64_t first = 0;
  for (const auto& [host, ranks] : layout) {
    LaunchMessage orders = for_all;
    orders.fields.insert(orders.fields.begin(), {{"first", std::exchange(first, first + ranks)}, {"ranks", ranks}});
    is_own_host(host) ? starter.start_here(orders, true) : starter.start_there(agent, host.name, orders);
  }
  return starter.run();
}

/// The other end of Starter::start_there().
inline int serve_host() {
  Channel input(File(::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0), "standard input"));
  const auto orders = input.await(SIZE_MAX);
  if (!orders || orders->list("command").empty())
    fail("the orders for this host did not arrive: blaunch or ssh must pass its standard input on");
  Starter starter;
  starter.start_here(*orders, false);
  return starter.run(std::move(input));
}

}  // namespace ddpnode::detail
