#undef _FORTIFY_SOURCE  // it defines pread itself
#include "faults.hpp"

#include <dirent.h>
#include <dlfcn.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <new>
#include <utility>

namespace {

void raise_to(std::atomic<std::int64_t>& peak, std::int64_t value) {
  for (std::int64_t seen = peak; seen < value && !peak.compare_exchange_weak(seen, value);) {
  }
}

}  // namespace

extern "C" ssize_t pread(int descriptor, void* buffer, size_t bytes, off_t offset) {
  if (faults::failing_reads <= 0) return ::syscall(SYS_pread64, descriptor, buffer, bytes, offset);
  --faults::failing_reads;
  errno = faults::read_error;
  return -1;
}

extern "C" dirent* readdir(DIR* stream) {
  static const auto real = reinterpret_cast<decltype(&readdir)>(::dlsym(RTLD_NEXT, "readdir"));
  if (!faults::make_stale) return real(stream);
  std::exchange(faults::make_stale, nullptr)();
  errno = ESTALE;
  return nullptr;
}

extern "C" int fsync(int descriptor) {
  if (faults::before_sync) faults::before_sync(descriptor);
  thread_local struct stat last{};
  struct stat now{};
  if (::fstat(descriptor, &now) == 0 && S_ISREG(now.st_mode)) {
    raise_to(faults::largest_sync, now.st_size - (now.st_ino == last.st_ino ? last.st_size : 0));
    last = now;
  }
  return static_cast<int>(::syscall(SYS_fsync, descriptor));
}

void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept {
  return bytes < faults::too_much_memory ? std::malloc(bytes) : nullptr;
}

void* operator new(std::size_t bytes) {
  if (void* const memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { operator delete(memory); }
void operator delete(void* memory, const std::nothrow_t&) noexcept { operator delete(memory); }
