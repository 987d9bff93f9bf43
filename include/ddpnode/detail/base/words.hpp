// Lists of words: splitting them, and writing them so that a shell reads them back unchanged.
#pragma once

#include <algorithm>
#include <ddpnode/detail/base/text.hpp>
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

/// "a, b, c, d and 7 more", for a message that must stay short in a large job.
inline std::string join_some(Words words, std::size_t shown = 4) {
  if (words.size() <= shown) return join_words(words, ", ");
  const std::size_t more = words.size() - shown;
  words.resize(shown);
  return concat(join_words(words, ", "), " and ", more, " more");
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

inline void add_words(Words& words, const Words& more) { words.insert(words.end(), more.begin(), more.end()); }

/// Whether `name` is one of the space-separated `patterns`, in which a final * stands for any text.
inline bool matches_any(std::string_view name, std::string_view patterns) {
  const Words words = split_words(patterns);
  return std::any_of(words.begin(), words.end(), [&](std::string_view pattern) {
    return pattern.ends_with('*') ? name.starts_with(pattern.substr(0, pattern.size() - 1)) : name == pattern;
  });
}

}  // namespace ddpnode::detail
