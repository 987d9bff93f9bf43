// One thing that the outbox has to do, and how a thread does it.
#pragma once

#include <ddpnode/detail/stage_out/publish.hpp>
#include <ddpnode/detail/stage_out/read_back.hpp>
#include <ddpnode/detail/stage_out/send_queue.hpp>

namespace ddpnode::detail {

/// The outbox's lock guards it. The thread that works on it takes a copy.
struct OutboxItem : Lane {
  fs::path local;  ///< empty for a removal
  fs::path destination;
  std::uint64_t number = 0;       ///< of a send; for a removal, that of the last send that it waits for
  bool is_save = false;           ///< a file of ddpnode.save, as opposed to what a plug-in puts together
  std::vector<fs::path> needs{};  ///< files, of any sender, that must have arrived before this one
  std::shared_ptr<out::Delivery> delivery = std::make_shared<out::Delivery>();
  fs::path target{};                              ///< the destination's real path, once a thread has looked
  std::optional<out::InventoryItem> published{};  ///< it is there, and has only to be read back
  std::uint64_t read_back = 0;                    ///< bytes so far
  bool was_damaged = false;                       ///< so the next copy is read back before it gets its name
  bool is_given_up = false;                       ///< its thread goes on, but its copy is gone
  bool is_refused = false;  ///< the last failure was no fault of the file system's, and would happen again
  bool was_raised = false;  ///< the program has got the failure as an exception, so nobody counts on the save

  [[nodiscard]] bool is_send() const { return !local.empty(); }
  [[nodiscard]] bool is_awaited() const { return is_send() && !published && !was_raised; }
  [[nodiscard]] bool is_for(const fs::path& path) const {
    return destination.lexically_normal() == path.lexically_normal();
  }

  /// Whether it is a save to `path` or into that folder. `real` is `path` without links.
  [[nodiscard]] bool concerns(const fs::path& path, const fs::path& real) const {
    const auto lies_in = [](const fs::path& inner, const fs::path& outer) {
      return std::ranges::mismatch(inner, outer).in2 == outer.end();
    };
    return is_save && (lies_in(destination.lexically_normal(), path) || lies_in(target, real));
  }
  /// Whether that may turn out to be so, once the target is known.
  [[nodiscard]] bool may_concern(const fs::path& real) const {
    return is_save && target.empty() && destination.filename() == real.filename();
  }

  [[nodiscard]] std::string whereabouts(const std::string& host) const {
    return concat(destination, " is only on scratch, as ", local, " on ", host, failure.empty() ? "" : ": ", failure);
  }

  void hurry() const { delivery->is_urgent = is_save && !was_damaged; }

  // These make file calls.

  void remove(Activity& own) const {
    if (watched::symlink_status(own, destination)) discard(own, destination, destination);
  }

  void publish(Activity& own, const LogSink& log, const out::Settings& settings) const {
    if (is_folder(watched::symlink_status(own, target)) && !is_folder(watched::symlink_status(own, local))) {
      fail(destination, " is a folder");  // stage-out would put the file inside
    }
    out::publish(own, log, local, destination, settings);
  }
};

}  // namespace ddpnode::detail
