// Where a rank's output goes, by torchrun's options. Pure functions.
#pragma once

#include <ddpnode/detail/base/file.hpp>
#include <ddpnode/detail/base/quantities.hpp>
#include <limits>

#include "message.hpp"

namespace ddpnode::detail {

inline std::int64_t parse_local_rank(std::string_view text) {
  return parse_whole(text, 0, std::numeric_limits<int>::max());
}

/// What a value of --tee or --redirects, such as "3" or "0:1,1:2", chooses for one rank: 1 is stdout and 2 is stderr.
inline unsigned chosen_streams(const std::string& choice, std::int64_t local_rank) {
  const auto streams = [](std::string_view text) { return static_cast<unsigned>(parse_whole(text, 0, 3)); };
  if (choice.find_first_of(":,") == std::string::npos) return choice.empty() ? 0 : streams(choice);
  unsigned chosen = 0;
  for (const std::string& pair : split_words(choice, ",")) {
    const auto colon = pair.find(':');
    if (colon == std::string::npos) fail('\'', pair, "' is not LOCAL_RANK:STREAMS, as in 0:3,1:2");
    const unsigned value = streams(pair.substr(colon + 1));
    if (parse_local_rank(pair.substr(0, colon)) == local_rank) chosen = value;
  }
  return chosen;
}

/// Whether a value of --local-ranks-filter, such as "0,2", lets one rank through.
inline bool is_shown(const std::string& filter, std::int64_t local_rank) {
  bool shown = filter.empty();
  for (const std::string& rank : split_words(filter, ",")) shown = parse_local_rank(rank) == local_rank || shown;
  return shown;
}

/// As Python's Template.safe_substitute(): $name and ${name} are replaced, $$ is $, and all else stays.
inline std::string fill_template(std::string_view text, const Environment& values) {
  std::string filled;
  while (!text.empty()) {
    const bool braced = text.starts_with("${");
    const std::size_t start = braced ? 2 : 1;
    std::size_t end = start;
    while (end < text.size() && is_alphanumeric_or(text[end], "_")) ++end;
    const auto value = text[0] == '$' ? values.find(text.substr(start, end - start)) : values.end();
    if (value != values.end() && (!braced || text.substr(end).starts_with('}'))) {
      filled += value->second;
      text.remove_prefix(end + start - 1);
    } else {
      filled += text[0];
      text.remove_prefix(text.starts_with("$$") ? 2 : 1);
    }
  }
  return filled;
}

struct StreamPlan {
  fs::path file{};       ///< empty for none
  bool shown = true;     ///< whether it goes to the job's own stdout or stderr
  std::string prefix{};  ///< what its lines start with there
};

struct OutputPlan {
  fs::path folder{};                    ///< the rank's own; empty for none
  fs::path temporary_root{};            ///< what stands in for a missing --log-dir
  std::string origin{};                 ///< "node1 rank 3", if lines get a label
  std::array<StreamPlan, 2> streams{};  ///< stdout and stderr
};

/// `orders` are the keeper's, and `env` is the rank's.
inline OutputPlan plan_output(const LaunchMessage& orders, const std::string& host, const Environment& env) {
  const std::string log_folder = orders.text("logs");
  const std::int64_t local_rank = parse_local_rank(env.at("LOCAL_RANK"));
  const bool has_files = log_folder != "/dev/null";
  const unsigned copied = has_files ? chosen_streams(orders.text("tee"), local_rank) : 0;
  const unsigned filed = has_files ? chosen_streams(orders.text("redirects"), local_rank) | copied : 0;
  OutputPlan plan;
  if (orders.flag("label")) plan.origin = concat(printable(host), " rank ", env.at("RANK"));
  if (log_folder.empty() && filed != 0) {
    plan.temporary_root =
        fs::path(lookup_path(env, "TMPDIR").value_or("/tmp")) / ("torchelastic_" + orders.text("launch"));
  }
  if (has_files && (filed != 0 || !log_folder.empty())) {
    // Each of torchrun's agents makes a folder of its own, since the local ranks repeat from host to host.
    std::string run = concat(env.at("TORCHELASTIC_RUN_ID"), '_', host, '_', orders.text("launch"));
    std::ranges::replace(run, '/', '_');
    plan.folder = (log_folder.empty() ? plan.temporary_root : env.at("PWD") / fs::path(log_folder)) / run /
                  concat("attempt_", orders.number("attempt")) / concat(local_rank);
  }
  const std::string prefix =
      fill_template(orders.text("prefix").empty() ? "[${role_name}${local_rank}]:" : orders.text("prefix"),
                    {{"role_name", env.at("ROLE_NAME")},
                     {"rank", env.at("RANK")},
                     {"local_rank", concat(local_rank)},
                     {"hostname", host}});
  for (const unsigned bit : {1U, 2U}) {
    StreamPlan& stream = plan.streams.at(bit - 1);
    if ((filed & bit) != 0) stream.file = plan.folder / (bit == 1 ? "stdout.log" : "stderr.log");
    if ((copied & bit) != 0) stream.prefix = printable(prefix);
    stream.shown = is_shown(orders.text("shown"), local_rank) && (filed & bit) == (copied & bit);
  }
  return plan;
}

}  // namespace ddpnode::detail
