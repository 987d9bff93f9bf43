// Where the members of a plain tar are, in a file of its own. docs/formats.md gives the format.
#pragma once

#include <ddpnode/detail/source/one_source.hpp>
#include <ddpnode/detail/unpack/format/tar.hpp>
#include <ddpnode/detail/unpack/sniff.hpp>

namespace ddpnode::detail {

struct IndexHeader {
  std::array<char, 8> magic{'d', 'd', 'p', 'n', 'i', 'n', 'd', 'x'};
  std::uint64_t version = 1;
  std::uint64_t size = 0;  ///< of the tar, like the times
  std::int64_t modified_ns = 0;
  std::int64_t changed_ns = 0;

  static IndexHeader of(const Identity& tar) {
    return {.size = tar.size, .modified_ns = tar.modified_ns, .changed_ns = tar.changed_ns};
  }
  bool operator==(const IndexHeader&) const = default;
};

enum class Content : std::uint8_t {
  plain,
  tar,           ///< its own members follow
  apple_double,  ///< by its name and its first bytes
  sparse         ///< not in one piece
};

struct IndexedMember {
  std::uint64_t offset = 0;  ///< of its content, in the outermost tar
  std::uint64_t size = 0;
  EntryKind kind = EntryKind::file;
  Content content = Content::plain;
  std::uint8_t depth = 0;  ///< how many inner tars it is in
  std::string_view name{};
  std::string_view target{};

  /// In the order of the stored format.
  static auto fields(auto& self) {
    return std::tie(self.offset, self.size, self.kind, self.content, self.depth, self.name, self.target);
  }
};

/// Whether staging takes the file `name`, which starts with `head`, for a plain tar.
inline bool is_plain_tar(std::string_view name, std::string_view head) {
  return classify_name(name).packing != Packing::none && sniff(head) == Format::tar && opens_as_archive(name, head, 0);
}

/// Adds the members of the tar that is in the outermost one from `start` on.
template <class = WhenUsed>
void index_members(Reader& tar, std::uint64_t start, std::uint8_t depth, bool needs_end_marker, std::string& bytes) {
  const StageLimits limits;
  const auto visit = [&](const Entry& entry, ByteStream& stored) {
    IndexedMember member{
        start + tar.position(), entry.size.value_or(0), entry.kind, Content::plain, depth, entry.name, entry.target};
    Reader content(stored);
    std::string inside;
    if (dynamic_cast<PartStream*>(&stored) == nullptr) {
      member.content = Content::sparse;
    } else if (may_be_apple_double(entry.name) && content.peek(sniff_bytes).starts_with(apple_double_signature)) {
      member.content = Content::apple_double;
    } else if (entry.kind == EntryKind::file && is_unpacked_inside(entry.name, Unpack::nested, depth) &&
               is_plain_tar(entry.name, content.peek(sniff_bytes))) {
      member.content = Content::tar;
      naming_errors(entry.name, [&] { index_members(content, member.offset, depth + 1, needs_end_marker, inside); });
    }
    put(bytes, member);
    bytes += inside;
  };
  TarReader(tar, limits).read(visit, needs_end_marker);
}

template <class = WhenUsed>
std::string make_tar_index(Reader& tar, const Identity& identity, bool needs_end_marker) {
  std::string bytes = to_wire(IndexHeader::of(identity));
  index_members(tar, 0, 0, needs_end_marker, bytes);
  put(bytes, hash_bytes(bytes));
  return bytes;
}

/// Where a tar's index may be. A new one goes to the first place.
inline Words index_paths(const std::string& tar, const Identity& identity) {
  Words paths{concat(tar, index_suffix)};
  if (const auto folder = lookup_path("DDPNODE_INDEX_DIR")) {
    const std::string version = tar + to_wire(IndexHeader::of(identity));
    paths.insert(paths.begin(),
                 source_path(*folder) / concat(base_name(tar), '-', hex(text_hash(version)), index_suffix));
  }
  return paths;
}

struct FoundIndex {
  std::string path{};
  std::string members{};
  std::string problem{};  ///< if there is none to use: what follows the tar's name in a message
};

template <class = WhenUsed>
FoundIndex find_index(const Source& source, const std::string& tar, const Identity& identity, Activity& activity) {
  FoundIndex found{.problem = "has no index"};
  for (const std::string& path : index_paths(tar, identity)) {
    std::optional<std::string> content;
    try {
      content = read_start(source, path, UINT64_MAX, activity);
    } catch (const SystemError& error) {
      found.problem = concat("has no index that can be read (", error.what(), ')');
    }
    if (!content) continue;
    std::string& bytes = *content;
    const std::size_t body = bytes.size() - sizeof(std::uint64_t);
    if (bytes.size() < sizeof(IndexHeader) + sizeof(std::uint64_t) ||
        hash_bytes(std::string_view(bytes).substr(0, body)) != little_endian(bytes, body, sizeof(std::uint64_t))) {
      found.problem = "has a damaged index";
    } else if (WireReader(bytes).get<IndexHeader>() != IndexHeader::of(identity)) {
      found.problem = "has a stale index: it has been changed, copied or moved since";
    } else {
      bytes.resize(body);
      return {path, std::move(bytes.erase(0, sizeof(IndexHeader)))};
    }
  }
  return found;
}

}  // namespace ddpnode::detail
