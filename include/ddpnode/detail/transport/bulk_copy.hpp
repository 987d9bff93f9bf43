// Copying many pieces that together are far larger than the caches. An ordinary store first reads its target into them,
// which doubles the time. The C library's memcpy avoids that only for one huge piece.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

namespace ddpnode::detail {

/// Copies as much as it can past the caches, with `change` applied to each vector of floats. Returns how many bytes.
template <class Change>
std::size_t stream([[maybe_unused]] char* to, [[maybe_unused]] const char* from, [[maybe_unused]] std::size_t bytes,
                   [[maybe_unused]] Change change) {
  std::size_t done = 0;
#ifdef __x86_64__
  constexpr std::size_t line = 64;
  constexpr std::size_t page = 4096;  // hardware prefetching stops at the end of one
  if (reinterpret_cast<std::uintptr_t>(to) % line != 0) return 0;
  for (; done + page + line <= bytes; done += line) {
    __builtin_prefetch(from + done + page);
    for (std::size_t part = done; part < done + line; part += sizeof(__m128)) {
      _mm_stream_ps(reinterpret_cast<float*>(to + part),
                    change(_mm_loadu_ps(reinterpret_cast<const float*>(from + part))));
    }
  }
  _mm_sfence();
#endif
  return done;
}

inline void copy_past_caches(char* to, const char* from, std::size_t bytes) {
  std::size_t done = std::min(bytes, -reinterpret_cast<std::uintptr_t>(to) % 64);  // up to a cache line's start
  std::memcpy(to, from, done);
  done += stream(to + done, from + done, bytes - done, [](auto bits) { return bits; });
  std::memcpy(to + done, from + done, bytes - done);
}

inline void scale_past_caches(float* to, const float* from, std::size_t count, float factor) {
  const std::size_t done = stream(reinterpret_cast<char*>(to), reinterpret_cast<const char*>(from),
                                  count * sizeof(float), [factor](auto numbers) { return numbers * factor; });
  for (std::size_t i = done / sizeof(float); i < count; ++i) to[i] = from[i] * factor;
}

}  // namespace ddpnode::detail
