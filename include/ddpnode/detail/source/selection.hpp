// Which files of a listing a node stages. Pure functions.
#pragma once

#include <ddpnode/detail/source/items.hpp>
#include <ddpnode/detail/unpack/name_filter.hpp>
#include <queue>
#include <unordered_set>

namespace ddpnode::detail {

inline void mark(std::vector<bool>& files, const SourceItem& item) {
  for (std::size_t index = item.first; index < item.end; ++index) files[index] = true;
}

/// The listing without the files that `filter` rules out. The extractor filters what is inside archives.
template <class = WhenUsed>
Listing filtered(const Listing& whole, Unpack unpack, const NameFilter& filter) {
  std::vector<bool> kept(whole.files().size());
  for_each_item(whole, unpack, [&](const SourceItem& item) {
    const Inclusion wanted = filter.wants_inside(item.name, item.unpacked_name());
    if (wanted == Inclusion::whole || (wanted == Inclusion::partial && item.is_unpacked)) mark(kept, item);
  });
  return whole.copy(kept);
}

/// One node's share of the regular files. From the largest down, each goes to the node that has least. Empty folders go
/// to all.
template <class = WhenUsed>
Listing share_of(const Listing& whole, int node, int nodes, Unpack unpack = Unpack::automatic,
                 const Patterns& everywhere = {}) {
  if (!whole.is_folder())
    fail("only a folder or several sources can be sharded: unpack it into a folder of shards first");
  std::vector<SourceItem> items;
  std::vector<bool> kept(whole.files().size());
  std::unordered_set<std::string_view> parents;
  for (const ListedFile& file : whole.files()) parents.insert(folder_of(file.path));
  int data_files = 0;
  for_each_item(whole, unpack, [&](const SourceItem& item) {
    if (whole.files()[item.first].kind() == EntryKind::folder && !parents.contains(item.name)) mark(kept, item);
    if (whole.files()[item.first].kind() != EntryKind::file) return;
    if (everywhere.match(item.name) || (item.is_unpacked && everywhere.match(concat(item.unpacked_name(), '/')))) {
      return mark(kept, item);
    }
    items.push_back({{}, item.first, item.end, item.size});
    if (!is_macos_clutter(item.name) && !may_be_apple_double(item.name)) ++data_files;
  });
  for (const auto& [text, has_matched] : everywhere.outcomes()) {
    if (!has_matched) fail("--everywhere ", text, " matches no file, and no archive as a whole");
  }
  if (data_files < nodes) {
    fail("it has ", counted(data_files, "file"), ", too few to shard over ", counted(nodes, "node"));
  }
  using Load = std::pair<std::uint64_t, int>;  // bytes and node
  std::priority_queue<Load, std::vector<Load>, std::greater<>> lightest_nodes;
  for (int each = 0; each < nodes; ++each) lightest_nodes.emplace(0, each);
  std::ranges::stable_sort(items, std::greater(), &SourceItem::size);
  for (const SourceItem& item : items) {
    const auto [bytes, lightest] = lightest_nodes.top();
    lightest_nodes.pop();
    lightest_nodes.emplace(bytes + item.size + 1, lightest);  // + 1 spreads empty files too
    if (lightest == node) mark(kept, item);
  }
  return whole.copy(kept);
}

inline constexpr std::uint64_t block_bytes = 4096;

inline std::uint64_t in_whole_blocks(std::uint64_t size) { return size + -size % block_bytes; }

/// For --overflow link. Of the files that a link can stand for, those that fit into `room` are staged, in order. The
/// others become symbolic links to the source.
template <class = WhenUsed>
Listing linking_overflow(const Listing& whole, Unpack unpack, std::uint64_t room) {
  std::vector<std::size_t> candidates;
  for_each_item(whole, unpack, [&](const SourceItem& item) {
    if (can_be_linked(whole, item)) candidates.push_back(item.first);
  });
  // A short link fits in its inode, on any file system.
  const auto room_as_link = [&](const ListedFile& file) { return whole.path_of(file).size() < 60 ? 0 : block_bytes; };
  std::uint64_t taken = 0;
  for (const std::size_t index : candidates) taken += room_as_link(whole.files()[index]);

  Listing fitting = whole.copy();
  for (const std::size_t index : candidates) {
    const ListedFile& file = whole.files()[index];
    const std::uint64_t with_it = taken - room_as_link(file) + in_whole_blocks(file.identity.size);
    if (with_it <= std::max(room, taken)) {
      taken = with_it;
    } else {
      fitting.link(index, EntryKind::symlink, whole.path_of(file));
    }
  }
  return fitting;
}

}  // namespace ddpnode::detail
