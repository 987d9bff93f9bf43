// Deflate through zlib, where ISA-L is missing. inflate_isal.hpp describes the interface.
#pragma once

#include <zlib.h>

#include <array>
#include <ddpnode/detail/unpack/bytes.hpp>
#include <span>
#include <string_view>

namespace ddpnode::detail {
inline namespace with_zlib {

inline std::uint32_t update_crc32(std::uint32_t crc, std::string_view bytes) {
  if (bytes.empty()) return crc;
  return static_cast<std::uint32_t>(crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

class Inflater : NonCopyable {
 public:
  explicit Inflater(bool gzip_trailer) {
    if (inflateInit2(&state_, gzip_trailer ? 16 + MAX_WBITS : -MAX_WBITS) != Z_OK) fail_out_of_memory("zlib");
    if (!gzip_trailer) return;
    // zlib checks a trailer only after it has seen a header, and the caller has read the real one.
    std::string_view header("\x1f\x8b\x08\0\0\0\0\0\0\0", 10);
    std::array<char, 1> unused{};
    std::span<char> out(unused);
    run(header, out);
  }
  ~Inflater() { inflateEnd(&state_); }

  bool run(std::string_view& in, std::span<char>& out) {
    state_.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(in.data()));
    state_.avail_in = static_cast<uInt>(in.size());
    state_.next_out = reinterpret_cast<Bytef*>(out.data());
    state_.avail_out = static_cast<uInt>(out.size());
    const int result = ::inflate(&state_, Z_NO_FLUSH);
    if (result == Z_MEM_ERROR) fail_out_of_memory("zlib");
    if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR) {
      fail("it is damaged: ", state_.msg != nullptr ? state_.msg : "invalid deflate data");
    }
    in.remove_prefix(in.size() - state_.avail_in);
    out = out.last(state_.avail_out);
    return result == Z_STREAM_END;
  }

 private:
  z_stream state_{};
};

}  // namespace with_zlib
}  // namespace ddpnode::detail
