// Where the program makes a collective call. Clang 14 has no std::source_location.
#pragma once

namespace ddpnode::detail {

struct CallSite {
  /// As a default argument, it gives the caller's place.
  static constexpr CallSite here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    return {file, line};
  }

  const char* file;
  int line;
};

}  // namespace ddpnode::detail
