// The signals that tell a job to stop. One handler serves all who need them, and passes the rest on.
#pragma once

#include <pthread.h>
#include <semaphore.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <ddpnode/detail/base/file.hpp>
#include <functional>
#include <mutex>

namespace ddpnode::detail {

/// SIGURG is the usual warning under LSF, since it ends no process.
inline constexpr std::array stop_signals{SIGUSR1, SIGUSR2, SIGURG, SIGTERM};

inline const char* stop_signal_name(int signal) {
  return signal == SIGUSR1 ? "SIGUSR1" : signal == SIGUSR2 ? "SIGUSR2" : signal == SIGURG ? "SIGURG" : "SIGTERM";
}

/// The state of this process. Thread-safe. The handler is installed only while somebody needs it.
class StopSignals {
 public:
  /// While one exists, the stop signals are noted instead of ending the process.
  class Catcher : NonCopyable {
   public:
    Catcher() {
      if (catchers_ == 0) caught_ = 0, has_caught_sigterm_ = false;
      update([] { ++catchers_; });
    }
    ~Catcher() {
      if (owner_ == ::getpid()) update([] { --catchers_; });
    }

    /// The signal that came since the last call, or 0.
    static int take() { return caught_.exchange(0); }

   private:
    pid_t owner_ = ::getpid();
  };

  /// While there is a `listener`, each SIGTERM posts it. One that would end the process sets is_ending() instead, and
  /// the listener must then call end(). Call this again to get back in front of a handler that the program has set.
  static void announce_sigterm_to(sem_t* listener) {
    update([&] { listener_ = listener; });
  }
  /// Whether a Catcher has kept SIGTERM from ending the process.
  static bool has_caught_sigterm() { return has_caught_sigterm_; }
  static bool is_ending() { return is_ending_; }
  [[noreturn]] static void end() {
    static_cast<void>(std::signal(SIGTERM, SIG_DFL));
    ::kill(::getpid(), SIGTERM);
    ::_exit(128 + SIGTERM);  // the first process of a container ignores it
  }

  /// For a helper, such as a data loader's worker: a scheduler signals all processes, but `rank` needs its helpers
  /// until it has saved. So this process ignores the stop signals that `rank` catches, unless that or its own parent
  /// sends them. The child of a fork does so by itself, if there was a Catcher.
  static void leave_to(pid_t rank) {
    update([&] { serve(rank); });
  }

 private:
  static bool is_handler(const struct sigaction& action) {
    return action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
  }

  static void serve(pid_t rank) {
    status_of_rank_.fill('\0');
    concat("/proc/", rank, "/status").copy(status_of_rank_.data(), status_of_rank_.size() - 1);
    rank_ = rank;
  }

  /// The stop signals are blocked during a fork. Else a child that is signalled at once, as by a pool that ends, would
  /// catch the signal as if it were its parent, and live on.
  static void before_fork() {
    mutex_.lock();
    sigset_t stops;
    ::sigemptyset(&stops);
    for (const int signal : stop_signals) ::sigaddset(&stops, signal);
    ::pthread_sigmask(SIG_BLOCK, &stops, &mask_before_fork_);
  }
  static void after_fork() {
    ::pthread_sigmask(SIG_SETMASK, &mask_before_fork_, nullptr);
    mutex_.unlock();
  }
  static void in_child() {
    listener_ = nullptr;
    is_ending_ = false;
    if (catchers_.exchange(0) > 0) serve(::getppid());
    after_fork();
  }

  static void update(const std::function<void()>& change) {
    [[maybe_unused]] static const int registered = ::pthread_atfork(before_fork, after_fork, in_child);
    const std::scoped_lock lock(mutex_);
    const bool was_catching = catchers_ > 0;
    change();
    if (was_catching && catchers_ > 0) return;  // a handler that the program has set since then stays
    for (std::size_t i = 0; i < stop_signals.size(); ++i) install_if_needed(stop_signals[i], previous_[i]);
  }

  static void install_if_needed(int signal, struct sigaction& previous) {
    struct sigaction action{};
    ::sigaction(signal, nullptr, &action);
    const bool is_needed = catchers_ > 0 || rank_ != 0 || (signal == SIGTERM && listener_ != nullptr);
    if (action.sa_sigaction == on_signal) {
      if (!is_needed) ::sigaction(signal, &previous, nullptr);
      return;
    }
    // A library written in Go sends itself SIGURG all the time, so one that has a handler is no warning.
    if (!is_needed || (signal == SIGURG && is_handler(action)) || (catchers_ == 0 && action.sa_handler == SIG_IGN))
      return;
    previous = action;
    if (catchers_ > 0 || !is_handler(action)) action.sa_flags = SA_RESTART;  // Python's handlers need EINTR
    action.sa_flags |= SA_SIGINFO;
    action.sa_sigaction = on_signal;
    ::sigaction(signal, &action, nullptr);
  }

  // The rest runs in the handler.

  static void on_signal(int signal, siginfo_t* info, void* context) {
    const int saved_errno = errno;
    if (catchers_ > 0 || !is_left_to_rank(signal, info)) handle(signal, info, context);
    errno = saved_errno;
  }

  static void handle(int signal, siginfo_t* info, void* context) {
    const auto& previous = previous_[std::ranges::find(stop_signals, signal) - stop_signals.begin()];
    // A handler that was set after ours, and so before it, may pass the signal back.
    const bool is_fatal = previous.sa_handler == SIG_DFL || passed_on_by_ == ::pthread_self();
    sem_t* const listener = signal == SIGTERM ? listener_.load() : nullptr;
    if (catchers_ > 0) {
      caught_ = signal;
      if (signal == SIGTERM) has_caught_sigterm_ = true;
    } else if (is_fatal && listener != nullptr) {
      is_ending_ = true;
    } else if (is_fatal) {
      static_cast<void>(std::signal(signal, SIG_DFL));
      static_cast<void>(std::raise(signal));
    } else if (is_handler(previous)) {
      passed_on_by_ = ::pthread_self();
      (previous.sa_flags & SA_SIGINFO) != 0 ? previous.sa_sigaction(signal, info, context)
                                            : previous.sa_handler(signal);
      passed_on_by_ = {};
    }
    if (listener != nullptr) ::sem_post(listener);
  }

  static bool is_left_to_rank(int signal, const siginfo_t* info) {
    if (rank_ == 0 || info == nullptr) return false;
    if (signal == SIGTERM && (info->si_pid == rank_ || info->si_pid == ::getppid() || info->si_pid == ::getpid()))
      return false;
    std::array<char, 8192> status{};
    const int file = ::open(status_of_rank_.data(), O_RDONLY | O_CLOEXEC);
    if (file < 0) return false;
    const bool has_read = ::read(file, status.data(), status.size() - 1) > 0;
    ::close(file);
    const char* const mask = has_read ? std::strstr(status.data(), "\nSigCgt:") : nullptr;
    return mask != nullptr && ((std::strtoull(mask + 8, nullptr, 16) >> (signal - 1)) & 1U) != 0;
  }

  static_assert(std::atomic<int>::is_always_lock_free && std::atomic<sem_t*>::is_always_lock_free);
  static inline std::mutex mutex_;
  static inline sigset_t mask_before_fork_{};
  static inline std::atomic<int> catchers_{0};
  static inline std::atomic<int> caught_{0};
  static inline std::atomic<sem_t*> listener_{nullptr};
  static inline std::atomic<bool> has_caught_sigterm_{false};
  static inline std::atomic<bool> is_ending_{false};
  static inline std::atomic<pthread_t> passed_on_by_{};
  static inline std::atomic<pid_t> rank_{0};
  static inline std::array<char, 32> status_of_rank_{};
  static inline std::array<struct sigaction, stop_signals.size()> previous_{};
};

}  // namespace ddpnode::detail
