#pragma once

namespace ddpnode::detail {

/// The base of a class whose destructor releases something, or to which threads refer. It cannot be moved either.
class NonCopyable {
 public:
  NonCopyable() = default;
  NonCopyable(const NonCopyable&) = delete;
  NonCopyable& operator=(const NonCopyable&) = delete;
};

}  // namespace ddpnode::detail
