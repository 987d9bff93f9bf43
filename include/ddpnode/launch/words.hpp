// Lists of words: splitting them, and writing them so that a shell reads them back unchanged.
#pragma once

#include <algorithm>
#include <ddpnode/base/text.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace ddpnode::detail {

using Words = std::vector<std::string>;

/// The pieces between any of `separators`, without the empty ones.
inline Words split_words(std::string_view text, std::string_view separators = " \t\r\n") {
  Words words;
  for (auto start = text.find_first_not_of(separators); start != std::string_view::npos;) {
    const auto end = text.find_first_of(separators, start);
    words.emplace_back(text.substr(start, end - start));
    start = text.find_first_not_of(separators, end);
  }
  return words;
}

inline std::string join_words(const Words& words, std::string_view separator = " ") {
  std::string text;
  for (std::size_t i = 0; i < words.size(); ++i) text += concat(i == 0 ? "" : separator, words[i]);
  return text;
}

/// Whether `c` is an ASCII letter or digit, or one of `others`.
inline bool is_alphanumeric_or(char c, std::string_view others) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
         others.find(c) != std::string_view::npos;
}

inline std::string shell_word(std::string_view word) {
  if (!word.empty() && std::ranges::all_of(word, [](char c) { return is_alphanumeric_or(c, "%+,-./:=@_"); })) {
    return std::string(word);
  }
  std::string text = "'";
  for (const char c : word) text += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return text + '\'';
}

/// A command as one would type it.
inline std::string shell_line(Words words) {
  for (std::string& word : words) word = shell_word(word);
  return join_words(words);
}

}  // namespace ddpnode::detail
