// Files that were cut into parts. Pure functions.
//
// Parts are a series of files whose names differ only in a counter. They are joined if the rest of the name says what
// they make up, as in data.tar.gz.aa or data.7z.part-001. Any other series may as well be shards or versions, so it
// is never joined unasked.
#pragma once

#include <algorithm>
#include <ddpnode/detail/source/series.hpp>
#include <ddpnode/detail/unpack/naming.hpp>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace ddpnode::detail {

struct PartName : CountedName {
  std::string whole;  ///< data.tar.gz
};

/// `name` up to the end of its counter: without a final "-of-003" or ".part".
inline std::string_view up_to_counter(std::string_view name) {
  std::string_view before_total = name.substr(0, name.find_last_not_of("0123456789") + 1);
  if (before_total.size() < name.size() && strip_suffix(before_total, {"-of-", "_of_", "of"})) name = before_total;
  strip_suffix(name, {".part"});
  return name;
}

/// The packed file that the text before a counter names, if it adds no more than a word for "part".
inline std::optional<std::string> whole_before(std::string_view prefix, bool lettered) {
  const auto is_packed = [&] { return classify_name(prefix).packing != Packing::none; };
  if (lettered && !is_packed()) strip_suffix(prefix, {"x"});  // split's own word
  strip_suffix(prefix, {".", "_", "-"});
  const bool worded = strip_suffix(prefix, {"part", "split", "chunk", "vol"});
  if (worded) strip_suffix(prefix, {".", "_", "-"});
  if (is_packed()) return std::string(prefix);
  // "wav_partaa" is split's work too. Any archive's suffix will do, since the content decides how it is unpacked.
  const bool has_no_suffix = base_name(prefix).find('.') == std::string_view::npos;
  return worded && lettered && has_no_suffix ? std::optional(concat(prefix, ".tar")) : std::nullopt;
}

/// What `name` says that it is a part of. Whether it is one also depends on the files beside it: see find_parts().
inline std::optional<PartName> parse_part_name(std::string_view name) {
  if (classify_name(name).packing != Packing::none) return std::nullopt;
  const std::string_view front = up_to_counter(name);
  constexpr std::size_t widest_counter = 6;
  for (std::size_t width = 1; width <= widest_counter && width < front.size(); ++width) {
    const Alphabet* const alphabet = alphabet_of(front.substr(front.size() - width));
    if (alphabet == nullptr) break;
    const std::string_view prefix = front.substr(0, front.size() - width);
    const auto whole = whole_before(prefix, !alphabet->has_numbers());
    const bool is_other_suffix = width == 1 && whole == prefix;  // as in data.tar2 or data.gzi
    if (whole && !is_other_suffix) return PartName{CountedName::split(name, front, width), *whole};
  }
  return std::nullopt;
}

/// One counter does not show that a series is hexadecimal: 09 looks decimal, and ab like letters. Its neighbours do.
template <class Exists>
const Alphabet& alphabet_of_series(const std::string& counter, const Exists& exists) {
  const std::string zeros = hex_digits.lowest(counter.size() - 1);
  const bool goes_past_nine = exists(zeros + '9') && (exists(zeros + 'a') || exists(zeros + 'b'));
  return hex_digits.spells(counter) && goes_past_nine ? hex_digits : *alphabet_of(counter);
}

/// The names of all parts, in order, among the `neighbours` in the folder. None if it is no part after all, like
/// "data.tar.sig". Throws if one is missing. A missing last part shows later, as a truncated archive.
template <class = WhenUsed>
std::vector<std::string> find_parts(const PartName& given, const std::vector<std::string>& neighbours) {
  const std::set<std::string_view> names(neighbours.begin(), neighbours.end());
  const auto exists = [&](const std::string& counter) {
    return !counter.empty() && names.contains(given.with(counter));
  };
  const Alphabet& alphabet = alphabet_of_series(given.counter, exists);
  std::string counter = first_counter(alphabet, given.counter, exists);
  // Without a first part, only a counter like 003 or ac shows a series, whose gap is then reported. "sig" does not.
  const bool is_near_start = given.counter.starts_with(counter.substr(0, counter.size() - 1));
  const bool is_lone_letter = !alphabet.has_numbers() && counter.size() == 1 && !exists(alphabet.after(counter));
  if (is_lone_letter || (!exists(counter) && !is_near_start)) return {};

  std::vector<std::string> parts;
  while (exists(counter)) {
    parts.push_back(given.with(counter));
    counter = alphabet.after(counter);
    if (!exists(counter) && exists(alphabet.widened(counter))) counter = alphabet.widened(counter);
  }
  // A part a little further on shows a gap. Further still, letters would spell suffixes, such as "gz".
  const int widest_gap = alphabet.has_numbers() ? 1000 : 26;
  std::string later = counter;
  for (int step = 0; step < widest_gap; ++step, later = alphabet.after(later)) {
    if (exists(later) && classify_name(given.with(later)).packing == Packing::none) {
      fail("the part ", given.with(counter), " is missing");
    }
  }
  if (std::count(parts.begin(), parts.end(), given.with(given.counter)) == 0) parts.clear();
  return parts;
}

/// The size of a file in the same folder, if there is one of that name.
using SizeOf = std::function<std::optional<std::uint64_t>(const std::string& name)>;

/// Whether the text before a counter that ends a name marks a part, as in xaa, data.001 and data.bin.part1.
inline bool marks_a_part(std::string_view prefix, const Alphabet& alphabet) {
  prefix = prefix.substr(0, prefix.find_last_not_of(alphabet.has_numbers() ? "0123456789" : "aA") + 1);
  if (prefix == "x" || prefix.ends_with('.')) return true;
  strip_suffix(prefix, {"_", "-"});
  return prefix.find('.') != std::string_view::npos && has_suffix(prefix, {"part", "split", "chunk", "vol"});
}

/// The first two files of a series.
struct SeriesStart {
  std::string first;
  std::string second;
  bool is_marked = false;  ///< as parts, by their names
};

/// Of the series that `name` is in, if it is in one. It asks for a few names only, as the folder may be huge. Shards
/// have their counter before the suffix, so there the first two must be of one size, as cut parts are.
inline std::optional<SeriesStart> find_series(std::string_view name, const SizeOf& size_of) {
  const std::string_view front = up_to_counter(name);
  const std::string_view stem = up_to_counter(name.substr(0, name.rfind('.')));
  for (const bool before_suffix : {false, true}) {
    const std::string_view text = before_suffix ? stem : front;
    // The last symbols of a longer counter make a series too.
    for (std::size_t width = 1; width <= std::min<std::size_t>(2, text.size()); ++width) {
      const CountedName given = CountedName::split(name, text, width);
      const Alphabet* const alphabet = alphabet_of(given.counter);
      if (alphabet == nullptr) break;
      const auto size_at = [&](const std::string& counter) { return size_of(given.with(counter)); };
      const std::string first = first_counter(*alphabet, given.counter, size_at);
      const std::string second = alphabet->after(first);
      const auto first_size = size_at(first);
      const auto second_size = first_size ? size_at(second) : std::nullopt;
      if (!first_size || !second_size) continue;
      const bool alike = std::max(*first_size, *second_size) - std::min(*first_size, *second_size) <= 1;
      if (!alike && before_suffix) continue;
      return SeriesStart{given.with(first), given.with(second),
                         !before_suffix && marks_a_part(given.prefix, *alphabet)};
    }
  }
  return std::nullopt;
}

}  // namespace ddpnode::detail
