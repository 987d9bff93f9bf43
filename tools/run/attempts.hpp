// Launches the ranks, again after each failure while the options allow, and accounts for the time that was lost.
#pragma once

#include <ddpnode/detail/report/terminal.hpp>
#include <list>

#include "../launcher/host_probe.hpp"
#include "../launcher/supervisor.hpp"
#include "../stage/for_launch.hpp"
#include "options.hpp"

namespace ddpnode::command {

class Attempts {
 public:
  /// `command` is each rank's, and `env` the launcher's. `arguments` must outlive this.
  Attempts(const RunArguments& arguments, Launch launch, Words command, bool fills_arguments, Environment env)
      : arguments_(arguments),
        launch_(std::move(launch)),
        command_(std::move(command)),
        fills_arguments_(fills_arguments),
        env_(std::move(env)),
        least_hosts_(arguments.least_hosts(launch_.layout)) {}

  [[nodiscard]] LaunchPlan first_plan() { return plan_keepers(launch_, program_orders(), command_); }

  /// Runs the job to its end, and returns its exit code.
  int run() {
    const Environment own = env_;
    if (::isatty(STDERR_FILENO) != 0 && !progress_setting()) env_[progress_variable] = "bar";
    OutputHub output(is_local(), stall_timeout());
    env_[output_hub_variable] = output.address();
    // By this, Python's ranks know each other. Launchers carry the environment on no command line.
    if (!lookup(env_, "DDPNODE_SECRET") && launch_.whole.empty())
      env_["DDPNODE_SECRET"] = random_token() + random_token();
    for (const char* name : search_variables) env_[saved_name(name)] = lookup(env_, name).value_or("");

    AttemptEnd end;
    Recovery next;
    bool needs_staging = true;
    do {
      end = needs_staging ? stage(output) : AttemptEnd();
      needs_staging = end.exit_code != 0;
      if (!needs_staging) end = attempt(launch_, program_orders(), command_, output);
      next = choose_recovery(end, launch_.layout, launch_.spares,
                             {arguments_.max_restarts - restarts_, arguments_.requeue, least_hosts_});
      needs_staging = needs_staging || end.exit_code == lost_tree_code || !next.remark.empty();
      if (next.action == Recovery::Action::restart) prepare_restart(next, output.log());
    } while (next.action == Recovery::Action::restart);

    const int code = output.finish(end.exit_code);
    if (last_) last_->supervisor->kill_launcher();
    if (heals()) account(next, output.log());
    if (next.action == Recovery::Action::requeue) requeue_job(own, output.log());
    return code;
  }

 private:
  struct Launched {
    std::optional<RankLink> link;
    std::optional<LinkedSupervisor> supervisor;
  };

  struct Fault {
    std::string cause;
    Clock::time_point began;
    std::optional<Clock::time_point> ended{};  ///< when all ranks had been started again, or the next fault began
  };

  [[nodiscard]] bool is_local() const { return launch_.mpiexec.scheduler == Scheduler::none; }
  [[nodiscard]] bool heals() const { return arguments_.max_restarts > 0 || arguments_.requeue; }
  [[nodiscard]] bool may_restart() const { return restarts_ < arguments_.max_restarts; }
  [[nodiscard]] Seconds stall_timeout() const { return stall_timeout_or_default(arguments_.stall_timeout); }

  /// The shell's name for the working directory, if it is right: the one without links may be true of this host only.
  [[nodiscard]] std::string working_folder() const {
    const fs::path named = lookup(env_, "PWD").value_or("");
    std::error_code ignored;
    return named.is_absolute() && fs::equivalent(named, ".", ignored) ? named : fs::current_path();
  }

  /// Hosts that start their own ranks cannot tell each other of a free port, so it follows from the step.
  [[nodiscard]] int port_of_step(int least) const {
    const auto number = [&](const char* name) { return lookup_number(env_, name).value_or(0); };
    return least + static_cast<int>((number("SLURM_JOB_ID") * 97 + number("SLURM_STEP_ID")) % 12000);
  }

  /// The keepers' orders for any command.
  LaunchMessage make_orders(const Launch& launch, bool is_for_staging) {
    const bool is_share = !launch.whole.empty();
    const RankLayout& layout = is_share ? launch.whole : launch.layout;
    const Host& first = layout[0].host;
    Endpoint master = named_master(arguments_.rendezvous, arguments_.launch.standalone, is_this_node(first, env_));
    if (master.host.empty() || (first.name != first_host_ && !is_share))
      master.host = is_local() && !is_share ? "127.0.0.1" : first.name;
    if (is_share && (master.port == 0 || is_for_staging)) master.port = port_of_step(is_for_staging ? 8000 : 20000);
    if (master.port == 0) master.port = ports_.emplace_back(env_).number();
    std::vector<int> ranks(layout.size());
    std::ranges::transform(layout, ranks.begin(), &HostShare::ranks);
    const bool is_hurried = may_restart() || arguments_.requeue;
    LaunchMessage orders{"orders",
                         {{"ranks", compress_counts(ranks)},
                          {"folder", folder_},
                          {"master", master.host},
                          {"port", master.port},
                          {"id", run_id_},
                          {"launch", launch_id_},
                          {"attempt", restarts_},
                          {"restarts", arguments_.max_restarts},
                          {"patience", std::max(silence_limit, is_hurried ? Seconds(0) : stall_timeout()).count()},
                          {"grace", arguments_.stop.grace.value_or(usual_grace).count()},
                          {"requeue", arguments_.requeue},
                          {"stall", arguments_.stall_timeout.value_or(Seconds(0)).count()},
                          {"hide_gpus", launch_.hides_gpus},
                          {"label", arguments_.label}}};
    if (is_share) orders.fields.emplace_back("first", first_rank(launch));
    return orders;
  }

  static std::int64_t first_rank(const Launch& launch) {
    if (launch.whole.empty()) return 0;
    return count_ranks({launch.whole.begin(), launch.whole.begin() + static_cast<std::ptrdiff_t>(launch.own_share)});
  }

  LaunchMessage program_orders() {
    LaunchMessage orders = make_orders(launch_, false);
    orders.fields.emplace_back("fill", fills_arguments_);
    for (const auto& [field, text] : arguments_.for_keepers) {
      if (!text.empty()) orders.fields.emplace_back(field, text);
    }
    for (const StageRequest& request : requests_) orders.fields.emplace_back("staged", request.name);
    if (!requests_.empty()) orders.fields.emplace_back("scratch", arguments_.staging.scratch);
    return orders;
  }

  [[nodiscard]] Words own_command(const char* subcommand, const LaunchMessage& orders) const {
    Words command{program_, subcommand};
    add_words(command, as_arguments(orders));
    return command;
  }

  [[nodiscard]] LaunchPlan plan_keepers(const Launch& launch, LaunchMessage orders, const Words& command) const {
    for (const std::string& word : command) orders.fields.emplace_back("command", word);
    return plan_launch(launch, env_, own_command("keep-rank", orders));
  }

  /// A launch with one rank on each host. Hosts that are all warm need not meet, which saves the seconds that MPI or
  /// PyTorch take to start.
  AttemptEnd stage(OutputHub& output) {
    if (requests_.empty()) return {};
    Launch each_host = launch_;
    for (RankLayout* layout : {&each_host.layout, &each_host.whole}) {
      for (HostShare& share : *layout) share.ranks = 1;
    }
    LaunchMessage orders{"staging", {{"launch", launch_id_}, {"scratch", arguments_.staging.scratch}}};
    for (const StageRequest& request : requests_) orders.fields.emplace_back("request", request.line());
    const bool may_be_warm = restarts_ == 0 && !arguments_.staging.shard && launch_.whole.empty();
    if (may_be_warm && are_warm(each_host, orders, output.log())) return {};
    AttemptEnd end = attempt(each_host, make_orders(each_host, true), own_command("stage-for-run", orders), output);
    // A warning that came meanwhile was meant for the program, which has nothing to save yet.
    if (end.exit_code == 0 && end.is_final) end.exit_code = 128 + SIGTERM;
    return end;
  }

  /// Whatever goes wrong on a host, the staging that follows reports it.
  bool are_warm(const Launch& each_host, LaunchMessage orders, const LogSink& log) const {
    for (const StageRequest& request : requests_) orders.fields.emplace_back("entry", entry_of(request, log));
    const auto all_are_warm = [&](const std::string& said) {
      return std::ranges::count(split_words(said, "\n"), warm_line) == std::ssize(each_host.layout);
    };
    const LaunchPlan plan = plan_launch(each_host, env_, own_command("stage-for-run", orders));
    const std::string said = output_of(plan.command, plan.environment, query_timeout, all_are_warm);
    if (!all_are_warm(said)) return false;
    for (const std::string& line : split_words(said, "\n")) {
      if (line != warm_line) write_to_stderr(line + '\n');
    }
    for (const StageRequest& request : requests_)
      log.write(LogLevel::info, concat("reused ", label_of(request.paths(), {}), " on every node"));
    return true;
  }

  AttemptEnd attempt(const Launch& launch, const LaunchMessage& orders, const Words& command, OutputHub& output) {
    auto launched = std::make_unique<Launched>();
    RankLink& link = launched->link.emplace(launch.layout, is_local(), output.log(), first_rank(launch));
    env_[rank_link_variable] = link.address();
    // No rule finds every password among a program's arguments, so the log has none.
    output.log().write(LogLevel::debug,
                       concat("starting ", shown_line(plan_keepers(launch, orders, {command[0]}).command), " and ",
                              counted(command.size() - 1, "argument")));
    const auto stalled_output = [this, &output] {
      return output.has_stalled() && arguments_.stall_timeout ? std::optional(output.stall()) : std::nullopt;
    };
    LinkedSupervisor& supervisor =
        launched->supervisor.emplace(plan_keepers(launch, orders, command), link, output.log(),
                                     SupervisorOptions{arguments_.stop, arguments_.stall_timeout, may_restart(),
                                                       arguments_.requeue, reaches_keepers_, stalled_output});
    AttemptEnd end = supervisor.run_attempt();
    if (last_) last_->supervisor->kill_launcher();  // by now it has had time to end what it started
    last_ = std::move(launched);

    const bool did_not_start = !link.reaches_all() && end.lost.empty() && !end.cause.empty() && !end.is_final;
    if (did_not_start && heals() && launch_.layout.size() > 1) {
      end.lost = unusable_hosts(launch_, env_);
      if (!end.lost.empty())
        end.cause = "nothing can be started on " + join_some(Words(end.lost.begin(), end.lost.end()));
    }
    if (!faults_.empty()) faults_.back().ended = supervisor.started_at().value_or(supervisor.failed_at());
    if (!end.cause.empty()) faults_.push_back({end.cause, supervisor.failed_at()});
    reaches_keepers_ = reaches_keepers_ || link.reaches_all();
    const auto is_own_host = [&](const std::string& name) { return is_this_node({name}, env_); };
    std::erase_if(end.lost, is_own_host);
    std::erase_if(end.suspect, is_own_host);
    return end;
  }

  void prepare_restart(const Recovery& next, const LogSink& log) {
    restart_with(launch_, next.layout, next.spares, env_);
    log.write(LogLevel::warning, concat("restart ", ++restarts_, " of ", arguments_.max_restarts, ", with ",
                                        describe(launch_.layout), next.remark.empty() ? "" : ": ", next.remark));
  }

  void account(const Recovery& last, const LogSink& log) const {
    if (!last.remark.empty()) log.write(LogLevel::error, "the ranks are not started again: " + last.remark);
    for (int number = 0; const Fault& fault : faults_) {
      const Seconds lost = fault.ended.value_or(Clock::now()) - fault.began;
      log.write(LogLevel::warning, concat("failure ", ++number, " of ", faults_.size(), " cost ",
                                          human_seconds(lost.count()), ": ", fault.cause));
    }
  }

  const RunArguments& arguments_;
  Launch launch_;
  const Words command_;
  const bool fills_arguments_;
  Environment env_;
  const std::size_t least_hosts_;
  const std::string program_ = own_program();  // while its file is still the one that runs
  const std::string folder_ = working_folder();
  const std::string first_host_ = launch_.layout[0].host.name;  // the one that --master-addr means
  const std::string run_id_ = !arguments_.rendezvous.id.empty() ? arguments_.rendezvous.id
                              : launch_.whole.empty() ? random_token()
                                                      : env_.at("SLURM_JOB_ID") + '.' + env_.at("SLURM_STEP_ID");
  const std::string launch_id_ = random_token().substr(0, 8);
  std::list<MasterPort> ports_;     // all stay claimed, so each attempt gets a new one
  std::unique_ptr<Launched> last_;  // its launcher may still wait for a lost host
  const std::vector<StageRequest> requests_ = arguments_.stage_requests();
  std::vector<Fault> faults_;
  int restarts_ = 0;
  bool reaches_keepers_ = false;
};

}  // namespace ddpnode::command
