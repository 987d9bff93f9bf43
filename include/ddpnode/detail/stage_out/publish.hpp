// Stage-out on the calling thread: copy, check, rename.
#pragma once

#include <ddpnode/detail/base/words.hpp>
#include <ddpnode/detail/fs/pending_path.hpp>
#include <ddpnode/detail/fs/permissions.hpp>
#include <ddpnode/detail/report/trace.hpp>
#include <ddpnode/detail/stage_out/replacement.hpp>
#include <ddpnode/detail/stage_out/tree_copy.hpp>
#include <optional>
#include <vector>

namespace ddpnode::detail::out {

/// One try at publishing `local` as `destination`.
class Attempt {
 public:
  Attempt(Activity& activity, const LogSink& log, const Settings& settings)
      : activity_(activity), log_(log), settings_(settings) {}

  /// Returns the name that the copy got: `destination`, or for a file perhaps a name inside it.
  fs::path run(const fs::path& local, const fs::path& destination) {
    retried_ = false;
    original_ = watched::real_path(activity_, local);
    const auto original = watched::symlink_status(activity_, original_);
    folder_ = is_folder(original);
    fs::path name = destination.has_filename() ? destination : destination.parent_path();

    leftovers_.reset();
    const auto aim_at = [&](const fs::path& path) {
      target_ = watched::real_path(activity_, path);
      if (original && !folder_ && is_folder(watched::symlink_status(activity_, target_))) return;
      leftovers_.emplace(activity_, log_, target_, settings_.sweep).put_back();
    };
    aim_at(name);
    if (!original) fail(local, " does not exist");
    if (!folder_ && spells_folder(local)) fail(local, " is no folder");
    if (!folder_ && (spells_folder(destination) || is_folder(watched::symlink_status(activity_, target_)))) {
      name /= local.filename();
      leftovers_.reset();
      aim_at(name);
    }
    const auto existing = watched::symlink_status(activity_, target_);
    check_target(existing);
    if (!leftovers_) leftovers_.emplace(activity_, log_, target_, settings_.sweep);

    const Inventory inventory(activity_, original_);
    if (is_overtaken(inventory, existing)) return name;
    if (is_saved_file() && existing) watched::require_writable(activity_, target_);
    if (is_folder(existing)) check_replacement(activity_, local, inventory, target_, *existing);
    // A file that is sent to "run7/" goes inside, so the user may expect the same of a folder.
    const bool may_surprise = is_folder(existing) && spells_folder(destination);
    const std::string replaced = may_surprise ? join_some(watched::list_if_exists(activity_, target_), 5) : "";
    leftovers_->remove_abandoned();
    watched::make_folders(activity_, target_.parent_path());
    if (!copy_and_rename(inventory, existing)) return name;
    const Activity::Uncancellable once_published;
    retrying([&] { watched::sync_folder(activity_, target_.parent_path()); });
    for (const std::string& remark : inventory.remarks) log_.write(LogLevel::warning, remark);
    if (!replaced.empty()) {
      log_.write(LogLevel::warning, concat("replaced the folder ", target_, " and all that it held: ", replaced,
                                           ". A final / does not put a folder inside another: for that, name ",
                                           target_ / original_.filename()));
    }
    std::erase_if(set_aside_, [&](const fs::path& old) { return discard_or_warn(activity_, log_, old, target_); });
    leftovers_->remove_old_versions();
    remove_note();
    return name;
  }

  /// Whether another run() may get past this error of the last one.
  [[nodiscard]] bool may_repeat_after(const Error& error) const { return !retried_ || needs_fresh_start(error); }

 private:
  static bool spells_folder(const fs::path& path) {
    return !path.has_filename() || path.filename() == "." || path.filename() == "..";
  }

  void check_target(const std::optional<struct stat>& existing) {
    if (target_ == original_) fail(original_, " is its own destination");
    if (folder_ && watched::lies_inside(activity_, target_, original_))
      fail(target_, " lies inside the folder that is to be sent");
    if (!existing) return;
    if (!folder_ && !S_ISREG(existing->st_mode)) fail(target_, " exists and is no file, so a file cannot replace it");
    if (!folder_) return;
    if (!is_folder(existing)) fail(target_, " exists and is no folder, so a folder cannot replace it");
    if (watched::lies_inside(activity_, original_, target_))
      fail(target_, " holds the folder that is to be sent, and cannot be replaced");
    if (!settings_.replace) refuse_to_replace();
  }

  [[noreturn]] void refuse_to_replace() const {
    fail("the folder ", target_, " exists: name a new one, or replace it and all that it holds with --replace ",
         "(in C++, {.replace = true}). To put it inside, name ", target_ / original_.filename());
  }

  void retrying(const std::function<void()>& work) {
    with_retries(activity_, log_, settings_.retries, work, [](const Error& e) { return !needs_fresh_start(e); });
  }

  [[nodiscard]] bool is_saved_file() const { return settings_.is_save && !folder_; }

  /// Runs `rename`, if there is one, unless a later request has published the target. False then.
  bool in_turn(const std::function<void()>& rename) {
    if (settings_.delivery && (!folder_ || settings_.replace))
      return settings_.delivery->in_turn(activity_, target_, rename);
    if (rename) rename();
    return true;
  }

  /// Whether the target, which has this `status`, holds a newer version than ours.
  bool is_overtaken(const Inventory& inventory, const std::optional<struct stat>& status) {
    if (!in_turn({})) return true;
    if (!is_saved_file() || !settings_.delivery->sees_newer_file(status, inventory.items.front())) return false;
    log_.write(LogLevel::warning,
               concat(target_, " was written while an older save was on its way there, so it stays"));
    return true;
  }

  /// Nobody may read a copy who could not read the file that it replaces.
  ModeRule modes_over(const std::optional<struct stat>& existing) {
    if (existing && !folder_) return {.at_most = settings_.is_save ? 0600 : (existing->st_mode & 0077) | 0700};
    return {.is_open = settings_.is_save && watched::has_default_acl(activity_, target_.parent_path())};
  }

  /// False if a newer version has come first.
  bool copy_and_rename(const Inventory& inventory, const std::optional<struct stat>& existing) {
    const PendingPath part(target_);
    const ModeRule modes = modes_over(existing);
    bool is_published = false;
    retried_ = true;
    try {
      leave_note();
      const bool is_checked =
          TreeCopy(activity_, log_, settings_, original_, part.path(), target_, modes).run(inventory.items);
      retrying([&] { inventory.check_unchanged(activity_); });
      retrying([&] {
        if (is_saved_file() && !make_like_saved(part.path(), inventory, existing, is_checked)) return;
        is_published = in_turn([&] { rename_into_place(part); });
      });
    } catch (...) {
      clean_up(part);
      throw;
    }
    if (!is_published) clean_up(part);
    return is_published;
  }

  /// Gives the copy the time and the permissions that a write in place would have left. False if it is overtaken.
  bool make_like_saved(const fs::path& copy, const Inventory& inventory, const std::optional<struct stat>& existing,
                       bool is_checked) {
    const auto now = watched::symlink_status(activity_, target_);
    if (is_overtaken(inventory, now)) return false;
    // Just before the original's, so that any later write changes it, even within one tick of the kernel's clock.
    const InventoryItem& original = inventory.items.front();
    const timespec time{original.modified_s, std::max<std::int64_t>(original.modified_ns - 1000, 0)};
    const std::array times{time, time};
    activity_.step("utimensat", target_.native(), [&] { ::utimensat(AT_FDCWD, copy.c_str(), times.data(), 0); });
    if (const auto old = now && S_ISREG(now->st_mode) ? now : existing)
      watched::inherit_permissions(activity_, log_, copy, target_, *old);
    const auto made = is_checked ? std::nullopt : watched::symlink_status(activity_, copy);
    settings_.delivery->unchecked = made ? std::optional(Delivery::version_of(*made)) : std::nullopt;
    return true;
  }

  void rename_into_place(const PendingPath& part) {
    int error = part.try_publish(activity_);
    const auto is_taken = [&] { return folder_ && (error == ENOTEMPTY || error == EEXIST); };
    while (is_taken() && settings_.replace) error = swap_in(part);  // more than once only if others replace it too
    if (error == 0) return;
    if (is_taken()) refuse_to_replace();
    if (error == EISDIR)
      throw SystemError(concat(target_, " has become a folder"), ESTALE);  // the next try goes inside
    throw SystemError(concat("cannot rename the copy to ", target_), error);
  }

  /// Sets the old folder aside and fills its place, with the copy or else with that folder again. Returns errno, or 0.
  int swap_in(const PendingPath& part) {
    activity_.check_cancelled();
    const Activity::Uncancellable until_the_place_is_filled;
    const auto move = [&](const fs::path& from, const fs::path& to) {
      return activity_.step("rename", target_.native(),
                            [&] { return ::rename(from.c_str(), to.c_str()) == 0 ? 0 : errno; });
    };
    int error = move(target_, set_aside_.emplace_back(HiddenName::beside(target_, "old")));
    if (error == 0 || error == ENOENT || error == ESTALE) error = part.try_publish(activity_);
    if (error != 0 && error != ENOTEMPTY && error != EEXIST) move(set_aside_.back(), target_);
    return error;
  }

  void clean_up(const PendingPath& part) {
    const Activity::Uncancellable to_the_end;
    if (const auto failure = failure_of([&] { part.remove(activity_); }))
      return log_.write(LogLevel::warning, *failure);
    remove_note();
  }

  [[nodiscard]] fs::path note() const { return sending_note(target_.parent_path(), HiddenName::key_of(target_)); }

  /// If this fails, leftovers wait for a sender that lists the folder anyway.
  void leave_note() {
    activity_.step("open", target_.native(), [&] {
      if (!failure_of([&] { File(note(), O_WRONLY | O_CREAT | O_EXCL).close(); })) made_note_ = true;
    });
  }

  /// Its maker removes it whatever other senders have there, so that the last of several leaves none behind.
  void remove_note() const {
    if (!set_aside_.empty() || (!made_note_ && leftovers_->remain())) return;
    activity_.step("unlink", target_.native(), [&] { ::unlink(note().c_str()); });
  }

  Activity& activity_;
  const LogSink& log_;
  Settings settings_;
  fs::path original_;
  fs::path target_;
  bool folder_ = false;
  bool retried_ = false;  ///< whether the failing call had retries of its own
  bool made_note_ = false;
  std::optional<Leftovers> leftovers_;
  std::vector<fs::path> set_aside_;
};

/// Publishes the file or folder `local` as `destination`, whole or not at all, and returns the name that it got.
/// Both paths are taken as they are. Every call on a file system is a step of `activity`, whose bytes() grow with
/// what is written: run this on a thread that can be abandoned, and watch it from another. Once cancelled, it
/// starts no rename into place, and removes its copy when the file system answers. Throws SystemError or Error.
inline fs::path publish(Activity& activity, const LogSink& log, const fs::path& local, const fs::path& destination,
                        const Settings& settings = {}) {
  const Span span("stage-out", destination.native());
  Attempt attempt(activity, log, settings);
  return with_retries(
      activity, log, settings.retries, [&] { return attempt.run(fs::absolute(local), fs::absolute(destination)); },
      [&](const Error& error) { return attempt.may_repeat_after(error); });
}

}  // namespace ddpnode::detail::out
