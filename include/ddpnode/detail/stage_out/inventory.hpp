// What there is to send.
#pragma once

#include <algorithm>
#include <ddpnode/detail/fs/file_steps.hpp>
#include <ddpnode/detail/fs/retry.hpp>
#include <string>
#include <vector>

namespace ddpnode::detail::out {

/// Somebody wrote to the original while it was copied.
class Changed : public Error {
 public:
  explicit Changed(const fs::path& path)
      : Error(concat(path, " changed while it was being copied: finish writing it first")) {}
};

/// A file, a folder or a link, with enough of its status to tell whether it has changed.
struct InventoryItem {
  fs::path name{};  ///< relative to what is sent, and empty for that itself
  mode_t mode = 0;
  std::uint64_t size = 0;
  ino_t inode = 0;
  std::int64_t modified_s = 0;
  std::int64_t modified_ns = 0;
  fs::path link{};

  bool operator==(const InventoryItem&) const = default;
  [[nodiscard]] fs::path under(const fs::path& root) const { return name.empty() ? root : root / name; }
};

inline InventoryItem file_item(const fs::path& name, const struct stat& status) {
  return {.name = name,
          .mode = status.st_mode,
          .size = static_cast<std::uint64_t>(status.st_size),
          .inode = status.st_ino,
          .modified_s = status.st_mtim.tv_sec,
          .modified_ns = status.st_mtim.tv_nsec};
}

/// A file, or a folder and all in it, with each folder before its contents.
struct Inventory {
  fs::path root;
  std::vector<InventoryItem> items;
  std::vector<InventoryItem> links;  ///< all of the original's, also those that are sent as files
  std::vector<std::string> remarks;  ///< what the copy will lack, one sentence each

  Inventory(Activity& activity, fs::path original) : root(std::move(original)) {
    add(activity, {});
    if (items.size() == 1 && S_ISDIR(items[0].mode) && remarks.empty()) remarks.push_back(concat(root, " is empty"));
  }

  /// Throws Changed unless the original is still as it was.
  void check_unchanged(Activity& activity) const {
    const Inventory now(activity, root);
    const auto [ours, theirs] = std::mismatch(items.begin(), items.end(), now.items.begin(), now.items.end());
    if (theirs != now.items.end()) throw Changed(theirs->under(root));
    if (ours != items.end()) throw Changed(ours->under(root));
  }

 private:
  void add(Activity& activity, const fs::path& name) {
    const fs::path path = InventoryItem{.name = name}.under(root);
    const auto status = watched::symlink_status(activity, path);
    if (!status) throw Changed(path);
    if (S_ISREG(status->st_mode)) {
      items.push_back(file_item(name, *status));
    } else if (S_ISDIR(status->st_mode)) {
      items.push_back({.name = name, .mode = status->st_mode});
      for (const std::string& child : watched::list_folder(activity, path)) add(activity, name / child);
    } else if (name.empty()) {
      fail(path, " is neither a file nor a folder");
    } else if (S_ISLNK(status->st_mode)) {
      add_link(activity, name);
    } else {
      remarks.push_back(concat(path, " is left out: it is a socket, pipe or device"));
    }
  }

  /// A link that leaves the folder would lead nowhere once scratch is erased, so a file behind it is sent instead.
  void add_link(Activity& activity, const fs::path& name) {
    const fs::path path = root / name;
    const fs::path target = watched::link_target(activity, path);
    const fs::path reached = (name.parent_path() / target).lexically_normal();
    links.push_back({.name = name, .mode = S_IFLNK, .link = target});
    if (target.is_absolute() || *reached.begin() == "..") {
      struct stat behind{};
      const int error =
          activity.step("stat", path.native(), [&] { return ::stat(path.c_str(), &behind) == 0 ? 0 : errno; });
      if (may_pass(error)) throw SystemError(concat("cannot follow ", path), error);  // it may well lead to a file
      if (error == 0 && S_ISREG(behind.st_mode)) {
        items.push_back(file_item(name, behind));
        return;
      }
      remarks.push_back(concat(path, " is sent as a link, without what it points to: ", target));
    }
    items.push_back(links.back());
  }
};

}  // namespace ddpnode::detail::out
