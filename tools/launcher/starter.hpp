// Starts ranks where there is neither srun nor an MPI. Each other host gets one call of blaunch or ssh, which runs this
// program there. Its standard input brings the orders, which hold the environment and so belong on no command line,
// then a byte for each signal. At the end of that input, the host's ranks are ended.
#pragma once

#include <ddpnode/detail/launch/prepare.hpp>
#include <list>

namespace ddpnode::detail {

struct HostOrders {
  std::int64_t first_rank = 0;
  std::int64_t ranks = 0;
  std::int64_t job_size = 0;
  Environment variables{};  ///< to add to the host's own
  Words command{};
};

/// One line of shell words, and a zero.
inline std::string encode_host_orders(const HostOrders& orders) {
  Words words{concat(orders.first_rank), concat(orders.ranks), concat(orders.job_size), shell_line(orders.command)};
  for (const auto& [name, value] : orders.variables) add_words(words, {name, value});
  return shell_line(words) + '\0';
}

inline HostOrders decode_host_orders(std::string_view line) {
  const Words words = parse_shell_line(line);
  if (words.size() < 4) fail("this subcommand is only for `ddpnode run` to start");
  const auto number = [&](std::size_t i) { return parse_number<std::int64_t>(words[i]).value_or(0); };
  HostOrders orders{number(0), number(1), number(2), {}, parse_shell_line(words[3])};
  for (std::size_t i = 4; i + 1 < words.size(); i += 2) orders.variables[words[i]] = words[i + 1];
  return orders;
}

/// Waits a moment for standard input. Returns what has come, or nothing at its end.
inline std::optional<std::string> read_some_input() {
  pollfd ready{STDIN_FILENO, POLLIN, 0};
  if (::poll(&ready, 1, 100) <= 0) return "";
  std::array<char, 4096> buffer{};
  const auto count = uninterrupted([&] { return ::read(STDIN_FILENO, buffer.data(), buffer.size()); });
  if (count <= 0) return std::nullopt;
  return std::string(buffer.data(), static_cast<std::size_t>(count));
}

/// This host's ranks, and the agents that reach other hosts.
class Starter {
 public:
  Starter() {
    static_cast<void>(std::signal(SIGPIPE, [](int) {}));  // SIG_IGN would be inherited
  }

  /// With `shares_input`, rank 0 gets our standard input.
  void start_here(const HostOrders& orders, bool shares_input) {
    Environment env = current_environment();
    for (const auto& [name, value] : orders.variables) env[name] = value;
    env["WORLD_SIZE"] = concat(orders.job_size);
    const File nothing("/dev/null", O_RDONLY);
    for (std::int64_t local = 0; local < orders.ranks; ++local) {
      env["RANK"] = concat(orders.first_rank + local);
      env["LOCAL_RANK"] = concat(local);
      const int input = shares_input && orders.first_rank + local == 0 ? -1 : nothing.descriptor();
      children_.emplace_back().process.emplace(orders.command, env, ChildOptions{.own_group = apart_, .input = input});
    }
  }

  void start_there(const std::string& agent, const std::string& host, const HostOrders& orders) {
    auto [input, pipe] = make_pipe();
    ::fcntl(pipe.descriptor(), F_SETFL, O_NONBLOCK);
    Child& child = children_.emplace_back();
    child.pipe = std::move(pipe);
    child.unsent = encode_host_orders(orders);
    child.process.emplace(
        Words{agent, host, shell_word(own_program()), "start-ranks"}, current_environment(),
        ChildOptions{
            .own_group = apart_, .ignores_sigusr2 = true, .if_orphaned = SIGTERM, .input = input.descriptor()});
  }

  /// Returns the first exit code that is not 0. `listen` sleeps for a moment, and returns the signals that are to be
  /// passed on, or nothing once whoever started us has gone.
  template <class Listen>
  int run(Listen listen) {
    while (tend_children()) {
      const std::optional<std::string> numbers = listen();
      for (const char number : numbers.value_or("")) pass_on(number);
      for (const int number : signals_.take()) {
        if (number == SIGUSR1 || number == SIGTERM) pass_on(number);  // all that a LaunchSupervisor sends
      }
      if (!next_force_ && (code_ != 0 || !numbers)) next_force_ = numbers ? Clock::now() + grace : Clock::now();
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
    File pipe;  ///< an agent's standard input
    std::string unsent;
  };

  /// Whether any is left.
  bool tend_children() {
    children_.remove_if([&](Child& child) {
      const auto sent =
          child.unsent.empty() ? 0 : ::write(child.pipe.descriptor(), child.unsent.data(), child.unsent.size());
      if (sent > 0) child.unsent.erase(0, static_cast<std::size_t>(sent));
      const std::optional<int> code = child.process->exit_code();
      if (code_ == 0) code_ = code.value_or(0);
      return code.has_value();
    });
    return !children_.empty();
  }

  void pass_on(int number) {
    for (Child& child : children_) {
      if (child.pipe) {
        child.unsent += static_cast<char>(number);
      } else {
        child.process->signal_group(number);
      }
    }
  }

  SignalInbox signals_;
  bool apart_ = ::isatty(STDIN_FILENO) == 0;  // a process that reads the terminal must stay in its foreground group
  std::list<Child> children_;
  std::optional<Clock::time_point> next_force_;
  int force_ = 0;
  int code_ = 0;
};

/// Runs `command` once for each rank, with RANK, LOCAL_RANK and WORLD_SIZE.
inline int start_ranks(const RankLayout& layout, const std::string& agent, const Words& command) {
  const pid_t parent = ::getppid();
  const Environment env = current_environment();
  HostOrders orders{.job_size = count_ranks(layout), .command = command};
  for (const std::string& name : forwarded_variables(env)) orders.variables[name] = env.at(name);
  Starter starter;
  for (const auto& [host, ranks] : layout) {
    orders.ranks = ranks;
    is_own_host(host) ? starter.start_here(orders, true) : starter.start_there(agent, host.name, orders);
    orders.first_rank += orders.ranks;
  }
  return starter.run([&]() -> std::optional<std::string> {
    ::poll(nullptr, 0, 50);
    return ::getppid() == parent ? std::optional<std::string>("") : std::nullopt;
  });
}

/// The other end of Starter::start_there().
inline int serve_host() {
  std::string text;
  while (text.find('\0') == std::string::npos) {
    const auto more = read_some_input();
    if (!more) fail("the orders for this host did not arrive: blaunch or ssh must pass its standard input on");
    text += *more;
  }
  Starter starter;
  starter.start_here(decode_host_orders(text.substr(0, text.find('\0'))), false);
  text.erase(0, text.find('\0') + 1);
  return starter.run([&]() -> std::optional<std::string> {
    if (!text.empty()) return std::exchange(text, "");
    auto numbers = read_some_input();
    if (!numbers) ::poll(nullptr, 0, 50);
    return numbers;
  });
}

}  // namespace ddpnode::detail
