// The cut archives inside a folder, which nested unpacking joins.
#pragma once

#include <ddpnode/detail/source/listing.hpp>
#include <ddpnode/detail/source/parts.hpp>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace ddpnode::detail {

struct CutArchive {
  std::string whole;
  std::vector<std::string> parts;
  std::size_t end = 0;  ///< in the listing, of the names that start like its parts
};

/// The cut archive whose first part is the file `first` of the listing, if there is one.
template <class = WhenUsed>
std::optional<CutArchive> cut_archive_at(const Listing& listing, std::size_t first) {
  const auto& files = listing.files();
  const auto part = parse_part_name(files[first].path);
  if (!part || part->whole.empty() || files[first].kind() != EntryKind::file) return std::nullopt;
  std::vector<std::string> names;
  std::size_t end = first;
  for (; end < files.size() && files[end].path.starts_with(part->prefix); ++end) {
    if (files[end].kind() == EntryKind::file) names.emplace_back(files[end].path);
  }
  CutArchive archive{part->whole, find_parts(*part, names), end};
  return archive.parts.size() < 2 ? std::nullopt : std::optional(std::move(archive));
}

/// A folder is read in the order of its listing, where part10 comes before part2, and part1.md5 between them. This
/// puts the parts of each archive in a row, and moves nothing else.
template <class = WhenUsed>
void line_up_parts(Listing& listing) {
  for (std::size_t i = 0; i < listing.files().size(); ++i) {
    // A quick way past most files: a first part ends in 0, 1 or a, in the number of parts, or in ".part".
    if (std::string_view("0123456789aAtT").find(listing.files()[i].path.back()) == std::string_view::npos) continue;
    const auto archive = cut_archive_at(listing, i);
    if (!archive) continue;
    std::map<std::string_view, std::size_t> places;
    for (const std::string& part : archive->parts) places.emplace(part, places.size());
    listing.reorder(i, archive->end, [&](const ListedFile& file) {
      return places.contains(file.path) ? places.at(file.path) : places.size();
    });
    i += places.size() - 1;
  }
}

}  // namespace ddpnode::detail
