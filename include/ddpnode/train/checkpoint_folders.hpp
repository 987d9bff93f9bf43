// Finding, reading and removing the checkpoints in a directory. Every call may hang, so each is a step of an Activity.
#pragma once

#include <ddpnode/base/stall.hpp>
#include <ddpnode/storage/out/leftovers.hpp>
#include <ddpnode/train/checkpoint_manifest.hpp>
#include <ddpnode/train/retention.hpp>
#include <map>
#include <string>
#include <vector>

namespace ddpnode::detail {

inline constexpr std::size_t checkpoint_piece_bytes = 4U << 20U;

/// "step-000000120-9f3a61c2". The token keeps a name from ever being used twice.
inline std::string new_checkpoint_name(std::int64_t step) {
  const std::string digits = concat(step);
  return concat("step-", std::string(9 - std::min<std::size_t>(9, digits.size()), '0'), digits, '-',
                random_token().substr(8));
}

inline bool is_checkpoint_name(std::string_view name) {
  const auto dash = name.find('-', 5);
  return name.starts_with("step-") && dash != std::string_view::npos && name.size() == dash + 9 &&
         parse_number<std::uint64_t>(name.substr(5, dash - 5)) &&
         name.find_first_not_of("0123456789abcdef", dash + 1) == std::string_view::npos;
}

/// A whole file. `check(size)` may refuse it before any memory is taken.
template <class Check>
std::string read_in_steps(const fs::path& path, Activity& activity, Check check) {
  const File file = activity.step("open", path.native(), [&] { return File(path, O_RDONLY | O_NONBLOCK); });
  const struct stat status = activity.step("fstat", path.native(), [&] { return file.status(); });
  if (!S_ISREG(status.st_mode)) fail(path, " is not a file");
  check(static_cast<std::uint64_t>(status.st_size));
  std::string bytes(static_cast<std::size_t>(status.st_size), '\0');
  for (std::size_t done = 0; done < bytes.size(); done += checkpoint_piece_bytes) {
    const auto piece = std::span(bytes).subspan(done, std::min(checkpoint_piece_bytes, bytes.size() - done));
    if (activity.step("read", path.native(), [&] { return file.read_at(piece, done); }) < piece.size()) {
      fail(path, " shrank while it was read");
    }
    activity.advance(piece.size());
  }
  return bytes;
}

inline CheckpointManifest read_checkpoint_manifest(const fs::path& folder, Activity& activity) {
  const fs::path path = folder / checkpoint_manifest_name;
  const std::string text = read_in_steps(path, activity, [&](std::uint64_t size) {
    if (size > max_header_bytes) fail(path, " has ", size, " bytes; the limit is ", max_header_bytes);
  });
  try {
    return parse_checkpoint_manifest(text);
  } catch (const NewerFormat& error) {
    throw NewerFormat(concat("cannot read ", path, ": ", error.what()));
  } catch (const Error& error) {
    fail(path, " is damaged: ", error.what());
  }
}

inline void check_file_size(const fs::path& path, const CheckpointFile& file, std::uint64_t size) {
  if (size == file.size) return;
  fail(path, size < file.size ? " is truncated" : " has grown", ": it has ", size, " bytes instead of ", file.size);
}

inline void check_file_checksum(const fs::path& path, const CheckpointFile& file, const std::string& checksum) {
  if (checksum != file.checksum) fail(path, " is damaged: its checksum is ", checksum, " instead of ", file.checksum);
}

/// Throws unless every file is as the manifest says. Takes no more memory than one piece.
inline void verify_checkpoint(const fs::path& folder, Activity& activity) {
  std::string piece(checkpoint_piece_bytes, '\0');
  for (const CheckpointFile& record : read_checkpoint_manifest(folder, activity).files) {
    const fs::path path = folder / record.name;
    const File file = activity.step("open", path.native(), [&] { return File(path, O_RDONLY | O_NONBLOCK); });
    Hasher sum;
    std::uint64_t size = 0;
    while (const auto count = activity.step("read", path.native(), [&] { return file.read_at(piece, size); })) {
      sum.add({piece.data(), count});
      size += count;
    }
    check_file_size(path, record, size);
    check_file_checksum(path, record, hex(sum.value()));
  }
}

/// A checkpoint in memory, checked against its manifest.
struct LoadedCheckpoint {
  CheckpointManifest manifest;
  std::map<std::string, std::string> files;
};

inline LoadedCheckpoint read_checkpoint(const fs::path& folder, Activity& activity) {
  LoadedCheckpoint loaded{read_checkpoint_manifest(folder, activity), {}};
  for (const CheckpointFile& file : loaded.manifest.files) {
    const fs::path path = folder / file.name;
    std::string bytes = read_in_steps(path, activity, [&](std::uint64_t size) { check_file_size(path, file, size); });
    check_file_checksum(path, file, checksum_of(bytes));
    try {
      if (file.name.ends_with(".safetensors") && parse_safetensors(bytes) != file.tensors) {
        fail("its tensors are not those of the manifest");
      }
    } catch (const Error& error) {
      fail(path, " is damaged: ", error.what());
    }
    loaded.files.emplace(file.name, std::move(bytes));
  }
  return loaded;
}

struct FoundCheckpoint {
  fs::path folder{};
  CheckpointSummary summary{};
  std::string series{};
  std::string problem{};  ///< why its manifest cannot be read, if it cannot
};

/// The folders that are named like checkpoints, and those that a user has renamed. Throws NewerFormat.
inline std::vector<FoundCheckpoint> find_checkpoints(const fs::path& directory, Activity& activity) {
  std::vector<FoundCheckpoint> all;
  for (const std::string& name : names_if_any(activity, directory)) {
    if (name.starts_with('.')) continue;
    FoundCheckpoint found{directory / name, {name}};
    try {
      const CheckpointManifest manifest = read_checkpoint_manifest(found.folder, activity);
      found.summary = {name, manifest.step, manifest.time_us, manifest.score};
      found.series = manifest.series;
    } catch (const NewerFormat&) {
      throw;
    } catch (const Error& error) {
      activity.check_cancelled();
      if (!is_checkpoint_name(name)) continue;
      found.summary.step = parse_number<std::int64_t>(name.substr(5, name.size() - 14)).value_or(0);
      found.problem = error.what();
    }
    all.push_back(std::move(found));
  }
  return all;
}

/// It loses its name first, so that a kill leaves no half of a checkpoint.
inline void remove_checkpoint(const fs::path& folder, Activity& activity) { out::discard(activity, folder, folder); }

/// Removes what killed jobs left half written or half removed. Only for a directory that no other job uses.
inline void remove_unfinished(const fs::path& directory, Activity& activity) {
  for (const std::string& name : names_if_any(activity, directory)) {
    if (name.starts_with(".step-") && out::HiddenName::parse(name)) remove_all(activity, directory / name);
  }
}

/// Removes the checkpoints that are older than `safe` and not retained. Those that are newer, renamed or
/// damaged neither count nor go.
inline void prune_checkpoints(const fs::path& directory, const CheckpointSummary& safe, const Retention& retention,
                              const std::set<fs::path>& damaged, Activity& activity) {
  std::vector<CheckpointSummary> older{safe};
  for (const FoundCheckpoint& found : find_checkpoints(directory, activity)) {
    if (found.problem.empty() && is_checkpoint_name(found.summary.name) && !damaged.contains(found.folder) &&
        is_newer(safe, found.summary)) {
      older.push_back(found.summary);
    }
  }
  const std::set<std::string> kept = retention.kept(older);
  for (const CheckpointSummary& one : older) {
    if (!kept.contains(one.name)) remove_checkpoint(directory / one.name, activity);
  }
}

}  // namespace ddpnode::detail
