// The 512-byte header of a tar entry, and pax records.
#pragma once

#include <ddpnode/detail/unpack/bytes.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace ddpnode::detail {

inline constexpr std::size_t tar_block = 512;

inline std::uint64_t tar_padding(std::uint64_t size) { return (tar_block - size % tar_block) % tar_block; }

inline std::string_view up_to_nul(std::string_view field) { return field.substr(0, field.find('\0')); }

/// Octal, or base 256 if the top bit is set. Nothing if it is neither, negative, or 2^62 and more.
inline std::optional<std::uint64_t> tar_number(std::string_view field) {
  std::uint64_t value = 0;
  if (field.front() == '\x80') {
    for (const char byte : field.substr(1)) {
      if (value >> 54U != 0) return std::nullopt;
      value = value << 8U | static_cast<unsigned char>(byte);
    }
    return value;
  }
  for (const char digit : field.substr(std::min(field.size(), field.find_first_not_of(' ')))) {
    if (digit == ' ' || digit == '\0') break;
    if (digit < '0' || digit > '7') return std::nullopt;
    value = value * 8 + static_cast<unsigned>(digit - '0');
  }
  return value;
}

/// The sum of a header's bytes, with the checksum field taken as blanks.
template <class Byte = unsigned char>
int tar_checksum(std::string_view header) {
  int sum = 8 * ' ';
  for (std::size_t i = 0; i < tar_block; ++i) sum += static_cast<Byte>(header[i]);
  for (const char byte : header.substr(148, 8)) sum -= static_cast<Byte>(byte);
  return sum;
}

inline bool is_tar_header(std::string_view bytes) {
  if (bytes.size() < tar_block) return false;
  const auto stored = static_cast<std::int64_t>(tar_number(bytes.substr(148, 8)).value_or(0));
  return stored != 0 && (stored == tar_checksum(bytes) || stored == tar_checksum<signed char>(bytes));  // old Suns
}

/// Whether `bytes` start with a header, even a damaged one. Only the oldest tars lack the word that this looks for.
inline bool resembles_tar_header(std::string_view bytes) {
  const std::string_view word = bytes.substr(std::min<std::size_t>(257, bytes.size()), 8);
  return word.starts_with(std::string_view("ustar\0", 6)) || word == std::string_view("ustar  \0", 8) ||
         is_tar_header(bytes);
}

/// Calls `visit(key, value)` for each "<length> <key>=<value>\n".
template <class Visit>
void for_each_pax_record(std::string_view text, Visit visit) {
  while (!text.empty() && text.front() != '\0') {
    const auto blank = text.find(' ');
    const std::size_t length = parse_number<std::size_t>(text.substr(0, blank)).value_or(0);
    const auto equals = text.find('=');
    if (length > text.size() || equals >= length || blank >= equals || text[length - 1] != '\n') {
      fail("it is damaged: a pax header is malformed");
    }
    visit(text.substr(blank + 1, equals - blank - 1), text.substr(equals + 1, length - equals - 2));
    text.remove_prefix(length);
  }
}

/// The blocks that begin an entry of GNU tar's format, which has room for any name and size.
inline std::string make_tar_header(std::string_view name, char type, std::uint64_t size, std::uint32_t mode,
                                   std::uint64_t mtime) {
  std::string blocks;
  if (name.size() > 100) {
    blocks = concat(make_tar_header("././@LongLink", 'L', name.size() + 1, 0, 0), name);
    blocks.append(1 + tar_padding(name.size() + 1), '\0');
  }
  std::string header(tar_block, '\0');
  const auto set_number = [&](std::size_t at, std::size_t width, std::uint64_t value) {
    const bool octal = value >> (3 * (width - 1)) == 0;
    for (std::size_t i = octal ? width - 1 : width; i-- > 0; value >>= octal ? 3U : 8U) {
      header[at + i] = static_cast<char>(octal ? '0' + (value & 7U) : value & 255U);
    }
    if (!octal) header[at] = '\x80';
  };
  name.copy(header.data(), 100);
  set_number(100, 8, mode);
  set_number(108, 8, 0);  // owner
  set_number(116, 8, 0);  // group
  set_number(124, 12, size);
  set_number(136, 12, mtime);
  header[156] = type;
  header.replace(257, 7, "ustar  ");
  set_number(148, 7, static_cast<std::uint64_t>(tar_checksum(header)));
  header[155] = ' ';
  return blocks + header;
}

}  // namespace ddpnode::detail
