// What the subcommands share. The files that include this are compiled as one: see CMakeLists.txt.
#pragma once

#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include "mpi_parts.hpp"

namespace ddpnode::command {

/// The command line, and the work that parsing it chose. Each subcommand keeps its options in static variables.
struct Program {
  CLI::App app;
  std::function<int()> chosen;
  Words foreign;                ///< the arguments at the end that belong to another program, and are not parsed
  bool follows_dashes = false;  ///< `--` stands before those

  /// Adds a subcommand, at the top unless it has a `parent`. `run` returns the exit code.
  CLI::App& add(const std::string& name, const std::string& summary, const std::string& example,
                std::function<int()> run, CLI::App* parent = nullptr) {
    CLI::App& subcommand = *(parent != nullptr ? *parent : app).add_subcommand(name, summary);
    subcommand.footer("Example:\n  " + example);
    subcommand.callback([this, run = std::move(run)] { chosen = run; });
    return subcommand;
  }
};

void add_cache(Program& program);
void add_doctor(Program& program);
void add_hosts(Program& program);
void add_index(Program& program);
void add_logs(Program& program);
void add_pack(Program& program);
void add_run(Program& program);
void add_stage(Program& program);
void add_stage_out(Program& program);
void add_start_ranks(Program& program);
void add_topology(Program& program);

/// For Option::transform(): the option gets what `read` makes of its text, and what that throws is a usage error.
/// CLI11's own numbers take 0,5 for 5 and 010 for 8.
template <class Read>
CLI::Validator read_with(Read read) {
  return {[read](std::string& text) { return printable(failure_of([&] { text = concat(read(text)); }).value_or("")); },
          ""};
}

inline CLI::Validator whole_number(std::int64_t least, std::int64_t most) {
  return read_with([=](const std::string& text) { return parse_whole(text, least, most); });
}

/// A shell leaves the ~ of --scratch=~/x as it is.
inline CLI::Validator typed_path() {
  return read_with([](const std::string& text) { return expand_home(without_strays(text), current_environment()); });
}

/// An option that takes a duration above 0.
inline CLI::Option* add_duration(CLI::App& command, const std::string& names, const std::function<void(Seconds)>& set,
                                 const std::string& help) {
  const auto parse_and_set = [set](const std::string& text) { set(parse_duration(text)); };
  return command.add_option_function<std::string>(names, parse_and_set, help)
      ->transform(read_with([](const std::string& text) { return parse_positive_duration(text).count(); }))
      ->type_name("DURATION");
}

inline void add_stall_timeout(CLI::App& command, std::optional<Seconds>& timeout, Seconds usual = usual_stall_timeout) {
  add_duration(
      command, "--stall-timeout", [&timeout](Seconds given) { timeout = given_stall_timeout = given; },
      concat("Fail after this long without progress, such as 90 or 5m (default: DDPNODE_STALL_TIMEOUT, else ",
             usual.count(), " s)"));
}

/// Bytes that are not UTF-8 become U+FFFD, as JSON cannot hold them.
inline std::string json_text(const nlohmann::json& value) {
  return value.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

/// In this order. nlohmann::ordered_json would compile all of that library a second time.
using JsonMembers = std::vector<std::pair<const char*, nlohmann::json>>;

inline std::string json_object(const JsonMembers& members) {
  Words texts;
  for (const auto& [name, value] : members) texts.push_back(concat(json_text(name), ':', json_text(value)));
  return concat('{', join_words(texts, ","), '}');
}

inline void print_json_array(const Words& texts) { print(concat('[', join_words(texts, ","), ']')); }

}  // namespace ddpnode::command
