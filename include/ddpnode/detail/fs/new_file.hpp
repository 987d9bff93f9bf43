// Writes one file that takes another's place: whole or not at all, and with that one's permissions.
#pragma once

#include <ddpnode/detail/fs/pending_path.hpp>
#include <ddpnode/detail/fs/permissions.hpp>

namespace ddpnode::detail {

/// `fill(file)` writes the bytes and syncs them. The caller syncs the folder.
inline void write_new_file(Activity& activity, const LogSink& log, const fs::path& target,
                           const std::function<void(File&)>& fill) {
  const auto step = [&](const char* call, auto work) { return activity.step(call, target.native(), work); };
  const auto old = step("stat", [&] { return status_of(target); });
  if (old) watched::require_writable(activity, target);
  const PendingPath part(target);
  part.fill_and_publish(activity, [&] {
    File file = step("open", [&] { return File(part.path(), O_WRONLY | O_CREAT | O_EXCL, old ? 0600 : 0666, target); });
    fill(file);
    step("close", [&] { file.close(); });
    if (old) watched::inherit_permissions(activity, log, part.path(), target, *old);
  });
}

}  // namespace ddpnode::detail
