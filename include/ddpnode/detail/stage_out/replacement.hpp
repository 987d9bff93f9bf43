// Whether a folder can take the place of another one without a loss that nobody asked for.
#pragma once

#include <ddpnode/detail/stage_out/inventory.hpp>
#include <deque>

namespace ddpnode::detail::out {

/// Whether following the absolute `path` ends in `folder`, or takes a link that lies in it. Nothing need exist there.
inline bool leads_into(Activity& activity, const fs::path& path, const struct stat& folder) {
  std::deque<fs::path> names(path.begin(), path.end());
  fs::path at;
  int depth = 0;  // 1 at the folder, and more below it
  for (int links_left = 40; !names.empty() && links_left > 0;) {
    const fs::path name = std::move(names.front());
    names.pop_front();
    if (name.empty() || name == ".") continue;
    at = name == ".." ? at.parent_path() : at / name;
    if (depth > 0) depth += name == ".." ? -1 : 1;
    std::optional<struct stat> status;
    try {
      status = watched::symlink_status(activity, at);
    } catch (const SystemError& error) {
      if (error.code() != EACCES && error.code() != ENAMETOOLONG) throw;  // else no reader gets further either
    }
    if (!status) continue;
    if (status->st_dev == folder.st_dev && status->st_ino == folder.st_ino) depth = 1;
    if (!S_ISLNK(status->st_mode)) continue;
    if (depth > 0) return true;
    const fs::path target = watched::link_target(activity, at);
    names.insert(names.begin(), target.begin(), target.end());
    at = at.parent_path();
    --links_left;
  }
  return depth > 0;
}

/// Whether there is a file at or below `path`, or with `links_count` a link.
inline bool holds_files(Activity& activity, const fs::path& path, bool links_count) {
  const auto status = watched::symlink_status(activity, path);
  if (!is_folder(status)) return status && (links_count || !S_ISLNK(status->st_mode));
  return std::ranges::any_of(watched::list_if_exists(activity, path),
                             [&](const std::string& name) { return holds_files(activity, path / name, links_count); });
}

/// Throws if the folder `local`, which `inventory` describes, has nothing to put in the place of the folder
/// `target`, or needs what that holds.
inline void check_replacement(Activity& activity, const fs::path& local, const Inventory& inventory,
                              const fs::path& target, const struct stat& target_status) {
  const auto refuse = [&](const fs::path& link) {
    fail(link, " leads into ", target, ", which would be replaced: remove that link, or name a new folder");
  };
  if (leads_into(activity, local, target_status)) refuse(local);
  for (const InventoryItem& link : inventory.links) {
    const fs::path path = link.under(inventory.root);
    if (leads_into(activity, path, target_status)) refuse(path);
    // A relative link that leaves the folder means something else in the copy.
    const fs::path reached = (link.name.parent_path() / link.link).lexically_normal();
    if (*reached.begin() == ".." && leads_into(activity, target / reached, target_status)) refuse(path);
  }
  // A mount point without its file system, or the folder of a program that failed early, looks like this.
  const bool has_files =
      std::ranges::any_of(inventory.items, [](const InventoryItem& item) { return S_ISREG(item.mode); });
  if (!has_files && holds_files(activity, target, inventory.links.empty())) {
    fail(local, " has no files, so it does not replace ", target, ". To be rid of that folder, remove it");
  }
}

}  // namespace ddpnode::detail::out
