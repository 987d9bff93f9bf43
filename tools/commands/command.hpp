// What all subcommands share.
#pragma once

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <ddpnode/base/file.hpp>
#include <ddpnode/base/stall.hpp>
#include <ddpnode/base/system.hpp>
#include <functional>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace ddpnode::command {

/// The command line, and the work that parsing it chose.
struct Program {
  CLI::App app;
  int argc = 0;
  char** argv = nullptr;
  std::function<int()> chosen;
  std::vector<std::string> foreign;  ///< the arguments at the end that belong to another program, and are not parsed

  /// Adds a subcommand of `parent`. `run` returns the exit code.
  CLI::App& add(CLI::App& parent, const std::string& name, const std::string& summary, const std::string& example,
                std::function<int()> run) {
    CLI::App& subcommand = *parent.add_subcommand(name, summary);
    subcommand.footer("Example:\n  " + example);
    subcommand.callback([this, run = std::move(run)] { chosen = run; });
    return subcommand;
  }
  CLI::App& add(const std::string& name, const std::string& summary, const std::string& example,
                std::function<int()> run) {
    return add(app, name, summary, example, std::move(run));
  }
};

/// The value of --stall-timeout, whichever subcommand got it.
inline std::optional<Seconds> given_stall_timeout;

inline void add_stall_timeout(CLI::App& command, std::optional<Seconds>& timeout,
                              Seconds usual = detail::usual_stall_timeout) {
  const auto set = [&timeout](double seconds) {
    if (!(seconds > 0)) throw CLI::ValidationError("--stall-timeout", "must be a number of seconds above 0");
    timeout = given_stall_timeout = Seconds(seconds);
  };
  command
      .add_option_function<double>(
          "--stall-timeout", set,
          detail::concat("Fail after this long without progress (default: DDPNODE_STALL_TIMEOUT, else ", usual.count(),
                         ')'))
      ->type_name("SECONDS");
}

/// Writes one line of a result to stdout, which may be a batch log on a file system that hangs. Throws if that fails,
/// so that a lost result is no success.
inline void print(const std::string& line) {
  using namespace detail;
  run_watched(LogSink(), stall_timeout_or_default(given_stall_timeout), [line](Activity& activity) {
    activity.step("write", "standard output",
                  [&] { File(::dup(STDOUT_FILENO), "standard output").write(line + '\n'); });
  });
}

/// Bytes that are not UTF-8 become U+FFFD, as JSON cannot hold them.
inline void print_json(const nlohmann::ordered_json& value) {
  print(value.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace));
}

}  // namespace ddpnode::command
