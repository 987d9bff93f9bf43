// One request to publish, through all its tries. Of two requests for one destination the later wins, whichever is
// carried out last.
#pragma once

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
  std::optional<InventoryItem> unchecked;

  /// Notes what is at the destination, and says whether somebody has written that since `original` was. The clocks of
  /// hosts differ, so only a change that this has seen counts.
  bool sees_newer_file(const std::optional<struct stat>& found, const InventoryItem& original) {
    const InventoryItem now = found ? version_of(*found) : InventoryItem();
    if (!first_seen_) first_seen_ = now;
    return yields_to_writers && now != *first_seen_ &&
           std::tie(now.modified_s, now.modified_ns) >= std::tie(original.modified_s, original.modified_ns);
  }

  /// Runs `rename`, unless a later request of this process has published `target`, which is a real path. False then.
  bool in_turn(Activity& activity, const fs::path& target, const std::function<void()>& rename) const {
    std::unique_lock lock(registry_->mutex);
    Registry::Target& state = registry_->targets[target];
    lock.unlock();
    const auto turn = activity.step("rename", target.native(), [&] { return std::unique_lock(state.renaming); });
    if (state.published > number_) return false;
    if (!rename) return true;
    rename();
    state.published = number_;
    return true;
  }

  /// What tells one version of a file from the next.
  static InventoryItem version_of(const struct stat& status) {
    InventoryItem item = file_item({}, status);
    item.mode = 0;
    return item;
  }

 private:
  /// Which request has published each target. This process's requests own it together, so it ends with the last.
  struct Registry {
    struct Target {
      std::mutex renaming;
      std::uint64_t published = 0;
    };
    std::atomic<std::uint64_t> requests{0};
    std::mutex mutex;
    std::map<fs::path, Target> targets;
  };

  static std::shared_ptr<Registry> open_registry() {
    struct Slot {
      std::mutex mutex;
      std::weak_ptr<Registry> registry;
    };
    auto& slot = of_this_process<Slot>();
    const std::scoped_lock lock(slot.mutex);
    auto registry = slot.registry.lock();
    if (!registry) slot.registry = registry = std::make_shared<Registry>();
    return registry;
  }

  std::shared_ptr<Registry> registry_ = open_registry();
  std::uint64_t number_ = ++registry_->requests;
  std::optional<InventoryItem> first_seen_;
};

}  // namespace ddpnode::detail::out
