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

/// Refuses what nlohmann::json lets through: a name that an object has twice, and nesting without end. The parser's
/// callback could do that too, but takes quadratic time for an object of objects.
class JsonShapeCheck : public nlohmann::json_sax<nlohmann::json> {
 public:
  explicit JsonShapeCheck(std::size_t max_depth) : max_depth_(max_depth) {}

  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(number_integer_t) override { return true; }
  bool number_unsigned(number_unsigned_t) override { return true; }
  bool number_float(number_float_t, const string_t&) override { return true; }
  bool string(string_t&) override { return true; }
  bool binary(binary_t&) override { return true; }
  bool start_object(std::size_t size) override { return start_array(size); }
  bool end_object() override { return end_array(); }
  bool start_array(std::size_t) override {
    if (names_.size() == max_depth_) fail("its JSON is nested more than ", max_depth_, " deep");
    names_.emplace_back();
    return true;
  }
  bool end_array() override {
    names_.pop_back();
    return true;
  }
  bool key(string_t& name) override {
    if (!names_.back().insert(name).second) fail("its JSON has the name '", cut_to(name, 200), "' twice");
    return true;
  }
  bool parse_error(std::size_t position, const std::string&, const nlohmann::json::exception&) override {
    fail("its JSON is malformed at byte ", position);
  }

 private:
  std::size_t max_depth_;
  std::vector<std::set<std::string>> names_;  // for each object or array that is open
};

/// The result can take 35 times the size of `text` in memory, so limit that first.
inline nlohmann::json parse_json_object(std::string_view text, std::size_t max_depth) {
  if (text.find('\0') != std::string_view::npos) fail("its JSON holds a zero byte");  // the parser would stop there
  JsonShapeCheck check(max_depth);
  nlohmann::json::sax_parse(text, &check);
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
