// A look at the ends of sources before they are staged: how much room they need, and the directories of zips.
#pragma once

#include <ddpnode/detail/base/wire.hpp>
#include <ddpnode/detail/source/fetcher.hpp>
#include <ddpnode/detail/source/selection.hpp>
#include <ddpnode/detail/unpack/codec/seekable_zstd.hpp>
#include <ddpnode/detail/unpack/format/zip_directory.hpp>
#include <ddpnode/detail/unpack/naming.hpp>
#include <ddpnode/detail/unpack/sniff.hpp>
#include <optional>

namespace ddpnode::detail {

struct Room {
  std::uint64_t least = 0;   ///< without this much, staging is refused
  std::uint64_t likely = 0;  ///< a place with this much is preferred
};

/// The directory of a zip that can be unpacked as a stream.
struct StreamedZip : ZipDirectory {
  std::size_t first_file = 0;  ///< in the listing

  static auto fields(auto& self) {
    return std::tie(self.first_file, self.members, self.names, self.start, self.end, self.is_followed);
  }
};

struct Preview {
  Room room{};
  std::uint64_t linkable = 0;       ///< how much of the likely room is for files that a link could stand for
  std::vector<StreamedZip> zips{};  ///< in the order of the listing

  static auto fields(auto& self) { return std::tie(self.room, self.linkable, self.zips); }

  [[nodiscard]] const ZipDirectory* zip_of(const SourceItem& item) const {
    const auto found = std::ranges::lower_bound(zips, item.first, {}, &StreamedZip::first_file);
    return found == zips.end() || found->first_file != item.first ? nullptr : &*found;
  }

  /// Of a zip that is the only source, the directory is known already, and is not read again.
  [[nodiscard]] std::uint64_t bytes_to_read(const Listing& listing) const {
    return listing.is_folder() || zips.empty() ? listing.bytes() : zips.front().start;
  }
};

inline ReadAt reading_of(const SourceItem& item, ChunkReader& reader, Activity& activity) {
  return [&, first = item.first](std::uint64_t offset, std::size_t count) {
    std::string bytes(count, '\0');
    reader.read({first, offset, count}, bytes, activity);
    return bytes;
  };
}

/// For a source that is unpacked. Improves the guess at its `room`. Returns its directory if it is a zip that can be
/// unpacked by that.
template <class = WhenUsed>
std::optional<ZipDirectory> look_into(const SourceItem& item, const ReadAt& read_at, const StageLimits& limits,
                                      Room& room) {
  const std::uint64_t size = item.size;
  const std::string head = read_at(0, std::min<std::uint64_t>(size, sniff_bytes));
  const Format format = sniff(head);
  if (format == Format::zip || (format == Format::unknown && has_suffix(item.name, {".zip"}))) {
    if (!opens_as_archive(item.name, head, 0)) return std::nullopt;
    auto zip = read_zip_directory(read_at, size, limits);
    if (!zip) {
      refuse_failed_download(head);
      refuse_zip_without_directory();
    }
    room.least = 0;
    for (const ZipMember& member : zip->members) room.least += std::min(member.size, (UINT64_MAX >> 20U) - room.least);
    room.likely = room.least;
    return zip->is_plain() ? std::move(zip) : std::nullopt;
  }
  if (format == Format::tar) return std::nullopt;
  room.likely = 2 * size;
  if (format == Format::zstd) room.least = std::max(size, declared_frame_size(head).value_or(0));
  if (format == Format::zstd && room.least > size) room.likely = room.least;
  if (const auto whole = format == Format::zstd ? seekable_size(read_at, size) : std::nullopt) {
    room.least = room.likely = *whole;
  }
  // gzip ends with its last member's size, modulo 4 GiB: only a hint.
  if (format == Format::gzip && size >= 18 && size >> 30U == 0) {
    room.likely = std::max(size, little_endian(read_at(size - 4, 4), 0, 4));
  }
  return std::nullopt;
}

/// Of several sources, which may be thousands, it looks only into zips. A look at a stream would cost a download.
template <class = WhenUsed>
Preview preview_source(ChunkReader& reader, const StageOptions& options, Activity& activity) {
  const Listing& listing = reader.listing();
  const bool is_filtered = !options.include.empty() || !options.exclude.empty();
  Preview preview;
  for_each_item(listing, options.unpack, [&](const SourceItem& item) {
    const bool grows = item.is_unpacked && (options.unpack == Unpack::nested || !has_suffix(item.name, {".tar"}));
    Room room{item.size, in_whole_blocks(grows ? 2 * item.size : item.size)};
    const bool looks = listing.several.empty() || has_suffix(item.name, {".zip"});
    if (item.is_source && item.is_unpacked && looks && listing.access != Access::stream) {
      naming_errors(listing.several.empty() ? "" : item.name, [&] {
        auto zip = look_into(item, reading_of(item, reader, activity), options.limits, room);
        if (zip) preview.zips.push_back({std::move(*zip), item.first});
      });
    }
    const bool may_be_link = options.overflow == Overflow::link && can_be_linked(listing, item);
    if (may_be_link) preview.linkable += room.likely;
    if (!may_be_link && !(is_filtered && item.is_unpacked)) preview.room.least += room.least;
    preview.room.likely += room.likely;
  });
  return preview;
}

}  // namespace ddpnode::detail
