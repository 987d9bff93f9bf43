// A keeper is the process between the launcher and one rank's program under `ddpnode run`. It gives the program its
// folder, its arguments and torchrun's variables, passes signals in and output out, and reports a stall or a failure.
#pragma once

#include <sys/mman.h>

#include <ddpnode/detail/launch/receipts.hpp>

#include "../stage/launch_trees.hpp"
#include "keeper_orders.hpp"
#include "rank_output.hpp"
#include "requeue.hpp"
#include "stall_watch.hpp"

namespace ddpnode::detail {

/// Launchers and schedulers signal the program as well as its keeper, so the keeper only has to survive their signals.
/// The threads of `watch_` and `output_` use `link_`, which is declared first to outlive them.
class Keeper {
 public:
  /// `own` is the keeper's environment, and `env` the program's.
  Keeper(LaunchMessage orders, const Environment& own, Environment env)
      : orders_(std::move(orders)),
        env_(std::move(env)),
        hub_address_(lookup(own, output_hub_variable).value_or("")),
        link_(lookup(own, rank_link_variable).value_or(""), rank_, Seconds(orders_.number<double>("patience")),
              Seconds(orders_.number<double>("grace"))) {
    env_[keeper_pipe_variable] = pipe_.address();
  }

  /// Runs the program and returns its exit code.
  int run() {
    adopt_orphans();
    const int refusal = start_program();
    // Heartbeats must not wait for swap, or for the file system that this program lies on. It is only a precaution.
    ::mlockall(MCL_CURRENT | MCL_ONFAULT);
    const int code = refusal != 0 ? refusal : wait_for_program();
    if (code != 0) {
      report_failure(code);
      while (program_ && !program_->exit_code() && !link_.is_lost()) idle();
      end_leftovers();
    }
    if (link_.is_cut_off()) end_cut_off(code);
    output_.reset();
    code == 0 ? report_success() : await_release();
    return code;
  }

 private:
  /// 0, or the exit code for a program that cannot start.
  int start_program() {
    try {
      if (::chdir(env_.at("PWD").c_str()) != 0) fail_errno("cannot enter the working directory ", env_.at("PWD"));
      if (const auto failure = failure_of([&] { open_output(); })) {
        link_.say(LogLevel::error, *failure);
        return 1;
      }
      Words command = rank_command(orders_, env_);
      if (const auto failure = failure_of([&] { use_staged_trees(orders_, command, env_); })) {
        link_.say(LogLevel::error, *failure);
        return lost_tree_code;
      }
      program_.emplace(command, env_, output_->child_options());
      output_->start();
      return 0;
    } catch (const SystemError& error) {
      link_.say(LogLevel::error, without_secrets(error.what()));
      return error.code() == EACCES ? 126 : 127;  // as a shell has it
    }
  }

  void open_output() {
    const OutputPlan plan = plan_output(orders_, host_name(), env_);
    if (!plan.folder.empty()) env_["TORCHELASTIC_ERROR_FILE"] = plan.folder / "error.json";
    if (!plan.temporary_root.empty() && env_.at("LOCAL_RANK") == "0") {
      link_.say(LogLevel::info, concat("without --log-dir, this host's logs are in ", plan.folder.parent_path()));
    }
    output_.emplace(plan, OutputSender(hub_address_, rank_), link_, spawn_advice(orders_, env_));
  }

  int wait_for_program() {
    while (!program_->exit_code()) {
      if (is_being_killed(program_->id())) return killed_code;
      for (const int number : link_.wait_for_signals()) {
        // A terminal has sent it to the program too, and a second interrupt would cut its handler short.
        const bool from_terminal = (number == SIGINT || number == SIGQUIT) && received().erase(number) > 0;
        if (!from_terminal) program_->signal(number);
        if (number == SIGKILL) signal_descendants(SIGKILL);
      }
      received();
      reap_children_but(program_->id());
      // The launcher has died and left its ranks, as Open MPI 4's does on a second SIGTERM.
      if (::getppid() != launcher_) end_descendants();
    }
    return *program_->exit_code();
  }

  /// What a failed program has left running would keep its GPUs. It may also be the real rank, behind a shell that
  /// SIGTERM has ended, so it gets the grace time. Each process gets SIGTERM only when its parent has gone, since a
  /// rank cannot save once its DataLoader's workers are dead.
  void end_leftovers() {
    std::set<pid_t> asked;
    const auto start = Clock::now();
    for (reap_children_but(0); signal_descendants(0) && !link_.is_grace_over(); reap_children_but(0)) {
      if (!link_.is_held() && !link_.is_lost() && since(start) > usual_grace) break;
      if (::getppid() != launcher_) return end_descendants();
      for (const pid_t child : children_of({::getpid(), ::getpid()})) {
        if (asked.insert(child).second) ::kill(child, SIGTERM);
      }
      idle();
    }
    signal_descendants(SIGKILL);
  }

  /// `ddpnode run` has gone with its node, so the job script has too. Output that it has not taken never arrives.
  [[noreturn]] void end_cut_off(int code) const {
    if (orders_.flag("requeue") && env_.at("LOCAL_RANK") == "0") requeue_job(env_, LogSink(rank_));
    exit_at_once(std::max(code, 1));
  }

  /// If `ddpnode run` does not confirm the report, a receipt in the launcher's stderr stands in for it. What the
  /// program has left running may serve other ranks, so it ends only when they have.
  void report_success() {
    report_exit(0);
    while (link_.is_held() && !link_.is_confirmed()) idle();
    if (link_.is_expected() && !link_.is_confirmed()) write_all(STDERR_FILENO, concat(receipt_start, rank_, '\n'));
    for (reap_children_but(0); signal_descendants(0) && is_held(); reap_children_but(0)) {
      if (received().contains(SIGTERM)) break;
      idle();
    }
    end_descendants();
  }

  /// This keeper's exit makes the launcher kill the other ranks, which may still be saving.
  void await_release() {
    link_.send({"ended"});
    while (is_held()) idle();
  }
  [[nodiscard]] bool is_held() { return link_.is_held() && ::getppid() == launcher_; }

  /// A program that the launcher ended, because another rank failed, is not the cause. Then the keeper gets the same
  /// signal, a moment earlier or later.
  void report_failure(int code) {
    const std::int64_t time = microseconds_since_epoch();
    if (code == killed_code) link_.send({"killed", {{"time", time}}});
    if ((code == killed_code || code == 128 + SIGTERM) && !link_.is_told_to_stop())
      std::this_thread::sleep_for(Seconds(0.25));
    if (received().contains(SIGTERM) && code > 128 && code != killed_code) {
      link_.send({"terminated"});
    } else {
      report_exit(code, time);
    }
  }

  void report_exit(int code, std::int64_t time = microseconds_since_epoch(), const std::string& cause = "") {
    link_.send({"exit", {{"code", code}, {"time", time}, {"cause", cause}}});
  }

  /// A scheduler signals one process after the other, so the keeper's signal can come after the program's end.
  void idle() {
    link_.wait_for_signals();
    received();
  }

  /// The signals that the keeper itself has got.
  std::set<int>& received() {
    for (const int number : signals_.take()) {
      received_.insert(number);
      link_.send({"signalled", {{"number", number}}});
    }
    return received_;
  }

  /// Runs on the watch's thread, and ends the process from there: the keeper's other threads may be the ones that hang.
  void end_for_stall(const std::string& stall) {
    link_.say(LogLevel::error, stall + ". Ending the job, as --stall-timeout asks");
    report_exit(1, microseconds_since_epoch(), stall);
    signal_descendants(SIGKILL);
    link_.send({"ended"});
    while (is_held()) link_.wait_for_signals();  // not idle(): received() is for the main thread alone
    exit_at_once(1);
  }

  pid_t launcher_ = ::getppid();
  LaunchMessage orders_;
  Environment env_;
  int rank_ = std::stoi(env_.at("RANK")) - orders_.number<int>("first");  // among those of this `ddpnode run`
  std::string hub_address_;
  SignalInbox signals_;
  std::set<int> received_;
  KeeperLink link_;
  ProgramPipe pipe_;
  StallWatch watch_{Seconds(orders_.number<double>("stall")), link_, pipe_,
                    std::bind_front(&Keeper::end_for_stall, this)};
  std::optional<RankOutput> output_;
  std::optional<ChildProcess> program_;
};

inline int keep_rank(const LaunchMessage& orders, const Environment& own) {
  if (orders.list("command").empty()) fail("this subcommand is only for `ddpnode run` to start");
  keep_records_whole(read_launcher(own));
  const Environment env = rank_environment(orders, own);
  // The program is looked for on this process's PATH, which is safe to change only while there is one thread.
  if (const auto path = lookup(env, "PATH")) ::setenv("PATH", path->c_str(), 1);
  return Keeper(orders, own, env).run();
}

}  // namespace ddpnode::detail
