// A file that is published by rename is a new one. These give it the permissions that writing in place would leave.
#pragma once

#include <ddpnode/detail/base/linux.hpp>
#include <ddpnode/detail/fs/file_steps.hpp>

namespace ddpnode::detail::watched {

/// Whether new files in `folder` get their permissions from its default ACL, in place of the umask.
inline bool has_default_acl(Activity& activity, const fs::path& folder) {
  return activity.step("getxattr", folder.native(),
                       [&] { return sys::getxattr(folder.c_str(), "system.posix_acl_default", nullptr, 0) > 0; });
}

/// Throws if `file` exists and is write-protected. A rename would not ask.
inline void require_writable(Activity& activity, const fs::path& file) {
  activity.step("access", file.native(), [&] {
    if (::faccessat(AT_FDCWD, file.c_str(), W_OK, AT_EACCESS) != 0 && errno != ENOENT)
      fail_errno("cannot write ", file);
  });
}

/// Gives `copy` the group, the ACL, the mode and, if this process may, the owner of the file `old`, which has this
/// `status`. Make the copy with mode 0600, so that nobody can open it before.
inline void inherit_permissions(Activity& activity, const LogSink& log, const fs::path& copy, const fs::path& old,
                                const struct stat& status) {
  const auto own = symlink_status(activity, copy);
  const auto give_to = [&](uid_t user) {
    return activity.step("chown", old.native(), [&] { return ::chown(copy.c_str(), user, status.st_gid) == 0; });
  };
  const bool has_group = own && (own->st_gid == status.st_gid || give_to(own->st_uid));
  std::string acl(std::size_t{1} << 16U, '\0');
  for (const char* name : {"system.posix_acl_access", "system.nfs4_acl"}) {
    activity.step("getxattr", old.native(), [&] {
      const auto size = sys::getxattr(old.c_str(), name, acl.data(), acl.size());
      if (size < 0 && errno == ENODATA) sys::removexattr(copy.c_str(), name);  // the folder's default
      if (size > 0 && sys::setxattr(copy.c_str(), name, acl.data(), static_cast<std::size_t>(size), 0) != 0)
        fail_errno("cannot keep the ACL of ", old);
    });
  }
  mode_t mode = status.st_mode & 0777;
  if (own && !has_group) {
    mode &= 0707 | (mode << 3U);
    log.write(LogLevel::warning, concat(old, " loses its group ", status.st_gid,
                                        ", of which you are no member. The new one gets no more rights than others"));
  }
  activity.step("chmod", old.native(), [&] {
    // Some file systems have one mode for all files, and refuse any change.
    if (::chmod(copy.c_str(), mode) != 0 && errno != EPERM && errno != ENOTSUP && errno != ENOSYS)
      fail_errno("cannot keep the mode of ", old);
  });
  if (own && own->st_uid != status.st_uid) give_to(status.st_uid);
}

}  // namespace ddpnode::detail::watched
