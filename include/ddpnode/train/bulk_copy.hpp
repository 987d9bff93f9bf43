// Copying many pieces that together are far larger than the caches.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

namespace ddpnode::detail {

/// A memcpy that does not first read the target into the caches. The C library's does that only for one huge piece.
inline void copy_past_caches(char* to, const char* from, std::size_t bytes) {
  std::size_t done = 0;
#ifdef __x86_64__
  constexpr std::size_t line = 64;
  constexpr std::size_t page = 4096;  // hardware prefetching stops at the end of one
  if (reinterpret_cast<std::uintptr_t>(to) % line == 0) {
    for (; done + page + line <= bytes; done += line) {
      __builtin_prefetch(from + done + page);
      for (std::size_t part = 0; part < line; part += sizeof(__m128i)) {
        _mm_stream_si128(reinterpret_cast<__m128i*>(to + done + part),
                         _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + done + part)));
      }
    }
    _mm_sfence();
  }
#endif
  std::memcpy(to + done, from + done, bytes - done);
}

}  // namespace ddpnode::detail
