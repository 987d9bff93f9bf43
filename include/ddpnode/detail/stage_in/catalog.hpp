// For each file that a tree is going to have, where it is in the source. A node's processes map one copy.
// It lasts only while the tree is built, so its layout may change between releases.
#pragma once

#include <ddpnode/detail/base/mapped_file.hpp>
#include <ddpnode/detail/source/listing.hpp>
#include <ddpnode/detail/unpack/format/zip.hpp>

namespace ddpnode::detail {

enum class Storage : std::uint8_t { plain, zip_stored, zip_deflated };

struct Location {
  std::uint64_t offset = 0;  ///< from the start of `file`, past whose end come the parts that follow it
  std::uint64_t extent = 0;  ///< the bytes to read. Those of a zip member include its header
  std::uint64_t size = 0;
  std::uint64_t stored_size = 0;  ///< of a zip member
  std::uint32_t file = 0;         ///< of the listing
  std::uint32_t crc = 0;
  Storage storage = Storage::plain;
  bool is_written_twice = false;  ///< so an unfinished tree may have the wrong version

  [[nodiscard]] bool is_intact(std::string_view content) const {
    return content.size() == size && (storage == Storage::plain || update_crc32(0, content) == crc);
  }
};

/// A file's content, from the bytes of its extent.
inline std::string decode_extent(const Location& location, std::string bytes, std::string_view name) {
  if (location.storage == Storage::plain) return bytes;
  if (!bytes.starts_with("PK\3\4")) fail("it is damaged: the zip has no entry ", abridged(name), " where it says");
  const std::size_t start =
      std::min<std::size_t>(bytes.size(), 30 + little_endian(bytes, 26, 2) + little_endian(bytes, 28, 2));
  struct Stored final : ByteStream {
    Slice rest;
    Slice next() override { return std::exchange(rest, {}); }
  } stored;
  stored.rest.bytes = std::string_view(bytes).substr(start, location.stored_size);
  const BufferPool buffers(std::min<std::uint64_t>(location.size + 1, 1U << 20U));
  ZipContentStream content(stored, {location.storage == Storage::zip_deflated, location.crc, location.size}, name,
                           buffers);
  return read_all(content, location.size, name);
}

/// Immutable, and so thread-safe.
class Catalog {
 public:
  using NamedLocation = std::pair<std::string_view, Location>;

  /// `files` are sorted by name. `folders` is a put() of each.
  static std::string encode(const std::deque<NamedLocation>& files, std::string_view folders, const Listing& listing) {
    std::string bytes = to_wire(Header{files.size(), folders.size()});
    std::uint64_t text_at =
        sizeof(Header) + files.size() * sizeof(FileRecord) + listing.files().size() * sizeof(SourceRecord);
    const auto place = [&](std::size_t size) { return Text{std::exchange(text_at, text_at + size), size}; };
    for (const auto& [name, location] : files) put(bytes, FileRecord{place(name.size()), location});
    for (const ListedFile& file : listing.files()) {
      put(bytes, SourceRecord{place(listing.path_of(file).size()), file.identity, listing.origin_of(file).access});
    }
    bytes.reserve(text_at + folders.size());
    for (const auto& file : files) bytes += file.first;
    for (const ListedFile& file : listing.files()) bytes += listing.path_of(file);
    bytes += folders;
    return bytes;
  }

  explicit Catalog(MappedFile file) : file_(std::move(file)), header_(at<Header>(0)) {}

  [[nodiscard]] std::size_t size() const { return header_.files; }

  [[nodiscard]] NamedLocation operator[](std::size_t index) const {
    const auto record = at<FileRecord>(sizeof(Header) + index * sizeof(FileRecord));
    return {file_.bytes.substr(record.name.at, record.name.size), record.location};
  }

  [[nodiscard]] std::vector<std::string_view> folders() const {
    std::vector<std::string_view> paths;
    for (WireReader wire(file_.bytes.substr(file_.bytes.size() - header_.folder_bytes)); !wire.empty();)
      paths.push_back(wire.text());
    return paths;
  }

  [[nodiscard]] SourceVersion source_file(std::size_t index) const {
    const auto record = at<SourceRecord>(sizeof(Header) + size() * sizeof(FileRecord) + index * sizeof(SourceRecord));
    return {std::string(file_.bytes.substr(record.path.at, record.path.size)), record.identity, record.access};
  }

 private:
  struct Header {
    std::uint64_t files, folder_bytes;
  };
  struct Text {
    std::uint64_t at, size;
  };
  struct FileRecord {
    Text name{};
    Location location;
  };
  struct SourceRecord {
    Text path{};
    Identity identity;
    Access access{};
  };

  template <class Record>
  [[nodiscard]] Record at(std::size_t offset) const {
    return WireReader(file_.bytes.substr(offset)).get<Record>();
  }

  MappedFile file_;
  Header header_;
};

}  // namespace ddpnode::detail
