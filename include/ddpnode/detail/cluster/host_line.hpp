// What one line of a user's host file says, in the syntax of Open MPI or MPICH. Pure functions.
#pragma once

#include <ddpnode/detail/cluster/host_list.hpp>

namespace ddpnode::detail {

struct HostLine {
  std::string pattern{};  ///< a name, an address, a Slurm range, or Open MPI's +n2 or +e
  bool excluded = false;
  std::optional<int> slots{}, most_slots{};
  std::string user{};
  int port = 0;
};

inline void set_slots(HostLine& line, std::optional<int>& count, const std::string& text) {
  if (count) fail('\'', line.pattern, "' has two counts, ", *count, " and ", text);
  count = text == "0" ? 0 : parse_count(text);
}

inline void set_user(HostLine& line, const std::string& user) {
  if (!is_plain_name(user)) fail('\'', user, "' is not a user's name");
  line.user = user;
}

/// False for a key that is meant for other programs, such as MPICH's binding.
inline bool apply_setting(HostLine& line, std::string key, const std::string& value) {
  std::ranges::replace(key, '-', '_');
  if (matches_any(key, "slots cpu count")) {
    set_slots(line, line.slots, value);
  } else if (matches_any(key, "max_slots slots_max max_cpu cpu_max max_count count_max")) {
    set_slots(line, line.most_slots, value);
  } else if (matches_any(key, "user username user_name")) {
    set_user(line, value);
  } else if (key == "port") {
    line.port = static_cast<int>(parse_whole(value, 1, 65535));
  } else {
    return false;
  }
  return true;
}

/// "^me@a:4"
inline HostLine parse_host_word(const std::string& word) {
  HostLine line{.pattern = word, .excluded = word.starts_with('^')};
  std::string& name = line.pattern;
  if (line.excluded) name.erase(0, 1);
  if (const auto at = name.find('@'); at != std::string::npos) {
    set_user(line, name.substr(0, at));
    name.erase(0, at + 1);
  }
  if (const auto colon = name.find(':'); colon != std::string::npos && name[0] != '+' && !is_ipv6(name)) {
    set_slots(line, line.slots, word.substr(word.find(':') + 1));
    name.erase(colon);
  }
  if (name.empty()) fail('\'', word, "' is not a host name");
  return line;
}

/// One host, and after it nothing but KEY=VALUE. That rule keeps headings, columns and aliases from becoming hosts.
/// `text` is not blank, and has no comment.
inline HostLine parse_host_line(std::string_view text) {
  Words words;
  for (const std::string& word : split_words(text)) {
    const bool continues = !words.empty() && (word.starts_with('=') || words.back().ends_with('='));  // "slots = 2"
    continues ? words.back() += word : words.emplace_back(word);
  }
  const auto is_setting = [](const std::string& word) { return std::ranges::count(word, '=') == 1; };
  if (split_patterns(words[0]) != Words{words[0]} || is_setting(words[0]) ||
      !std::all_of(words.begin() + 1, words.end(), is_setting)) {
    fail('\'', abridged(text), "' is not one host with its settings, as in 'a', 'a:4' or 'a slots=4'. Write one ",
         "host to a line, and put # before other text");
  }
  HostLine line = parse_host_word(words[0]);
  std::string unknown_number;
  for (const std::string& setting : Words(words.begin() + 1, words.end())) {
    const std::string key = lower_case(setting.substr(0, setting.find('=')));
    const std::string value = setting.substr(key.size() + 1);
    if (words[0] == "rank" && parse_number<int>(key)) {  // "rank 0=a slot=1:0-2", of Open MPI's rank files
      line = parse_host_word(value);
      set_slots(line, line.slots, "1");
    } else if (!apply_setting(line, key, value) && parse_number<int>(value)) {
      unknown_number = setting;
    }
  }
  if (line.slots && line.most_slots && *line.slots > *line.most_slots) {
    fail(line.pattern, " has ", *line.slots, " slots, but at most ", *line.most_slots);
  }
  if (line.slots || line.most_slots) return line;
  if (!unknown_number.empty()) {
    fail("it is unclear whether '", unknown_number, "' counts the slots of ", line.pattern, ": add slots=N");
  }
  // An address has four numbers, and so has a cloud's name such as 10-0-0-1.
  if (line.pattern.find_first_not_of("0123456789.-") == std::string::npos && split_words(text, ".-").size() < 4) {
    fail('\'', line.pattern, "' is a number. For a host of that name, add slots=1");
  }
  return line;
}

}  // namespace ddpnode::detail
