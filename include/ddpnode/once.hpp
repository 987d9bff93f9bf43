// once_per_node() and once_per_job(), for results of any type that can be sent. See comm/once_per.hpp.
#pragma once

#include <ddpnode/comm/once_per.hpp>
#include <ddpnode/comm/values.hpp>
#include <string>

namespace ddpnode::detail {

template <class T>
struct IncludeOnceHppToSend {
  static std::string encode(const T& value) { return encode_value(value); }
  static T decode(const std::string& bytes) { return decode_value<T>(bytes); }
};

}  // namespace ddpnode::detail
