// The process between the launcher and each rank's program under `ddpnode run`. It gives the program its folder, its
// arguments and torchrun's variables, passes signals in and reports a failure.
#pragma once

#include <ddpnode/base/thread.hpp>
#include <ddpnode/launch/rank_link.hpp>
#include <string>
#include <vector>

namespace ddpnode::detail {

struct KeeperOrders {
  std::vector<int> ranks_per_host{};
  std::string master_address{};
  std::string master_port{};
  std::string folder{};
  Words command{};
};

/// As NAME=VALUE words, none of which mpiexec takes for its own, and few enough for it.
inline Words encode_orders(const KeeperOrders& orders) {
  const auto quoted = [](const std::string& text) { return shell_word(text); };  // Open MPI strips a final "
  Words words{"ranks=" + compress_counts(orders.ranks_per_host), "master=" + quoted(orders.master_address),
              "port=" + orders.master_port, "folder=" + quoted(orders.folder)};
  for (const std::string& word : orders.command) {
    const bool fits = words.back().starts_with("command=") && words.back().size() + word.size() < 16'000;
    fits ? words.back() += ' ' + quoted(word) : words.emplace_back("command=" + quoted(word));
  }
  return words;
}

inline KeeperOrders decode_orders(const Words& words) {
  KeeperOrders orders;
  for (const std::string& word : words) {
    const std::string name = word.substr(0, word.find('='));
    const Words values = parse_shell_line(word.substr(std::min(word.size(), name.size() + 1)));
    if (name == "ranks") orders.ranks_per_host = expand_counts(values[0]);
    if (name == "master") orders.master_address = values[0];
    if (name == "port") orders.master_port = values[0];
    if (name == "folder") orders.folder = values[0];
    if (name == "command") add_words(orders.command, values);
  }
  if (orders.command.empty() || orders.ranks_per_host.empty())
    fail("this subcommand is only for `ddpnode run` to start");
  return orders;
}

/// Open MPI puts its own folders first in these, which would make `python` the system's. The user's values travel
/// under other names.
inline constexpr std::array<const char*, 2> search_variables{"PATH", "LD_LIBRARY_PATH"};
inline std::string saved_name(const char* variable) { return concat("DDPNODE_RUN_", variable); }

/// The program's environment, from the keeper's. Throws if the launcher did not place this rank as ordered.
inline Environment rank_environment(const KeeperOrders& orders, Environment env) {
  const LauncherFacts start = read_launcher(env);
  std::int64_t size = 0;
  std::int64_t local_rank = -1;
  std::size_t node = 0;
  for (std::size_t host = 0; host < orders.ranks_per_host.size(); size += orders.ranks_per_host[host++]) {
    if (size > start.index) continue;
    node = host;
    local_rank = start.index - size;
  }
  const char* observed = start.launcher == Launcher::open_mpi ? "OMPI_COMM_WORLD_LOCAL_RANK"
                         : start.launcher == Launcher::hydra  ? "MPI_LOCALRANKID"
                         : start.launcher == Launcher::srun   ? "SLURM_LOCALID"
                                                              : "";
  if (start.count != size || lookup_number(env, observed).value_or(local_rank) != local_rank) {
    fail(start.name, " did not place the ranks as asked (", compress_counts(orders.ranks_per_host),
         " per host): this is rank ", start.index, " of ", start.count, " with local rank ",
         lookup(env, observed).value_or("unknown"),
         ". Check that no host is listed under two names, and that DDPNODE_MPIEXEC is this MPI's");
  }
  env["RANK"] = concat(start.index);
  env["WORLD_SIZE"] = concat(size);
  env["LOCAL_RANK"] = concat(local_rank);
  env["LOCAL_WORLD_SIZE"] = concat(orders.ranks_per_host[node]);
  env["GROUP_RANK"] = concat(node);
  env["GROUP_WORLD_SIZE"] = concat(orders.ranks_per_host.size());
  env["MASTER_ADDR"] = orders.master_address;
  env["MASTER_PORT"] = orders.master_port;
  env["PYTHONUNBUFFERED"] = "1";
  env["PWD"] = orders.folder;
  env["DDPNODE_RUN"] = "1";
  env.erase(rank_link_variable);
  for (const char* name : search_variables) {
    if (const auto saved = lookup(env, saved_name(name))) env[name] = *saved;
    env.erase(saved_name(name));
  }
  return env;
}

/// The keeper's end of the link. It connects in the background, and the rank runs without it if it must.
class KeeperLink {
 public:
  KeeperLink(const Words& address, const std::string& rank) {
    if (address.size() != 3) return;
    connecting_ = run_detached([=] {
      File socket = connect_to(address[0], address[1]);
      if (socket) send_bytes(socket, concat(address[2], ' ', rank, ' ', host_name(), '\n'));
      return socket;
    });
  }

  /// Sleeps for a moment at most. Returns a byte for each signal that has come.
  std::string wait_for_signals() {
    finish_connecting(Seconds(0));
    pollfd ready{socket_.descriptor(), POLLIN, 0};
    if (::poll(&ready, 1, connecting_.valid() ? 20 : 250) <= 0) return "";
    const auto bytes = receive_bytes(socket_);
    if (!bytes) socket_ = File();
    return bytes.value_or("");
  }

  /// Says how the program has just ended. Also a rank with nothing to say must have been counted.
  void report(std::optional<int> exit_code) {
    const std::int64_t time = microseconds_since_epoch();
    finish_connecting(Seconds(2));
    if (socket_ && exit_code) send_bytes(socket_, concat(*exit_code, ' ', time, '\n'));
  }

 private:
  void finish_connecting(Seconds patience) {
    if (connecting_.valid() && is_ready(connecting_, patience)) socket_ = connecting_.get();
  }

  std::future<File> connecting_;
  File socket_;
};

/// Runs the program and returns its exit code. Launchers and schedulers signal the program as well as its keeper, so
/// the keeper only has to outlive their signals.
inline int keep_rank(const KeeperOrders& orders, const Environment& own) {
  const Environment env = rank_environment(orders, own);
  keep_records_whole(read_launcher(own));
  const SignalInbox signals;
  std::optional<ChildProcess> program;
  int refusal = 127;  // as a shell has it: 126 for a program that is there but cannot be run
  try {
    if (::chdir(orders.folder.c_str()) != 0) fail_errno("cannot enter the working directory ", orders.folder);
    if (const auto path = lookup(env, "PATH")) ::setenv("PATH", path->c_str(), 1);
    program.emplace(orders.command, env, ChildOptions{});
  } catch (const SystemError& error) {
    LogSink(parse_number<int>(env.at("RANK"))).write(LogLevel::error, error.what());
    if (error.code() == EACCES) refusal = 126;
  }

  KeeperLink link(split_words(lookup(own, rank_link_variable).value_or("")), env.at("RANK"));
  while (program && !program->exit_code()) {
    for (const char number : link.wait_for_signals()) program->signal(number);
  }
  const int code = program ? *program->exit_code() : refusal;
  // A program that the launcher killed, because another rank failed, is not the cause. Then the keeper is next.
  if (code == 128 + SIGKILL || code == 128 + SIGTERM) std::this_thread::sleep_for(Seconds(0.05));
  const std::vector<int> caught = signals.take();
  const bool put_down = code > 128 && std::ranges::find(caught, SIGTERM) != caught.end();
  link.report(put_down ? std::nullopt : std::optional(code));
  return code;
}

}  // namespace ddpnode::detail
