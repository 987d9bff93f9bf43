// What only the ranks of a job know. Ranks that listen on open ports sign all that they trust with it.
#pragma once

#include <ddpnode/detail/base/file.hpp>
#include <ddpnode/detail/base/stall.hpp>

namespace ddpnode::detail {

struct JobSecret {
  /// A stranger can test guesses against a signature at leisure.
  static constexpr std::size_t shortest = 16;

  std::string origin;  ///< for messages
  std::string key;
};

/// Ranks race to make it. A link never replaces, so one wins, and its file is whole when it appears.
inline void make_secret_file(const fs::path& path) {
  if (::mkdir(path.parent_path().c_str(), 0700) != 0 && errno != EEXIST) fail_errno("cannot create ", path);
  const fs::path draft = path.parent_path() / random_token();
  const File file(draft, O_WRONLY | O_CREAT | O_EXCL, 0600, path);
  const std::shared_ptr<void> remove(nullptr, [&](void*) { ::unlink(draft.c_str()); });
  file.write(concat(random_token(), random_token(), random_token(), random_token(), '\n'));
  file.sync();
  if (::link(draft.c_str(), path.c_str()) != 0 && errno != EEXIST) fail_errno("cannot create ", path);
}

/// Throws SystemError if `folder` cannot be used, and Error if others may know what is in it.
inline JobSecret secret_in(const fs::path& folder, Activity& activity) {
  const fs::path path = folder / "secret";
  return activity.step("read", concat(path, " (which DDPNODE_SECRET can replace)"), [&]() -> JobSecret {
    if (!status_of(path)) make_secret_file(path);
    const File file(path, O_RDONLY);
    const struct stat status = file.status();
    struct stat above{};
    if (::lstat(folder.c_str(), &above) != 0) fail_errno("cannot stat ", folder);
    const std::string key(without_blanks_around(read_stream(file)));
    const bool is_private = status.st_uid == ::geteuid() && above.st_uid == ::geteuid() && (status.st_mode & 0077) == 0;
    if (is_private && key.size() >= JobSecret::shortest) return {path, key};
    fail(path, " is no secret: it and its folder must be this user's, and it must have mode 600 and at least ",
         JobSecret::shortest, " characters. Remove it, and a new one is made, or set DDPNODE_SECRET");
  });
}

/// `ddpnode run` makes one for each launch. Other launchers hand out none, so there it is a file in the user's `home`.
inline JobSecret job_secret(const fs::path& home, Activity& activity) {
  if (const auto key = lookup("DDPNODE_SECRET")) {
    if (key->size() >= JobSecret::shortest) return {"DDPNODE_SECRET", *key};
    fail("DDPNODE_SECRET must have at least ", JobSecret::shortest, " characters");
  }
  const fs::path of_this_host = concat("/tmp/ddpnode-secret-", ::geteuid());
  try {
    return secret_in(home.is_absolute() ? home / ".ddpnode" : of_this_host, activity);
  } catch (const SystemError&) {  // a container may have no home, or one that is read-only
    return secret_in(of_this_host, activity);
  }
}

}  // namespace ddpnode::detail
