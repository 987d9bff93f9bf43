// Which backslashes in a zip from Windows stand between folders. Pure functions.
//
// Without the UTF-8 flag, a name is in its writer's code page, and the zip does not say which. In Shift-JIS, GBK and
// Big5 a byte above 0x80 starts a pair, whose second byte can be that of a backslash. In the others it is a letter.
#pragma once

#include <cstdint>
#include <ddpnode/detail/base/plain_text.hpp>
#include <ddpnode/detail/unpack/entry.hpp>
#include <span>
#include <string>
#include <string_view>

namespace ddpnode::detail {

inline bool starts_pair(char byte) { return static_cast<unsigned char>(byte) > 0x80; }

/// Judges by all the names of one zip whether its code page has pairs.
class CodePageEvidence {
 public:
  void add(std::string_view name) {
    has_slashes_ = has_slashes_ || name.find('/') != std::string_view::npos;
    if (is_utf8(name)) return;
    bool after_letter = false;
    for (std::size_t i = 0; i < name.size(); ++i) {
      const char byte = name[i];
      if (starts_pair(byte)) {
        const char second = ++i < name.size() ? name[i] : '\0';
        has_broken_pair_ = has_broken_pair_ || static_cast<unsigned char>(second) < 0x40;
        ++(after_letter || (second >= 'a' && second <= 'z') ? in_latin_words_ : elsewhere_);
      }
      after_letter = is_alphanumeric_or(byte, "") && byte > '9';
    }
  }

  /// A writer that puts slashes between folders has no other use for a backslash. Else the bytes must make pairs, and
  /// not mostly stand among ASCII letters, as accents do.
  [[nodiscard]] bool has_pairs() const { return has_slashes_ || (!has_broken_pair_ && elsewhere_ > in_latin_words_); }

 private:
  bool has_slashes_ = false;
  bool has_broken_pair_ = false;
  std::uint64_t in_latin_words_ = 0;
  std::uint64_t elsewhere_ = 0;
};

inline void turn_backslashes(std::span<char> name, bool has_pairs) {
  for (std::size_t i = 0; i < name.size(); ++i) {
    if (name[i] == '\\') name[i] = '/';
    if (has_pairs && starts_pair(name[i])) ++i;
  }
}

inline std::string with_slashes(std::string_view name) {
  std::string turned(name);
  turn_backslashes(turned, false);
  return turned;
}

}  // namespace ddpnode::detail
