// Text for messages. Nothing here depends on the process's locale.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <ddpnode/detail/base/inline.hpp>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

namespace ddpnode::detail {

/// Refers to one piece of a message. A program has hundreds of messages, and this way each compiles to a short list
/// and one call.
class TextPart {
 public:
  template <class T>
  explicit TextPart(const T& part) : part_(static_cast<const void*>(std::addressof(part))), append_(&append<T>) {}
  explicit TextPart(const char* text) : part_(text), append_(&append_c_string) {}

  [[gnu::noinline]] static std::string join(std::initializer_list<TextPart> parts) {
    std::string out;
    for (const TextPart& part : parts) part.append_(out, part.part_);
    return out;
  }

 private:
  static void append_c_string(std::string& out, const void* text) { out += static_cast<const char*>(text); }

  template <class T>
  static void append(std::string& out, const void* erased) {
    const T& part = *static_cast<const T*>(erased);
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

  const void* part_;
  void (*append_)(std::string&, const void*);
};

/// Joins strings, paths and numbers.
template <class... Parts>
std::string concat(const Parts&... parts) {
  return TextPart::join({TextPart(parts)...});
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

/// Whether hex() can have made `text`.
inline bool is_hex_number(std::string_view text) {
  return text.size() == 16 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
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

/// At most `bytes` from the start of `text`, and no part of a character.
inline std::string_view cut_to(std::string_view text, std::size_t bytes) {
  for (int step = 0; step < 3 && bytes > 0 && bytes < text.size() && continues_character(text[bytes]); ++step) --bytes;
  return text.substr(0, bytes);
}

/// Users' text for a message, cut if it is very long.
inline std::string abridged(std::string_view text) {
  return text.size() <= 200 ? std::string(text) : concat(cut_to(text, 200), "...");
}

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

inline std::string_view without_blanks_around(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n\v\f";
  const auto first = text.find_first_not_of(blanks);
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(blanks) - first + 1);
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
