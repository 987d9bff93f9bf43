// What to stage: as options of `ddpnode stage` and `ddpnode run`, and as a message to another process.
#pragma once

#include <ddpnode/stage_options.hpp>

#include "../launcher/message.hpp"

namespace ddpnode::command {

using namespace detail;

inline const Words unpack_names{"auto", "never", "nested"};

inline Unpack unpack_named(const std::string& name) {
  return static_cast<Unpack>(std::ranges::find(unpack_names, name) - unpack_names.begin());
}

struct StageRequest {
  std::string name{};  ///< under `ddpnode run`, the variable that gets the folder
  Words sources{};
  StageOptions options{};

  [[nodiscard]] std::vector<fs::path> paths() const { return {sources.begin(), sources.end()}; }

  /// Its fields are named as the arguments of Python's ddpnode.stage(). One that is not set is left out.
  [[nodiscard]] std::string line() const {
    LaunchMessage message{"stage"};
    const auto add = [&](const char* field, const Words& values) {
      for (const std::string& value : values) {
        if (!value.empty()) message.fields.emplace_back(field, value);
      }
    };
    add("name", {name});
    add("source", sources);
    add("from_file", {options.from_file});
    add("include", options.include);
    add("exclude", options.exclude);
    add("everywhere", options.everywhere);
    add("join", {options.join});
    add("scratch", {options.scratch});
    add("link", {options.link});
    add("unpack", {unpack_names.at(static_cast<std::size_t>(options.unpack))});
    if (options.overflow == Overflow::link) add("overflow", {"link"});
    if (options.shard) add("shard", {"true"});
    if (options.verify) add("verify", {"true"});
    if (options.allow_unterminated) add("allow_unterminated", {"true"});
    if (options.cache_limit) add("cache_limit", {concat(*options.cache_limit)});
    if (options.stall_timeout) add("stall_timeout", {concat(options.stall_timeout->count())});
    return message_line(message);
  }

  static StageRequest from_line(std::string line) {
    const LaunchMessage message = take_message(line += '\n').value_or(LaunchMessage());
    StageRequest request{message.text("name"), message.list("source")};
    StageOptions& options = request.options;
    options.from_file = message.text("from_file");
    options.include = message.list("include");
    options.exclude = message.list("exclude");
    options.everywhere = message.list("everywhere");
    options.join = message.text("join");
    options.scratch = message.text("scratch");
    options.link = message.text("link");
    options.unpack = unpack_named(message.text("unpack"));
    if (message.text("overflow") == "link") options.overflow = Overflow::link;
    options.shard = message.flag("shard");
    options.verify = message.flag("verify");
    options.allow_unterminated = message.flag("allow_unterminated");
    options.cache_limit = parse_number<std::uint64_t>(message.text("cache_limit"));
    if (const auto seconds = parse_number<double>(message.text("stall_timeout")))
      options.stall_timeout = Seconds(*seconds);
    return request;
  }
};

/// What staging has given on this node.
struct StagedTree {
  fs::path path{};
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
  std::uint64_t skipped = 0;
  bool reused = false;

  static StagedTree of(const auto& data) {
    return {data.path(), data.files().size(), data.bytes(), data.skipped(), data.reused()};
  }
};

using WithTree = std::function<void(const StageRequest&, const StagedTree&)>;

}  // namespace ddpnode::command
