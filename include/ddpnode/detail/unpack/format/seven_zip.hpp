// Reads a 7z through libarchive, and adds what that does not tell: where it ends, and its names as they are stored.
#pragma once

#include <bit>
#include <ddpnode/detail/base/wire.hpp>
#include <ddpnode/detail/unpack/codec/gzip.hpp>
#include <ddpnode/detail/unpack/codec/libarchive.hpp>
#include <string>
#include <vector>

namespace ddpnode::detail::seven_zip {

inline constexpr std::size_t start_bytes = 32;  ///< a signature, a CRC, and the header's offset, size and CRC

/// Each part of a header starts with one of these.
enum Id : std::uint8_t {
  end = 0,
  plain_header = 1,
  streams = 4,
  files = 5,
  packing = 6,
  substreams = 8,
  first_file_property = 14,
  file_names = 17,
  packed_header = 23,
  last_file_property = 25
};

/// Takes a number off the front: as many bytes follow as the first has leading ones, and its other bits are the
/// number's highest. UINT64_MAX if the bytes end too soon.
inline std::uint64_t take_number(std::string_view& bytes) {
  const auto first = static_cast<std::uint8_t>(bytes.empty() ? 0 : bytes.front());
  const auto more = static_cast<unsigned>(std::countl_one(first));
  if (more >= bytes.size()) return UINT64_MAX;
  const std::uint64_t low = little_endian(bytes, 1, more);
  bytes.remove_prefix(1 + more);
  return more >= 7 ? low : low | std::uint64_t{first & (0x7fU >> more)} << (8 * more);
}

/// The names in a plain header, each in UTF-16 with a final NUL. Empty if it has none.
///
/// They are a property of the list of files, which is the last section. The sections before it state no length. So it
/// is found as the first Id::files from which the lengths of the properties lead exactly to the header's end.
inline std::string_view find_names(std::string_view header) {
  constexpr std::string_view two_zeros("\0\0", 2);
  constexpr int most_properties = 32;  // each kind once, with padding between
  for (auto at = header.find(Id::files); at != std::string_view::npos; at = header.find(Id::files, at + 1)) {
    std::string_view rest = header.substr(at + 1);
    std::string_view names;
    take_number(rest);  // of files
    for (int count = 0; count < most_properties && rest != two_zeros; ++count) {
      const std::uint64_t id = take_number(rest);
      const std::uint64_t size = take_number(rest);
      if (id < Id::first_file_property || id > Id::last_file_property || size > rest.size()) break;
      if (id == Id::file_names) names = rest.substr(0, size);
      rest.remove_prefix(size);
    }
    if (rest == two_zeros && names.starts_with('\0') && names.ends_with(two_zeros)) return names.substr(1);
  }
  return {};
}

inline std::uint64_t header_offset(const ReadAt& read_at) { return little_endian(read_at(12, 8), 0, 8); }
inline std::uint64_t header_size(const ReadAt& read_at) { return little_endian(read_at(20, 8), 0, 8); }

/// A header is usually compressed, and described like any other stream. So libarchive can decode it, as the only file
/// of a 7z that is made up here.
template <class = WhenUsed>
std::string read_header(const ReadAt& read_at, const BufferPool& buffers) {
  std::string stored = read_at(start_bytes + header_offset(read_at), header_size(read_at));
  if (!stored.starts_with(std::string{Id::packed_header, Id::packing})) return stored;
  std::string_view rest = std::string_view(stored).substr(2);
  const std::uint64_t offset = take_number(rest);
  if (offset > header_offset(read_at)) fail("it is damaged: the 7z's header lies outside it");
  const std::string data = read_at(start_bytes + offset, header_offset(read_at) - offset);
  std::string header{Id::plain_header, Id::streams, Id::packing, 0};  // the stream now starts at 0
  header += rest.substr(0, rest.size() - 1);                          // without its Id::end
  header += {Id::substreams, Id::end, Id::end, Id::files, 1, Id::end, Id::end};

  const std::string pointer =
      to_wire(std::uint64_t{data.size()}, std::uint64_t{header.size()}, update_crc32(0, header));
  const std::string whole = read_at(0, 8) + to_wire(update_crc32(0, pointer)) + pointer + data + header;

  std::string plain;
  const auto keep = [&](const Entry&, ByteStream& content) { plain = read_all(content, SIZE_MAX, "its header"); };
  SeekableArchive(std::span<const char>(whole), buffers).read(keep, "header", {});
  return plain;
}

template <class = WhenUsed>
std::vector<std::u16string> read_names(const ReadAt& read_at, const BufferPool& buffers) {
  const std::string header = read_header(read_at, buffers);
  const std::string_view units = find_names(header);
  std::vector<std::u16string> names;
  std::u16string name;
  for (std::size_t at = 0; at < units.size(); at += 2) {
    const auto unit = static_cast<char16_t>(little_endian(units, at, 2));
    if (unit == 0) names.push_back(std::exchange(name, {}));
    if (unit != 0) name += unit;
  }
  return names;
}

/// Visits the entries of the file at `path`, which `read_at` reads too. Returns the offset at which the 7z ends.
template <class = WhenUsed>
std::uint64_t read(const fs::path& path, const ReadAt& read_at, const BufferPool& buffers, const EntryVisitor& visit,
                   std::string_view own_name) {
  const auto refuse = [] { fail("it is damaged: the names in the 7z's header do not match its entries"); };
  std::vector<std::u16string> names;  // read only if one is beyond ASCII
  const std::size_t count = SeekableArchive(path, buffers).read(visit, own_name, [&](std::size_t entry) {
    if (names.empty()) names = read_names(read_at, buffers);
    if (entry >= names.size()) refuse();
    return fs::path(names[entry]).native();
  });
  if (!names.empty() && names.size() != count) refuse();
  return start_bytes + header_offset(read_at) + header_size(read_at);
}

}  // namespace ddpnode::detail::seven_zip
