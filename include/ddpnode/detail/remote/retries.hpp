// Which failures of a request are transient, and how long to wait before the next try.
#pragma once

#include <atomic>
#include <ddpnode/detail/fs/retry.hpp>

namespace ddpnode::detail::remote {

/// A failure that another try may not meet.
class TransientError : public Error {
 public:
  enum class Kind : std::uint8_t {
    broken,       ///< a reset, a silence, a server's own failure
    unreachable,  ///< no such host, or nothing listens there
    throttled     ///< the server asks for fewer requests
  };

  explicit TransientError(const std::string& what, Kind its_kind = Kind::broken, Seconds its_pause = Seconds(0))
      : Error(what), kind(its_kind), asked_pause(its_pause) {}

  Kind kind;
  Seconds asked_pause;  ///< by Retry-After
};

/// The server does not let this user have it.
class LoginError : public Error {
 public:
  using Error::Error;
};

/// Thread-safe.
class RequestRetries {
 public:
  RequestRetries(LogSink log, Seconds timeout) : log_(std::move(log)), timeout_(timeout) {}

  /// After this long without a byte a connection counts as dead, which leaves time for a few more.
  [[nodiscard]] Seconds longest_silence() const { return std::min(timeout_ / 4, Seconds(60)); }

  /// Runs `work` until it throws no TransientError. It gives up before the stall time-out would, so that the user
  /// learns the reason. Errors get `name` in front. If `work` has raised `progress`, the count of failures starts anew.
  template <class Work>
  auto run(const std::string& name, Work work, const std::size_t& progress = 0) const {
    auto start = Clock::now();
    for (int failures = 1;; ++failures) {
      const std::size_t before = progress;
      try {
        return work();
      } catch (const TransientError& error) {
        if (progress != before) {
          failures = 1;
          start = Clock::now();
        }
        pause_or_give_up(name, error, failures, timeout_ - longest_silence() - since(start));
      } catch (const LoginError& error) {
        throw LoginError(concat("cannot read ", name, ": ", error.what()));
      } catch (const Error& error) {
        fail("cannot read ", name, ": ", error.what());
      }
    }
  }

  /// Call when a server has responded. Until then, a server that cannot be reached is more likely mistyped than
  /// restarting.
  void note_response() const { has_response_ = true; }

 private:
  void pause_or_give_up(const std::string& name, const TransientError& error, int failures, Seconds left) const {
    constexpr int retries_before_contact = 4;
    const bool was_never_reached = error.kind == TransientError::Kind::unreachable && !has_response_;
    const bool has_tries_left = error.kind == TransientError::Kind::throttled ||
                                failures <= (was_never_reached ? retries_before_contact : usual_retries);
    // Spread out, or all readers of a job would come back at once.
    const double spread = 0.75 + static_cast<double>(std::random_device()() % 512) / 1024;
    const Seconds own_pause = spread * std::min(Seconds(0.1) * (1 << std::min(failures - 1, 16)), Seconds(30));
    const Seconds pause = std::max(own_pause, error.asked_pause);
    const std::string failure = concat("cannot read ", name, ": ", error.what());
    if (error.asked_pause > std::max(left, Seconds(0))) {
      fail(failure, ", and asks for a pause of ", human_seconds(error.asked_pause.count()),
           ", which the stall time-out does not allow");
    }
    if (!has_tries_left || pause > left) fail(failure, " (tried ", counted(failures, "time"), ")");
    log_.write(LogLevel::warning, concat(failure, "; trying again in ", human_seconds(pause.count())));
    std::this_thread::sleep_for(pause);
  }

  LogSink log_;
  Seconds timeout_;
  mutable std::atomic<bool> has_response_{false};
};

}  // namespace ddpnode::detail::remote
