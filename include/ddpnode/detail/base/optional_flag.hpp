// A bool option that the library works out unless the user sets it.
#pragma once

#include <optional>

namespace ddpnode::detail {

/// Unlike std::optional<bool>, it reads as its value: `if (flag)` is false after `flag = false`.
class OptionalFlag {
 public:
  constexpr OptionalFlag() = default;
  constexpr OptionalFlag(bool value) : is_stated_(true), value_(value) {}

  constexpr operator bool() const { return value_; }
  [[nodiscard]] constexpr std::optional<bool> stated() const {
    return is_stated_ ? std::optional(value_) : std::nullopt;
  }

 private:
  bool is_stated_ = false;
  bool value_ = false;
};

}  // namespace ddpnode::detail
