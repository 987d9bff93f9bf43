// Ends the compilation at once where hundreds of errors would follow. Every public header includes it.
#pragma once

#if __cplusplus < 202002L
#error "ddpnode needs C++20: compile with -std=c++20, and with GCC 11 or Clang 16 at least"
#define DDPNODE_CANNOT_COMPILE
#elif defined(__clang__) ? __clang_major__ < 16 : __GNUC__ < 11
#error "ddpnode needs GCC 11 or Clang 16 at least"
#define DDPNODE_CANNOT_COMPILE
#else
#include <version>
#if defined(_GLIBCXX_RELEASE) && _GLIBCXX_RELEASE < 11
#error "ddpnode needs the libstdc++ of GCC 11 at least: name a newer GCC with --gcc-toolchain"
#define DDPNODE_CANNOT_COMPILE
#endif
#endif

// A compiler goes on after #error, but not after a file that is missing.
#ifdef DDPNODE_CANNOT_COMPILE
#include <stopping here for the reason above>
#endif
