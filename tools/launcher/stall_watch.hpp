// Watches the threads of this process and of those below it: names a call on a file that does not return, and takes
// the rank's pulse.
#pragma once

#include <sys/prctl.h>

#include <ddpnode/detail/base/process.hpp>
#include <ddpnode/detail/base/stall.hpp>
#include <ddpnode/detail/base/thread.hpp>
#include <map>

#include "keeper_link.hpp"
#include "rank_census.hpp"
#include "stack.hpp"

namespace ddpnode::detail {

/// Whether SIGKILL has reached a process, which may take seconds more to give back its memory and its GPU.
inline bool is_being_killed(pid_t process) {
  return has_signal(read_if_possible(concat("/proc/", process, "/status")), "ShdPnd", SIGKILL);
}

class StallWatch {
 public:
  /// Gets the description of a stall that has lasted for the time-out. It runs on the watch's thread.
  using Ender = std::function<void(const std::string& stall)>;

  /// It warns of a stall at the times of StallClock's warnings, and calls `end` at `limit` unless that is 0. `link` and
  /// `pipe` must outlive it.
  StallWatch(Seconds limit, KeeperLink& link, ProgramPipe& pipe, Ender end)
      : limited_(limit > Seconds(0)),
        timeout_(limited_ ? limit : stall_timeout_or_default(std::nullopt)),
        link_(link),
        pipe_(pipe),
        end_(std::move(end)),
        ticker_(std::clamp(timeout_ / 16, Seconds(0.1), Seconds(0.9)),
                [this] { static_cast<void>(failure_of([&] { look(); })); }) {}

 private:
  static constexpr const char* own_thread_name = "ddpnode-watch";

  struct Sleeper {
    explicit Sleeper(Seconds timeout) : clock(timeout) {}

    StallClock clock;
    std::optional<std::int64_t> sleeps;  ///< how often it had gone to sleep, at the last look
    bool examined = false;               ///< since it last woke
    std::optional<FileWait> wait;
    std::future<std::optional<FileWait>> examination;
  };

  void look() {
    ::prctl(PR_SET_NAME, own_thread_name);  // which the threads that this one starts inherit
    std::map<pid_t, Sleeper> sleepers;
    RankCensus census;
    std::optional<std::pair<pid_t, std::string>> stall;
    bool expired = false;
    int others = -1;
    for (const ThreadId& id : process_tree_threads()) {
      auto known = sleepers_.extract(id.thread);
      Sleeper& sleeper =
          sleepers.try_emplace(id.thread, known ? std::move(known.mapped()) : Sleeper(timeout_)).first->second;
      const std::string status = read_if_possible(id.folder() / "status");
      update(id, status, sleeper);
      sleeper.clock.observe(sleeper.wait ? text_hash(sleeper.wait->mark) : ++moves_);
      census.add(id, status, sleeper.wait.has_value());
      if (!sleeper.wait) continue;
      if (sleeper.clock.idle() > std::min(timeout_, Seconds(60)) / 4) ++others;
      const bool is_over = limited_ && sleeper.clock.expired();
      const bool is_due = sleeper.clock.warning_is_due();
      if (is_over || (is_due && !stall)) stall.emplace(id.process, describe(id, sleeper));
      expired = expired || is_over;
    }
    sleepers_ = std::move(sleepers);
    take_pulse(census);
    if (link_.is_asked_where()) send_stack(census.main_process(), false);
    // A loader's workers stall one after the other, and one record is enough for them.
    if (!stall || (!expired && reported_ && since(*reported_) < std::min(timeout_, Seconds(60)) / 4)) return;
    reported_ = Clock::now();
    if (others > 0) stall->second += concat(". Calls on files have stalled in ", counted(others, "more thread"));
    if (expired) return end_(stall->second);
    link_.say(LogLevel::warning, stall->second + "; still waiting");
    if (stall->first != ::getpid() && !std::exchange(has_shown_stall_, true)) send_stack(stall->first, true);
  }

  void take_pulse(RankCensus& census) {
    if (const auto wait = pipe_.wait()) census.add_wait(*wait);
    const std::uint64_t mark = census.mark();
    if (std::exchange(mark_, mark).value_or(mark) != mark) ++progress_;
    if (census.state() != RankState::blocked) has_shown_stall_ = false;
    link_.set_pulse({census.state(), progress_});
  }

  void send_stack(pid_t process, bool is_in_file_call) {
    LaunchMessage message{"stack"};
    for (const std::string& line : stack_of(process, is_in_file_call, pipe_)) message.fields.emplace_back("line", line);
    link_.send(message);
    mark_.reset();  // writing its stack is no progress of the rank's
  }

  static void update(const ThreadId& id, const std::string& status, Sleeper& sleeper) {
    const char state = (status_field(status, "State") + '?').front();
    const auto sleeps = parse_number<std::int64_t>(status_field(status, "voluntary_ctxt_switches"));
    const auto before = std::exchange(sleeper.sleeps, sleeps);
    if (sleeps != before) sleeper.examined = false;
    // Network file systems wake a waiting thread now and then. One that wakes often is getting answers.
    const bool is_still = sleeps && before && *sleeps - *before <= 2;
    if (!is_still || std::string_view("SDI").find(state) == std::string_view::npos ||
        status_field(status, "Name") == own_thread_name) {
      sleeper.wait.reset();
      sleeper.examined = false;
    } else if (!sleeper.examined) {
      examine(id, sleeper, state != 'S');
    }
  }

  static void examine(const ThreadId& id, Sleeper& sleeper, bool uninterruptible) {
    const bool is_new = !sleeper.examination.valid();
    if (is_new) {
      sleeper.examination = run_detached([=] { return SleepingThread(id.folder(), uninterruptible).file_wait(); });
    }
    if (is_ready(sleeper.examination, Seconds(is_new ? 0.2 : 0))) {
      sleeper.wait = sleeper.examination.get();
      sleeper.examined = is_new;  // a late answer may be out of date
    } else if (!sleeper.wait) {
      sleeper.wait = FileWait{"a call that the kernel hides", "Asking the kernel about it hangs too"};
    }
  }

  static std::string describe(const ThreadId& id, const Sleeper& sleeper) {
    const std::string program = status_field(read_if_possible(concat("/proc/", id.process, "/status")), "Name");
    return concat(sleeper.wait->what, " has stalled for ", human_seconds(sleeper.clock.idle().count()), " in ", program,
                  " (pid ", id.process, id.thread == id.process ? "" : concat(", thread ", id.thread), ')',
                  sleeper.wait->known.empty() ? "" : ". ", sleeper.wait->known);
  }

  bool limited_;
  Seconds timeout_;
  KeeperLink& link_;
  ProgramPipe& pipe_;
  Ender end_;
  std::map<pid_t, Sleeper> sleepers_;  // by thread
  std::uint64_t moves_ = 0;
  std::optional<Clock::time_point> reported_;
  bool has_shown_stall_ = false;
  std::optional<std::uint64_t> mark_;
  std::uint64_t progress_ = 0;
  Ticker ticker_;
};

}  // namespace ddpnode::detail
