// A zip's central directory. With it in hand, the rest of the zip can be read as a stream.
#pragma once

#include <sys/stat.h>

#include <algorithm>
#include <ddpnode/detail/unpack/codec/gzip.hpp>
#include <ddpnode/detail/unpack/entry.hpp>
#include <ddpnode/detail/unpack/format/zip_names.hpp>
#include <optional>
#include <string>
#include <vector>

namespace ddpnode::detail {

struct ZipMember {
  std::uint64_t offset = 0;  ///< of its local header
  std::uint64_t stored_size = 0;
  std::uint64_t size = 0;
  std::uint64_t name_at = 0;
  std::uint32_t crc = 0;
  std::uint32_t stored_name_crc = 0;  ///< to compare with the name in the local header
  std::uint16_t name_size = 0;
  std::uint16_t mode = 0;
  std::uint16_t method = 0;
  EntryKind kind = EntryKind::file;
  bool in_code_page = false;      ///< whether its name is from Windows, and not known to be UTF-8
  bool has_unicode_path = false;  ///< whether its name is from that field, whose checksum matches the record's name
};

struct ZipDirectory {
  std::vector<ZipMember> members;  ///< in the order of their offsets
  std::string names;
  std::uint64_t start = 0;   ///< where the directory begins, and the members end
  std::uint64_t end = 0;     ///< of the whole zip
  bool is_followed = false;  ///< by more than padding

  [[nodiscard]] std::string_view name_of(const ZipMember& member) const {
    return std::string_view(names).substr(member.name_at, member.name_size);
  }

  /// Whether all members are stored or deflated. Other methods are left to libarchive.
  [[nodiscard]] bool is_plain() const {
    return std::all_of(members.begin(), members.end(),
                       [](const ZipMember& member) { return member.method == 0 || member.method == 8; });
  }
};

[[noreturn]] inline void refuse_spanned_zip() {
  fail("it is part of a spanned zip (.z01, .z02, ..., .zip). Join it first: zip -s 0 NAME.zip --out whole.zip");
}

[[noreturn]] inline void refuse_zip_without_directory() {
  fail("it is truncated or damaged: the directory that ends a zip is missing");
}

[[noreturn]] inline void refuse_zip_directory() { fail("it is damaged: the zip's central directory is invalid"); }

/// Takes 64-bit sizes and a Unicode name from a member's extra fields.
inline void apply_zip_extras(std::string_view extras, ZipMember& member, std::string& name) {
  while (extras.size() >= 4) {
    const std::uint64_t id = little_endian(extras, 0, 2);
    const std::string_view field = extras.substr(4, little_endian(extras, 2, 2));
    extras.remove_prefix(4 + field.size());
    if (id == 0x0001) {
      std::size_t at = 0;
      for (std::uint64_t* value : {&member.size, &member.stored_size, &member.offset}) {
        if (*value == 0xffffffff) *value = little_endian(field, std::exchange(at, at + 8), 8);
      }
    } else if (id == 0x7075 && field.size() > 5 && little_endian(field, 1, 4) == member.stored_name_crc) {
      name = field.substr(5);
      member.has_unicode_path = true;
    }
  }
}

/// Adds the member whose record starts `records`, and returns the record's length.
inline std::size_t add_zip_member(ZipDirectory& directory, std::string_view records, CodePageEvidence& evidence) {
  const auto field = [&](std::size_t at, std::size_t width) { return little_endian(records, at, width); };
  const std::size_t length = 46 + field(28, 2) + field(30, 2) + field(32, 2);
  if (!records.starts_with("PK\1\2") || length > records.size()) refuse_zip_directory();
  std::string name(records.substr(46, field(28, 2)));
  ZipMember member{.offset = field(42, 4),
                   .stored_size = field(20, 4),
                   .size = field(24, 4),
                   .name_at = directory.names.size(),
                   .crc = static_cast<std::uint32_t>(field(16, 4)),
                   .stored_name_crc = update_crc32(0, name),
                   .method = static_cast<std::uint16_t>(field(10, 2))};
  apply_zip_extras(records.substr(46 + name.size(), field(30, 2)), member, name);
  if ((field(8, 2) & 1U) != 0) fail(abridged(name), " is encrypted: unpack the zip with its password first");
  if (member.method == 9) {
    fail(abridged(name), " is compressed with Deflate64, which is not supported: unpack the zip with 7z or unzip, ",
         "and pack the folder with ddpnode pack");
  }

  const std::uint64_t system = field(5, 1);
  const bool from_windows = system == 0 || system == 10 || system == 11 || system == 14;
  const bool marked_utf8 = (field(8, 2) & 0x800U) != 0 || update_crc32(0, name) != member.stored_name_crc;
  member.in_code_page = from_windows && !marked_utf8 && !is_utf8(name);
  if (from_windows) evidence.add(name);
  if (from_windows && !member.in_code_page) turn_backslashes(name, false);
  const std::uint64_t unix_mode = from_windows ? 0 : field(40, 2);
  member.mode = static_cast<std::uint16_t>((unix_mode & 0777U) != 0 ? unix_mode : 0644);
  // zip marks what it read from a pipe as a FIFO, so only an entry without content can be special.
  if (name.ends_with('/') || (member.size == 0 && (S_ISDIR(unix_mode) || (field(38, 1) & 0x10U) != 0))) {
    member.kind = EntryKind::folder;
  } else if (S_ISLNK(unix_mode)) {
    member.kind = EntryKind::symlink;
  } else if (member.size == 0 && (S_ISFIFO(unix_mode) || S_ISCHR(unix_mode) || S_ISBLK(unix_mode))) {
    member.kind = EntryKind::special;
  }
  member.name_size = static_cast<std::uint16_t>(name.size());
  directory.names += name;
  directory.members.push_back(member);
  return length;
}

/// What the record at a zip's end says.
struct ZipEnd {
  std::uint64_t position, count, directory_size, directory_offset;
  std::uint64_t end;  ///< of the record's comment
  bool is_followed;   ///< by more than padding
};

/// Looks in the file's last `reach` bytes. Best is a record that ends the file, but for padding. Next best is the last
/// one, unless zip members follow it: then the real end is missing.
inline std::optional<ZipEnd> find_zip_end(const ReadAt& read, std::uint64_t file_size, std::uint64_t reach) {
  constexpr std::size_t record_size = 22;
  constexpr std::size_t none = std::string::npos;
  const std::uint64_t tail_start = file_size - std::min(file_size, reach);
  const std::string tail = read(tail_start, file_size - tail_start);
  if (tail.size() < record_size) return std::nullopt;
  const auto end_of = [&](std::size_t record) { return record + record_size + little_endian(tail, record + 20, 2); };
  const std::size_t padding_start = tail.find_last_not_of(padding_bytes) + 1;
  const std::size_t last = tail.rfind("PK\5\6", tail.size() - record_size);
  std::size_t at = last;
  while (at != none && (end_of(at) > tail.size() || end_of(at) < padding_start)) {
    at = at == 0 ? none : tail.rfind("PK\5\6", at - 1);
  }
  const bool is_followed = at == none;
  if (is_followed) at = last;
  if (at == none || end_of(at) > tail.size() || tail.find("PK\3\4", end_of(at)) != none) return std::nullopt;

  const std::uint64_t end = tail_start + end_of(at);
  const auto field = [&](std::size_t offset, std::size_t width) { return little_endian(tail, at + offset, width); };
  if (at >= 76 && tail.compare(at - 20, 4, "PK\6\7") == 0 && tail.compare(at - 76, 4, "PK\6\6") == 0) {
    at -= 76;  // Zip64
    if (field(16, 4) != 0) refuse_spanned_zip();
    return ZipEnd{tail_start + at, field(32, 8), field(40, 8), field(48, 8), end, is_followed};
  }
  if (field(4, 2) != 0) refuse_spanned_zip();
  return ZipEnd{tail_start + at, field(10, 2), field(12, 4), field(16, 4), end, is_followed};
}

/// Nothing if the file does not end like a zip.
template <class = WhenUsed>
std::optional<ZipDirectory> read_zip_directory(const ReadAt& read, std::uint64_t file_size, const StageLimits& limits) {
  constexpr std::uint64_t far = 4U << 20U;
  auto end = find_zip_end(read, file_size, 65535 + 22 + 76);  // a comment, the record, and Zip64's before it
  if (!end) end = find_zip_end(read, file_size, far);
  if (!end) return std::nullopt;
  if (end->directory_size > end->position || end->directory_offset > end->position - end->directory_size) {
    refuse_zip_directory();
  }
  if (end->count > limits.entries) fail("it has ", end->count, " entries; the limit is ", limits.entries);
  ZipDirectory directory;
  directory.start = end->position - end->directory_size;
  const std::uint64_t prefix = directory.start - end->directory_offset;  // such as a self-extractor
  if (prefix > 0 && read(0, std::min<std::uint64_t>(4, file_size)) == "PK\3\4") {
    fail("it is damaged: the zip's directory describes only its last ", human_bytes(file_size - prefix),
         ". It is truncated, or above 4 GB without Zip64; zip -FF may repair it");
  }
  // A cut zip can hold a whole one, which then seems to have the outer one's start before it.
  if (prefix > 0 && end->is_followed && (prefix > far || read(0, prefix).find("PK\3\4") != std::string::npos)) {
    return std::nullopt;
  }
  directory.end = end->end;
  directory.is_followed = end->is_followed;
  directory.members.reserve(std::min(end->count, end->directory_size / 46));

  constexpr std::size_t longest_record = 46 + 3 * 65535;
  CodePageEvidence evidence;
  std::string window;
  std::size_t used = 0;
  for (std::uint64_t next = directory.start; next < end->position || used < window.size();) {
    if (window.size() - used < longest_record && next < end->position) {
      const std::size_t size = std::min<std::uint64_t>(4U << 20U, end->position - next);
      window = window.substr(std::exchange(used, 0)) + read(std::exchange(next, next + size), size);
    }
    used += add_zip_member(directory, std::string_view(window).substr(used), evidence);
  }
  if (directory.members.size() % 65536 != end->count % 65536) refuse_zip_directory();  // some writers let it wrap
  for (ZipMember& member : directory.members) {
    if (member.offset >= end->directory_offset || member.size >> 62U != 0) refuse_zip_directory();
    member.offset += prefix;
    if (member.in_code_page)  // only all names together tell which of its backslashes stand between folders
      turn_backslashes(std::span(directory.names).subspan(member.name_at, member.name_size), evidence.has_pairs());
  }
  std::sort(directory.members.begin(), directory.members.end(),
            [](const ZipMember& a, const ZipMember& b) { return a.offset < b.offset; });
  return directory;
}

}  // namespace ddpnode::detail
