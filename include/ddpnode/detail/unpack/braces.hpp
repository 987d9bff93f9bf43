// {train,val} and {000..099}, as a shell expands them. Pure functions.
#pragma once

#include <ddpnode/detail/base/fail.hpp>
#include <ddpnode/detail/base/words.hpp>

namespace ddpnode::detail {

inline bool has_wildcards(std::string_view text) { return text.find_first_of("*?[") != std::string_view::npos; }

inline void check_expansion(std::uint64_t count) {
  constexpr std::uint64_t most = 1'000'000;
  if (count > most) fail("braces stand for more names than the limit of ", most);
}

/// The members of FIRST..LAST or FIRST..LAST..STEP, of numbers or of letters. None if `text` is no such range.
inline Words expand_range(std::string_view text) {
  const Words ends = split_words(text, ".");
  if (ends.size() < 2 || ends.size() > 3 || join_words(ends, "..") != text) return {};
  const auto is_letter = [](const std::string& end) {
    return end.size() == 1 && is_alphanumeric_or(end[0], "") && end[0] > '9';
  };
  const bool lettered = is_letter(ends[0]) && is_letter(ends[1]);
  const auto value_of = [&](const std::string& end) {
    return lettered ? std::optional<std::uint32_t>(end[0]) : parse_number<std::uint32_t>(end);
  };
  const auto first = value_of(ends[0]);
  const auto last = value_of(ends[1]);
  const std::uint32_t step = ends.size() == 3 ? parse_number<std::uint32_t>(ends[2]).value_or(0) : 1;
  if (!first || !last || step == 0) return {};

  const auto is_padded = [](const std::string& end) { return end.size() > 1 && end[0] == '0'; };
  const std::size_t width = is_padded(ends[0]) || is_padded(ends[1]) ? std::max(ends[0].size(), ends[1].size()) : 0;
  const std::uint64_t steps = (std::max(*first, *last) - std::min(*first, *last)) / step;
  check_expansion(steps + 1);
  Words members;
  for (std::uint32_t taken = 0; taken <= steps; ++taken) {
    const std::uint32_t value = *first < *last ? *first + taken * step : *first - taken * step;
    const std::string member = lettered ? concat(static_cast<char>(value)) : concat(value);
    members.push_back(std::string(width - std::min(width, member.size()), '0') + member);
  }
  return members;
}

/// What the braces that `text` starts with stand for, and their length. Nothing if they are plain text, as in {a}.
inline std::pair<Words, std::size_t> leading_alternatives(std::string_view text) {
  Words listed(1);
  int depth = 0;
  for (std::size_t at = 1; at < text.size(); ++at) {
    if (depth == 0 && text[at] == '}') return {listed.size() > 1 ? listed : expand_range(listed[0]), at + 1};
    if (depth == 0 && text[at] == ',') {
      listed.emplace_back();
    } else {
      depth += text[at] == '{' ? 1 : text[at] == '}' ? -1 : 0;
      listed.back() += text[at];
    }
  }
  return {};
}

inline void expand_braces(std::string_view text, Words& names) {
  for (auto open = text.find('{'); open != std::string_view::npos; open = text.find('{', open + 1)) {
    const auto [alternatives, length] = leading_alternatives(text.substr(open));
    for (const std::string& one : alternatives) {
      expand_braces(concat(text.substr(0, open), one, text.substr(open + length)), names);
    }
    if (!alternatives.empty()) return;
  }
  names.emplace_back(text);
  check_expansion(names.size());
  if (names.size() * text.size() > 500'000'000) fail("braces stand for more text than the limit of 500 MB");
}

inline Words expand_braces(std::string_view text) {
  if (std::ranges::count(text, '{') > 1000) fail("a pattern has more braces than the limit of 1000");
  Words names;
  expand_braces(text, names);
  return names;
}

}  // namespace ddpnode::detail
