// Launches the ranks, again after each failure while the options allow, and accounts for the time that was lost.
#pragma once

#include <ddpnode/detail/report/terminal.hpp>
#include <list>

#include "../launcher/host_probe.hpp"
#include "../launcher/supervisor.hpp"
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

  [[nodiscard]] LaunchPlan first_plan() { return plan_keepers(make_orders(), command_); }

  /// Runs the job to its end, and returns its exit code.
  int run() {
    const Environment own = env_;
    if (::isatty(STDERR_FILENO) != 0 && !progress_setting()) env_[progress_variable] = "bar";
    OutputHub output(is_local(), stall_timeout());
    env_[output_hub_variable] = output.address();
    // By this, Python's ranks know each other. Launchers carry the environment on no command line.
    if (!lookup(env_, "DDPNODE_SECRET")) env_["DDPNODE_SECRET"] = random_token() + random_token();
    for (const char* name : search_variables) env_[saved_name(name)] = lookup(env_, name).value_or("");

    AttemptEnd end;
    Recovery next;
    do {
      end = attempt(output);
      next = choose_recovery(end, launch_.layout, launch_.spares,
                             {arguments_.max_restarts - restarts_, arguments_.requeue, least_hosts_});
      if (next.action == Recovery::Action::restart) prepare_restart(next, output.log());
    } while (next.action == Recovery::Action::restart);

    const int code = output.finish(end.exit_code);
    last_->supervisor->kill_launcher();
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

  /// The keepers' orders, but for the command.
  LaunchMessage make_orders() {
    const Host& first = launch_.layout[0].host;
    Endpoint master = named_master(arguments_.rendezvous, arguments_.launch.standalone, is_this_node(first, env_));
    if (master.host.empty() || first.name != first_host_) master.host = is_local() ? "127.0.0.1" : first.name;
    if (master.port == 0) master.port = ports_.emplace_back(env_).number();
    std::vector<int> ranks(launch_.layout.size());
    std::ranges::transform(launch_.layout, ranks.begin(), &HostShare::ranks);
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
                          {"fill", fills_arguments_},
                          {"hide_gpus", launch_.hides_gpus},
                          {"label", arguments_.label}}};
    for (const auto& [field, text] : arguments_.for_keepers) {
      if (!text.empty()) orders.fields.emplace_back(field, text);
    }
    return orders;
  }

  [[nodiscard]] LaunchPlan plan_keepers(LaunchMessage orders, const Words& command) const {
    for (const std::string& word : command) orders.fields.emplace_back("command", word);
    Words keeper{program_, "keep-rank"};
    add_words(keeper, as_arguments(orders));
    return plan_launch(launch_, env_, keeper);
  }

  AttemptEnd attempt(OutputHub& output) {
    auto launched = std::make_unique<Launched>();
    RankLink& link = launched->link.emplace(launch_.layout, is_local(), output.log());
    env_[rank_link_variable] = link.address();
    const LaunchMessage orders = make_orders();
    // No rule finds every password among a program's arguments, so the log has none.
    output.log().write(LogLevel::debug, concat("starting ", shown_line(plan_keepers(orders, {command_[0]}).command),
                                               " and ", counted(command_.size() - 1, "argument")));
    const auto stalled_output = [this, &output] {
      return output.has_stalled() && arguments_.stall_timeout ? std::optional(output.stall()) : std::nullopt;
    };
    LinkedSupervisor& supervisor =
        launched->supervisor.emplace(plan_keepers(orders, command_), link, output.log(),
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
  const std::string run_id_ = arguments_.rendezvous.id.empty() ? random_token() : arguments_.rendezvous.id;
  const std::string launch_id_ = random_token().substr(0, 8);
  std::list<MasterPort> ports_;     // all stay claimed, so each attempt gets a new one
  std::unique_ptr<Launched> last_;  // its launcher may still wait for a lost host
  std::vector<Fault> faults_;
  int restarts_ = 0;
  bool reaches_keepers_ = false;
};

}  // namespace ddpnode::command
