// What to do with the hidden names that a killed sender left.
//
// Finding them takes a listing of the folder, and N ranks that each list a folder of N files read N^2 names. So a
// sender keeps an empty note, whose name follows from its destination, for as long as it has hidden names. The next
// sender to that destination learns from one look whether a listing is worth it.
#pragma once

#include <ddpnode/detail/fs/hidden_name.hpp>
#include <string>
#include <vector>

namespace ddpnode::detail {

/// When a sender lists its destination's folder.
enum class Sweep : std::uint8_t {
  always,
  if_noted_or_small  ///< for all ranks of a launch but one
};

inline fs::path sending_note(const fs::path& folder, const std::string& key) {
  return folder / (".ddpnode-sending-" + key);
}

/// One look at the folder that holds a destination.
class Leftovers {
 public:
  /// A sender touches its copy this often. Copies that stay untouched for much longer count as abandoned.
  static constexpr Seconds touch_interval{5};

  Leftovers(Activity& activity, const LogSink& log, fs::path destination, Sweep sweep = Sweep::always)
      : activity_(activity), log_(log), destination_(std::move(destination)) {
    std::vector<std::string> names;
    try {
      names = names_to_sweep(sweep);
    } catch (const SystemError& error) {
      if (error.code() != ENOENT && error.code() != ENOTDIR && error.code() != EACCES) throw;
    }
    for (const std::string& name : names) {
      if (name == destination_.filename().native()) destination_exists_ = true;
      if (auto hidden = HiddenName::parse(name)) found_.push_back({folder_ / name, *hidden});
    }
    std::sort(found_.begin(), found_.end(),
              [](const Leftover& a, const Leftover& b) { return a.name.time > b.name.time; });
  }

  /// Undoes a replacement that was killed between its two renames.
  void put_back() {
    if (destination_exists_) return;
    for (Leftover& one : found_) {
      if (!is_old_version(one.name)) continue;
      const int error = activity_.step("rename", destination_.native(), [&] {
        return ::rename(one.path.c_str(), destination_.c_str()) == 0 ? 0 : errno;
      });
      one.is_gone = error == 0 || error == ENOENT;
      if (error == 0) log_.write(LogLevel::warning, concat("put back ", destination_, ", which was left set aside"));
      if (error == 0 || error == ENOTEMPTY || error == EEXIST) return;
      if (error != ENOENT) throw SystemError(concat("cannot rename ", one.path, " back to ", destination_), error);
    }
  }

  /// Frees the space of unfinished copies that nobody works on. A wrong guess makes their sender start again.
  void remove_abandoned() {
    for (Leftover& one : found_) {
      if (one.name.role == "old" || !is_abandoned(one)) continue;
      one.is_gone = discard_or_warn(activity_, log_, one.path, destination_);
      if (const std::string& key = one.name.destination; key != key_ && !remain_for(key)) {
        const fs::path note = sending_note(folder_, key);
        activity_.step("unlink", note.native(), [&] { ::unlink(note.c_str()); });
      }
    }
  }

  /// Call this only once a newer version is published.
  void remove_old_versions() {
    for (Leftover& one : found_) {
      if (is_old_version(one.name)) one.is_gone = discard_or_warn(activity_, log_, one.path, destination_);
    }
  }

  /// Whether some of those that belong to the destination are still there.
  [[nodiscard]] bool remain() const { return remain_for(key_); }

 private:
  struct Leftover {
    fs::path path;
    HiddenName name;
    bool is_gone = false;
  };

  [[nodiscard]] std::vector<std::string> names_to_sweep(Sweep sweep) const {
    if (sweep == Sweep::always || watched::symlink_status(activity_, sending_note(folder_, key_)))
      return watched::list_folder(activity_, folder_);
    // On most file systems a folder's size shows that it has more than a few hundred names. Elsewhere counting does.
    const auto folder = watched::symlink_status(activity_, folder_);
    if (!folder || folder->st_size > 8192) return {};
    struct TooMany : std::exception {};
    try {
      return activity_.step("listing", folder_.native(), [&] {
        return list_folder(folder_, [count = 0]() mutable {
          if (++count > 500) throw TooMany();
        });
      });
    } catch (const TooMany&) {
      return {};
    }
  }

  [[nodiscard]] bool is_abandoned(const Leftover& one) const {
    const bool dead = one.name.owner.is_known_dead();
    const std::time_t idle_since = std::time(nullptr) - (one.name.destination == key_ ? 60 : 3600);
    if (!dead && one.name.time > idle_since) return false;
    const auto status = watched::symlink_status(activity_, one.path);
    return status && status->st_uid == ::geteuid() && (dead || status->st_mtime <= idle_since);
  }

  [[nodiscard]] bool is_old_version(const HiddenName& name) const {
    return name.role == "old" && name.destination == key_;
  }

  [[nodiscard]] bool remain_for(const std::string& key) const {
    return std::any_of(found_.begin(), found_.end(),
                       [&](const Leftover& one) { return !one.is_gone && one.name.destination == key; });
  }

  Activity& activity_;
  const LogSink& log_;
  fs::path destination_;
  fs::path folder_ = destination_.parent_path();
  std::string key_ = HiddenName::key_of(destination_);
  bool destination_exists_ = false;
  std::vector<Leftover> found_;  ///< newest first
};

}  // namespace ddpnode::detail
