// One request to publish, through all its tries. Of two requests for one destination the later wins, whichever is
// carried out last.
#pragma once

#include <pthread.h>

#include <ddpnode/detail/stage_out/inventory.hpp>
#include <map>

namespace ddpnode::detail::out {

/// Make it when the request is accepted. The atomic members are for any thread, and the rest for the one that tries.
class Delivery {
 public:
  /// Somebody waits for this single file, so it gets its name at once, and the caller reads it back afterwards.
  std::atomic<bool> is_urgent{false};
  /// The program has gone on. If it, or another, writes the destination from now on, that version is the newer.
  std::atomic<bool> yields_to_writers{false};
  /// The file as it was published, if it has not been read back.
  std::optional<Item> unchecked;

  /// Notes what is at the destination, and says whether somebody has written that since `original` was. The clocks of
  /// hosts differ, so only a change that this has seen counts.
  bool sees_newer_file(const std::optional<struct stat>& found, const Item& original) {
    const Item now = found ? version_of(*found) : Item();
    if (!first_seen_) first_seen_ = now;
    return yields_to_writers && now != *first_seen_ &&
           std::tie(now.modified_s, now.modified_ns) >= std::tie(original.modified_s, original.modified_ns);
  }

  /// Runs `rename`, unless a later request of this process has published `target`, which is a real path. False then.
  bool in_turn(Activity& activity, const fs::path& target, const std::function<void()>& rename) const {
    std::unique_lock lock(ledger_->mutex);
    Ledger::Destination& destination = ledger_->destinations[target];
    lock.unlock();
    const auto turn = activity.step("rename", target.native(), [&] { return std::unique_lock(destination.renaming); });
    if (destination.published > number_) return false;
    if (!rename) return true;
    rename();
    destination.published = number_;
    return true;
  }

  /// What tells one version of a file from the next.
  static Item version_of(const struct stat& status) {
    Item item = file_item({}, status);
    item.mode = 0;
    return item;
  }

 private:
  /// Shared by the requests that exist, and forgotten with the last.
  struct Ledger {
    struct Destination {
      std::mutex renaming;
      std::uint64_t published = 0;
    };
    std::atomic<std::uint64_t> requests{0};
    std::mutex mutex;
    std::map<fs::path, Destination> destinations;
  };

  static std::shared_ptr<Ledger> open_ledger() {
    struct Slot {
      std::mutex mutex;
      std::weak_ptr<Ledger> ledger;
    };
    static Slot* slot = [] {
      ::pthread_atfork(nullptr, nullptr, [] { slot = new Slot; });  // the child cannot trust the mutexes
      return new Slot;
    }();
    const std::scoped_lock lock(slot->mutex);
    auto ledger = slot->ledger.lock();
    if (!ledger) slot->ledger = ledger = std::make_shared<Ledger>();
    return ledger;
  }

  std::shared_ptr<Ledger> ledger_ = open_ledger();
  std::uint64_t number_ = ++ledger_->requests;
  std::optional<Item> first_seen_;
};

}  // namespace ddpnode::detail::out
