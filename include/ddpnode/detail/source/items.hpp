// A listing as the things that are staged: its entries, with the parts of a cut file taken as one.
#pragma once

#include <ddpnode/detail/source/folder_parts.hpp>

namespace ddpnode::detail {

struct SourceItem {
  std::string_view name;  ///< in the tree, unless it is unpacked. Valid during the visit
  std::size_t first = 0;  ///< of its files in the listing
  std::size_t end = 0;
  std::uint64_t size = 0;
  bool is_source = false;  ///< rather than inside one
  bool is_unpacked = false;

  [[nodiscard]] std::string_view unpacked_name() const { return is_unpacked ? classify_name(name).stem : name; }
};

template <class = WhenUsed>
void for_each_item(const Listing& listing, Unpack unpack, const std::function<void(const SourceItem&)>& visit) {
  const auto& files = listing.files();
  for (std::size_t first = 0; first < files.size();) {
    const Origin& origin = listing.origin_of(files[first]);
    const auto cut = origin.is_folder() && unpack == Unpack::nested ? cut_archive_at(listing, first) : std::nullopt;
    SourceItem item{files[first].path, first, first + 1};
    if (!origin.is_folder()) {
      item.name = origin.file_name;
      while (item.end < files.size() && files[item.end].origin == files[first].origin) ++item.end;
      item.is_source = true;
    } else if (cut) {
      item.name = cut->whole;
      item.end = first + cut->parts.size();
      if (files[item.end - 1].path != cut->parts.back()) fail("the parts of ", item.name, " do not sort in order");
    }
    item.is_unpacked =
        files[first].kind() != EntryKind::folder &&
        is_unpacked_inside(item.name, item.is_source && unpack != Unpack::never ? Unpack::nested : unpack);
    for (; first < item.end; ++first) item.size += files[first].identity.size;
    visit(item);
  }
}

/// Whether a link can stand for it: it is one file on a file system, which will be in the tree as it is.
inline bool can_be_linked(const Listing& listing, const SourceItem& item) {
  const ListedFile& file = listing.files()[item.first];
  return !item.is_unpacked && item.end == item.first + 1 && file.kind() == EntryKind::file &&
         listing.origin_of(file).access == Access::file && !is_macos_clutter(item.name) &&
         !may_be_apple_double(item.name);
}

}  // namespace ddpnode::detail
