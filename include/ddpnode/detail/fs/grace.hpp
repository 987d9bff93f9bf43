// Between SIGTERM and SIGKILL a scheduler leaves some grace time. Saves that are under way use it.
#pragma once

#include <ddpnode/detail/base/stop_signals.hpp>
#include <ddpnode/detail/base/thread.hpp>
#include <ddpnode/detail/report/log_sink.hpp>
#include <map>

namespace ddpnode::detail {

/// One sender's claim on the grace time. While any exists, SIGTERM first names all that is not safe, since SIGKILL will
/// come unannounced. If the signal would end the process, it does so once the senders have finished. Thread-safe.
class Grace : NonCopyable {
 public:
  /// How long a sender that finishes waits for a file system that stands still: Slurm's usual grace time.
  static constexpr Seconds longest_stall{30};

  /// The functions run on another thread, perhaps after the Grace is gone, so they must own what they use.
  struct Sender {
    std::function<std::string()> unsafe;  ///< where the copies are that have not arrived; empty if all have
    std::function<void()> finish;         ///< tries each once more, and waits while that makes progress
  };

  explicit Grace(Sender sender) {
    const std::scoped_lock lock(registry_.mutex);
    if (!registry_.is_served) std::thread([&registry = registry_] { serve(registry); }).detach();
    registry_.is_served = true;
    registry_.senders.emplace(this, std::move(sender));
    StopSignals::announce_sigterm_to(&registry_.signals);
  }
  ~Grace() {
    if (&registry_ != &registry()) return;  // in the child of a fork
    const std::scoped_lock lock(registry_.mutex);
    registry_.senders.erase(this);
    if (registry_.senders.empty()) StopSignals::announce_sigterm_to(nullptr);
  }

  /// Call this after each save is queued, with a Grace alive and no lock held. In a process that SIGTERM is ending it
  /// never returns, so the program cannot count on a save that came too late, or put off its end with further ones.
  static void accept() {
    stay_if_ending();
    StopSignals::announce_sigterm_to(&registry().signals);
  }

  /// For a process that is about to end without its destructors, as in an abort. `cause` is such as "got SIGTERM".
  static void finish_all(std::string_view cause) {
    if (name_unsafe(cause)) finish();
  }

 private:
  struct Registry {
    Registry() { ::sem_init(&signals, 0, 0); }

    std::mutex mutex;
    std::map<const Grace*, Sender> senders;
    sem_t signals{};
    bool is_served = false;
  };

  static Registry& registry() { return of_this_process<Registry>(); }

  static std::map<const Grace*, Sender> senders() {
    const std::scoped_lock lock(registry().mutex);
    return registry().senders;
  }

  static std::string unsafe_of(const std::map<const Grace*, Sender>& all) {
    std::string text;
    for (const auto& [grace, sender] : all) {
      if (const std::string one = sender.unsafe(); !one.empty()) text += (text.empty() ? "" : "; ") + one;
    }
    return text;
  }

  /// These records go straight to stderr: a program's own logger may need a thread that no longer runs.
  static bool name_unsafe(std::string_view cause) {
    const std::string unsafe = unsafe_of(senders());
    if (!unsafe.empty()) {
      LogSink().write(LogLevel::warning, concat("this process ", cause, ", but ", unsafe,
                                                ". Sending goes on. If it is killed first, fetch the copy from there"));
    }
    return !unsafe.empty();
  }

  static void finish() {
    const auto all = senders();
    const bool were_safe = unsafe_of(all).empty();
    for (const auto& [grace, sender] : all) failure_of(sender.finish);  // what has failed is named below
    if (const std::string unsafe = unsafe_of(all); !unsafe.empty()) {
      LogSink().write(LogLevel::error, concat("this process ends, but ", unsafe));
    } else if (!were_safe) {
      LogSink().write(LogLevel::info, "all that this process has saved is safe");
    }
  }

  static void stay_if_ending() {
    while (StopSignals::is_ending()) ::pause();
  }

  [[noreturn]] static void serve(Registry& served) {
    while (true) {
      uninterrupted([&] { return ::sem_wait(&served.signals); });
      const bool is_ending = StopSignals::is_ending();
      if (is_ending) static_cast<void>(std::atexit(stay_if_ending));  // the program runs on, and may get to its end
      failure_of([&] {
        name_unsafe("got SIGTERM");
        if (is_ending) finish();
      });
      if (!is_ending) continue;
      StandardError::instance().flush(Seconds(1));
      StopSignals::end();
    }
  }

  Registry& registry_ = registry();
};

}  // namespace ddpnode::detail
