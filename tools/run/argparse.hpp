// torchrun's command line is read by Python's argparse, whose rules are not CLI11's.
#pragma once

#include <ddpnode/detail/base/url.hpp>

#include "../command.hpp"

namespace ddpnode::command {

/// The options that torchrun lacks. They have no abbreviations and no variables, and so change the meaning of none.
inline bool is_own_option(const CLI::Option& option) {
  return option.get_group() == "Staging" ||
         matches_any(option.get_lnames().front(), "dry-run hostfile label mpi requeue stall-timeout hosts agent");
}

/// By its name, or by the start of a long name that no other option of torchrun's has.
inline const CLI::Option& find_option(const CLI::App& command, const std::string& typed) {
  if (const CLI::Option* exact = command.get_option_no_throw(typed)) return *exact;
  Words fitting;
  for (const CLI::Option* option : command.get_options()) {
    const auto fits = [&](const std::string& name) { return ("--" + name).starts_with(typed); };
    if (typed.size() > 2 && !is_own_option(*option) && std::ranges::any_of(option->get_lnames(), fits)) {
      fitting.push_back("--" + option->get_lnames().front());
    }
  }
  if (fitting.size() == 1) return *command.get_option(fitting.front());
  throw CLI::ValidationError(
      printable(typed), fitting.empty() ? "there is no such option" : "this could be " + join_words(fitting, " or "));
}

/// Such a word is never an option's value, so an unset variable cannot make an option swallow the next.
inline bool looks_like_option(const std::string& word) {
  return word.size() > 1 && word[0] == '-' && word.find(' ') == std::string::npos && !parse_number<double>(word);
}

/// Rewrites the options of a subcommand that starts a program as full names and separate values, and moves the program
/// and its arguments to Program::foreign: the parser would take their options.
inline void set_foreign_arguments_aside(Program& program, Words& words) {
  const CLI::App& command = *program.app.get_subcommand(words.front());
  Words own{words.front()};
  auto next = words.begin() + 1;
  while (next != words.end() && next->size() > 1 && next->starts_with('-') && *next != "--") {
    const std::string word = *next++;
    const bool is_long = word[1] == '-';
    const std::string name = word.substr(0, is_long ? word.find('=') : 2);
    const std::string rest = word.substr(name.size());
    const CLI::Option& option = find_option(command, name);
    own.push_back("--" + option.get_lnames().front());
    if (option.get_items_expected_min() == 0) {
      if (rest.starts_with('=')) throw CLI::ValidationError(own.back(), "takes no value");
      if (!rest.empty()) *--next = '-' + rest;  // as in -mr3
    } else if (!rest.empty()) {
      own.push_back(rest.substr(rest.starts_with('=') ? 1 : 0));
    } else if (next != words.end() && !looks_like_option(*next)) {
      own.push_back(*next++);
    } else {
      throw CLI::ValidationError(own.back(), "needs a value. Is a variable not set?");
    }
  }
  program.follows_dashes = next != words.end() && *next == "--";
  program.foreign.assign(next + (program.follows_dashes ? 1 : 0), words.end());
  words = std::move(own);
}

/// Gives each of torchrun's options that was not typed the value of its variable, such as PET_NPROC_PER_NODE.
inline void read_pet_variables(CLI::App& command, const Environment& env) {
  for (CLI::Option* option : command.get_options()) {
    const std::string name = option->get_lnames().front();
    if (option->count() > 0 || is_own_option(*option) || matches_any(name, "help logs-specs numa-binding print-*")) {
      continue;
    }
    std::string variable = "PET_";
    for (const char c : name) variable += c == '-' ? '_' : static_cast<char>(c - 'a' + 'A');
    if (!lookup(env, variable)) continue;
    const auto failure = failure_of([&] {
      const bool is_flag = option->get_items_expected_min() == 0;
      if (is_flag && parse_whole(*lookup(env, variable), INT_MIN, INT_MAX) == 0) return;
      option->add_result(is_flag ? "1" : env.at(variable));
      option->run_callback();
    });
    if (failure) throw CLI::ValidationError(variable, printable(*failure));
  }
}

}  // namespace ddpnode::command
