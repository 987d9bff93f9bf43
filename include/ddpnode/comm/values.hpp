// Users' values as bytes, for sending to other ranks.
#pragma once

#include <ddpnode/base/wire.hpp>
#include <nlohmann/json.hpp>
#include <string>
#include <type_traits>

namespace ddpnode::detail {

template <class T>
concept JsonValue = requires(const nlohmann::json& json, const T& value) {
  nlohmann::json(value);
  json.template get<T>();
};

/// Anything that nlohmann::json converts both ways, or a plain struct that holds no pointers.
template <class T>
concept Sendable =
    !std::is_pointer_v<T> && !std::is_same_v<T, std::string_view> && (JsonValue<T> || std::is_trivially_copyable_v<T>);

/// MessagePack rather than JSON text keeps NaN, every bit of a double, and strings that are not UTF-8.
template <Sendable T>
std::string encode_value(const T& value) {
  std::string bytes;
  if constexpr (JsonValue<T> && !std::is_arithmetic_v<T>) {
    nlohmann::json::to_msgpack(nlohmann::json(value), bytes);
  } else {
    put(bytes, value);
  }
  return bytes;
}

template <Sendable T>
T decode_value(const std::string& bytes) {
  if constexpr (JsonValue<T> && !std::is_arithmetic_v<T>) {
    return nlohmann::json::from_msgpack(bytes).get<T>();
  } else {
    return WireReader(bytes).get<T>();
  }
}

}  // namespace ddpnode::detail
