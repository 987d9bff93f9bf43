// The calls that only Linux has. Their system headers would bring a user's code hundreds of macros, such as CMIN and
// L_SET, so they are declared here, under other names for the same symbols. The numbers are the kernel's fixed ABI.
#pragma once

#include <sys/types.h>

#include <cstddef>

namespace ddpnode::detail::sys {

int flock(int descriptor, int operation) noexcept asm("flock");
int ioctl(int descriptor, unsigned long request, ...) noexcept asm("ioctl");
int prctl(int option, ...) noexcept asm("prctl");
ssize_t getxattr(const char* path, const char* name, void* value, std::size_t size) noexcept asm("getxattr");
int setxattr(const char* path, const char* name, const void* value, std::size_t size, int flags) noexcept
    asm("setxattr");
int removexattr(const char* path, const char* name) noexcept asm("removexattr");

inline constexpr int pr_set_pdeathsig = 1;
inline constexpr int pr_set_ptracer = 0x59616D61;
inline constexpr unsigned long fs_ioc_fiemap = 0xC020660B;
#ifdef __powerpc__
inline constexpr unsigned long tiocgwinsz = 0x40087468;
#else
inline constexpr unsigned long tiocgwinsz = 0x5413;
#endif

}  // namespace ddpnode::detail::sys
