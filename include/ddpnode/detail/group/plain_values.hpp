// Text and numbers as bytes, for sending to other ranks. values.hpp adds all other types, and with them
// nlohmann/json.hpp, which would be a third of the time that a staging program takes to compile.
#pragma once

#include <ddpnode/detail/base/wire.hpp>
#include <filesystem>
#include <string>
#include <type_traits>

namespace ddpnode::detail {

template <class T>
concept Text = std::is_same_v<T, std::string> || std::is_same_v<T, std::filesystem::path>;

template <class T>
concept Number = std::is_arithmetic_v<T> || std::is_enum_v<T>;

/// How a T travels. The name is for the compiler's message where values.hpp is missing.
template <class T>
struct IncludeOnceHppToSend;

template <Text T>
struct IncludeOnceHppToSend<T> {
  static std::string encode(const T& text) { return text; }
  static T decode(const std::string& bytes) { return bytes; }
};

template <class T>
struct SentAsItsBytes {
  static std::string encode(const T& value) { return to_wire(value); }
  static T decode(const std::string& bytes) { return WireReader(bytes).get<T>(); }
};

template <Number T>
struct IncludeOnceHppToSend<T> : SentAsItsBytes<T> {};

template <class T>
std::string encode_value(const T& value) {
  return IncludeOnceHppToSend<T>::encode(value);
}

template <class T>
T decode_value(const std::string& bytes) {
  return IncludeOnceHppToSend<T>::decode(bytes);
}

}  // namespace ddpnode::detail
