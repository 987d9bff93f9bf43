// The options that `ddpnode stage` and `ddpnode run --stage` have in common.
#pragma once

#include "../command.hpp"

namespace ddpnode::command {

inline CLI::Option* add_path(CLI::App& command, const char* flag, const char* type, fs::path& path, const char* help) {
  const auto set = [&path](const std::string& text) { path = text; };
  return command.add_option_function<std::string>(flag, set, help)->type_name(type)->transform(typed_path());
}

/// One word at a time: the parser would take [12] for a list.
inline CLI::Option* add_repeated(CLI::App& command, const char* flag, const char* type, Words& words,
                                 const char* help) {
  const auto add = [&words](const std::string& word) { words.push_back(word); };
  return command.add_option_function<std::string>(flag, add, help)->type_name(type)->trigger_on_parse();
}

inline void add_staging_options(CLI::App& command, StageOptions& options) {
  add_repeated(command, "--include", "PATTERN", options.include,
               "Stage only what matches, inside archives too. May be repeated");
  add_repeated(command, "--exclude", "PATTERN", options.exclude, "Leave out what matches. May be repeated");
  command.add_option("--join", options.join, "The sources are the parts of one file of this name")->type_name("NAME");
  add_path(command, "--scratch", "DIR", options.scratch, "The node-local folder to use");
  command
      .add_option_function<std::string>(
          "--unpack", [&options](const std::string& name) { options.unpack = unpack_named(name); },
          "nested also unpacks the archives inside")
      ->check(CLI::IsMember(unpack_names));
  command.add_flag("--shard", options.shard, "Give each node only its share of the files or sources");
  add_repeated(command, "--everywhere", "PATTERN", options.everywhere,
               "With --shard, stage what matches on every node");
  command
      .add_option_function<std::string>(
          "--overflow",
          [&options](const std::string& name) { options.overflow = name == "link" ? Overflow::link : Overflow::fail; },
          "link makes what does not fit a link to the source")
      ->check(CLI::IsMember({"fail", "link"}));
  command.add_flag("--verify", options.verify, "Check a cached tree's checksums before reusing it");
  command.add_flag("--allow-unterminated", options.allow_unterminated, "Accept a tar without its end marker");
  command.add_option("--cache-limit", options.cache_limit, "Evict idle trees above this size, such as 500G")
      ->type_name("SIZE")
      ->transform(read_with(parse_size));
}

}  // namespace ddpnode::command
