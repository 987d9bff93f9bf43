// The decoder for each kind of compression, and what to make of the bytes that it leaves over.
#pragma once

#include <ddpnode/detail/unpack/codec/filters.hpp>
#include <ddpnode/detail/unpack/codec/gzip.hpp>
#include <ddpnode/detail/unpack/codec/zstd.hpp>
#include <ddpnode/detail/unpack/sniff.hpp>
#include <memory>

namespace ddpnode::detail {

/// Like sniff(), but passes over skippable frames: only what follows them tells lz4 from zstd.
inline Format sniff_stream(Reader& in, bool is_named_packed) {
  const Format format = sniff(in.peek(sniff_bytes), is_named_packed);
  if (format != Format::zstd) return format;
  skip_to_frame(in);
  return sniff(in.peek(sniff_bytes)) == Format::lz4 ? Format::lz4 : Format::zstd;
}

template <class = WhenUsed>
std::unique_ptr<ByteStream> make_decoder(Format format, Reader& in, const BufferPool& buffers, std::size_t threads) {
  if (format == Format::gzip) return std::make_unique<GzipStream>(in, buffers);
  if (format == Format::zstd) return std::make_unique<ZstdStream<>>(in, buffers, threads);
  return std::make_unique<FilterStream>(in, buffers, format);
}

/// About how much memory the decoder of a stream that starts with `head` takes: its window, and its buffers.
inline std::uint64_t decoder_memory(Format format, std::string_view head, std::size_t threads) {
  constexpr std::uint64_t mebibyte = 1U << 20U;
  const auto byte = [&](std::size_t at) { return at < head.size() ? little_endian(head, at, 1) : 0; };
  const auto power = [](std::uint64_t exponent) { return std::uint64_t{1} << std::min<std::uint64_t>(exponent, 40); };
  std::uint64_t window = 8 * mebibyte;
  if (format == Format::gzip) window = 0;
  if (format == Format::seven_zip) window = 64 * mebibyte;  // its header is at its end
  if (format == Format::lzma) window = little_endian(head, 1, 2) | byte(3) << 16U | byte(4) << 24U;
  if (format == Format::lzip) window = power(byte(5) & 31U);
  // The first block's header has LZMA2's id, the length of its settings, and those: the size, in half powers of two.
  if (const auto lzma2 = head.find("\x21\x01", 14); format == Format::xz && lzma2 != std::string_view::npos) {
    window = power((byte(lzma2 + 2) + 1) / 2 + 12);
  }
  if (format == Format::zstd) {  // or small frames, of which it decodes one more than it has threads
    const bool is_one_segment = (byte(4) & 0x20U) != 0;
    window = is_one_segment ? declared_frame_size(head).value_or(0) : power(10 + (byte(5) >> 3U));
    if (window <= 16 * mebibyte) window *= threads + 1;
  }
  return window + 4 * mebibyte;
}

/// Of a kind of compression. Empty if its signature is too weak to look for.
inline std::string_view signature_of(Format format) {
  if (format == Format::gzip) return "\x1f\x8b\x08";
  return format == Format::zstd ? zstd_signature : filter_for(format).signature;
}

/// Whether `head` starts with `signature`, but for one wrong byte or an early end.
inline bool nearly_starts_with(std::string_view head, std::string_view signature) {
  if (head.size() < signature.size()) return signature.starts_with(head);
  if (head.starts_with(signature.substr(1))) return true;  // the wrong byte was passed over as padding
  const auto same = static_cast<std::size_t>(std::ranges::mismatch(signature, head).in1 - signature.begin());
  return same == signature.size() || head.substr(same + 1).starts_with(signature.substr(same + 1));
}

/// Reads what a decoder has left, and returns whether that is more than padding: a signature, say, or a web server's
/// footer. Throws if it is rather more data of `format`, with a damaged start.
inline bool skip_after_streams(Reader& in, Format format) {
  if (!in.skip_padding()) return false;
  const auto damaged = [start = in.position()] {
    fail("it is damaged or truncated: the stream at byte ", start, " has no valid header");
  };
  if (const std::string_view signature = signature_of(format); !signature.empty()) {
    const std::string_view head = in.peek(signature_bytes);
    const bool has_skippable_frames = format == Format::zstd || format == Format::lz4;
    if (nearly_starts_with(head, signature) || (has_skippable_frames && nearly_starts_with(head, "P*M\x18"))) damaged();
    for (; in.skip_to(signature.front()); in.consume(1)) {
      if (sniff(in.peek(signature_bytes).substr(0, signature_bytes), false) == format) damaged();
    }
  }
  in.drain();
  return true;
}

}  // namespace ddpnode::detail
