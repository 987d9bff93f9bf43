// The list of a staged tree's entries, made to be mapped. docs/formats.md gives the format.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <ddpnode/detail/base/mapped_file.hpp>
#include <ddpnode/detail/base/wire.hpp>
#include <ddpnode/detail/unpack/tree/index.hpp>
#include <memory>
#include <vector>

namespace ddpnode::detail {

static_assert(std::endian::native == std::endian::little, "the manifest is little-endian");

/// A staged tree is not what was staged. A failure to look at it, such as EIO, is never reported as this.
class TreeDamage : public Error {
 public:
  using Error::Error;
};

/// Throws if this errno, from a look at something staged, says that it has changed. Staging left all readable.
inline void throw_if_damage(int code, std::string_view name) {
  if (code == ENOENT || code == ENOTDIR || code == ELOOP) throw TreeDamage(concat(name, " is missing"));
  if (code == EACCES) throw TreeDamage(concat(name, " may no longer be read"));
}

/// Opens something that was staged, which messages call `name`.
inline File open_staged(const fs::path& path, int flags, std::string_view name) {
  try {
    return {path, flags};
  } catch (const SystemError& error) {
    throw_if_damage(error.code(), name);
    throw;
  }
}

struct ManifestHeader {
  std::array<char, 8> magic{'d', 'd', 'p', 'n', 'm', 'a', 'n', 'i'};
  std::uint64_t version = 1;
  std::uint64_t files = 0;    ///< the first records
  std::uint64_t records = 0;  ///< files, then folders and links that are no files
  std::uint64_t bytes = 0;
  std::uint64_t skipped = 0;
};

struct ManifestRecord {
  std::uint64_t path_at = 0;  ///< from the manifest's start; a NUL follows the path
  std::uint64_t size = 0;
  std::uint64_t hash = 0;
  std::uint32_t path_size = 0;
  std::uint32_t kind = 0;  ///< an EntryKind
};

/// Returns the records' TreeRecord::written, in the manifest's order.
template <class = WhenUsed>
std::string write_manifest(const fs::path& path, const TreeIndex& index, std::uint64_t skipped) {
  ManifestHeader header{.records = index.records().size(), .skipped = skipped};
  std::vector<const TreeRecord*> order;
  order.reserve(header.records);
  for (const bool listed : {true, false}) {
    header.files = order.size();
    for (const TreeRecord& record : index.records()) {
      if (record.listed == listed) order.push_back(&record);
    }
    const auto first = order.begin() + static_cast<std::ptrdiff_t>(header.files);
    const auto by_path = [](const TreeRecord* a, const TreeRecord* b) { return a->path < b->path; };
    if (!std::is_sorted(first, order.end(), by_path)) std::stable_sort(first, order.end(), by_path);
  }
  for (const TreeRecord* record : order) header.bytes += record->kind == EntryKind::file ? record->size : 0;

  File file(path, O_WRONLY | O_CREAT | O_EXCL);
  Hasher hasher;
  std::string pending;
  std::string written;
  const auto flush_above = [&](std::size_t size) {
    if (pending.size() <= size) return;
    hasher.add(pending);
    file.write(pending);
    pending.clear();
  };
  constexpr std::size_t piece = 256U << 10U;
  put(pending, header);
  std::uint64_t path_at = sizeof header + order.size() * sizeof(ManifestRecord);
  for (const TreeRecord* record : order) {
    put(pending, ManifestRecord{path_at, record->size, record->hash, static_cast<std::uint32_t>(record->path.size()),
                                static_cast<std::uint32_t>(record->kind)});
    put(written, record->written);
    path_at += record->path.size() + 1;
    flush_above(piece);
  }
  for (const TreeRecord* record : order) {
    pending.append(record->path).push_back('\0');
    flush_above(piece);
  }
  flush_above(0);
  put(pending, hasher.value());
  file.write(pending);
  file.close();
  return written;
}

/// The number of `wanted` among the sorted names from `first` to before `end`.
template <class NameAt>
std::optional<std::size_t> find_name(std::size_t first, std::size_t end, std::string_view wanted, NameAt name_at) {
  while (first < end) {
    const std::size_t middle = first + (end - first) / 2;
    const int order = name_at(middle).compare(wanted);
    if (order == 0) return middle;
    order < 0 ? first = middle + 1 : end = middle;
  }
  return std::nullopt;
}

/// Immutable, and so thread-safe. Throws TreeDamage wherever it finds any.
class Manifest {
 public:
  Manifest(std::string_view bytes, std::shared_ptr<const void> owner) : bytes_(bytes), owner_(std::move(owner)) {
    if (bytes.size() < sizeof header_ + sizeof(std::uint64_t)) damaged();
    header_ = WireReader(bytes).get<ManifestHeader>();
    if (header_.magic != ManifestHeader().magic || header_.version != 1 || header_.files > header_.records ||
        header_.records > (bytes.size() - sizeof header_) / sizeof(ManifestRecord)) {
      damaged();
    }
  }

  static Manifest open(const fs::path& path, bool may_map) {
    const File file = open_staged(path, O_RDONLY, "its manifest");
    if (!S_ISREG(file.status().st_mode)) damaged();
    const auto [bytes, owner] = map_or_read(file, may_map);
    return {bytes, owner};
  }

  [[nodiscard]] const ManifestHeader& header() const { return header_; }

  /// The same for two trees only if they have the same entries, with the same content.
  [[nodiscard]] std::uint64_t checksum() const { return little_endian(bytes_, body_size(), sizeof(std::uint64_t)); }

  void check_integrity() const {
    if (hash_bytes(bytes_.substr(0, body_size())) != checksum()) damaged();
  }

  [[nodiscard]] std::size_t count_links_to_files() const {
    std::size_t count = 0;
    for (std::size_t index = 0; index < header_.files; ++index)
      count += (*this)[index].kind == EntryKind::symlink ? 1 : 0;
    return count;
  }

  [[nodiscard]] std::vector<std::string_view> folders() const {
    std::vector<std::string_view> paths;
    for (std::size_t index = header_.files; index < header_.records; ++index) {
      if (const TreeRecord record = (*this)[index]; record.kind == EntryKind::folder) paths.push_back(record.path);
    }
    return paths;
  }

  [[nodiscard]] std::optional<TreeRecord> find(std::string_view path) const {
    const auto path_at = [&](std::size_t index) { return (*this)[index].path; };
    auto index = find_name(0, header_.files, path, path_at);
    if (!index) index = find_name(header_.files, header_.records, path, path_at);
    return index ? std::optional((*this)[*index]) : std::nullopt;
  }

  /// `index` is below header().records.
  [[nodiscard]] TreeRecord operator[](std::size_t index) const {
    const auto record =
        WireReader(bytes_.substr(sizeof header_ + index * sizeof(ManifestRecord))).get<ManifestRecord>();
    if (record.path_size == 0 || record.path_at >= bytes_.size() ||
        record.path_size >= bytes_.size() - record.path_at || bytes_[record.path_at + record.path_size] != '\0' ||
        record.kind > static_cast<unsigned>(EntryKind::symlink)) {
      damaged();
    }
    return {bytes_.substr(record.path_at, record.path_size),
            record.size,
            record.hash,
            0,
            static_cast<EntryKind>(record.kind),
            index < header_.files};
  }

 private:
  [[nodiscard]] std::size_t body_size() const { return bytes_.size() - sizeof(std::uint64_t); }
  [[noreturn]] static void damaged() { throw TreeDamage("its manifest is damaged"); }

  std::string_view bytes_;
  std::shared_ptr<const void> owner_;
  ManifestHeader header_;
};

}  // namespace ddpnode::detail
