// zstd's seekable format: independent frames, compressed side by side, and a table of them at the end.
#pragma once

#include <zstd.h>

#include <ddpnode/detail/base/ordered_pool.hpp>
#include <ddpnode/detail/base/wire.hpp>
#include <ddpnode/detail/unpack/bytes.hpp>
#include <functional>
#include <optional>
#include <string>

namespace ddpnode::detail {

inline constexpr std::uint32_t seekable_magic = 0x8F92EAB1;  ///< ends the file

/// The decoded size, if the file ends with the table of zstd's seekable format.
inline std::optional<std::uint64_t> seekable_size(const ReadAt& read_at, std::uint64_t size) {
  constexpr std::size_t footer_bytes = 9;
  if (size < footer_bytes) return std::nullopt;
  const std::string footer = read_at(size - footer_bytes, footer_bytes);
  const std::size_t row = (little_endian(footer, 4, 1) & 0x80U) != 0 ? 12 : 8;
  const std::uint64_t bytes = little_endian(footer, 0, 4) * row;
  if (little_endian(footer, 5, 4) != seekable_magic ||
      bytes > std::min<std::uint64_t>(size - footer_bytes, 64U << 20U)) {
    return std::nullopt;
  }
  const std::string table = read_at(size - footer_bytes - bytes, bytes);
  std::uint64_t stored = 0;
  std::uint64_t decoded = 0;
  for (std::size_t at = 0; at < table.size(); at += row) {
    stored += little_endian(table, at, 4);
    decoded += little_endian(table, at + 4, 4);
  }
  return stored + 8 + bytes + footer_bytes == size ? std::optional(decoded) : std::nullopt;
}

template <class = WhenUsed>
class SeekableZstdWriter {
 public:
  static constexpr std::size_t frame_bytes = 4U << 20U;

  SeekableZstdWriter(std::function<void(std::string_view)> output, int level, std::size_t threads)
      : output_(std::move(output)), level_(level), threads_(threads), pending_(threads) {}

  void write(std::string_view bytes) {
    while (!bytes.empty()) {
      const std::size_t count = bytes.copy(frame_.space.data() + filled_, frame_bytes - filled_);
      bytes.remove_prefix(count);
      filled_ += count;
      if (filled_ == frame_bytes) end_frame();
    }
  }

  void finish() {
    if (filled_ > 0) end_frame();
    while (!pending_.empty()) emit_frame();
    const auto frames = static_cast<std::uint32_t>(table_.size() / 8);
    put(table_, frames);
    put(table_, std::uint8_t{0});  // no checksums here: each frame has its own
    put(table_, seekable_magic);
    output_(to_wire(std::uint32_t{0x184D2A5E}, static_cast<std::uint32_t>(table_.size())) + table_);
  }

 private:
  void end_frame() {
    if (pending_.size() > threads_) emit_frame();
    const Slice plain = std::exchange(frame_, buffers_.get()).first(std::exchange(filled_, 0));
    pending_.submit([plain, out = buffers_.get(), level = level_] {
      const std::unique_ptr<ZSTD_CCtx, std::size_t (*)(ZSTD_CCtx*)> encoder(ZSTD_createCCtx(), &ZSTD_freeCCtx);
      if (!encoder) fail_out_of_memory("zstd");
      ZSTD_CCtx_setParameter(encoder.get(), ZSTD_c_compressionLevel, level);
      ZSTD_CCtx_setParameter(encoder.get(), ZSTD_c_checksumFlag, 1);
      const std::size_t size =
          ZSTD_compress2(encoder.get(), out.space.data(), out.space.size(), plain.bytes.data(), plain.size());
      if (ZSTD_isError(size) != 0) fail("zstd cannot compress: ", ZSTD_getErrorName(size));
      return std::pair(out.first(size), plain.size());
    });
  }

  void emit_frame() {
    const auto [frame, plain_size] = pending_.take();
    put(table_, static_cast<std::uint32_t>(frame.size()));
    put(table_, static_cast<std::uint32_t>(plain_size));
    output_(frame.bytes);
  }

  std::function<void(std::string_view)> output_;
  int level_;
  std::size_t threads_;
  BufferPool buffers_{ZSTD_compressBound(frame_bytes)};
  Buffer frame_ = buffers_.get();
  std::size_t filled_ = 0;
  OrderedPool<std::pair<Slice, std::size_t>> pending_;  // each frame, and its size before compression
  std::string table_;
};

}  // namespace ddpnode::detail
