// A program's results, on a standard output that may be a file on the file system that hangs.
#pragma once

#include <unistd.h>

#include <ddpnode/base/file.hpp>
#include <ddpnode/base/stall.hpp>
#include <ddpnode/job.hpp>

namespace ddpnode {

/// Joins its arguments (strings, paths, numbers) and writes them to stdout as a line, at once and past the buffers of
/// printf and std::cout. Not collective. Throws Error if that fails, or stands still for the job's stall time-out.
template <class... Parts>
void print_line(const Job& job, const Parts&... parts) {
  using namespace detail;
  Call(job.context(), "print_line").run_io([line = concat(parts..., '\n')](Activity& activity) {
    activity.step("write", "standard output", [&] { File(::dup(STDOUT_FILENO), "standard output").write(line); });
  });
}

}  // namespace ddpnode
