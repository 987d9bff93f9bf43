// How a job starts and ends.
#pragma once

#include <ddpnode/detail/mpi/call.hpp>
#include <ddpnode/detail/mpi/context.hpp>
#include <ddpnode/detail/mpi/timeline.hpp>
#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <thread>

namespace ddpnode::detail {

/// Logs warnings while an MPI call that cannot be polled does not return. With `may_exit`, it also ends the
/// process after the time-out.
class BlockingCallWatch {
 public:
  BlockingCallWatch(std::string what_for, Seconds timeout, bool may_exit)
      : clock_(timeout), ticker_(Seconds(0.1), [this, what_for = std::move(what_for), may_exit] {
          clock_.observe(0);
          const bool fatal = may_exit && clock_.expired();
          if (!fatal && !clock_.warning_is_due()) return;
          log_.write(fatal ? LogLevel::error : LogLevel::warning,
                     concat("waiting for ", human_seconds(clock_.idle().count()), ' ', what_for));
          if (fatal) exit_at_once(1);
        }) {}

 private:
  LogSink log_;
  StallClock clock_;
  Ticker ticker_;
};

/// Meets the other ranks, stops the heartbeats and runs the end-of-job work. Later calls on the job throw.
/// A peer that is still in another collective call gets an error there, and is waited for.
inline void end_job(Context& context) noexcept {
  if (context.ended) return;
  const auto report = [&](auto&& work) {
    if (const auto failure = failure_of(work)) context.log.write(LogLevel::warning, *failure);
  };
  report([&] {
    if (context.broken) return;
    const MpiCall call(context, "the end of the job");
    while (call.try_agree(call.name())) {
    }
    for (const auto& work : std::exchange(context.before_end, {})) work();
    if (const auto failure = failure_of([&] { write_timeline(call); })) {
      if (context.broken) fail(*failure);
      context.log.write(LogLevel::warning, "no timeline for DDPNODE_TRACE: " + *failure);
    }
    context.heartbeat.reset();
    call.wait_until([&] { return context.monitor.try_close(); });
  });
  context.heartbeat.reset();
  for (; !context.at_end.empty(); context.at_end.pop_back()) report(context.at_end.back());
  context.before_end.clear();
  context.all_reduce_arena.reset();
  context.ended = true;
  context.log.finish(Seconds(5));
}

inline void finalize_mpi(Seconds timeout) noexcept {
  if (!mpi_is_running()) return;
  const BlockingCallWatch watch("in MPI_Finalize: a rank has frozen or died on its way out", timeout, true);
  MPI_Finalize();
}

/// Left to the end of the process, output to a file system that hangs would keep the job running, and say nothing.
inline void flush_output(Seconds timeout) noexcept {
  const BlockingCallWatch watch("for a write to standard output: its file system or reader does not answer", timeout,
                                true);
  static_cast<void>(std::fflush(stdout));
}

/// Ends the job, if it has not ended yet, when the program calls MPI_Finalize before the Job is destroyed.
class FinalizeHook : NonCopyable {
 public:
  explicit FinalizeHook(Context& context) {
    const auto on_delete = [](MPI_Comm, int, void* value, void*) {
      end_job(*static_cast<Context*>(value));
      return int{MPI_SUCCESS};
    };
    check_mpi(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key_, nullptr), "MPI_Comm_create_keyval");
    check_mpi(MPI_Comm_set_attr(MPI_COMM_SELF, key_, &context), "MPI_Comm_set_attr");
  }
  ~FinalizeHook() {
    if (!mpi_is_running()) return;
    MPI_Comm_delete_attr(MPI_COMM_SELF, key_);
    MPI_Comm_free_keyval(&key_);
  }

 private:
  int key_ = MPI_KEYVAL_INVALID;
};

/// From now on, a `Failure` that nobody catches goes to `handle`. If that returns, and for any other exception, the
/// program's own terminate handler runs. A later call for the same type replaces `handle`.
template <class Failure>
void on_uncaught(std::function<void(const Failure&)> handle) {
  static std::function<void(const Failure&)> current;
  static std::terminate_handler previous = nullptr;
  const std::terminate_handler own = [] {
    try {
      if (const auto uncaught = std::current_exception()) std::rethrow_exception(uncaught);
    } catch (const Failure& failure) {
      current(failure);
    } catch (...) {  // NOLINT(bugprone-empty-catch): the handler below reports it
    }
    previous();
  };
  current = std::move(handle);
  if (const std::terminate_handler before = std::set_terminate(own); before != own) previous = before;
}

[[noreturn]] inline void flush_and_exit(int exit_code) {
  is_ready(flush_in_background(), StandardError::exit_timeout);
  exit_at_once(exit_code);
}

/// Logs an error that all ranks have. A large job need not say it thousands of times.
inline void log_collective_error(const Context& context, const CollectiveError& error) {
  constexpr int logging_ranks = 16;
  if (context.topology.rank() < logging_ranks) context.log.write(LogLevel::error, error.what());
}

/// While one exists, an exception that nobody catches prints itself and ends the whole job.
class TerminateHandler : NonCopyable {
 public:
  explicit TerminateHandler(Context& context) : context_(context) {
    active_ = this;
    previous_ = std::set_terminate(&on_terminate);
  }
  ~TerminateHandler() { std::set_terminate(previous_); }

  /// For a job that does not own MPI, and is about to throw an error with an exit code of its own. If nobody catches
  /// that, the process exits with it. Any other exception is left to the program's handler.
  static void watch_as_guest(Context& context) {
    if (context.owns_mpi) return;
    on_uncaught<CollectiveError>([weak = context.weak_from_this()](const CollectiveError& error) {
      if (error.exit_code() == 1) return;
      if (const std::shared_ptr<Context> job = weak.lock(); job && !job->ended) {
        log_collective_error(*job, error);
        exit_together(*job, error.exit_code());
      }
      flush_and_exit(error.exit_code());
    });
  }

 private:
  [[noreturn]] static void on_terminate() {
    Context& context = active_->context_;
    try {
      if (const auto uncaught = std::current_exception()) std::rethrow_exception(uncaught);
      context.log.write(LogLevel::error, "std::terminate was called. Ending the job");
    } catch (const CollectiveError& error) {
      log_collective_error(context, error);
      if (std::this_thread::get_id() == active_->thread_) exit_together(context, error.exit_code());
      abort_job(context.log, error.exit_code());
    } catch (...) {
      context.log.write(LogLevel::error,
                        concat("uncaught exception: ", message_of(std::current_exception()), ". Ending the job"));
    }
    abort_job(context.log, 1);
  }

  /// The other ranks have the same error and are most likely on their way here. A clean end keeps the exit
  /// code, which MPI_Abort need not. Returns if some rank caught the error and went on.
  static void exit_together(Context& context, int exit_code) {
    const auto failure = failure_of([&] {
      const MpiCall call(context, "an exit on an uncaught exception");
      const Ticker deadline(Seconds(10), [&] { abort_job(context.log, exit_code); });
      call.agree();
    });
    if (failure) return;
    end_job(context);
    int all = 0;
    MPI_Comm_size(MPI_COMM_WORLD, &all);
    if (all == context.world.size()) finalize_mpi(Seconds(30));  // else it would wait for ranks of other jobs
    flush_and_exit(exit_code);
  }

  static inline TerminateHandler* active_ = nullptr;
  Context& context_;
  std::thread::id thread_ = std::this_thread::get_id();  // the Job's
  std::terminate_handler previous_ = nullptr;
};

}  // namespace ddpnode::detail
