// The marker files by which jobs show that they use a directory. Each is empty, and its job keeps touching it.
#pragma once

#include <ddpnode/detail/fs/hidden_name.hpp>
#include <ddpnode/detail/fs/retry.hpp>
#include <map>
#include <string>
#include <thread>

namespace ddpnode::detail {

/// ".job-<start>-<pid>-<host>@<machine>", with a start time of 16 hexadecimal digits.
struct MarkerName {
  static constexpr std::string_view prefix = ".job-";

  ProcessIdentity owner{};
  std::string host{};

  static std::string new_for_this_process() {
    const ProcessIdentity own = ProcessIdentity::own();
    return concat(prefix, hex(since_epoch().count()), '-', own.pid, '-', host_name(), '@', own.machine);
  }

  static std::optional<MarkerName> parse(std::string_view name) {
    if (!name.starts_with(prefix)) return std::nullopt;
    name.remove_prefix(prefix.size());
    if (name.find('-') != 16 || !is_hex_number(name.substr(0, 16))) return std::nullopt;
    name.remove_prefix(17);
    const auto dash = name.find('-');
    const auto at = name.rfind('@');
    const auto pid = parse_number<pid_t>(name.substr(0, dash));
    if (!pid || at == std::string_view::npos) return std::nullopt;
    return MarkerName{{std::string(name.substr(at + 1)), *pid}, std::string(name.substr(dash + 1, at - dash - 1))};
  }
};

/// Watches the files of other jobs in one directory.
class MarkerWatch {
 public:
  static constexpr Seconds beat{1};
  static constexpr Seconds lifetime{4};  ///< of a file that is not touched
  using Stamp = std::chrono::nanoseconds;

  explicit MarkerWatch(fs::path directory, std::string own = "")
      : directory_(std::move(directory)), own_(std::move(own)) {}

  static Stamp stamp_of(const struct stat& status) {
    return std::chrono::seconds(status.st_mtim.tv_sec) + std::chrono::nanoseconds(status.st_mtim.tv_nsec);
  }

  /// The name of one that has changed since the last call.
  std::optional<std::string> live_one(Activity& activity) {
    const auto before = std::exchange(seen_, {});
    std::optional<std::string> live;
    for (const std::string& name : watched::list_if_exists(activity, directory_)) {
      const auto stamp = name != own_ && MarkerName::parse(name) ? read_stamp(name, activity) : std::nullopt;
      if (!stamp) continue;
      seen_[name] = *stamp;
      if (before.contains(name) && before.at(name) != *stamp) live = name;
    }
    return live;
  }

  /// Waits up to `lifetime` for a live one. `now()` gives the file system's own idea of the time, or else 0.
  template <class Now>
  std::optional<std::string> await_live_one(Activity& activity, Now now) {
    for (const auto start = Clock::now();; std::this_thread::sleep_for(beat / 4)) {
      const Stamp time = now();
      if (auto live = live_one(activity)) return live;
      const auto is_dead = [&](const auto& other) {
        return time - other.second > lifetime || MarkerName::parse(other.first)->owner.is_known_dead();
      };
      if (since(start) > lifetime || std::ranges::all_of(seen_, is_dead)) return std::nullopt;
    }
  }

  /// For when none was found alive.
  void remove_all_seen(Activity& activity) const {
    for (const auto& other : seen_) {
      const fs::path path = directory_ / other.first;
      activity.step("unlink", path.native(), [&] { ::unlink(path.c_str()); });
    }
  }

 private:
  /// Nothing for one that has just gone, or that is no empty file. Another failure throws: its job may be alive.
  std::optional<Stamp> read_stamp(const std::string& name, Activity& activity) const {
    const fs::path path = directory_ / name;
    std::optional<struct stat> status;
    try {  // opening a file gets its attributes afresh, even on NFS
      status =
          activity.step("open", path.native(), [&] { return File(path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW).status(); });
    } catch (const SystemError& error) {
      if (may_pass(error.code()) && error.code() != ESTALE) throw;
      status = watched::symlink_status(activity, path);  // it may be another user's
    }
    if (!status || !S_ISREG(status->st_mode) || status->st_size != 0) return std::nullopt;
    return stamp_of(*status);
  }

  fs::path directory_;
  std::string own_;
  std::map<std::string, Stamp> seen_;
};

}  // namespace ddpnode::detail
