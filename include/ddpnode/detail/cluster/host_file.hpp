// The hosts of a host file. What could be read in two ways is refused. Pure functions.
#pragma once

#include <ddpnode/detail/base/plain_text.hpp>
#include <ddpnode/detail/cluster/host_line.hpp>
#include <functional>

namespace ddpnode::detail {

struct HostFileSetting {
  std::string own_host{};                           ///< what the other hosts call this one
  std::function<std::vector<Host>()> allocation{};  ///< for +n2 and +e
  bool first_word_only = false;                     ///< in LSF's affinity file, the rest of a line is CPU numbers
  bool may_be_empty = false;
  bool by_scheduler = false;  ///< which writes no headings
};

/// Every line, less its comments: from # or // on, and between /* and */.
inline Words lines_without_comments(std::string_view text) {
  Words lines(1);
  std::string_view closer;
  std::size_t opened_in = 0;
  for (; !text.empty(); text.remove_prefix(1)) {
    if (text[0] == '\n') {
      lines.emplace_back();
      if (closer == "\n") closer = "";
    } else if (!closer.empty()) {
      if (!text.starts_with(closer)) continue;
      closer = "";
      text.remove_prefix(1);
    } else if (text.starts_with("/*")) {
      closer = "*/";
      opened_in = lines.size();
      lines.back() += ' ';
      text.remove_prefix(1);
    } else if (text[0] == '#' || text.starts_with("//")) {
      closer = "\n";
    } else {
      lines.back() += text[0];
    }
  }
  if (closer == "*/") fail("line ", opened_in, ": a /* is not closed");
  return lines;
}

inline bool heads_names(const std::string& word) {
  return matches_any(lower_case(word),
                     "host hosts hostname hostnames host_name host-name hostlist hostfile node nodes nodename "
                     "nodenames node_name nodelist name names machine machines server servers address ip ip_address "
                     "ip-address ipaddress addresses ips fqdn exec_host node_addr");
}

inline bool heads_counts(const std::string& word) { return matches_any(lower_case(word), "slots count ranks tasks"); }

/// "host,slots": it says only what the rows mean without it.
inline bool is_plain_header(const std::vector<HostEntry>& line) {
  return line.size() == 2 && heads_names(line[0].pattern) && heads_counts(line[1].pattern) && !line[1].is_counted();
}

/// Throws if a word that would be taken for a host may be something else, or a setting may be a mistyped count.
inline void check_entry(const HostEntry& entry, const std::string& own_host) {
  const std::string& name = entry.pattern;
  const bool labels_a_number =
      heads_counts(name) || matches_any(lower_case(name), "cpus cores gpus total hosts nodes machines servers");
  const bool is_label = labels_a_number || (heads_names(name) && !entry.is_counted());
  if (is_label && !entry.has_settings && !same_host(name, own_host)) {
    fail('\'', name, "' looks like a heading: put # before it, or for a host of that name, write '", name,
         " slots=", entry.slots.value_or(1), '\'');
  }
  if (!entry.is_counted() && !entry.unknown_number.empty()) {
    fail("it is unclear whether '", entry.unknown_number, "' counts the slots of ", name, ": add slots=N");
  }
  if (entry.slots && entry.most_slots && *entry.slots > *entry.most_slots) {
    fail(name, " has ", *entry.slots, " slots, but at most ", *entry.most_slots);
  }
}

/// A line's second name may be a title's word, a column or an alias, and Open MPI passes over it. It is a host only if
/// each name has its count attached, or they differ just in their numbers, or the file is this one list.
inline void check_neighbours(const std::vector<HostEntry>& line, bool is_only_line) {
  const auto stem = [](const HostEntry& entry) {
    std::string letters = lower_case(entry.pattern);
    std::erase_if(letters, [](char c) { return c < 'a' || c > 'z'; });
    return letters;
  };
  const auto is_address = [](const HostEntry& entry) { return is_ipv4(entry.pattern) || is_ipv6(entry.pattern); };
  const bool has_columns = std::ranges::any_of(line, &HostEntry::has_bare_count);
  if (std::ranges::all_of(line, &HostEntry::is_counted) && (is_only_line || !has_columns)) return;
  const bool is_list = is_only_line && !has_columns && std::ranges::none_of(line, &HostEntry::has_settings);
  for (std::size_t i = 1; i < line.size(); ++i) {
    const HostEntry& entry = line[i];
    const bool is_sibling = !is_address(entry) && stem(entry) == stem(line[0]);
    if (is_address(entry) == is_address(line[0]) && (is_list || is_sibling)) continue;
    fail("it is unclear whether '", entry.pattern, "' after '", line[0].pattern,
         "' is another host: write one host to a line, and put # before other text");
  }
}

/// Adds up the entries of one file.
class HostFileSum {
 public:
  explicit HostFileSum(const HostFileSetting& setting) : setting_(setting) {}

  void add(const HostEntry& entry) {
    for (const Host& host : hosts_of(entry)) {
      const std::string name = known_name(host.name);
      if (entry.excluded) {
        excluded_.push_back(name);
        continue;
      }
      // As in Open MPI, the most slots stand in for the count where a host is first named.
      const int usual = list_.contains(name) ? host.slots : entry.most_slots.value_or(host.slots);
      Host& sum = list_.add(name, entry.slots.value_or(usual));
      if (!entry.user.empty()) sum.user = entry.user;
      if (entry.port != 0) sum.port = entry.port;
    }
  }

  [[nodiscard]] std::vector<Host> hosts() const {
    HostList left_out;
    for (const std::string& name : excluded_) left_out.add(known_name(name), 0);
    std::vector<Host> hosts = list_.hosts();
    std::erase_if(hosts, [&](const Host& host) { return host.slots == 0 || left_out.contains(host.name); });
    // To the other hosts, localhost would mean themselves. Alone, it is the one name that is sure to resolve.
    if (hosts.size() == 1 && said_localhost_ && same_host(hosts[0].name, setting_.own_host)) {
      hosts[0].name = "localhost";
    }
    return hosts;
  }

 private:
  /// The spelling with which the host was first named: with or without its domain.
  [[nodiscard]] std::string known_name(const std::string& name) const { return list_.find_alias(name).value_or(name); }

  std::vector<Host> hosts_of(const HostEntry& entry) {
    if (entry.pattern.starts_with('+')) return from_allocation(lower_case(entry.pattern));
    const Words names = expand_node_list(entry.pattern);
    if (names.size() > 1) from_ranges_ += names.size();
    if (from_ranges_ > most_hosts) fail("the file has more than ", most_hosts, " hosts");
    std::vector<Host> hosts;
    for (const std::string& name : names) {
      check_host_name(name);
      const bool is_own = is_loopback(name) && !setting_.own_host.empty();
      said_localhost_ = said_localhost_ || is_own;
      hosts.push_back({is_own ? setting_.own_host : name});
    }
    return hosts;
  }

  /// +n2 is the job's third host, +e:2 two of its hosts that are not named yet, and +e all of those.
  std::vector<Host> from_allocation(const std::string& word) {
    const auto index = word.starts_with("+n") ? parse_number<std::size_t>(word.substr(2)) : std::nullopt;
    if (!index && !matches_any(word, "+e +e:*")) fail('\'', word, "' is not a host name");
    if (allocated_.empty() && setting_.allocation) allocated_ = setting_.allocation();
    if (allocated_.empty()) fail('\'', word, "' stands for hosts of a scheduler's job, and this is none");
    if (index) {
      if (*index >= allocated_.size()) {
        fail('\'', word, "' counts from 0, and the job has ", counted(allocated_.size(), "host"));
      }
      return {allocated_[*index]};
    }
    std::vector<Host> hosts = allocated_;
    std::erase_if(hosts, [&](const Host& host) { return list_.find_alias(host.name).has_value(); });
    const auto wanted = word == "+e" ? hosts.size() : static_cast<std::size_t>(parse_count(word.substr(3)));
    if (wanted > hosts.size()) fail('\'', word, "' asks for more than the job's ", counted(hosts.size(), "other host"));
    hosts.resize(wanted);
    return hosts;
  }

  const HostFileSetting& setting_;
  std::vector<Host> allocated_;  ///< read when an entry first refers to it
  HostList list_;
  Words excluded_;
  std::size_t from_ranges_ = 0;
  bool said_localhost_ = false;
};

/// Throws an Error that starts with the line's number.
inline std::vector<Host> parse_host_file(const std::string& content, const HostFileSetting& setting = {}) {
  const Words lines = lines_without_comments(plain_text(content));
  const auto filled = std::ranges::count_if(lines, [](const auto& line) { return !split_host_line(line).empty(); });
  const auto in_line = [](std::size_t index, const auto& work) {
    if (const auto failure = failure_of(work)) fail("line ", index + 1, ": ", printable(cut_to(*failure, 600)));
  };
  HostFileSum sum(setting);
  bool is_table = false;
  std::vector<std::pair<std::size_t, HostEntry>> unnamed;  // +e must not take a host that a later line names
  for (std::size_t index = 0; index < lines.size(); ++index) {
    const std::string_view text = without_blanks_around(lines[index]);
    in_line(index, [&] {
      const auto line = parse_host_line(setting.first_word_only ? text.substr(0, text.find_first_of(" \t")) : text);
      is_table = is_table || is_plain_header(line);
      if (is_plain_header(line)) return;
      for (const HostEntry& entry : line) {
        if (!setting.by_scheduler) check_entry(entry, setting.own_host);
      }
      check_neighbours(line, filled == 1);
      if (is_table && line.size() == 1 && !line[0].is_counted()) fail("the count of ", line[0].pattern, " is missing");
      for (const HostEntry& entry : line) {
        if (lower_case(entry.pattern).starts_with("+e")) {
          unnamed.emplace_back(index, entry);
        } else {
          sum.add(entry);
        }
      }
    });
  }
  for (const auto& entry : unnamed) in_line(entry.first, [&] { sum.add(entry.second); });
  std::vector<Host> hosts = sum.hosts();
  if (hosts.empty() && !setting.may_be_empty) fail("it names no host");
  return hosts;
}

}  // namespace ddpnode::detail
