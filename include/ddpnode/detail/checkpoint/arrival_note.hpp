// Of two directories, the first notes how far its checkpoints have come. That tells one which a user has removed from
// it from one that only ever reached the second.
#pragma once

#include <ddpnode/detail/checkpoint/retention.hpp>
#include <ddpnode/detail/fs/watched.hpp>

namespace ddpnode::detail {

inline constexpr const char* arrival_note_name = ".last-arrival";

/// The latest `time_us` of a checkpoint that has been in `directory`, or 0.
inline std::int64_t last_arrival(const fs::path& directory, Activity& activity) {
  const fs::path note = directory / arrival_note_name;
  return activity.step("read", note.native(),
                       [&] { return parse_number<std::int64_t>(read_if_possible(note)).value_or(0); });
}

/// The checkpoint is safe even if this fails.
inline void note_arrival(const fs::path& directory, const CheckpointSummary& checkpoint, Activity& activity) {
  if (checkpoint.time_us <= last_arrival(directory, activity)) return;
  const fs::path note = directory / arrival_note_name;
  activity.step("write", note.native(), [&] { failure_of([&] { write_file(note, concat(checkpoint.time_us)); }); });
}

}  // namespace ddpnode::detail
