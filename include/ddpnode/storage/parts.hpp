// Archives that were cut into parts: data.tar.gz.aa, data.7z.001, data.tar.part-00. Pure functions.
#pragma once

#include <algorithm>
#include <ddpnode/unpack/naming.hpp>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace ddpnode::detail {

struct PartName {
  std::string whole;    ///< data.tar.gz
  std::string prefix;   ///< data.tar.gz.part-
  std::string counter;  ///< aa
  std::string tail;     ///< what follows it in all parts, such as -of-003

  [[nodiscard]] std::string with(std::string_view other_counter) const { return concat(prefix, other_counter, tail); }
};

inline bool all_between(std::string_view text, char first, char last) {
  return std::ranges::all_of(text, [&](char c) { return c >= first && c <= last; });
}

/// The archive that `prefix` names: what is left without a word like "part" and the marks around it.
inline std::optional<std::string> whole_before(std::string_view prefix, bool lettered) {
  if (lettered && classify_name(prefix).packing == Packing::none) strip_suffix(prefix, {"x"});  // split's own prefix
  strip_suffix(prefix, {".", "_", "-"});
  const bool worded = strip_suffix(prefix, {"part", "split", "chunk", "vol"});
  if (worded) strip_suffix(prefix, {".", "_", "-"});
  if (classify_name(prefix).packing != Packing::none) return std::string(prefix);
  // VoxCeleb's "wav_partaa". Any archive's suffix will do, since the content decides how it is unpacked.
  return worded && lettered && base_name(prefix).find('.') == std::string_view::npos
             ? std::optional(concat(prefix, ".tar"))
             : std::nullopt;
}

/// What `name` would be a part of. Whether it is one also depends on the files beside it: see find_parts().
inline std::optional<PartName> parse_part_name(std::string_view name) {
  if (classify_name(name).packing != Packing::none) return std::nullopt;
  std::string_view rest = name;
  if (std::string_view before = name.substr(0, name.find_last_not_of("0123456789") + 1);
      before.size() < name.size() && strip_suffix(before, {"-of-", "_of_", "of"})) {
    rest = before;
  }
  strip_suffix(rest, {".part"});
  for (std::size_t width = 1; width <= 6 && width < rest.size(); ++width) {
    const std::string_view counter = rest.substr(rest.size() - width);
    const bool lettered = all_between(counter, 'a', 'z') || all_between(counter, 'A', 'Z');
    if (!lettered && !all_between(counter, '0', '9')) break;
    const std::string_view prefix = rest.substr(0, rest.size() - width);
    if (const auto whole = whole_before(prefix, lettered); whole && (width > 1 || *whole != prefix)) {
      return PartName{*whole, std::string(prefix), std::string(counter), std::string(name.substr(rest.size()))};
    }
  }
  return std::nullopt;
}

/// The counter after this one, or "" after the last. Without a fixed width, 9 is followed by 10.
inline std::string next_counter(std::string counter) {
  for (auto digit = counter.rbegin(); digit != counter.rend(); ++digit) {
    const auto wrap = std::string_view("9zZ").find(*digit);
    if (wrap == std::string_view::npos) return ++*digit, counter;
    *digit = "0aA"[wrap];
  }
  return counter.front() == '0' ? '1' + counter : "";
}

/// The names of all parts, in order, among the `neighbours` in the folder. None if it is no part after all, like
/// "data.tar.sig". Throws if one is missing. A missing last part shows later, as a truncated archive.
inline std::vector<std::string> find_parts(const PartName& given, const std::vector<std::string>& neighbours) {
  std::set<std::string> counters;
  for (const std::string& name : neighbours) {
    const std::size_t frame = given.prefix.size() + given.tail.size();
    if (name.size() > frame && name.starts_with(given.prefix) && name.ends_with(given.tail)) {
      counters.insert(name.substr(given.prefix.size(), name.size() - frame));
    }
  }
  const bool digits = all_between(given.counter, '0', '9');
  if (!digits && given.counter.size() == 1 && !counters.contains("b") && !counters.contains("B")) return {};
  const bool padded = !digits || given.counter.front() == '0' || !counters.contains("1");
  std::string counter(padded ? given.counter.size() : 1, digits ? '0' : given.counter.front() >= 'a' ? 'a' : 'A');
  if (digits && !counters.contains(counter)) counter = next_counter(counter);
  const bool starts_like_first = given.counter.starts_with(counter.substr(0, counter.size() - 1));
  if (!counters.contains(counter) && !starts_like_first) return {};

  std::vector<std::string> parts;
  for (; !counter.empty() && counters.erase(counter) == 1; counter = next_counter(counter)) {
    parts.push_back(given.with(counter));
    // GNU split goes on from yz to zaaa, and from 89 to 9000.
    const std::string next = next_counter(counter);
    if (next.empty() || counters.contains(next)) continue;
    const auto last = next.find_first_not_of(digits ? '9' : 'z');
    if (last == 0 || last == std::string::npos || !counters.contains(next + next.substr(last, 1) + next.back()))
      continue;
    counter = next + next.substr(last, 1) + next.back();
    counters.erase(counter);
    parts.push_back(given.with(counter));
  }
  // Look a little past the end only: "data.tar.gz" may well lie beside "data.tar.aa".
  std::string later = counter;
  for (int step = 0; step < (digits ? 1000 : 26) && !later.empty(); ++step, later = next_counter(later)) {
    if (counters.contains(later) && classify_name(given.with(later)).packing == Packing::none) {
      fail("the part ", given.with(counter), " is missing");
    }
  }
  if (std::ranges::count(parts, given.with(given.counter)) == 0) return {};
  return parts;
}

}  // namespace ddpnode::detail
