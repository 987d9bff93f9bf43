// A bool option that the library works out unless the user sets it.
#pragma once

#include <optional>

namespace ddpnode::detail {

/// Unlike std::optional<bool>, it reads as its value: `if (flag)` is false after `flag = false`.
class OptionalFlag {
 public:
  constexpr OptionalFlag() = default;
  constexpr OptionalFlag(bool value) : value_(value) {}

  constexpr operator bool() const { return value_.value_or(false); }
  [[nodiscard]] constexpr std::optional<bool> stated() const { return value_; }

 private:
  std::optional<bool> value_;
};

}  // namespace ddpnode::detail
