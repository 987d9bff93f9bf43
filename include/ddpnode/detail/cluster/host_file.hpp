// The hosts of a user's or a scheduler's host file. Pure functions. An error about a line starts with its number.
#pragma once

#include <ddpnode/detail/base/plain_text.hpp>
#include <ddpnode/detail/cluster/host_line.hpp>
#include <functional>

namespace ddpnode::detail {

struct HostFileSetting {
  std::string own_host{};                           ///< what the other hosts call this one
  std::function<std::vector<Host>()> allocation{};  ///< for +n2 and +e
};

/// The lines without their comments, which go from # or // to the line's end, and from /* to */.
inline Words host_file_lines(const std::string& content) {
  const std::string text = plain_text(content) + '\n';
  Words lines(1);
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '#' || text.compare(at, 2, "//") == 0) at = text.find('\n', at);
    if (text.compare(at, 2, "/*") == 0) {
      const auto end = text.find("*/", at + 2);
      if (end == std::string::npos) fail("line ", lines.size(), ": a /* is not closed");
      lines.back() += ' ';
      lines.resize(lines.size() + static_cast<std::size_t>(std::count(&text[at], &text[end], '\n')));
      at = end + 1;
    } else {
      text[at] == '\n' ? lines.emplace_back() : lines.back() += text[at];
    }
  }
  return lines;
}

/// Calls `read` with each line that is not blank, without the blanks around it.
inline void read_each_line(const Words& lines, const std::function<void(std::string_view)>& read) {
  for (std::size_t index = 0; index < lines.size(); ++index) {
    const std::string_view line = without_blanks_around(lines[index]);
    const auto failure = line.empty() ? std::nullopt : failure_of([&] { read(line); });
    if (failure) fail("line ", index + 1, ": ", printable(cut_to(*failure, 600)));
  }
}

/// A scheduler writes a host's name on one line for each slot. In LSF's affinity file, CPU numbers follow the name.
inline std::vector<Host> parse_scheduler_hosts(const std::string& content, bool has_cpus = false) {
  HostList list;
  read_each_line(host_file_lines(content),
                 [&](std::string_view line) { list.add(has_cpus ? split_words(line)[0] : std::string(line)); });
  return list.hosts();
}

/// Adds up the lines of a user's file.
class HostFileSum {
 public:
  explicit HostFileSum(const HostFileSetting& setting) : setting_(setting) {}

  void add(const HostLine& line) {
    for (const Host& host : hosts_of(line)) {
      const std::string name = known_name(host.name);
      if (line.excluded) {
        excluded_.push_back(name);
        continue;
      }
      // As in Open MPI, the most slots stand in for the count where a host is first named.
      const int usual = list_.contains(name) ? host.slots : line.most_slots.value_or(host.slots);
      Host& sum = list_.add(name, line.slots.value_or(usual));
      if (!line.user.empty()) sum.user = line.user;
      if (line.port != 0) sum.port = line.port;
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
    if (hosts.empty()) fail("it names no host");
    return hosts;
  }

 private:
  /// The spelling with which the host was first named: with or without its domain.
  [[nodiscard]] std::string known_name(const std::string& name) const { return list_.find_alias(name).value_or(name); }

  std::vector<Host> hosts_of(const HostLine& line) {
    if (line.pattern.starts_with('+')) return from_allocation(lower_case(line.pattern));
    const Words names = expand_node_list(line.pattern);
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
  std::vector<Host> allocated_;  ///< read when a line first refers to it
  HostList list_;
  Words excluded_;
  std::size_t from_ranges_ = 0;
  bool said_localhost_ = false;
};

/// A user's file, in the syntax of Open MPI or MPICH.
inline std::vector<Host> parse_host_file(const std::string& content, const HostFileSetting& setting = {}) {
  const Words lines = host_file_lines(content);
  HostFileSum sum(setting);
  for (const bool takes_unnamed : {false, true}) {  // +e must not take a host that a later line names
    read_each_line(lines, [&](std::string_view text) {
      const HostLine line = parse_host_line(text);
      if (lower_case(line.pattern).starts_with("+e") == takes_unnamed) sum.add(line);
    });
  }
  return sum.hosts();
}

}  // namespace ddpnode::detail
