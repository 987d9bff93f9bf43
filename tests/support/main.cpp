#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>
#include <linux/capability.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

int main(int argc, char** argv) {
  // Root ignores file modes unless it gives up its capabilities.
  __user_cap_header_struct self{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
  ::syscall(SYS_capset, &self, none.data());
  return doctest::Context(argc, argv).run();
}
