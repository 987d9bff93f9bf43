// What libarchive finds in a tar or zip, in a form that can be compared with what our readers find.
#pragma once

#include <archive.h>
#include <archive_entry.h>

#include <array>
#include <ddpnode/detail/unpack/entry.hpp>
#include <memory>
#include <vector>

namespace fuzz {

using namespace ddpnode::detail;

/// Larger content is not compared: a hole may be an exabyte long.
inline constexpr std::size_t most_content = 1U << 20U;

struct ParsedEntry {
  EntryKind kind;
  std::string name;
  std::string data;  ///< a file's content, or a link's target

  bool operator==(const ParsedEntry&) const = default;
};

/// Nothing if libarchive refuses `bytes`, or warns of anything in them.
inline std::optional<std::vector<ParsedEntry>> found_by_libarchive(const std::string& bytes, bool is_zip) {
  const std::unique_ptr<archive, int (*)(archive*)> reader(archive_read_new(), &archive_read_free);
  (is_zip ? archive_read_support_format_zip_seekable : archive_read_support_format_tar)(reader.get());
  if (!is_zip) archive_read_set_options(reader.get(), "read_concatenated_archives");
  if (archive_read_open_memory(reader.get(), bytes.data(), bytes.size()) != ARCHIVE_OK) return std::nullopt;
  std::vector<ParsedEntry> all;
  for (archive_entry* entry = nullptr;;) {
    const int result = archive_read_next_header(reader.get(), &entry);
    if (result == ARCHIVE_EOF && is_zip && all.empty()) return std::nullopt;  // as when it misses the directory
    if (result == ARCHIVE_EOF) return all;
    if (result != ARCHIVE_OK || archive_entry_pathname(entry) == nullptr) return std::nullopt;
    ParsedEntry& found = all.emplace_back(ParsedEntry{EntryKind::special, archive_entry_pathname(entry), ""});
    const auto type = archive_entry_filetype(entry);
    if (const char* const target = archive_entry_hardlink(entry)) {
      found = {EntryKind::hard_link, found.name, target};
    } else if (type == AE_IFLNK) {
      if (archive_entry_symlink(entry) == nullptr) return std::nullopt;
      found = {EntryKind::symlink, found.name, archive_entry_symlink(entry)};
    } else if (type == AE_IFDIR) {
      found.kind = EntryKind::folder;
    } else if (type == AE_IFREG) {
      found.kind = EntryKind::file;
      if (archive_entry_size(entry) > static_cast<la_int64_t>(most_content) || archive_entry_size(entry) < 0)
        return std::nullopt;
      std::array<char, 4096> piece{};
      while (const la_ssize_t count = archive_read_data(reader.get(), piece.data(), piece.size())) {
        if (count < 0 || found.data.size() > most_content) return std::nullopt;
        found.data.append(piece.data(), static_cast<std::size_t>(count));
      }
      const auto size = static_cast<std::size_t>(archive_entry_size(entry));
      if (!is_zip && found.data.size() < size) found.data.resize(size);  // it leaves a final hole to its caller
    }
  }
}

}  // namespace fuzz
