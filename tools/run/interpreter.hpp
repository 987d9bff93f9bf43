// As with torchrun, a Python script needs no interpreter before it.
#pragma once

#include <ddpnode/detail/launch/prepare.hpp>

namespace ddpnode::detail {

struct InterpreterChoice {
  bool module = false;
  bool no_python = false;
  bool run_path = false;
};

/// torchrun uses the Python that it is installed in. So does this command, since a job script may call it by its path
/// without activating that environment. One in a prefix such as /usr belongs to no Python.
inline std::string choose_python(const Environment& env) {
  if (const auto named = lookup_path(env, "PYTHON_EXEC")) return *named;
  if (const auto own = lookup(env, "DDPNODE_OWN_PYTHON")) return *own;  // set by the portable wheel's command
  const fs::path folder = fs::path(own_program()).parent_path();
  const fs::path prefix = folder.parent_path();
  const auto has = [&](const fs::path& path) { return ::access((prefix / path).c_str(), F_OK) == 0; };
  const auto has_package = [&](const std::string& name) {
    return name.starts_with("python") && has(fs::path("lib") / name / "site-packages/ddpnode");
  };
  if (has("pyvenv.cfg") || has("conda-meta") || std::ranges::any_of(list_if_possible(prefix / "lib"), has_package)) {
    for (const char* name : {"python", "python3"}) {
      if (const auto own = find_program(name, {folder})) return *own;
    }
  }
  return find_program("python", search_path(env)) ? "python" : "python3";
}

/// A folder with a __main__.py, a file whose first line names Python, or one that cannot be started by itself.
inline bool holds_python(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return fs::exists(path / "__main__.py", ignored);
  std::string start(256, '\0');
  static_cast<void>(failure_of([&] { start.resize(File(path, O_RDONLY).read_at(start, 0)); }));
  if (start.starts_with("#!")) return start.find("python") < start.find('\n');
  return !start.starts_with("\177ELF") && ::access(path.c_str(), X_OK) != 0;
}

/// torchrun takes every PROGRAM for a script. Here it may also be a command, and after `--` only its name says so.
inline bool is_python_script(const std::string& program, bool follows_dashes, Seconds timeout, const Environment& env) {
  const bool has_suffix = matches_any(fs::path(program).extension().native(), ".py .pyc .pyz");
  if (follows_dashes && !has_suffix) return false;
  return run_watched(LogSink(), timeout, [=](Activity& activity) {
    return activity.step("read", program, [&] {
      const bool is_on_path = program.find('/') == std::string::npos && find_program(program, search_path(env));
      return has_suffix ? !is_on_path || ::access(program.c_str(), F_OK) == 0 : !is_on_path && holds_python(program);
    });
  });
}

inline Words with_interpreter(const InterpreterChoice& choice, const Words& command, bool follows_dashes,
                              Seconds timeout, const Environment& env) {
  if (!choice.run_path && !choice.module &&
      (choice.no_python || !is_python_script(command[0], follows_dashes, timeout, env))) {
    return command;
  }
  Words line{choose_python(env)};
  if (choice.module && !choice.run_path) line.emplace_back("-m");
  add_words(line, command);
  return line;
}

}  // namespace ddpnode::detail
