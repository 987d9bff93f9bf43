// Text for messages. Nothing here depends on the process's locale.
#pragma once

#include <array>
#include <cerrno>
#include <charconv>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

namespace ddpnode::detail {

/// `template <class = WhenUsed>` marks code that is costly to compile. As a template, it costs little in a file that
/// includes it and does not use it.
struct WhenUsed;

template <class T>
void append_text(std::string& out, const T& part) {
  if constexpr (std::is_same_v<T, std::filesystem::path>) {
    out += part.native();
  } else if constexpr (std::is_same_v<T, bool>) {
    out += part ? "true" : "false";
  } else if constexpr (std::is_arithmetic_v<T> && !std::is_same_v<T, char>) {
    std::array<char, 64> digits{};
    out.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), part).ptr);
  } else {
    out += part;
  }
}

/// Joins strings, paths and numbers.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::string out;
  (append_text(out, parts), ...);
  return out;
}

inline std::string fixed(double value, int decimals) {
  std::array<char, 400> digits{};
  char* const first = digits.data();
  return {first, std::to_chars(first, first + digits.size(), value, std::chars_format::fixed, decimals).ptr};
}

/// Sixteen hexadecimal digits.
inline std::string hex(std::uint64_t value) {
  std::string digits(16, '0');
  for (auto digit = digits.rbegin(); value != 0; ++digit, value >>= 4U) *digit = "0123456789abcdef"[value & 15U];
  return digits;
}

/// "512 B", "1.5 MB": powers of 1000.
inline std::string human_bytes(std::uint64_t bytes) {
  if (bytes < 1000) return concat(bytes, " B");
  auto value = static_cast<double>(bytes) / 1000;
  std::string_view units = "kMGTPE";
  for (; value >= 999.95; units.remove_prefix(1)) value /= 1000;
  return concat(fixed(value, 1), ' ', units.front(), 'B');
}

/// "0.25 s", "42 s", "3 min 20 s", "2 h 5 min".
inline std::string human_seconds(double seconds) {
  if (seconds < 10) return fixed(seconds, seconds < 1 ? 2 : 1) + " s";
  const auto whole = static_cast<std::int64_t>(seconds < 1e15 ? seconds : 1e15);
  if (whole < 120) return concat(whole, " s");
  if (whole < 7200) return concat(whole / 60, " min ", whole % 60, " s");
  return concat(whole / 3600, " h ", whole % 3600 / 60, " min");
}

/// "1 file", "2 files".
template <class Count>
std::string counted(Count count, std::string_view noun) {
  return concat(count, ' ', noun, count == 1 ? "" : "s");
}

/// Escapes control characters, so that a user's text can neither forge a log line nor steer a terminal.
inline std::string printable(std::string_view text) {
  std::string out;
  for (const char c : text) {
    const auto code = static_cast<unsigned char>(c);
    if (c == '\n') {
      out += "\\n";
    } else if ((code < 0x20 && c != '\t') || code == 0x7f) {
      out += "\\x" + hex(code).substr(14);
    } else {
      out += c;
    }
  }
  return out;
}

/// Whether `c` is an ASCII letter or digit, or one of `others`.
inline bool is_alphanumeric_or(char c, std::string_view others) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
         others.find(c) != std::string_view::npos;
}

/// Whether `byte` is a later one of a UTF-8 character, so that text must not be cut before it.
inline bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xc0U) == 0x80U; }

/// The "s3://" of a URL, and nothing for a path.
inline std::optional<std::string> url_scheme(std::string_view text) {
  const auto colon = text.find("://");
  if (colon == std::string_view::npos || text.find('/') < colon) return std::nullopt;
  return std::string(text.substr(0, colon + 3));
}

inline std::string lower_case(std::string_view text) {
  std::string out(text);
  for (char& c : out) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return out;
}

/// The number that is the whole of `text`, if there is one.
template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

/// FNV-1a: a short stable name for a short text. Not a checksum for data.
inline std::uint64_t text_hash(std::string_view text) {
  std::uint64_t hash = 0xcbf29ce484222325U;
  for (const char c : text) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3U;
  return hash;
}

}  // namespace ddpnode::detail
