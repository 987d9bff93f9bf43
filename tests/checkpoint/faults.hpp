// This program's own pread, readdir, fsync and operator new, which can fail and count. They serve all of its threads.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>

namespace faults {

/// That many of the next reads fail with `read_error`.
inline std::atomic<int> failing_reads{0};
inline std::atomic<int> read_error{0};

/// Runs in place of the next readdir, which fails with ESTALE. Set it only while no other thread runs.
inline std::function<void()> make_stale;

/// Allocations of this size or more fail.
inline std::atomic<std::size_t> too_much_memory{SIZE_MAX};

/// The most that a file has grown by before an fsync.
inline std::atomic<std::int64_t> largest_sync{0};

/// Gets the descriptor of each fsync. Set it only while no other thread runs.
inline std::function<void(int)> before_sync;

}  // namespace faults
