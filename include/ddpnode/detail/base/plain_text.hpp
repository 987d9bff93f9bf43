// Text files as people save them.
#pragma once

#include <ddpnode/detail/base/fail.hpp>
#include <filesystem>
#include <string>

namespace ddpnode::detail {

inline bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; });
}

/// Only valid UTF-8 converts to UTF-16 and back.
inline bool is_utf8(std::string_view text) {
  if (is_ascii(text)) return true;
  std::string back;
  return !failure_of([&] { back = std::filesystem::path(std::filesystem::path(text).u16string()); }) && back == text;
}

/// A UTF-8 file's text as an editor shows it: without a byte-order mark, no-break spaces or Windows' line ends.
inline std::string plain_text(std::string_view text) {
  if (text.find('\0') != std::string_view::npos) fail("it is no text, or is UTF-16: save it as UTF-8");
  std::string plain;
  for (std::string_view rest = text; !rest.empty();) {
    const auto take = [&](std::string_view from, std::string_view to) {
      if (!rest.starts_with(from)) return false;
      rest.remove_prefix(from.size());
      plain += to;
      return true;
    };
    if (take("\xef\xbb\xbf", "") || take("\xc2\xa0", " ") || take("\r\n", "\n") || take("\r", "\n")) continue;
    take(rest.substr(0, 1), rest.substr(0, 1));
  }
  return plain;
}

}  // namespace ddpnode::detail
