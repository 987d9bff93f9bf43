// Which errors may pass, and how long to wait for that.
#pragma once

#include <algorithm>
#include <ddpnode/base/stall.hpp>
#include <ddpnode/storage/out/inventory.hpp>
#include <thread>

namespace ddpnode::detail::out {

/// Whether the copy must start afresh: the original has changed, or our temporary copy or its folder is gone.
inline bool needs_fresh_start(const Error& error) {
  if (const auto* system = dynamic_cast<const SystemError*>(&error)) {
    return system->code() == ENOENT || system->code() == ESTALE;
  }
  return dynamic_cast<const Changed*>(&error) != nullptr;
}

/// How often it is worth trying again after this error, up to `most`.
inline int retries_for(const Error& error, int most) {
  if (dynamic_cast<const Changed*>(&error) != nullptr) return std::min(most, 2);
  const auto* system = dynamic_cast<const SystemError*>(&error);
  switch (system != nullptr ? system->code() : 0) {
    case ENOSPC:  // on Lustre this may be one full server, and a new file lands on another
    case EDQUOT:
      return std::min(most, 3);
    case ENOENT:  // these two come from a host's cached idea of a name that another host has changed
    case ESTALE:
    case EIO:
    case EREMOTEIO:
    case EAGAIN:
    case EBUSY:
    case EINTR:
    case ETIMEDOUT:
    case ENOTCONN:
    case ESHUTDOWN:
    case ECONNRESET:
    case ECONNABORTED:
    case EHOSTDOWN:
    case EHOSTUNREACH:
    case ENETDOWN:
    case ENETUNREACH:
      return most;
    default:
      return 0;
  }
}

/// Runs `work` until it succeeds, with pauses that double from 0.1 s to 30 s. Rethrows an error that
/// `is_mine(error)` declines, that will not pass, or that has not passed in time.
template <class Work, class IsMine>
auto with_retries(Activity& activity, const LogSink& log, int most, Work work, IsMine is_mine) {
  Seconds pause(0.1);
  for (int failures = 1;; ++failures, pause = std::min(2 * pause, Seconds(30))) {
    try {
      return work();
    } catch (const Error& error) {
      if (!is_mine(error) || failures > retries_for(error, most)) throw;
      log.write(LogLevel::warning, concat(error.what(), "; trying again in ", human_seconds(pause.count())));
    }
    for (const auto start = Clock::now(); since(start) < pause; std::this_thread::sleep_for(Seconds(0.02))) {
      activity.check_cancelled();
    }
  }
}

}  // namespace ddpnode::detail::out
