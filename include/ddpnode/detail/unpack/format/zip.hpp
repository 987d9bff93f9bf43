// Reads a zip's members in one pass, and leaves inflating them to whoever takes the entries.
#pragma once

#include <ddpnode/detail/unpack/codec/gzip.hpp>
#include <ddpnode/detail/unpack/entry.hpp>
#include <ddpnode/detail/unpack/format/zip_directory.hpp>
#include <optional>

namespace ddpnode::detail {

/// A member's content, with its size and CRC checked.
class ZipContentStream final : public ByteStream {
 public:
  ZipContentStream(ByteStream& stored, const ZipCoding& coding, std::string_view name, const BufferPool& buffers)
      : stored_(stored), coding_(coding), name_(name), buffers_(buffers) {
    if (coding.deflated && coding.size > 0) inflater_.emplace(false);
  }

  Slice next() override {
    Slice slice = coding_.deflated ? inflate() : stored_.next();
    size_ += slice.size();
    crc_ = update_crc32(crc_, slice.bytes);
    if (size_ > coding_.size || (slice.empty() && (size_ != coding_.size || crc_ != coding_.crc))) {
      fail("it is damaged: the checksum of ", name_, " does not match");
    }
    return slice;
  }

 private:
  Slice inflate() {
    if (!inflater_) {
      stored_.drain();
      return {};
    }
    const Buffer buffer = buffers_.get();
    std::span<char> out = buffer.space;
    naming_errors(name_, [&] {
      if (inflate_into(*inflater_, stored_, out)) inflater_.reset();
    });
    return buffer.first(buffer.space.size() - out.size());
  }

  Reader stored_;
  ZipCoding coding_;
  std::string_view name_;
  const BufferPool& buffers_;
  std::optional<Inflater> inflater_;
  std::uint64_t size_ = 0;
  std::uint32_t crc_ = 0;
};

/// `in` is at the zip's first byte, and the directory is_plain().
inline void read_zip(Reader& in, const ZipDirectory& directory, const BufferPool& buffers, const EntryVisitor& visit) {
  constexpr std::size_t header_size = 30;
  for (const ZipMember& member : directory.members) {
    std::string_view name = directory.name_of(member);
    const auto damaged = [&] { fail("it is damaged: the zip's directory and its entry ", abridged(name), " differ"); };
    if (member.offset < in.position() || !in.skip(member.offset - in.position())) damaged();
    std::string_view header = in.peek(header_size);
    if (!header.starts_with("PK\3\4")) damaged();
    const std::size_t name_size = little_endian(header, 26, 2);
    const std::size_t extra_size = little_endian(header, 28, 2);
    header = in.peek(header_size + name_size + extra_size);
    if (header.size() < header_size + name_size + extra_size) damaged();
    ZipMember local{.stored_name_crc = update_crc32(0, header.substr(header_size, name_size))};
    std::string local_name;
    // Beside a Unicode path, the two names in a code page are only stand-ins, and may be spelt differently.
    if (local.stored_name_crc != member.stored_name_crc && !member.has_unicode_path) {
      local_name = header.substr(header_size, name_size);
      apply_zip_extras(header.substr(header_size + name_size, extra_size), local, local_name);
      // Some writers put backslashes into only one of the two names.
      local_name = with_slashes(local_name);
      const bool is_same = local_name == with_slashes(name);
      if (!is_same && !local.has_unicode_path) damaged();
      if (!is_same || name.find('/') == std::string_view::npos) name = local_name;
    }
    if (!in.skip(header_size + name_size + extra_size)) damaged();

    const EntryKind kind = name.ends_with('/') ? EntryKind::folder : member.kind;
    Entry entry{kind, name, {}, member.mode, member.size, ZipCoding{member.method == 8, member.crc, member.size}};
    PartStream stored(in, member.stored_size, name);
    std::string target;
    if (kind == EntryKind::symlink) {
      ZipContentStream content(stored, *entry.coding, name, buffers);
      entry.target = target = read_all(content, 4096, "the target of a link");
    }
    visit(entry, stored);
    stored.drain();
  }
}

}  // namespace ddpnode::detail
