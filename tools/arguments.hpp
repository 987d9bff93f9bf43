// Where the parser alone would misread a command line, or say too little about it.
#pragma once

#include <ddpnode/launch/words.hpp>
#include <string>
#include <vector>

#include "commands/command.hpp"

namespace ddpnode::command {

/// The arguments after the program's name, for a subcommand whose values are paths and numbers.
inline void protect_paths(std::vector<std::string>& words) {
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (words[i].empty()) {
      throw CLI::ValidationError(detail::concat("the argument after ",
                                                i == 0 ? "ddpnode" : detail::printable(words[i - 1]),
                                                " is empty, as from a variable that is not set"));
    }
    // The parser would take these for lists.
    if ((words[i].starts_with('[') && words[i].ends_with(']')) || words[i] == "{}") words[i].insert(0, "./");
  }
}

/// Fills Program::foreign with the end of `words`, which belongs to the program that `run` starts. The parser must
/// not see that: it would take its options.
inline void set_foreign_arguments_aside(Program& program, std::vector<std::string>& words) {
  const CLI::App& command = *program.app.get_subcommand(words.front());
  auto own = words.begin() + 1;
  while (own != words.end() && own->starts_with('-') && *own != "--") {
    const CLI::Option* option = command.get_option_no_throw(*own++);
    if (own != words.end() && option != nullptr && option->get_items_expected_min() > 0) ++own;
  }
  program.foreign.assign(own + (own != words.end() && *own == "--" ? 1 : 0), words.end());
  words.erase(own, words.end());
}

/// Says which subcommands there are, if one is missing.
inline std::string explain_usage(const CLI::App* app, const CLI::Error& error) {
  const CLI::App* last = app;
  while (!last->get_subcommands().empty()) last = last->get_subcommands().front();
  detail::Words names;
  for (const CLI::App* one : last->get_subcommands([](const CLI::App* each) { return !each->get_group().empty(); })) {
    names.push_back(one->get_name());
  }
  if (names.empty() || error.get_name() != "RequiredError") return CLI::FailureMessage::simple(app, error);
  const std::vector<std::string> unknown = app->remaining(/*recurse=*/true);
  return detail::concat(
      unknown.empty() ? "A subcommand is required" : "'" + detail::printable(unknown.front()) + "' is no subcommand",
      ": use one of ", detail::join_words(names, ", "), "\nRun with --help for more information.\n");
}

/// Sets Program::chosen, or throws CLI::ParseError.
inline void parse(Program& program) {
  std::vector<std::string> words(program.argv + 1, program.argv + program.argc);
  const bool starts_a_program = !words.empty() && (words.front() == "run" || words.front() == "keep-rank");
  starts_a_program ? set_foreign_arguments_aside(program, words) : protect_paths(words);
  std::ranges::reverse(words);  // as the parser wants them
  program.app.failure_message(explain_usage);
  program.app.parse(words);
}

}  // namespace ddpnode::command
