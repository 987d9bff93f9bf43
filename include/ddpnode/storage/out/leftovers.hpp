// The hidden names beside a destination, and what to do with those that a killed sender left. No lock is needed:
// each name is used once, and whoever takes one over renames it first, so nothing half removed can be published.
#pragma once

#include <signal.h>

#include <ctime>
#include <ddpnode/base/file_steps.hpp>
#include <optional>
#include <string>
#include <vector>

namespace ddpnode::detail::out {

/// `.NAME.ddpnode-ROLE-DESTINATION-MACHINE-PID-TIME-TOKEN`
struct HiddenName {
  std::string role{};         ///< "part": a copy under way; "old": a whole folder set aside; "trash": being removed
  std::string destination{};  ///< a hash of its name, since NAME may be cut short
  std::string machine{};
  pid_t pid = 0;
  std::time_t time = 0;

  /// Where process ids mean the same as here.
  static std::string this_machine() {
    std::error_code ignored;
    return hex(text_hash(concat(host_name(), fs::read_symlink("/proc/self/ns/pid", ignored))));
  }

  static std::string key_of(const fs::path& destination) { return hex(text_hash(destination.filename().native())); }

  static fs::path beside(const fs::path& destination, std::string_view role) {
    const std::string name = destination.filename();
    std::size_t length = std::min<std::size_t>(name.size(), 48);
    while (length > 0 && continues_character(name[length])) --length;
    return destination.parent_path() / concat('.', name.substr(0, length), ".ddpnode-", role, '-', key_of(destination),
                                              '-', this_machine(), '-', ::getpid(), '-', std::time(nullptr), '-',
                                              random_token());
  }

  static std::optional<HiddenName> parse(std::string_view name) {
    constexpr std::string_view mark = ".ddpnode-";
    const auto start = name.rfind(mark);
    if (!name.starts_with('.') || start == std::string_view::npos) return std::nullopt;
    std::vector<std::string> fields(1);
    for (const char c : name.substr(start + mark.size())) {
      if (c == '-') {
        fields.emplace_back();
      } else {
        fields.back() += c;
      }
    }
    if (fields.size() != 6 || fields[1].size() != 16 || fields[2].size() != 16) return std::nullopt;
    const auto pid = parse_number<pid_t>(fields[3]);
    const auto time = parse_number<std::time_t>(fields[4]);
    if (!pid || !time) return std::nullopt;
    return HiddenName{fields[0], fields[1], fields[2], *pid, *time};
  }
};

/// Removes `path` if it exists, such that a kill leaves it either whole or under a name that the next sender to
/// its folder removes. `owner` is the destination that it belongs to.
inline void discard(Activity& activity, const fs::path& path, const fs::path& owner) {
  const fs::path trash = HiddenName::beside(owner, "trash");
  activity.step("rename", path.native(), [&] {
    if (::rename(path.c_str(), trash.c_str()) != 0 && errno != ENOENT && errno != ESTALE) {
      fail_errno("cannot remove ", path);
    }
  });
  remove_all(activity, trash);
}

/// The same where a failure costs only space.
inline void discard_or_warn(Activity& activity, const LogSink& log, const fs::path& path, const fs::path& owner) {
  try {
    discard(activity, path, owner);
  } catch (const SystemError& error) {
    log.write(LogLevel::warning, error.what());
  }
}

/// One look at the folder that holds a destination.
class Leftovers {
 public:
  /// A sender touches its copy this often. Copies that stay untouched for much longer count as abandoned.
  static constexpr Seconds touch_interval{5};

  Leftovers(Activity& activity, const LogSink& log, fs::path destination)
      : activity_(activity), log_(log), destination_(std::move(destination)) {
    std::vector<std::string> names;
    try {
      names = names_in(activity, destination_.parent_path());
    } catch (const SystemError& error) {
      if (error.code() != ENOENT && error.code() != ENOTDIR && error.code() != EACCES) throw;
    }
    for (const std::string& name : names) {
      if (name == destination_.filename().native()) destination_exists_ = true;
      if (auto hidden = HiddenName::parse(name)) found_.push_back({destination_.parent_path() / name, *hidden});
    }
    std::sort(found_.begin(), found_.end(), [](const Found& a, const Found& b) { return a.name.time > b.name.time; });
  }

  /// Undoes a replacement that was killed between its two renames.
  void put_back() const {
    if (destination_exists_) return;
    for (const auto& [path, name] : found_) {
      if (!is_old_version(name)) continue;
      const int error = activity_.step("rename", destination_.native(), [&, &old = path] {
        return ::rename(old.c_str(), destination_.c_str()) == 0 ? 0 : errno;
      });
      if (error == 0) log_.write(LogLevel::warning, concat("put back ", destination_, ", which was left set aside"));
      if (error == 0 || error == ENOTEMPTY || error == EEXIST) return;
      if (error != ENOENT) throw SystemError(concat("cannot rename ", path, " back to ", destination_), error);
    }
  }

  /// Frees the space of unfinished copies that nobody works on. A wrong guess makes their sender start again.
  void remove_abandoned() const {
    const std::string machine = HiddenName::this_machine();
    for (const auto& [path, name] : found_) {
      if (name.role != "part" && name.role != "trash") continue;
      const bool dead = name.machine == machine && ::kill(name.pid, 0) != 0 && errno == ESRCH;
      const std::time_t idle_since = std::time(nullptr) - (name.destination == key_ ? 60 : 3600);
      if (!dead && name.time > idle_since) continue;
      const auto status = look_at(activity_, path);
      if (!status || status->st_uid != ::geteuid() || (!dead && status->st_mtime > idle_since)) continue;
      discard_or_warn(activity_, log_, path, destination_);
    }
  }

  /// Call this only once a newer version is published.
  void remove_old_versions() const {
    for (const auto& [path, name] : found_) {
      if (is_old_version(name)) discard_or_warn(activity_, log_, path, destination_);
    }
  }

 private:
  struct Found {
    fs::path path;
    HiddenName name;
  };

  [[nodiscard]] bool is_old_version(const HiddenName& name) const {
    return name.role == "old" && name.destination == key_;
  }

  Activity& activity_;
  const LogSink& log_;
  fs::path destination_;
  std::string key_ = HiddenName::key_of(destination_);
  bool destination_exists_ = false;
  std::vector<Found> found_;  ///< newest first
};

}  // namespace ddpnode::detail::out
