// state.json, which holds the tracked values that are no tensors. See docs/formats.md.
#pragma once

#include <cmath>
#include <ddpnode/detail/weights/strict_json.hpp>

namespace ddpnode::detail {

inline constexpr const char* state_file_name = "state.json";
/// Among the values of "trainer": whether scores are those of the weights in "ema". Where it is missing, they are.
inline constexpr const char* scores_average_key = "scores_average";
inline constexpr std::size_t max_value_depth = 100;

/// The file, or a part of it.
inline nlohmann::json parse_state(std::string_view text) { return parse_json_object(text, max_value_depth + 8); }

/// JSON has no NaN and no infinity, so such a number becomes {"$float": "nan"}, "inf" or "-inf".
/// Throws for what would not come back as it is.
inline void make_storable(nlohmann::json& value, std::size_t depth = 0) {
  if (depth > max_value_depth) fail("it is nested more than ", max_value_depth, " deep");
  if (value.is_binary()) fail("JSON cannot hold binary values: use a tensor");
  if (value.is_number_float() && !std::isfinite(value.get<double>())) {
    const auto number = value.get<double>();
    value = {{"$float", std::isnan(number) ? "nan" : number > 0 ? "inf" : "-inf"}};
  } else if (value.is_structured()) {
    if (value.contains("$float")) fail("the name '$float' is reserved");
    for (nlohmann::json& part : value) make_storable(part, depth + 1);
  }
  if (depth > 0) return;
  try {
    static_cast<void>(value.dump());
  } catch (const nlohmann::json::type_error&) {
    fail("JSON cannot hold text that is not UTF-8");
  }
}

/// Undoes make_storable().
inline void restore_floats(nlohmann::json& value) {
  if (value.contains("$float")) {
    value = parse_number<double>(json_text(value, "$float")).value_or(std::nan(""));
  } else if (value.is_structured()) {
    for (nlohmann::json& part : value) restore_floats(part);
  }
}

}  // namespace ddpnode::detail
