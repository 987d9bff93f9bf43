// Reading JSON from files that may be damaged or hostile.
#pragma once

#include <ddpnode/detail/base/fail.hpp>
#include <limits>
#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace ddpnode::detail {

/// Refuses what nlohmann::json lets through: a name that an object has twice, and nesting without end. This pass keeps
/// no value: with a callback, the parser searches all that it has kept of an object whenever a member ends.
inline void check_json_shape(std::string_view text, std::size_t max_depth) {
  using Event = nlohmann::json::parse_event_t;
  std::vector<std::set<std::string>> names;  // for each object or array that is open
  std::ignore = nlohmann::json::parse(text, [&](int depth, Event event, nlohmann::json& parsed) {
    if (event == Event::object_start || event == Event::array_start) {
      if (std::cmp_equal(depth, max_depth)) fail("its JSON is nested more than ", max_depth, " deep");
      names.resize(static_cast<std::size_t>(depth));
      names.emplace_back();
      return true;
    }
    if (event == Event::key && !names[static_cast<std::size_t>(depth) - 1].insert(parsed.get<std::string>()).second)
      fail("its JSON has the name '", abridged(parsed.get<std::string>()), "' twice");
    return event == Event::key;
  });
}

/// The result can take 35 times the size of `text` in memory, so limit that first.
inline nlohmann::json parse_json_object(std::string_view text, std::size_t max_depth) {
  if (text.find('\0') != std::string_view::npos) fail("its JSON holds a zero byte");  // the parser would stop there
  try {
    check_json_shape(text, max_depth);
  } catch (const nlohmann::json::exception& error) {
    const std::string_view cause = error.what();  // its end quotes the file, which need not be UTF-8
    fail("its JSON is malformed: ", abridged(cause.substr(0, cause.find("; last read"))));
  }
  nlohmann::json object = nlohmann::json::parse(text);
  if (!object.is_object()) fail("its JSON is not an object");
  return object;
}

inline const nlohmann::json& json_member(const nlohmann::json& object, const char* name) {
  if (!object.contains(name)) fail("'", name, "' is missing");
  return object[name];
}

inline const std::string& json_text(const nlohmann::json& object, const char* name) {
  const nlohmann::json& value = json_member(object, name);
  if (!value.is_string()) fail("'", name, "' is not a string");
  return value.get_ref<const std::string&>();
}

inline const nlohmann::json& json_array(const nlohmann::json& object, const char* name) {
  const nlohmann::json& value = json_member(object, name);
  if (!value.is_array()) fail("'", name, "' is not an array");
  return value;
}

inline std::int64_t as_count(const nlohmann::json& value, const char* name) {
  constexpr std::uint64_t largest = std::numeric_limits<std::int64_t>::max();
  if (!value.is_number_unsigned() || value.get<std::uint64_t>() > largest) {
    fail("'", name, "' needs a whole number from 0 to 2^63 - 1");
  }
  return value.get<std::int64_t>();
}

inline std::int64_t json_count(const nlohmann::json& object, const char* name) {
  return as_count(json_member(object, name), name);
}

}  // namespace ddpnode::detail
