// A look at the ends of a source before it is staged: how much room it needs, and a zip's directory.
#pragma once

#include <ddpnode/base/wire.hpp>
#include <ddpnode/storage/fetcher.hpp>
#include <ddpnode/unpack/naming.hpp>
#include <ddpnode/unpack/seekable_zstd.hpp>
#include <ddpnode/unpack/sniff.hpp>
#include <ddpnode/unpack/zip_directory.hpp>
#include <optional>

namespace ddpnode::detail {

struct Room {
  std::uint64_t least = 0;   ///< without this much, staging is refused
  std::uint64_t likely = 0;  ///< a place with this much is preferred
};

struct Survey {
  Room room{};
  std::optional<ZipDirectory> zip{};  ///< if the source can be unpacked by it, as a stream

  [[nodiscard]] std::string encode() const {
    std::string bytes;
    put(bytes, room);
    if (!zip) return bytes;
    put(bytes, zip->start);
    put(bytes, zip->end);
    put(bytes, zip->is_followed);
    put_text(bytes, zip->names);
    for (const ZipMember& member : zip->members) put(bytes, member);
    return bytes;
  }

  static Survey decode(std::string_view bytes) {
    WireReader wire(bytes);
    Survey survey{wire.get<Room>()};
    if (wire.empty()) return survey;
    ZipDirectory& zip = survey.zip.emplace();
    zip.start = wire.get<std::uint64_t>();
    zip.end = wire.get<std::uint64_t>();
    zip.is_followed = wire.get<bool>();
    zip.names = wire.text();
    zip.members.reserve((bytes.size() - zip.names.size()) / sizeof(ZipMember));
    while (!wire.empty()) zip.members.push_back(wire.get<ZipMember>());
    return survey;
  }
};

template <class = WhenUsed>
Survey survey_source(ChunkReader& reader, Unpack unpack, const StageLimits& limits, Activity& activity) {
  const Listing& listing = reader.listing();
  const std::uint64_t size = listing.bytes();
  Survey survey{{size, unpack == Unpack::nested ? 2 * size : size}};
  for (const ListedFile& file : listing.files()) survey.room.likely += -file.identity.size % 4096;  // whole blocks
  if (unpack == Unpack::never || classify_name(listing.file_name).packing == Packing::none) return survey;

  const ReadAt read_at = [&](std::uint64_t offset, std::size_t count) {
    std::string bytes(count, '\0');
    reader.read({0, offset, count}, bytes, activity);
    return bytes;
  };
  const std::string head = read_at(0, std::min<std::uint64_t>(size, sniff_bytes));
  const Format format = sniff(head);
  Room& room = survey.room;
  if (format == Format::zip || (format == Format::unknown && has_suffix(listing.file_name, {".zip"}))) {
    if (!opens_as_archive(listing.file_name, head, 0)) return survey;
    survey.zip = read_zip_directory(read_at, size, limits);
    if (!survey.zip) {
      refuse_failed_download(head);
      refuse_zip_without_directory();
    }
    room.least = 0;
    for (const ZipMember& member : survey.zip->members)
      room.least += std::min(member.size, UINT64_MAX / 4 - room.least);
    room.likely = room.least;
    if (!survey.zip->is_plain()) survey.zip.reset();
  } else if (format != Format::tar) {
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
  }
  return survey;
}

}  // namespace ddpnode::detail
