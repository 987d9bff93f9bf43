// A keeper is the process between the launcher and one rank's program under `ddpnode run`. It gives the program its
// folder, its arguments and torchrun's variables, passes signals in and output out, and reports a stall or a failure.
#pragma once

#include <ddpnode/detail/base/url.hpp>
#include <ddpnode/detail/cluster/gpus.hpp>
#include <ddpnode/detail/launch/receipts.hpp>

#include "keeper_link.hpp"
#include "layout.hpp"
#include "process_tree.hpp"
#include "rank_output.hpp"
#include "stall_watch.hpp"

namespace ddpnode::detail {

struct KeeperOrders {
  std::vector<int> ranks_per_host{};
  std::string master_address{};
  std::string master_port{};
  std::string folder{};
  Words command{};
  std::string token{};  ///< tells this launch from others
  std::string run_id{};
  std::string role{};
  OutputOptions output{};
  std::optional<Seconds> stall_timeout{};  ///< after which a stalled call ends the job
  bool fills_in_local_rank = false;        ///< for ${local_rank} in the arguments
  bool hides_gpus = false;                 ///< any that a rank could see are another job's
};

/// The orders that are one text each, by name.
template <class Orders>
auto text_orders(Orders& orders) {
  using Order = std::pair<std::string_view, decltype(&orders.folder)>;
  return std::vector<Order>{{"master", &orders.master_address},
                            {"port", &orders.master_port},
                            {"folder", &orders.folder},
                            {"token", &orders.token},
                            {"id", &orders.run_id},
                            {"role", &orders.role},
                            {"logs", &orders.output.log_folder},
                            {"redirects", &orders.output.redirects},
                            {"tee", &orders.output.tee},
                            {"shown", &orders.output.shown_ranks},
                            {"prefix", &orders.output.prefix_template}};
}

/// As NAME=VALUE words, none of which mpiexec takes for its own, and few enough for it.
inline Words encode_orders(const KeeperOrders& orders) {
  const auto quoted = [](const std::string& text) { return shell_word(text); };  // Open MPI strips a final "
  Words words{"ranks=" + compress_counts(orders.ranks_per_host)};
  for (const auto& [name, text] : text_orders(orders)) {
    if (!text->empty()) words.push_back(concat(name, '=', quoted(*text)));
  }
  if (orders.output.label) words.emplace_back("label=1");
  if (orders.fills_in_local_rank) words.emplace_back("fill=1");
  if (orders.hides_gpus) words.emplace_back("gpus=0");
  if (orders.stall_timeout) words.push_back(concat("stall=", orders.stall_timeout->count()));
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
    for (const auto& [known, text] : text_orders(orders)) {
      if (name == known) *text = values[0];
    }
    if (name == "label") orders.output.label = true;
    if (name == "fill") orders.fills_in_local_rank = true;
    if (name == "gpus") orders.hides_gpus = true;
    if (name == "stall") orders.stall_timeout = parse_duration(values[0]);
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
  const char* observed = local_rank_variable(start.launcher);
  if ((start.count != size && (start.gives_count || start.launcher != Launcher::pals)) ||
      lookup_number(env, observed).value_or(local_rank) != local_rank) {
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
  env["ROLE_NAME"] = orders.role.empty() ? "default" : orders.role;
  env["ROLE_RANK"] = env["RANK"];
  env["ROLE_WORLD_SIZE"] = env["WORLD_SIZE"];
  env["TORCHELASTIC_RUN_ID"] = env["DDPNODE_RUN_ID"] = orders.run_id;
  env["TORCHELASTIC_RESTART_COUNT"] = env["TORCHELASTIC_MAX_RESTARTS"] = "0";
  env["TORCHELASTIC_USE_AGENT_STORE"] = "False";
  env.try_emplace("TORCHELASTIC_SIGNALS_TO_HANDLE", "SIGTERM,SIGINT,SIGHUP,SIGQUIT");
  env.try_emplace("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1");
  env["PYTHONUNBUFFERED"] = "1";
  env["PWD"] = orders.folder;
  if (orders.hides_gpus && !own_gpus(env, Scheduler::pbs).empty()) env["CUDA_VISIBLE_DEVICES"] = "";
  env["DDPNODE_RUN"] = rank_stamp(env);
  env.erase("LSF_PM_TASKID");  // that of the launcher's daemon, which a job submitted from here would take for its own
  env.erase(rank_link_variable);
  env.erase(output_hub_variable);
  for (const char* name : search_variables) {
    if (const auto saved = lookup(env, saved_name(name))) env[name] = *saved;
    env.erase(saved_name(name));
  }
  return env;
}

inline bool names_local_rank(const std::string& word) {
  return word.find("${local_rank}") != std::string::npos || word.find("$local_rank") != std::string::npos;
}

inline Words rank_command(const KeeperOrders& orders, const Environment& env) {
  Words command = orders.command;
  for (std::string& word : command) {
    if (!orders.fills_in_local_rank || !names_local_rank(word)) continue;
    word = fill_template(word, {{"local_rank", env.at("LOCAL_RANK")}});
  }
  return command;
}

/// For a script that starts workers of its own, as with mp.spawn: all ranks' workers then want one port.
inline std::string spawn_advice(const KeeperOrders& orders, const Environment& env) {
  return concat("a port was in use. If the script starts its own workers, as mp.spawn does, then each of this host's ",
                env.at("LOCAL_WORLD_SIZE"), " ranks has started them all. Start it once per host: `ddpnode run ",
                "--nproc-per-node 1 -- ", shown_line(orders.command), '`',
                orders.ranks_per_host.size() > 1 ? ". If the script knows of one host only, add --nnodes 1" : "");
}

/// Launchers and schedulers signal the program as well as its keeper, so the keeper only has to outlive their signals.
class Keeper {
 public:
  Keeper(KeeperOrders orders, const Environment& own)
      : orders_(std::move(orders)),
        env_(rank_environment(orders_, own)),
        hub_address_(split_words(lookup(own, output_hub_variable).value_or(""))),
        link_(split_words(lookup(own, rank_link_variable).value_or("")), env_.at("RANK")),
        watch_(stall_timeout_or_default(orders_.stall_timeout), orders_.stall_timeout.has_value(),
               [this](const std::string& stall, bool expired) { report_stall(stall, expired); }) {}

  /// Runs the program and returns its exit code.
  int run() {
    adopt_orphans();
    const int refusal = start_program();
    const int code = refusal != 0 ? refusal : wait_for_program();
    if (code != 0) {
      report_failure(code);
      while (program_ && !program_->exit_code()) listen();
      end_leftovers();
    }
    output_.reset();
    code == 0 ? report_success() : await_release();
    return code;
  }

 private:
  /// 0, or the exit code for a program that cannot start.
  int start_program() {
    int refusal = 127;  // as a shell has it: 126 for a program that is there but cannot be run
    try {
      if (::chdir(orders_.folder.c_str()) != 0) fail_errno("cannot enter the working directory ", orders_.folder);
      if (const auto failure = failure_of([&] { open_output(); })) {
        link_.say(LogLevel::error, *failure);
        return 1;
      }
      program_.emplace(rank_command(orders_, env_), env_, output_->child_options());
      output_->start();
      return 0;
    } catch (const SystemError& error) {
      link_.say(LogLevel::error, without_secrets(error.what()));
      if (error.code() == EACCES) refusal = 126;
    }
    return refusal;
  }

  void open_output() {
    const OutputPlan plan = plan_output(orders_.output, orders_.token, host_name(), env_);
    if (!plan.folder.empty()) env_["TORCHELASTIC_ERROR_FILE"] = plan.folder / "error.json";
    if (!plan.temporary_root.empty() && env_.at("LOCAL_RANK") == "0") {
      link_.say(LogLevel::info, concat("without --log-dir, this host's logs are in ", plan.folder.parent_path()));
    }
    output_.emplace(
        plan, hub_address_,
        RankOutput::Observers{[this](std::string_view text) { look_for_busy_port(text); },
                              [this](const std::string& problem) { link_.say(LogLevel::warning, problem); }});
  }

  int wait_for_program() {
    while (!program_->exit_code()) {
      if (is_being_killed(program_->id())) return killed_code;
      for (const char number : listen()) {
        // A terminal has sent it to the program too, and a second interrupt would cut its handler short.
        const bool from_terminal = (number == SIGINT || number == SIGQUIT) && received().erase(number) > 0;
        if (!from_terminal) program_->signal(number);
      }
      reap_children_but(program_->id());
      // The launcher has died and left its ranks, as Open MPI 4's does on a second SIGTERM.
      if (::getppid() != launcher_) end_descendants();
    }
    return *program_->exit_code();
  }

  /// Sleeps for a moment at most. Returns a byte for each signal that `ddpnode run` has sent.
  std::string listen() {
    std::string numbers = link_.wait_for_signals();
    is_out_of_time_ = is_out_of_time_ || numbers.find(SIGKILL) != std::string::npos;
    return numbers;
  }

  /// What a failed program has left running would keep its GPUs. It may also be the real rank, behind a shell that
  /// SIGTERM has ended, so it gets the grace time. Each process gets SIGTERM only when its parent has gone, since a
  /// rank cannot save once its DataLoader's workers are dead.
  void end_leftovers() {
    std::set<pid_t> asked;
    const auto start = Clock::now();
    for (reap_children_but(0); signal_descendants(0) && !is_out_of_time_; reap_children_but(0)) {
      if (!link_.is_held() && since(start) > usual_grace) break;
      if (::getppid() != launcher_) return end_descendants();
      for (const pid_t child : children_of({::getpid(), ::getpid()})) {
        if (asked.insert(child).second) ::kill(child, SIGTERM);
      }
      listen();
    }
    signal_descendants(SIGKILL);
  }

  /// Where the link does not confirm it, the report takes the launcher's way.
  void report_success() {
    link_.report(0);
    while (link_.is_held() && !link_.is_heard()) listen();
    if (link_.is_expected() && !link_.is_heard())
      write_all(STDERR_FILENO, concat(receipt_start, env_.at("RANK"), '\n'));
  }

  /// This keeper's exit makes the launcher kill the other ranks, which may still be saving.
  void await_release() {
    link_.report_end();
    while (link_.is_held() && ::getppid() == launcher_) link_.wait_for_signals();
  }

  /// A program that the launcher ended, because another rank failed, is not the cause. Then the keeper gets the same
  /// signal, a moment earlier or later.
  void report_failure(int code) {
    const std::int64_t time = microseconds_since_epoch();
    if (code == killed_code) link_.report_possible_kill(time);
    if (code == killed_code || code == 128 + SIGTERM) std::this_thread::sleep_for(Seconds(0.25));
    if (code > 128 && code != killed_code && is_dismissed()) return link_.report_dismissal();
    link_.report(code, time);
  }

  /// The signals that the keeper itself has got.
  std::set<int>& received() {
    for (const int number : signals_.take()) received_.insert(number);
    return received_;
  }

  bool is_dismissed() { return received().contains(SIGTERM); }

  void look_for_busy_port(std::string_view text) {
    if (has_advised_ || (text.find("EADDRINUSE") == text.npos && text.find("ddress already in use") == text.npos))
      return;
    has_advised_ = true;
    if (env_.at("LOCAL_WORLD_SIZE") != "1") link_.advise(spawn_advice(orders_, env_));
  }

  /// The keeper itself may be what hangs, in the working directory or a log file, so the end needs no other thread.
  void report_stall(const std::string& stall, bool expired) {
    if (!expired) return link_.say(LogLevel::warning, stall + "; still waiting");
    link_.say(LogLevel::error, stall + ". Ending the job, as --stall-timeout asks");
    link_.report(1);
    signal_descendants(SIGKILL);
    await_release();
    exit_at_once(1);
  }

  pid_t launcher_ = ::getppid();
  KeeperOrders orders_;
  Environment env_;
  Words hub_address_;
  SignalInbox signals_;
  std::set<int> received_;
  bool has_advised_ = false;
  bool is_out_of_time_ = false;
  KeeperLink link_;
  StallWatch watch_;
  std::optional<RankOutput> output_;
  std::optional<ChildProcess> program_;
};

inline int keep_rank(const KeeperOrders& orders, const Environment& own) {
  keep_records_whole(read_launcher(own));
  // The program is looked for on this process's PATH, which is safe to change only while there is one thread.
  if (const auto path = lookup(rank_environment(orders, own), "PATH")) ::setenv("PATH", path->c_str(), 1);
  return Keeper(orders, own).run();
}

}  // namespace ddpnode::detail
