// Jobs that stage the same source on one node take turns, so that one works and the others reuse its tree.
#pragma once

#include <ddpnode/detail/group/call.hpp>
#include <ddpnode/detail/scratch/cache.hpp>
#include <optional>
#include <string>

namespace ddpnode::detail {

using FileStatus = struct stat;

/// Returns once `is_free()`. The time-out counts while the heartbeat of the lock's holder stands still.
template <class = WhenUsed>
void wait_for_holder(const Call& call, const fs::path& lock, const fs::path& source,
                     const std::function<bool()>& is_free) {
  StallClock heartbeat(call.timeout());
  StallClock total(call.timeout());
  for (const auto start = Clock::now(); !is_free();) {
    const std::string text = read_if_possible(lock);
    const std::string holder = text.empty() ? "another process" : concat("process ", text.substr(0, text.find(' ')));
    heartbeat.observe(text_hash(text) +
                      static_cast<std::uint64_t>(status_of(lock).value_or(FileStatus{}).st_mtim.tv_nsec));
    total.observe(0);
    if (heartbeat.expired()) {
      fail(holder, " holds ", lock, " and has been frozen for ", human_seconds(heartbeat.idle().count()), ": end it");
    }
    if (total.warning_is_due()) {
      call.log().write(LogLevel::warning,
                       concat("waiting for ", holder, ", which is staging ", source, " on this node"));
    }
    call.rest(std::clamp(since(start) / 32, Seconds(0.002), Seconds(0.1)));
  }
}

/// Takes the entry's build lock on every writer's disk. Other ranks pass no cache. Collective.
/// It takes all or none: two jobs that each held some nodes and waited for the rest would wait for ever.
template <class = WhenUsed>
std::optional<FileLock> take_build_lock(const Call& call, const Cache* cache, const std::string& name,
                                        const fs::path& source) {
  for (;;) {
    std::optional<FileLock> lock;
    call.together([&] {
      if (cache != nullptr) lock = cache->try_build_lock(name);
      if (lock) lock->start_pulse();
    });
    const bool refused = cache != nullptr && !lock;
    if (!call.any(refused)) return lock;
    lock.reset();
    call.together([&] {
      if (refused) {
        wait_for_holder(call, cache->build_lock_of(name), source,
                        [&] { return cache->try_build_lock(name).has_value(); });
      }
      // A random pause, so that the jobs do not meet again.
      if (call.rank() == 0 && call.size() > 1)
        call.rest(Seconds(1e-3 * static_cast<double>(std::random_device()() % 200)));
    });
  }
}

}  // namespace ddpnode::detail
