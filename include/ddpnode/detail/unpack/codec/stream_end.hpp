// Where an xz or lz4 stream ends. libarchive reads past that: it takes whatever follows an xz stream for damage, and
// swallows the first bytes after an lz4 frame. So it is given one stream at a time. It checks the content.
#pragma once

#include <bit>
#include <ddpnode/detail/unpack/bytes.hpp>

namespace ddpnode::detail {

/// The bytes of the stream at the front of a reader, found by hopping from one header to the next.
class OneStream : public ByteStream {
 public:
  explicit OneStream(Reader& in) : in_(in), start_(in.position()) {}

  Slice next() final {
    if (left_ == 0 && !ended) left_ = measure_piece();
    if (left_ == 0) return {};
    Slice slice = in_.read(left_);
    if (slice.empty()) fail("it is truncated or damaged: the compressed data ends too soon");
    left_ -= slice.size();
    return slice;
  }

 protected:
  /// The length of the piece that comes next. Sets `ended` for the last.
  virtual std::uint64_t measure_piece() = 0;

  [[nodiscard]] std::uint64_t offset() const { return in_.position() - start_; }
  [[nodiscard]] bool has(std::size_t count) const { return in_.peek(count).size() >= count; }

  /// A little-endian number that lies ahead.
  [[nodiscard]] std::uint64_t ahead(std::size_t at, std::size_t width = 1) const {
    // Looking further than is needed keeps a long look-ahead from being copied for each byte.
    return little_endian(in_.peek(std::bit_ceil(at + width)), at, width);
  }

  bool ended = false;

 private:
  Reader& in_;
  std::uint64_t start_;
  std::uint64_t left_ = 0;
};

/// A header, blocks of LZMA2 chunks, an index of the blocks, and a footer. Each starts at a multiple of four.
class OneXzStream final : public OneStream {
 public:
  using OneStream::OneStream;

 private:
  static constexpr std::uint64_t header_bytes = 12;  // and the footer's

  std::uint64_t measure_piece() override {
    if (offset() == 0) {
      const std::uint64_t check = ahead(7) & 15U;
      check_bytes_ = check == 0 ? 0 : 4U << ((check - 1) / 3);
      return header_bytes;
    }
    const std::uint64_t first = ahead(0);
    if (in_block_) return measure_chunk(first);
    if (first == 0) return measure_index_and_footer();
    in_block_ = true;
    ++blocks_;
    return 4 * (first + 1);
  }

  std::uint64_t measure_chunk(std::uint64_t control) {
    const auto size_at = [&](std::size_t at) { return 256 * ahead(at) + ahead(at + 1) + 1; };
    if (control >= 0x80) return (control >= 0xc0 ? 6 : 5) + size_at(3);  // compressed, with new properties or without
    if (control != 0) return 3 + size_at(1);                             // stored
    in_block_ = false;
    return padded(1) + check_bytes_;
  }

  /// The index has a count, two sizes for each block and a CRC. A number ends at a byte without the top bit.
  std::uint64_t measure_index_and_footer() {
    std::size_t at = 1;
    for (std::uint64_t number = 0; number < 1 + 2 * blocks_; ++number, ++at) {
      for (const std::size_t last = at + 8; at < last && ahead(at) >= 0x80;) ++at;
    }
    ended = true;
    return padded(at) + 4 + header_bytes;
  }

  [[nodiscard]] std::uint64_t padded(std::uint64_t size) const { return size + -(offset() + size) % 4; }

  std::uint64_t check_bytes_ = 0;
  std::uint64_t blocks_ = 0;
  bool in_block_ = false;
};

/// A header, and blocks that each start with their size. A size of 0 ends it.
class OneLz4Frame final : public OneStream {
 public:
  using OneStream::OneStream;

 private:
  static constexpr std::uint64_t legacy_signature = 0x184C2102;
  static constexpr std::uint64_t largest_legacy_block = (8U << 20U) + (8U << 20U) / 255 + 16;
  enum Flag : std::uint8_t { dictionary_id = 1, frame_checksum = 4, frame_size = 8, block_checksums = 16 };

  std::uint64_t measure_piece() override {
    if (offset() == 0) {
      legacy_ = ahead(0, 4) == legacy_signature;
      if (legacy_) return 4;
      flags_ = ahead(4);
      return 7 + bytes_if(frame_size, 8) + bytes_if(dictionary_id, 4);
    }
    if (legacy_) return measure_legacy_block();
    const std::uint64_t size = ahead(0, 4);
    ended = size == 0;
    return 4 + (size & 0x7fffffffU) + bytes_if(ended ? frame_checksum : block_checksums, 4);
  }

  /// The legacy format has no end mark: it ends at what cannot be a block's size.
  std::uint64_t measure_legacy_block() {
    const std::uint64_t size = has(4) ? ahead(0, 4) : 0;
    ended = size == 0 || size > largest_legacy_block;
    return ended ? 0 : 4 + size;
  }

  [[nodiscard]] std::uint64_t bytes_if(Flag flag, std::uint64_t bytes) const {
    return (flags_ & flag) != 0 ? bytes : 0;
  }

  std::uint64_t flags_ = 0;
  bool legacy_ = false;
};

}  // namespace ddpnode::detail
