// The hidden names beside a destination. No lock is needed: each name is used once, and whoever takes one over
// renames it first, so nothing half removed can be published.
#pragma once

#include <ctime>
#include <ddpnode/detail/base/process_identity.hpp>
#include <ddpnode/detail/base/words.hpp>
#include <ddpnode/detail/fs/file_steps.hpp>
#include <optional>
#include <string>

namespace ddpnode::detail {

/// `.NAME.ddpnode-ROLE-DESTINATION-MACHINE-PID-TIME-TOKEN`
struct HiddenName {
  std::string name{};         ///< the destination's, perhaps cut short
  std::string role{};         ///< "part": a copy under way; "old": a whole folder set aside; "trash": being removed
  std::string destination{};  ///< a hash of its whole name
  ProcessIdentity owner{};
  std::time_t time = 0;

  static std::string key_of(const fs::path& destination) { return hex(text_hash(destination.filename().native())); }

  static fs::path beside(const fs::path& destination, std::string_view role) {
    const std::string name = destination.filename();
    const ProcessIdentity own = ProcessIdentity::own();
    return destination.parent_path() / concat('.', cut_to(name, 48), ".ddpnode-", role, '-', key_of(destination), '-',
                                              own.machine, '-', own.pid, '-', std::time(nullptr), '-', random_token());
  }

  /// Nothing unless every field is as beside() writes it: what has such a name may be removed.
  static std::optional<HiddenName> parse(std::string_view name) {
    constexpr std::string_view mark = ".ddpnode-";
    const auto start = name.rfind(mark);
    if (!name.starts_with('.') || start == std::string_view::npos || start == 0) return std::nullopt;
    const std::string_view rest = name.substr(start + mark.size());
    const Words fields = split_words(rest, "-");
    if (fields.size() != 6 || join_words(fields, "-") != rest || !matches_any(fields[0], "part old trash"))
      return std::nullopt;
    const auto pid = parse_number<pid_t>(fields[3]);
    const auto time = parse_number<std::time_t>(fields[4]);
    if (!is_hex_number(fields[1]) || !is_hex_number(fields[2]) || !pid || !time || !is_hex_number(fields[5])) {
      return std::nullopt;
    }
    return HiddenName{std::string(name.substr(1, start - 1)), fields[0], fields[1], {fields[2], *pid}, *time};
  }
};

/// Gives `path`, if it exists, a name that the next sender to its folder removes, and returns that. `owner` is the
/// destination that it belongs to.
inline fs::path move_to_trash(Activity& activity, const fs::path& path, const fs::path& owner) {
  fs::path trash = HiddenName::beside(owner, "trash");
  activity.step("rename", path.native(), [&] {
    if (::rename(path.c_str(), trash.c_str()) != 0 && errno != ENOENT && errno != ESTALE) {
      fail_errno("cannot remove ", path);
    }
  });
  return trash;
}

/// Removes `path` if it exists, such that a kill leaves it either whole or in the trash.
inline void discard(Activity& activity, const fs::path& path, const fs::path& owner) {
  watched::remove_all(activity, move_to_trash(activity, path, owner));
}

/// The same where a failure costs only space. False after one.
inline bool discard_or_warn(Activity& activity, const LogSink& log, const fs::path& path, const fs::path& owner) {
  try {
    discard(activity, path, owner);
    return true;
  } catch (const SystemError& error) {
    log.write(LogLevel::warning, error.what());
    return false;
  }
}

}  // namespace ddpnode::detail
