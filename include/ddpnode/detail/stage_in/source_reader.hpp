// What a reader needs to find a tree's files in its source, where scratch does not have them.
#pragma once

#include <ddpnode/detail/stage_in/sources.hpp>

namespace ddpnode::detail {

/// A File that is false if it cannot be opened.
inline File open_if_there(const fs::path& path, int flags = 0) {
  return {uninterrupted([&] { return ::open(path.c_str(), O_RDONLY | O_CLOEXEC | flags); }), path};
}

/// The catalog of a tree that has none, as one that was reused. The first process of the node to ask lists the source,
/// and leaves the catalog for the others. Throws if the source has changed since, or cannot be read at random.
/// It watches its own calls on the source.
template <class = WhenUsed>
Catalog remake_catalog(const TreeAddress& address, const LogSink& log) {
  const std::string path = address.catalog;
  FileLock lock;
  if (address.is_local) {
    failure_of([&] { lock = FileLock::take(path + "-lock", FileLock::Mode::exclusive); });
    if (const File file = open_if_there(path)) return Catalog(map_or_read(file, true));
  }
  auto recipe = WireReader(address.recipe).get<Recipe>();
  recipe.options.cache_limit = recipe.link_limit;
  const Call call(log, address.timeout, "read of " + recipe.request.label());
  Sources sources(call, recipe.request, recipe.options, recipe.shard);
  if (sources.name != address.tree.parent_path().filename())
    fail(recipe.request.label(), " has changed since it was staged");
  const auto bytes = std::make_shared<const std::string>(sources.catalog());
  if (address.is_local) {
    failure_of([&] {  // on a full disk, each process makes its own
      write_file(path + "-part", *bytes);
      rename_path(path + "-part", path);
    });
  }
  return Catalog({*bytes, bytes});
}

}  // namespace ddpnode::detail
