// Reads V7, ustar, GNU and pax tars. docs/architecture.md says why libarchive does not do this.
#pragma once

#include <ddpnode/detail/unpack/entry.hpp>
#include <ddpnode/detail/unpack/format/sparse.hpp>
#include <ddpnode/detail/unpack/format/tar_header.hpp>
#include <optional>
#include <string>
#include <vector>

namespace ddpnode::detail {

inline constexpr std::size_t tar_record = 20 * tar_block;  ///< what tar pads an archive to, unless told

template <class = WhenUsed>
class TarReader {
 public:
  TarReader(Reader& in, const StageLimits& limits) : in_(in), limits_(limits) {}

  /// Reads to the end of the stream, also past end markers, since tars may be joined with cat.
  /// Returns whether bytes that are no tar, and more than padding, follow the last end marker.
  bool read(const EntryVisitor& visit, bool needs_end_marker) {
    std::uint64_t zeros = 0;  // since the last entry
    bool is_followed = false;
    for (std::string_view block; !is_followed && !(block = in_.peek(tar_block).substr(0, tar_block)).empty();) {
      if (is_tar_header(block)) {
        zeros = 0;
        read_entry(block, visit);
      } else if (is_all_zeros(block) || (zeros >= tar_block && is_padding(block))) {
        zeros += block.size();
        in_.consume(block.size());
      } else if (zeros >= 2 * tar_block) {
        is_followed = true;
      } else if (block.size() < tar_block) {
        fail("it is truncated inside the tar header at byte ", in_.position());
      } else {
        damaged();
      }
    }
    if (extension_.bytes > 0) fail("it is truncated between the headers of one entry");
    if (zeros < tar_block && needs_end_marker) {
      fail("it is truncated: the tar has no end marker after ", human_bytes(in_.position()),
           ". If it was written that way, use --allow-unterminated");
    }
    // Larger records than usual are powers of two.
    const std::uint64_t record = std::max<std::uint64_t>(1U << 20U, in_.position() & -in_.position());
    if (zeros > record + 2 * tar_block && needs_end_marker) {
      fail("it is truncated: its last ", human_bytes(zeros), " are zeros, as after a download that reserved its space ",
           "and broke off. If it was written that way, use --allow-unterminated");
    }
    if (is_followed) skip_tail();
    return is_followed;
  }

 private:
  /// What earlier headers said about the next entry.
  struct Extension {
    std::optional<std::string> name{}, sparse_name{}, target{};
    std::optional<std::uint64_t> modified{};
    std::optional<std::uint64_t> size{}, sparse_size{};
    std::vector<std::uint64_t> sparse_map{};
    bool map_in_content = false;
    std::uint64_t bytes = 0;
  };

  [[noreturn]] void damaged() const { fail("it is damaged: no valid tar header at byte ", in_.position()); }

  /// Throws if the rest is more tar: a second one with a damaged start, or this one's own after a stretch of zeros.
  void skip_tail() {
    const std::uint64_t start = in_.position();
    const auto refuse = [&] {
      fail("it is damaged: bytes that are no tar header follow its end marker, at byte ", start);
    };
    // Old tars fill their last record with whatever was in memory, which can be headers of the record before.
    const std::uint64_t record_end = start + (tar_record - start % tar_record) % tar_record;
    std::uint64_t zeros = 0;
    bool has_data = false;
    for (std::string_view block; !(block = in_.peek(tar_block).substr(0, tar_block)).empty();
         in_.consume(block.size())) {
      const bool in_last_record = in_.position() < record_end;
      const bool may_be_stale = in_last_record && start > tar_record && in_.position() > start;
      if (!may_be_stale && resembles_tar_header(block)) refuse();
      zeros = is_all_zeros(block) ? zeros + block.size() : 0;
      has_data = has_data || (!in_last_record && !is_padding(block));
    }
    if (has_data && zeros >= 2 * tar_block) refuse();  // another end marker
  }

  [[nodiscard]] std::uint64_t valid(std::optional<std::uint64_t> number) const {
    if (!number) damaged();
    return *number;
  }
  [[nodiscard]] std::uint64_t decimal(std::string_view text) const { return valid(parse_number<std::uint64_t>(text)); }

  void count_metadata(std::uint64_t bytes) {
    extension_.bytes += bytes;
    if (extension_.bytes > limits_.header_bytes) {
      fail("the tar header at byte ", in_.position(), " has ", extension_.bytes, " bytes; the limit is ",
           limits_.header_bytes);
    }
  }

  void skip_padding(std::uint64_t size) {
    if (!in_.skip(tar_padding(size))) fail("it is truncated at byte ", in_.position());
  }

  void read_entry(std::string_view header, const EntryVisitor& visit) {
    const char type = header[156];
    const std::uint64_t header_size = valid(tar_number(header.substr(124, 12)));
    if (std::string_view("xXgLK").find(type) != std::string_view::npos) return read_extension(type, header_size);
    if (type == 'M') fail("it is one volume of a multi-volume tar: join the volumes with tar -M first");

    const bool is_posix = header.substr(257, 6) == std::string_view("ustar\0", 6);
    const bool has_prefix = is_posix && header[345] != '\0';
    name_ = has_prefix ? concat(up_to_nul(header.substr(345, 155)), '/') : "";
    name_ += up_to_nul(header.substr(0, 100));
    if (extension_.name) name_ = *extension_.name;
    if (extension_.sparse_name) name_ = *extension_.sparse_name;
    target_ = extension_.target ? std::string_view(*extension_.target) : up_to_nul(header.substr(157, 100));
    const auto mode = static_cast<std::uint32_t>(tar_number(header.substr(100, 8)).value_or(0644));
    const auto modified = extension_.modified.value_or(tar_number(header.substr(136, 12)).value_or(0));
    if (type == 'S') read_gnu_sparse_map(header);
    if (type != 'S') in_.consume(tar_block);

    Entry entry{kind_of(type), name_, target_, mode};
    entry.modified = static_cast<std::int64_t>(modified);
    const std::uint64_t stated_size = extension_.size.value_or(header_size);
    const std::uint64_t size = stated_size > 0 && has_content(type, is_posix) ? stated_size : 0;
    if (!holds_notes(type)) entry.size = size;
    PartStream content(in_, size, name_);
    if (entry.kind == EntryKind::hard_link && size > 0) visit({EntryKind::file, target_, {}, mode, size}, content);
    if (extension_.sparse_size && entry.kind == EntryKind::file) {
      Reader stored(content);
      if (extension_.map_in_content) read_pax_sparse_map(stored);
      SparseStream whole(stored, extension_.sparse_map, *extension_.sparse_size, name_);
      visit(entry, whole);
    } else if (type != 'V') {  // a volume label
      visit(entry, content);
    }
    content.drain();
    skip_padding(size);
    if (extension_.bytes > 0) extension_ = {};
  }

  /// A list of a folder's names, an ACL, old long names or a label, in place of content.
  static bool holds_notes(char type) { return std::string_view("DANV").find(type) != std::string_view::npos; }

  /// For an entry that states a size, right after its header. Writers disagree on whether content follows a hard link
  /// (pax allows it) or a folder that is known only by its slash, so what comes next decides.
  bool has_content(char type, bool is_posix) {
    if (holds_notes(type) || kind_of(type) == EntryKind::file) return true;
    if ((type >= '2' && type <= '6') || (type == '1' && !is_posix)) return false;
    const std::string_view next = in_.peek(tar_block).substr(0, tar_block);
    return !is_all_zeros(next) && !resembles_tar_header(next);
  }

  [[nodiscard]] EntryKind kind_of(char type) const {
    if (type == '1') return EntryKind::hard_link;
    if (type == '2') return EntryKind::symlink;
    if (type == '3' || type == '4' || type == '6' || type == 'A' || type == 'N') return EntryKind::special;
    return type == '5' || type == 'D' || name_.ends_with('/') ? EntryKind::folder : EntryKind::file;
  }

  void read_extension(char type, std::uint64_t size) {
    const std::uint64_t before = extension_.bytes;
    count_metadata(tar_block + size);
    in_.consume(tar_block);
    PartStream content(in_, size, "a tar header");
    const std::string text = read_all(content, size, "a tar header");
    skip_padding(size);
    if (type == 'L') {
      extension_.name = up_to_nul(text);
    } else if (type == 'K') {
      extension_.target = up_to_nul(text);
    } else if (type == 'g') {
      extension_.bytes = before;  // about the whole archive, such as git's commit id
    } else {
      for_each_pax_record(text, [&](std::string_view key, std::string_view value) { apply_pax(key, value); });
    }
  }

  void apply_pax(std::string_view key, std::string_view value) {
    if (value.empty()) return;
    if (key == "path") extension_.name = value;
    if (key == "linkpath") extension_.target = value;
    if (key == "mtime") extension_.modified = parse_number<std::uint64_t>(value.substr(0, value.find('.')));
    if (key == "size") extension_.size = decimal(value);
    if (key == "GNU.sparse.name") extension_.sparse_name = value;
    if (key == "GNU.sparse.size" || key == "GNU.sparse.realsize") extension_.sparse_size = decimal(value);
    if (key == "GNU.sparse.major") extension_.map_in_content = value == "1";
    if (key != "GNU.sparse.offset" && key != "GNU.sparse.numbytes" && key != "GNU.sparse.map") return;
    while (!value.empty()) {
      const std::string_view number = value.substr(0, value.find(','));
      extension_.sparse_map.push_back(decimal(number));
      value.remove_prefix(std::min(value.size(), number.size() + 1));
    }
  }

  /// GNU's own format: four regions in the header, and 21 in each block that follows it.
  void read_gnu_sparse_map(std::string_view header) {
    extension_.sparse_size = valid(tar_number(header.substr(483, 12)));
    for (std::string_view regions = header.substr(386, 97);; regions = in_.peek(tar_block).substr(0, 505)) {
      count_metadata(tar_block);
      for (std::size_t at = 0; at + 12 < regions.size() && regions[at] != '\0'; at += 12) {
        extension_.sparse_map.push_back(valid(tar_number(regions.substr(at, 12))));
      }
      const bool more = !regions.empty() && regions.back() != '\0';
      if (!in_.skip(tar_block)) fail("it is truncated inside the header of ", name_);
      if (!more) return;
    }
  }

  /// pax 1.0: the content starts with a count and that many pairs, a number a line, padded to a whole block.
  void read_pax_sparse_map(Reader& stored) {
    const auto line = [&] {
      const std::string_view text = stored.peek(21).substr(0, 21);
      const auto end = text.find('\n');
      if (end == std::string_view::npos) damaged();
      const std::uint64_t number = decimal(text.substr(0, end));
      count_metadata(end + 1);
      stored.consume(end + 1);
      return number;
    };
    while (stored.peek(1).starts_with('#') && stored.skip_to('\n')) stored.consume(1);  // comments
    for (std::uint64_t regions = line(); regions > 0; --regions) {
      extension_.sparse_map.push_back(line());
      extension_.sparse_map.push_back(line());
    }
    if (!stored.skip(tar_padding(stored.position()))) damaged();
  }

  Reader& in_;
  const StageLimits& limits_;
  Extension extension_;
  std::string name_;
  std::string target_;
};

}  // namespace ddpnode::detail
