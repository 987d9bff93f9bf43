// Memory that the ranks of a node can all read and write. It is POSIX shared memory, since freeing an MPI window
// is collective and would hang a rank that unwinds alone.
#pragma once

#include <sys/mman.h>

#include <ddpnode/detail/base/file.hpp>
#include <ddpnode/detail/mpi/call.hpp>
#include <memory>
#include <string>
#include <vector>

namespace ddpnode::detail {

/// Unmaps when its last owner lets go.
using Mapping = std::shared_ptr<char>;

/// Zeroed memory: that of `file`, or private if there is none.
inline Mapping map_memory(std::size_t bytes, const File& file = {}) {
  const int flags = file ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS;
  void* const start = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, file.descriptor(), 0);
  if (start == MAP_FAILED) fail_errno("cannot map ", human_bytes(bytes), " of memory");
  return {static_cast<char*>(start), [bytes](char* memory) { ::munmap(memory, bytes); }};
}

inline File open_shared_memory(const std::string& name, int flags) {
  const int descriptor = ::shm_open(name.c_str(), O_RDWR | flags, 0600);
  if (descriptor < 0) fail_errno("cannot open /dev/shm", name);
  return {descriptor, "/dev/shm" + name};
}

/// One block of `bytes` for each rank of this node, in the order of local ranks. Collective over the job.
/// Throws CollectiveError if any node cannot give them.
inline std::vector<Mapping> share_memory(const MpiCall& call, std::size_t bytes) {
  const Call node = call.node();
  const std::string prefix = "/ddpnode-" + node.broadcast(random_token()) + '-';
  const std::string own_name = concat(prefix, node.rank());
  std::vector<Mapping> blocks;
  File own;
  {
    // The name exists only while the block is empty, so a killed job cannot leave memory behind.
    const std::shared_ptr<void> unlink(nullptr, [&](void*) { ::shm_unlink(own_name.c_str()); });
    call.together([&] {
      if (node.size() > 1) own = open_shared_memory(own_name, O_CREAT | O_EXCL);
    });
    call.together([&] {
      for (int rank = 0; rank < node.size(); ++rank) {
        blocks.push_back(map_memory(bytes, own ? open_shared_memory(concat(prefix, rank), 0) : File()));
      }
    });
  }
  // Without the reservation, a full /dev/shm would show as SIGBUS in the middle of a step.
  call.together([&] {
    constexpr std::size_t step = 64U << 20U;  // a signal undoes an unfinished call
    for (std::size_t done = 0; own && done < bytes; done += step) {
      const auto length = static_cast<off_t>(std::min(step, bytes - done));
      int error = EINTR;
      while (error == EINTR) error = ::posix_fallocate(own.descriptor(), static_cast<off_t>(done), length);
      if (error != 0) throw SystemError(concat("cannot reserve ", human_bytes(bytes), " in /dev/shm"), error);
    }
  });
  return blocks;
}

}  // namespace ddpnode::detail
