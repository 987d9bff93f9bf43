// Environment variables, read as they were meant.
#pragma once

#include <pwd.h>
#include <unistd.h>

#include <ddpnode/detail/base/fail.hpp>
#include <functional>
#include <map>
#include <optional>
#include <string>

namespace ddpnode::detail {

/// Environment variables as a plain value, so that decisions can be tested without setting any.
using Environment = std::map<std::string, std::string, std::less<>>;

inline Environment current_environment() {
  Environment variables;
  for (char* const* entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const auto equals = text.find('=');
    if (equals != std::string_view::npos) variables.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return variables;
}

/// Without the blanks around it, and without any CR: a script saved on Windows leaves one at the end of each
/// variable, and so in the middle of "$BASE/data".
inline std::string without_strays(std::string_view text) {
  std::string value(without_blanks_around(text));
  std::erase(value, '\r');
  return value;
}

/// The variable's value, without_strays(). An empty one counts as unset. For a path, use lookup_path().
inline std::optional<std::string> lookup(const Environment& variables, std::string_view name) {
  const auto found = variables.find(name);
  if (found == variables.end() || without_blanks_around(found->second).empty()) return std::nullopt;
  return without_strays(found->second);
}

inline std::optional<std::string> lookup(std::string_view name) { return lookup(current_environment(), name); }

/// The variable's value, if it is a whole number.
inline std::optional<std::int64_t> lookup_number(const Environment& env, std::string_view name) {
  return parse_number<std::int64_t>(lookup(env, name).value_or(""));
}

/// `parse` of the variable's value, which is empty if it is not set. Its errors name the variable.
template <class Parse>
auto parse_variable(const Environment& env, std::string_view name, Parse parse) {
  const std::string value = lookup(env, name).value_or("");
  try {
    return parse(value);
  } catch (const Error& error) {
    fail("cannot use ", name, "='", abridged(value), "': ", error.what());
  }
}

/// The same, but nothing if the variable is not set.
template <class Parse>
auto lookup_parsed(const Environment& env, std::string_view name, Parse parse) {
  return lookup(env, name) ? std::optional(parse_variable(env, name, parse)) : std::nullopt;
}

/// With a first ~ or ~USER replaced by that home folder, which a shell does not do inside quotes.
inline std::string expand_home(const std::string& path, const Environment& env) {
  if (!path.starts_with('~')) return path;
  const std::string tilde = path.substr(0, path.find('/'));
  if (const auto home = lookup(env, "HOME"); home && tilde == "~") return *home + path.substr(1);
  passwd entry{};
  passwd* found = nullptr;
  std::string room(std::size_t{1} << 16U, '\0');
  if (tilde == "~") {
    ::getpwuid_r(::geteuid(), &entry, room.data(), room.size(), &found);
  } else {
    ::getpwnam_r(tilde.substr(1).c_str(), &entry, room.data(), room.size(), &found);
  }
  if (found == nullptr) fail(tilde, " is no user's home folder. For a file or folder of that name, write ./", tilde);
  return found->pw_dir + path.substr(tilde.size());
}

/// The value of a variable that names a file or folder.
inline std::optional<std::string> lookup_path(const Environment& env, std::string_view name) {
  return lookup_parsed(env, name, [&](const std::string& path) { return expand_home(path, env); });
}

inline std::optional<std::string> lookup_path(std::string_view name) {
  return lookup_path(current_environment(), name);
}

}  // namespace ddpnode::detail
