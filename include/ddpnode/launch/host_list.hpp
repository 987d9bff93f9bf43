// The ways in which schedulers and people write down hosts. Pure functions that throw Error on bad text.
#pragma once

#include <ddpnode/base/error.hpp>
#include <ddpnode/launch/words.hpp>
#include <map>
#include <string>
#include <vector>

namespace ddpnode::detail {

struct Host {
  std::string name{};
  int slots = 1;  ///< Slurm's tasks, LSF's slots
  int cores = 1;
  int gpus = 0;
};

/// Keeps a mistyped range or count from filling the memory.
inline constexpr int most_hosts = 1 << 20;

/// Hosts in the order of their first mention. Repeats add up.
class HostList {
 public:
  void add(const std::string& name, int slots = 1) {
    const auto allowed = [](char c) { return is_alphanumeric_or(c, "-._"); };
    if (name.empty() || !is_alphanumeric_or(name[0], "_") || !std::ranges::all_of(name, allowed)) {
      fail('\'', name, "' is not a host name");
    }
    const std::size_t index = indices_.try_emplace(lower_case(name), hosts_.size()).first->second;
    if (index == hosts_.size()) hosts_.push_back({name, 0});
    hosts_[index].cores = hosts_[index].slots += slots;
    if (hosts_[index].slots > most_hosts) fail(name, " has more than ", most_hosts, " slots");
  }

  [[nodiscard]] const std::vector<Host>& hosts() const { return hosts_; }

 private:
  std::vector<Host> hosts_;
  std::map<std::string, std::size_t> indices_;
};

/// Whether two names are one host's, with or without its domain.
inline bool same_host(std::string_view one, std::string_view other) {
  const std::string a = lower_case(one) + '.';
  const std::string b = lower_case(other) + '.';
  return a.starts_with(b) || b.starts_with(a);
}

inline int parse_count(std::string_view text) {
  const int count = parse_number<int>(text).value_or(0);
  if (count < 1 || count > most_hosts) fail('\'', text, "' is not a count from 1 to ", most_hosts);
  return count;
}

/// Slurm's "2(x3),1" is 2, 2, 2, 1.
inline std::vector<int> expand_counts(std::string_view text) {
  std::vector<int> counts;
  for (const std::string_view part : split_words(text, ",")) {
    const auto open = part.ends_with(')') ? part.find("(x") : std::string_view::npos;
    const int times = open == std::string_view::npos ? 1 : parse_count(part.substr(open + 2, part.size() - open - 3));
    counts.insert(counts.end(), static_cast<std::size_t>(times), parse_count(part.substr(0, open)));
    if (counts.size() > most_hosts) fail("it has more than ", most_hosts, " counts");
  }
  return counts;
}

inline std::string compress_counts(const std::vector<int>& counts) {
  Words parts;
  for (std::size_t first = 0, end = 0; first < counts.size(); first = end) {
    while (end < counts.size() && counts[end] == counts[first]) ++end;
    parts.push_back(concat(counts[first], end - first > 1 ? concat("(x", end - first, ')') : ""));
  }
  return join_words(parts, ",");
}

/// "08-10,3" is 08, 09, 10, 3.
inline Words expand_ranges(std::string_view text) {
  Words numbers;
  for (const std::string& range : split_words(text, ", ")) {
    const std::string low = range.substr(0, range.find('-'));
    const auto first = parse_number<std::uint64_t>(low);
    const auto last = low == range ? first : parse_number<std::uint64_t>(range.substr(low.size() + 1));
    if (!first || !last || *last < *first) fail('\'', range, "' is not a number or a rising range");
    if (*last - *first >= most_hosts - numbers.size()) fail('[', text, "] has more than ", most_hosts, " hosts");
    for (std::uint64_t step = 0; step <= *last - *first; ++step) {
      const std::string digits = concat(*first + step);
      numbers.push_back(std::string(low.size() - std::min(low.size(), digits.size()), '0') + digits);
    }
  }
  if (numbers.empty()) fail("a pair of brackets is empty");
  return numbers;
}

/// The pieces between commas, semicolons and blanks outside brackets.
inline Words split_patterns(std::string_view text) {
  Words patterns(1);
  bool inside = false;
  for (const char c : text) {
    if (c == '[' || c == ']') inside = c == '[';
    if (inside || std::string_view(",; \t\r\n").find(c) == std::string_view::npos) {
      patterns.back() += c;
    } else {
      patterns.emplace_back();
    }
  }
  std::erase(patterns, "");
  return patterns;
}

/// Slurm's "r[0-1]_b[08-10],login", as `scontrol show hostnames` expands it.
inline Words expand_node_list(std::string_view text) {
  Words all;
  for (std::string_view rest : split_patterns(text)) {
    Words names(1);
    for (auto open = rest.find('['); open != std::string_view::npos; open = rest.find('[')) {
      const auto close = rest.find(']', open);
      if (close == std::string_view::npos) fail("a [ is not closed");
      const Words numbers = expand_ranges(rest.substr(open + 1, close - open - 1));
      if (all.size() + names.size() * numbers.size() > most_hosts) fail("it has more than ", most_hosts, " hosts");
      Words longer;
      for (const std::string& name : names) {
        for (const std::string& number : numbers) longer.push_back(concat(name, rest.substr(0, open), number));
      }
      names = std::move(longer);
      rest.remove_prefix(close + 1);
    }
    for (const std::string& name : names) all.push_back(concat(name, rest));
  }
  return all;
}

/// One line of a host file, or all of LSB_HOSTS or LSB_MCPU_HOSTS: names or node lists, each with an optional count
/// written as `:4`, ` 4` or ` slots=4`.
inline void add_hosts(HostList& list, std::string_view line) {
  Words names;
  const auto add_names = [&](int slots) {
    for (const std::string& name : std::exchange(names, {})) list.add(name, slots);
  };
  std::string plain(line);
  std::erase(plain, '"');  // a spreadsheet's
  for (const std::string& word : split_patterns(plain)) {
    if (matches_any(word, "max_slots=* max-slots=*")) continue;
    const bool named_count = matches_any(lower_case(word), "slots=* cpu=*");
    if (named_count || word.find_first_not_of("0123456789") == std::string::npos) {
      if (names.empty()) fail("the count '", word, "' follows no host");
      add_names(parse_count(named_count ? word.substr(word.find('=') + 1) : word));
      continue;
    }
    add_names(1);
    const auto colon = word.find(':');
    names = expand_node_list(word.substr(0, colon));
    if (names.empty()) fail('\'', word, "' is not a host name");
    if (colon != std::string::npos) add_names(parse_count(word.substr(colon + 1)));
  }
  add_names(1);
}

/// A file's text as an editor shows it: without a byte-order mark, UTF-16's zero bytes or Windows' line ends.
inline std::string plain_text(std::string text) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) std::erase(text.erase(0, 2), '\0');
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

/// With `first_word_only`, for LSF's affinity file, the rest of a line is CPU numbers.
inline std::vector<Host> parse_host_file(const std::string& content, bool first_word_only = false) {
  const std::string text = plain_text(content);
  HostList list;
  int number = 1;
  for (std::size_t start = 0; start < text.size(); ++number) {
    const auto end = std::min(text.find('\n', start), text.size());
    std::string line = text.substr(start, end - start);
    start = end + 1;
    line = line.substr(0, line.find('#'));
    if (const Words words = split_words(line); first_word_only && !words.empty()) line = words.front();
    try {
      add_hosts(list, line);
    } catch (const Error& error) {
      fail("line ", number, ": ", printable(error.what()));
    }
  }
  if (list.hosts().empty()) fail("it names no host");
  return list.hosts();
}

}  // namespace ddpnode::detail
