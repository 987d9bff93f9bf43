// Which path each entry gets in the tree, and whether it is left out or unpacked, as far as its name decides that.
// Extractor builds a tree by these rules, and Cataloguer foretells it by them.
#pragma once

#include <ddpnode/detail/unpack/name_filter.hpp>

namespace ddpnode::detail {

/// Where the entries of one archive go. The default is the top of the tree.
struct ArchiveScope {
  std::string folder{};
  std::string origin{};      ///< the archive's own path, unless it is the only source
  int level = 0;             ///< the archives around its entries that are not sources
  bool is_included = false;  ///< as a whole, by the archive's name
};

struct EntryPlan {
  enum Action : std::uint8_t {
    leave_out,  ///< by --include or --exclude
    skip,       ///< a device, a FIFO or one of Finder's files
    add,
    unpack
  };

  Action action = add;
  std::string path{};
  ArchiveScope inside{};  ///< only is_included, unless it is unpacked
};

/// For a source that is one file. With `is_one_of_several`, an archive's entries go into a folder of its name.
inline EntryPlan plan_source(std::string_view name, bool is_one_of_several, Unpack unpack, const NameFilter& filter) {
  const auto [packing, stem] = classify_name(name);
  EntryPlan plan{EntryPlan::unpack, std::string(name)};
  if (unpack == Unpack::never || packing == Packing::none) {
    plan.action = filter.wants(name) ? EntryPlan::add : EntryPlan::leave_out;
  } else if (is_one_of_several) {
    plan.inside = {std::string(stem), plan.path, 0, filter.wants_inside(name, stem) == Inclusion::whole};
  } else {
    plan.inside.is_included = packing == Packing::compressed && filter.include.match(name);
  }
  return plan;
}

/// For an entry of an archive or a folder. Throws if its name could lead out of the tree.
inline EntryPlan plan_entry(EntryKind kind, std::string_view name, const ArchiveScope& scope, Unpack unpack,
                            const NameFilter& filter) {
  EntryPlan plan{EntryPlan::add, path_below(scope.folder, name)};
  const bool is_nested = kind != EntryKind::folder && is_unpacked_inside(plan.path, unpack, scope.level);
  const std::string_view stem = is_nested ? classify_name(plan.path).stem : plan.path;
  const Inclusion inclusion = filter.wants_inside(plan.path, stem, scope.is_included);
  plan.inside.is_included = inclusion == Inclusion::whole;
  if (inclusion == Inclusion::none || (inclusion == Inclusion::partial && !is_nested)) {
    plan.action = EntryPlan::leave_out;
  } else if (kind == EntryKind::special || is_macos_clutter(plan.path)) {
    plan.action = EntryPlan::skip;
  } else if (is_nested) {
    plan.action = EntryPlan::unpack;
    plan.inside = {std::string(stem), plan.path, scope.level + 1, plan.inside.is_included};
  }
  return plan;
}

}  // namespace ddpnode::detail
