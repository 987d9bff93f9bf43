// The symbolic link that gives a staged tree one name on all nodes. Those who use it claim it, in a hidden folder
// beside it: the link may be on the shared file system, and a rival job on a node that has never seen the tree.
#pragma once

#include <ddpnode/detail/fs/pending_path.hpp>
#include <ddpnode/detail/scratch/claims.hpp>

namespace ddpnode::detail {

/// A value. Any call may hang, so make it through run_watched().
class TreeLink {
 public:
  /// Both are absolute.
  TreeLink(fs::path link, fs::path tree)
      : link_(std::move(link)),
        tree_(std::move(tree)),
        users_(link_.parent_path() / concat('.', link_.filename().native().substr(0, 200), ".ddpnode-users")) {}

  /// Throws unless the link may be pointed at the tree: it is absent, broken or leads to a staged tree, and nobody
  /// else uses it for other data.
  void require_free(const OwnClaims& own, Activity& activity) const {
    activity.step("readlink", link_.native(), [&] { require_replaceable(); });
    for (const std::string& target : watched::list_if_exists(activity, users_)) {
      if (target == key()) continue;
      if (const auto user = Claims(users_ / target).find_user(own, activity)) {
        fail("the link ", link_, " is in use for other data, by ", *user, ". Give each job a link of its own");
      }
      remove_if_empty(users_ / target, activity);
    }
  }

  /// Runs `add(claims)` for the claims on this link to this tree. Claim before require_free(): of two jobs that
  /// come at the same time, at least one then sees the other.
  template <class Add>
  void claim(Activity& activity, Add add) const {
    for (;;) {
      try {
        activity.step("mkdir", users_.native(), [&] { make_users_folder(); });
        return add(Claims(users_ / key()));
      } catch (const SystemError& error) {
        if (error.code() == EACCES || error.code() == EROFS) return;  // nor can this user replace the link, then
        if (error.code() != ENOENT) throw;  // else the last user has just removed the empty folders
      }
      std::this_thread::sleep_for(Seconds(0.01));
    }
  }

  void withdraw(const std::string& token, Activity& activity) const {
    Claims(users_ / key()).withdraw(token, activity);
    remove_if_empty(users_ / key(), activity);
    remove_if_empty(users_, activity);
  }

  /// Points the link at the tree, in one step.
  void point(Activity& activity) const {
    const bool is_right = activity.step("readlink", link_.native(), [&] {
      if (std::error_code no_link; fs::read_symlink(link_, no_link) == tree_) return true;
      require_replaceable();
      return false;
    });
    if (is_right) return;
    const PendingPath fresh(link_);
    fresh.fill_and_publish(activity, [&] {
      activity.step("symlink", link_.native(), [&] {
        if (::symlink(tree_.c_str(), fresh.path().c_str()) != 0) fail_errno("cannot create the link ", link_);
      });
    });
  }

  /// For after all ranks have called point().
  void require_pointed(Activity& activity) const {
    if (watched::link_target(activity, link_) == tree_) return;
    fail("the link ", link_, " is shared with a node or job whose data is elsewhere: put it on a node-local disk");
  }

 private:
  [[nodiscard]] std::string key() const { return hex(text_hash(tree_.native())); }

  /// Whoever may replace the link may also claim it.
  void make_users_folder() const {
    make_folders(link_.parent_path());
    const auto parent = status_of(link_.parent_path());
    if (!parent) fail("cannot create the link ", link_, ": its folder is a broken link, or lies in a file");
    if (::mkdir(users_.c_str(), 0777) == 0) {
      ::chmod(users_.c_str(), parent->st_mode & 07777U);
    } else if (errno != EEXIST) {
      fail_errno("cannot create the folder ", users_);
    } else if (std::error_code unknown; fs::is_symlink(users_, unknown)) {
      fail(users_, " is not ddpnode's: remove it, or choose another name for the link");
    }
  }

  static void remove_if_empty(const fs::path& folder, Activity& activity) {
    activity.step("rmdir", folder.native(), [&] { ::rmdir(folder.c_str()); });
  }

  void require_replaceable() const {
    std::error_code error;
    const fs::path target = fs::read_symlink(link_, error);
    if (error.value() == EINVAL) fail(link_, " exists and is no symbolic link: remove it, or choose another name");
    if (error) return;
    const fs::path cache = target.parent_path().parent_path();
    const bool is_ours = target.filename() == "tree" && cache.filename() == "cache" &&
                         cache.parent_path().filename().native().starts_with("ddpnode-");
    if (is_ours || !fs::exists(link_, error)) return;
    fail(link_, " is a link to ", target, ", which is no staged tree: remove it, or choose another name");
  }

  fs::path link_;
  fs::path tree_;
  fs::path users_;  // holds a folder of claims for each tree
};

}  // namespace ddpnode::detail
