// Reading back a file that has its name already, and that its owner may have moved or overwritten since.
#pragma once

#include <ddpnode/detail/stage_out/tree_copy.hpp>

namespace ddpnode::detail::out {

enum class ReadBack : std::uint8_t { over, interrupted, damaged };

/// Compares `target`, which was `published` from `local`, from byte `done` on until `enough()`. A file that is no
/// longer the published one counts as over.
inline ReadBack read_back(Activity& activity, const LogSink& log, const Settings& settings, const fs::path& local,
                          const fs::path& target, const InventoryItem& published, std::uint64_t& done,
                          const std::function<bool()>& enough) {
  const auto is_ours = [&] {
    const auto status = watched::symlink_status(activity, target);
    return status && Delivery::version_of(*status) == published;
  };
  FileCopier copier(activity, settings.stall_timeout, [] {});
  try {
    if (!is_ours()) return ReadBack::over;
    const InventoryItem original = Inventory(activity, local).items.front();
    return copier.check(original, local, target, target, done, enough) ? ReadBack::over : ReadBack::interrupted;
  } catch (const SystemError& error) {
    if (!may_pass(error.code()) || enough() || !is_ours()) return enough() ? ReadBack::interrupted : ReadBack::over;
    // Where times are whole seconds, as on Lustre, a writer in the same second leaves no trace.
    const bool is_certain = published.modified_ns != 0 || age_of(local) > Seconds(2);
    log.write(LogLevel::warning,
              concat(error.what(), is_certain ? "; sending it again" : ". Check it, unless you have just written it"));
    return is_certain ? ReadBack::damaged : ReadBack::over;
  }
}

}  // namespace ddpnode::detail::out
