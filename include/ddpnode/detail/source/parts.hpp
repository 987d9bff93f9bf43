// Files that were cut into parts, as by split or 7z. Pure functions.
//
// The rule: a part's name is that of the whole and then a counter. The parts are all files of one folder whose names
// differ only in that counter, and they must count up from the first without a gap.
#pragma once

#include <ddpnode/detail/base/words.hpp>
#include <ddpnode/detail/unpack/naming.hpp>
#include <set>

namespace ddpnode::detail {

inline constexpr std::string_view decimal_digits = "0123456789";
inline constexpr std::string_view hex_digits = "0123456789abcdef";

inline bool consists_of(std::string_view text, std::string_view symbols) {
  return text.find_first_not_of(symbols) == std::string_view::npos;
}

/// The symbols that `counter` counts with, in order. Empty if it is no counter.
inline std::string_view alphabet_of(std::string_view counter) {
  constexpr std::string_view small_letters = "abcdefghijklmnopqrstuvwxyz";
  constexpr std::string_view capitals = "ABCDEFGHIJKLMNOPQRSTUVWXYZ";
  for (const std::string_view alphabet : {decimal_digits, small_letters, capitals, hex_digits}) {
    if (consists_of(counter, alphabet)) return alphabet;
  }
  return {};
}

/// After 9 comes 10. After zz comes nothing, an empty string.
inline std::string counter_after(std::string counter, std::string_view alphabet) {
  for (auto symbol = counter.rbegin(); symbol != counter.rend(); ++symbol) {
    *symbol = alphabet[(alphabet.find(*symbol) + 1) % alphabet.size()];
    if (*symbol != alphabet.front()) return counter;
  }
  return alphabet.starts_with('0') ? '1' + counter : "";
}

/// Where the counting began that has reached `given`: at aa, or at 0 or 1. `exists` takes a counter.
template <class Exists>
std::string first_counter(std::string_view given, std::string_view alphabet, const Exists& exists) {
  const bool is_number = alphabet.starts_with('0');
  const bool may_have_grown = is_number ? !given.starts_with('0') : given.starts_with(alphabet.back());
  for (std::string lowest(may_have_grown ? 1 : given.size(), alphabet.front());; lowest += alphabet.front()) {
    std::string first = is_number && !exists(lowest) ? counter_after(lowest, alphabet) : lowest;
    if (first.size() == given.size() || exists(first)) return first;
  }
}

/// A name, taken apart around its counter.
struct PartName {
  std::string prefix;   ///< data.tar.gz.part-
  std::string counter;  ///< 001
  std::string tail;     ///< -of-003
  std::string whole;    ///< data.tar.gz. Empty if the name does not say what the parts make up, like xaa or data.001

  [[nodiscard]] std::string with(std::string_view other_counter) const { return concat(prefix, other_counter, tail); }
};

/// PartName::whole, from the text before a counter. Nothing if that text does not mark a part, as in fold1.
inline std::optional<std::string> whole_before(std::string_view prefix, bool is_lettered) {
  if (prefix == "x") return "";  // split's own prefix
  const auto is_packed = [&] { return classify_name(prefix).packing != Packing::none; };
  const auto has_dot = [&] { return base_name(prefix).find('.') != std::string_view::npos; };
  const bool is_suffix = prefix.ends_with('.');
  const bool is_in_suffix = has_dot();
  if (is_lettered && !is_packed()) strip_suffix(prefix, {"x"});
  strip_suffix(prefix, {".", "_", "-"});
  const bool has_word = strip_suffix(prefix, {"part", "split", "chunk", "vol"});
  if (has_word) strip_suffix(prefix, {".", "_", "-"});
  if (is_packed()) return std::string(prefix);
  // wav_partaa is a part of an archive. Any archive's suffix will do, since the content decides how it is unpacked.
  if (has_word && is_lettered && !has_dot()) return concat(prefix, ".tar");
  return is_suffix || (has_word && is_in_suffix) ? std::optional<std::string>("") : std::nullopt;
}

/// Nothing unless `name` has the form of a part's. Whether it is one also depends on the files beside it.
inline std::optional<PartName> parse_part_name(std::string_view name) {
  if (tells_format(name)) return std::nullopt;
  std::string_view front = name.substr(0, name.find_last_not_of(decimal_digits) + 1);  // up to the counter's end
  if (front == name || !strip_suffix(front, {"-of-", "_of_", "of"})) front = name;
  strip_suffix(front, {".part"});
  constexpr std::size_t widest_counter = 8;
  for (std::size_t width = 1; width <= widest_counter && width < front.size(); ++width) {
    const std::string prefix(front.substr(0, front.size() - width));
    const std::string counter(front.substr(prefix.size()));
    if (alphabet_of(counter).empty()) break;
    const auto whole = whole_before(prefix, !alphabet_of(counter).starts_with('0'));
    const bool is_other_suffix = width == 1 && whole == prefix;  // as in data.tar2 or data.gzi
    if (whole && !is_other_suffix) return PartName{prefix, counter, std::string(name.substr(front.size())), *whole};
  }
  return std::nullopt;
}

/// A name with a counter that nothing marks as a part's, such as data_aa, fold1 or data_00.bin.
inline std::optional<PartName> parse_counted_name(const std::string& name) {
  for (const std::string& front : {name, name.substr(0, name.rfind('.'))}) {
    const std::size_t after_digits = front.find_last_not_of(decimal_digits) + 1;
    const std::size_t after_dash = front.find_last_of("_-") + 1;
    const bool has_letters = after_digits == front.size() && after_dash > 0 && after_dash + 2 == front.size();
    const std::size_t start = has_letters ? after_dash : after_digits;
    if (start < front.size() && !alphabet_of(front.substr(start)).empty())
      return PartName{front.substr(0, start), front.substr(start), name.substr(front.size()), ""};
  }
  return std::nullopt;
}

/// The archive or compressed file that `name` says it is a part of. Empty if there is none.
inline std::string whole_of(std::string_view name) { return parse_part_name(name).value_or(PartName()).whole; }

/// The names of all parts, in order, among the `neighbours` in the folder. None if `given` is no part after all, like
/// data.tar.sig. Throws at a gap. Unless the names tell the total, a missing last part shows as a truncated archive.
template <class = WhenUsed>
Words find_parts(const PartName& given, const Words& neighbours) {
  std::set<std::string> counters;  // of the files that have not been taken
  for (const std::string& name : neighbours) {
    const std::size_t around = given.prefix.size() + given.tail.size();
    if (name.size() > around && name.starts_with(given.prefix) && name.ends_with(given.tail))
      counters.insert(name.substr(given.prefix.size(), name.size() - around));
  }
  const auto exists = [&](const std::string& counter) { return counters.contains(counter); };
  // One counter does not show that they are hexadecimal: 09 looks decimal, and ab like letters.
  const std::string zeros(given.counter.size() - 1, '0');
  const bool is_hex = exists(zeros + '9') && (exists(zeros + 'a') || exists(zeros + 'b'));
  const auto alphabet = is_hex && consists_of(given.counter, hex_digits) ? hex_digits : alphabet_of(given.counter);
  const bool is_number = alphabet.starts_with('0');

  std::string next = first_counter(given.counter, alphabet, exists);
  // Without a first part, 003 or ac is a counter, but "sig" or 2024 is a suffix. So is a single letter without a b.
  if (!exists(next) && !given.counter.starts_with(next.substr(0, next.size() - 1))) return {};
  if (!is_number && next.size() == 1 && !exists(counter_after(next, alphabet))) return {};
  Words parts;
  while (counters.erase(next) > 0) {
    parts.push_back(given.with(next));
    next = counter_after(next, alphabet);
    // Before GNU split runs out of counters, it widens them: zaaa stands in place of za, and 9000 of 90.
    if (const std::string wider = next + std::string(2, alphabet.front());
        next.starts_with(alphabet.back()) && !exists(next) && exists(wider))
      next = wider;
  }
  for (const std::string& other : counters) {
    if (!consists_of(other, alphabet) || tells_format(given.with(other))) continue;
    if (!is_number && other.size() != next.size()) continue;
    fail("the part ", given.with(next), " is missing, or ", given.with(other), " is no part of ", given.whole,
         ". In that case, name all parts and add --join, or in a folder, leave it out with --exclude");
  }
  const auto total = parse_number<std::size_t>(given.tail.substr(given.tail.find_last_not_of(decimal_digits) + 1));
  if (parts.size() < total) fail("the part ", given.with(next), " is missing");
  return exists(given.counter) ? Words() : parts;
}

}  // namespace ddpnode::detail
