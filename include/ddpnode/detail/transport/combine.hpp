// The arithmetic of reductions. It is ours because MPI has no 16-bit floats and promises no order of sums, and
// because LibTorch's kernels would start a second team of threads beside the one that runs backward.
#pragma once

#include <c10/core/ScalarType.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <ddpnode/detail/base/fail.hpp>
#include <span>
#include <type_traits>

namespace ddpnode::detail {

enum class Combination : std::uint8_t { sum, min, max };

/// An all-reduce has two halves, which can also run alone.
enum class Collective : std::uint8_t {
  scatter,  ///< each rank gets the result for its share. The rest is left undefined
  gather,   ///< all ranks get each share from its owner
  all_reduce
};

/// A run of numbers to reduce.
struct Elements {
  char* data = nullptr;
  std::size_t count = 0;
  c10::ScalarType type = c10::kFloat;

  [[nodiscard]] std::size_t bytes() const { return count * c10::elementSize(type); }

  /// Of `parts` nearly equal parts, those from `begin` up to `end`.
  [[nodiscard]] Elements span(std::size_t begin, std::size_t end, std::size_t parts) const {
    const std::size_t first = count * begin / parts;
    return {data + first * c10::elementSize(type), count * end / parts - first, type};
  }
  [[nodiscard]] Elements part(std::size_t index, std::size_t parts) const { return span(index, index + 1, parts); }
};

/// LibTorch 1.13 has no such type, so it is known by its name.
inline bool is_uint64(c10::ScalarType type) { return std::string_view(c10::toString(type)) == "UInt64"; }

/// Calls `work(first, length)` for blocks of a length known at compile time, which -O2 vectorises, then for the rest.
inline constexpr std::size_t block_length = 256;
template <class Work>
void in_blocks(std::size_t count, Work work) {
  std::size_t first = 0;
  for (; first + block_length <= count; first += block_length) {
    work(first, std::integral_constant<std::size_t, block_length>());
  }
  if (first < count) work(first, count - first);
}

/// Asks for the bytes one page further on, if so many are `left`. Hardware prefetching stops at the end of a page.
inline void prefetch_ahead(const char* data, std::size_t bytes, std::size_t left) {
  constexpr std::size_t page = 4096;
  for (std::size_t offset = page; offset < std::min(page + bytes, left); offset += 64)
    __builtin_prefetch(data + offset, 0, 2);
}

template <class T, class Wide, class Operation>
void combine_with(std::span<char* const> sources, std::span<char* const> targets, std::size_t count,
                  Operation operation) {
  in_blocks(count, [&](std::size_t first, auto length) {
    for (const char* source : sources)
      prefetch_ahead(source + first * sizeof(T), length * sizeof(T), (count - first) * sizeof(T));
    std::array<Wide, block_length> result;
    const T* const a = reinterpret_cast<const T*>(sources[0]) + first;
    const T* const b = reinterpret_cast<const T*>(sources[1]) + first;
    for (std::size_t i = 0; i < length; ++i) result[i] = operation(static_cast<Wide>(a[i]), static_cast<Wide>(b[i]));
    for (const char* source : sources.subspan(2)) {
      const T* const values = reinterpret_cast<const T*>(source) + first;
      for (std::size_t i = 0; i < length; ++i) result[i] = operation(result[i], static_cast<Wide>(values[i]));
    }
    for (char* target : targets) {
      T* const out = reinterpret_cast<T*>(target) + first;
      for (std::size_t i = 0; i < length; ++i) out[i] = static_cast<T>(result[i]);
    }
  });
}

/// `Sum` is the type in which to add: float for 16-bit floats, and unsigned for integers, which then wrap around.
template <class T, class Sum = T>
void combine_as(std::span<char* const> sources, std::span<char* const> targets, std::size_t count, Combination how) {
  if (how == Combination::sum) {
    combine_with<T, Sum>(sources, targets, count, [](Sum a, Sum b) { return static_cast<Sum>(a + b); });
    return;
  }
  combine_with<T, T>(sources, targets, count, [lowest = how == Combination::min](T a, T b) {
    if constexpr (std::is_floating_point_v<Sum>) {
      if (std::isnan(static_cast<Sum>(b))) return b;
    }
    return (lowest ? b < a : a < b) ? b : a;
  });
}

/// Combines two or more sources element by element, in their order, and writes the result to every target. A target
/// may be one of the sources. NaN wins in min and max, as in LibTorch.
inline void combine(std::span<char* const> sources, std::span<char* const> targets, std::size_t count,
                    c10::ScalarType type, Combination how) {
  switch (type) {
    case c10::kFloat:
      return combine_as<float>(sources, targets, count, how);
    case c10::kDouble:
      return combine_as<double>(sources, targets, count, how);
    case c10::kBFloat16:
      return combine_as<c10::BFloat16, float>(sources, targets, count, how);
    case c10::kHalf:
      return combine_as<c10::Half, float>(sources, targets, count, how);
    case c10::kByte:
      return combine_as<std::uint8_t>(sources, targets, count, how);
    case c10::kInt:
      return combine_as<std::int32_t, std::uint32_t>(sources, targets, count, how);
    case c10::kLong:
      return combine_as<std::int64_t, std::uint64_t>(sources, targets, count, how);
    default:
      if (!is_uint64(type)) fail("cannot reduce numbers of type ", c10::toString(type));
      return combine_as<std::uint64_t>(sources, targets, count, how);
  }
}

template <class From, class To>
void convert_as(const Elements& from, const Elements& to) {
  in_blocks(from.count, [&](std::size_t first, auto length) {
    std::array<float, block_length> values;
    const From* const in = reinterpret_cast<const From*>(from.data) + first;
    To* const out = reinterpret_cast<To*>(to.data) + first;
    for (std::size_t i = 0; i < length; ++i) values[i] = static_cast<float>(in[i]);
    for (std::size_t i = 0; i < length; ++i) out[i] = static_cast<To>(values[i]);
  });
}

/// Between bfloat16 and float or double, in either direction.
inline void convert(const Elements& from, const Elements& to) {
  if (from.type == c10::kFloat) return convert_as<float, c10::BFloat16>(from, to);
  if (from.type == c10::kDouble) return convert_as<double, c10::BFloat16>(from, to);
  if (to.type == c10::kFloat) return convert_as<c10::BFloat16, float>(from, to);
  convert_as<c10::BFloat16, double>(from, to);
}

}  // namespace ddpnode::detail
