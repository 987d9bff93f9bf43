// Values in a row of bytes, for messages between the ranks of one job and for stored records.
//
// Text and containers start with a 64-bit count. A struct with `static auto fields(auto& self)`, which returns a
// std::tie of its members, is those in that order. Any other value is the bytes that it has in memory.
#pragma once

#include <cstdint>
#include <cstring>
#include <ddpnode/detail/base/fail.hpp>
#include <filesystem>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>

namespace ddpnode::detail {

template <class T>
concept HasFields = requires(T& value) { T::fields(value); };

template <class T>
concept WireText = std::is_same_v<T, std::string> || std::is_same_v<T, std::string_view>;

template <class T, class... More>
void put(std::string& out, const T& value, const More&... more) {
  if constexpr (HasFields<T>) {
    std::apply([&](const auto&... field) { put(out, field...); }, T::fields(value));
  } else if constexpr (std::is_same_v<T, std::filesystem::path>) {
    put(out, value.native());
  } else if constexpr (WireText<T>) {
    put(out, std::uint64_t{value.size()});
    out += value;
  } else if constexpr (std::is_trivially_copyable_v<T>) {
    out.append(reinterpret_cast<const char*>(&value), sizeof value);
  } else {
    put(out, std::uint64_t{value.size()});
    for (const auto& element : value) put(out, element);
  }
  (put(out, more), ...);
}

template <class... Values>
std::string to_wire(const Values&... values) {
  std::string bytes;
  put(bytes, values...);
  return bytes;
}

/// Reads back what put() wrote. A std::string_view points into the bytes. Throws rather than read past the end.
class WireReader {
 public:
  explicit WireReader(std::string_view bytes) : rest_(bytes) {}

  [[nodiscard]] bool empty() const { return rest_.empty(); }
  [[nodiscard]] std::string_view rest() const { return rest_; }

  std::string_view bytes(std::uint64_t count) {
    if (count > rest_.size()) fail("a message is cut short: ", count, " bytes wanted, ", rest_.size(), " left");
    const std::string_view front = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return front;
  }

  template <class T>
  T get() {
    T value{};
    if constexpr (HasFields<T>) {
      std::apply([&](auto&... field) { ((field = get<std::decay_t<decltype(field)>>()), ...); }, T::fields(value));
    } else if constexpr (WireText<T> || std::is_same_v<T, std::filesystem::path>) {
      value = text();
    } else if constexpr (std::is_trivially_copyable_v<T>) {
      const std::string_view stored = bytes(sizeof value);
      std::memcpy(&value, stored.data(), stored.size());
    } else {
      for (auto count = get<std::uint64_t>(); count > 0; --count)
        value.insert(value.end(), get<typename T::value_type>());
    }
    return value;
  }

  std::string_view text() { return bytes(get<std::uint64_t>()); }

 private:
  std::string_view rest_;
};

}  // namespace ddpnode::detail
