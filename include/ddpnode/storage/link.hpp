// The symbolic link that gives a staged tree one name on all nodes.
#pragma once

#include <ddpnode/base/file.hpp>
#include <ddpnode/storage/crew.hpp>

namespace ddpnode::detail {

/// Throws unless `link` is free: absent, broken, or a link to a staged tree.
inline void require_free_link(const fs::path& link) {
  std::error_code error;
  const fs::path target = fs::read_symlink(link, error);
  if (error.value() == EINVAL) fail(link, " exists and is no symbolic link: remove it, or choose another name");
  if (error) return;
  const fs::path cache = target.parent_path().parent_path();
  const bool is_ours = target.filename() == "tree" && cache.filename() == "cache" &&
                       cache.parent_path().filename().native().starts_with("ddpnode-");
  if (is_ours || !fs::exists(link, error)) return;
  fail(link, " is a link to ", target, ", which is no staged tree: remove it, or choose another name");
}

/// Points `link` at `tree`, in one step.
inline void make_link(const fs::path& link, const fs::path& tree) {
  std::error_code no_link;
  if (fs::read_symlink(link, no_link) == tree) return;
  require_free_link(link);
  make_folders(link.parent_path());
  const fs::path fresh = link.parent_path() / concat(".ddpnode-", random_token());
  if (::symlink(tree.c_str(), fresh.c_str()) != 0) fail_errno("cannot create the link ", link);
  rename_path(fresh, link);
}

/// Every member points `link` at its own `tree`. Collective.
template <class = WhenUsed>
void link_everywhere(const Crew& crew, const fs::path& link, const fs::path& tree) {
  const auto everywhere = [&](void (*work)(const fs::path&, const fs::path&)) {
    crew.together([&] {
      crew.run_io([=](Activity& activity) { activity.step("symlink", link.native(), [&] { work(link, tree); }); });
    });
  };
  everywhere(make_link);
  everywhere([](const fs::path& made, const fs::path& wanted) {
    if (fs::read_symlink(made) == wanted) return;
    fail("the link ", made, " is shared with a node or job whose data is elsewhere: put it on a node-local disk");
  });
}

}  // namespace ddpnode::detail
