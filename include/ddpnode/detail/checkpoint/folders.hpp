// Finding and removing the checkpoints in a directory. Every call may hang, so each is a step of an Activity.
#pragma once

#include <ddpnode/detail/checkpoint/reader.hpp>
#include <ddpnode/detail/checkpoint/retention.hpp>
#include <ddpnode/detail/fs/hidden_name.hpp>
#include <limits>
#include <string>
#include <vector>

namespace ddpnode::detail {

/// "step-000000120-9f3a61c2". The token keeps a name from ever being used twice.
inline std::string new_checkpoint_name(std::int64_t step) {
  const std::string digits = concat(step);
  return concat("step-", std::string(9 - std::min<std::size_t>(9, digits.size()), '0'), digits, '-',
                random_token().substr(8));
}

inline bool is_checkpoint_name(std::string_view name) {
  const auto dash = name.find('-', 5);
  return name.starts_with("step-") && dash != std::string_view::npos && dash >= 14 && name.size() == dash + 9 &&
         parse_number<std::uint64_t>(name.substr(5, dash - 5)) &&
         name.find_first_not_of("0123456789abcdef", dash + 1) == std::string_view::npos;
}

/// Transformers prescribes this and the step as a checkpoint's name.
inline constexpr const char* prescribed_prefix = "checkpoint-";

inline constexpr const char* best_link_name = "best";

/// What the link to the best checkpoint leads to. Anything there but a link to a name beside it is the user's.
inline std::optional<std::string> linked_best(const fs::path& directory, CheckpointReader& reader) {
  return reader.with_retries([&]() -> std::optional<std::string> {
    const auto status = watched::symlink_status(reader.activity(), directory / best_link_name);
    if (!status || !S_ISLNK(status->st_mode)) return std::nullopt;
    const fs::path target = watched::link_target(reader.activity(), directory / best_link_name);
    return target.has_parent_path() ? std::nullopt : std::optional(target.native());
  });
}

struct FoundCheckpoint {
  /// Of a renamed one whose manifest cannot be read: it may be the newest.
  static constexpr std::int64_t unknown_step = std::numeric_limits<std::int64_t>::max();

  fs::path folder{};
  CheckpointSummary summary{};
  std::string series{};
  std::set<std::string> files{};
  std::uint64_t bytes = 0;
  std::string problem{};       ///< why it cannot be used, as far as is known
  bool is_unreadable = false;  ///< so the problem is no damage, and it may well be whole
  std::int64_t share = 0;
  std::int64_t shares = 1;
  std::string prescribed_name{};

  /// Whether it is a whole checkpoint, as far as its manifest tells.
  [[nodiscard]] bool is_sound() const { return problem.empty() && shares == 1; }

  /// Runs `read()`, and notes what it fails with.
  template <class Read>
  void try_to(Activity& activity, Read read) {
    try {
      read();
    } catch (const Error& error) {
      activity.check_cancelled();
      problem = error.what();
      is_unreadable = dynamic_cast<const Damaged*>(&error) == nullptr;
    }
  }
};

/// What the manifest says, or else the name.
inline FoundCheckpoint describe_checkpoint(const fs::path& folder, CheckpointReader& reader) {
  const std::string name = folder.filename();
  FoundCheckpoint found{folder, {name, FoundCheckpoint::unknown_step}};
  if (is_checkpoint_name(name)) {
    found.summary.step = parse_number<std::int64_t>(name.substr(5, name.size() - 14)).value_or(0);
  }
  found.try_to(reader.activity(), [&] {
    const CheckpointManifest manifest = reader.manifest_of(folder);
    found.summary = {name, manifest.step, manifest.time_us, manifest.score};
    found.series = manifest.series;
    found.files = {checkpoint_manifest_name};
    for (const CheckpointFile& file : manifest.files) found.files.insert(file.name.substr(0, file.name.find('/')));
    found.bytes = manifest.bytes();
    found.share = manifest.share;
    found.shares = manifest.shares;
    found.prescribed_name = manifest.name;
  });
  return found;
}

/// The folders that are named like checkpoints. Nothing else in the directory costs a call.
inline std::vector<FoundCheckpoint> find_named_checkpoints(const fs::path& directory, CheckpointReader& reader) {
  std::vector<FoundCheckpoint> all;
  const auto list = [&] { return watched::list_if_exists(reader.activity(), directory); };
  for (const std::string& name : reader.with_retries(list)) {
    if (!is_checkpoint_name(name) && !name.starts_with(prescribed_prefix)) continue;
    FoundCheckpoint found = describe_checkpoint(directory / name, reader);
    if (is_checkpoint_name(name) || found.prescribed_name == name) all.push_back(std::move(found));
  }
  return all;
}

/// The names that are neither hidden nor those of plain files, sorted. The listing tells which are, at no further call.
inline std::set<std::string> possible_folders_in(Activity& activity, const fs::path& directory) {
  return activity.step("listing", directory.native(), [&] {
    std::set<std::string> names;
    std::error_code error;
    for (fs::directory_iterator entry(directory, error), end; !error && entry != end; entry.increment(error)) {
      const std::string name = entry->path().filename();
      if (std::error_code unknown; !name.starts_with('.') && !entry->is_regular_file(unknown)) names.insert(name);
      activity.advance();
    }
    if (error && error.value() != ENOENT) throw SystemError(concat("cannot list ", directory), error.value());
    return names;
  });
}

/// False, with a warning, for a folder that cannot be entered. It is most likely another user's, such as lost+found.
inline bool may_have_manifest(const fs::path& folder, CheckpointReader& reader) {
  try {
    const fs::path manifest = folder / checkpoint_manifest_name;
    return reader.with_retries([&] { return watched::symlink_status(reader.activity(), manifest); }).has_value();
  } catch (const SystemError& error) {
    if (may_pass(error.code())) return true;
    reader.log().write(LogLevel::warning, concat("cannot tell whether ", folder, " is a checkpoint: ", error.what()));
    return false;
  }
}

/// The folders that are named like checkpoints, and those that a user has renamed.
inline std::vector<FoundCheckpoint> find_checkpoints(const fs::path& directory, CheckpointReader& reader) {
  std::vector<FoundCheckpoint> all;
  for (const std::string& name :
       reader.with_retries([&] { return possible_folders_in(reader.activity(), directory); })) {
    if (name == best_link_name && linked_best(directory, reader)) continue;
    if (!is_checkpoint_name(name) && !may_have_manifest(directory / name, reader)) continue;
    FoundCheckpoint found = describe_checkpoint(directory / name, reader);
    if (is_checkpoint_name(name) || found.problem.empty() || found.is_unreadable) all.push_back(std::move(found));
  }
  return all;
}

/// It loses its name first, so that a kill leaves no half of a checkpoint.
inline void remove_checkpoint(const fs::path& folder, Activity& activity) {
  discard(activity, folder, folder.parent_path() / new_checkpoint_name(0));  // a name that remove_unfinished() knows
}

/// Removes the checkpoints that killed jobs left half written or half removed. Unless the caller knows that no job
/// uses the directory, only those whose writer is known to be dead go.
/// Returns why some have stayed. They cost only space, and on a shared file system a dead node can still hold one.
inline Words remove_unfinished(const fs::path& directory, bool is_unused, Activity& activity) {
  Words problems;
  const auto remove = [&](const std::string& name) {
    try {
      watched::remove_all(activity, directory / name);
    } catch (const SystemError& error) {
      problems.emplace_back(error.what());
    }
  };
  for (const std::string& name : watched::list_if_exists(activity, directory)) {
    const auto hidden = HiddenName::parse(name);
    if (!hidden || !(is_unused || hidden->owner.is_known_dead())) continue;
    if (hidden->name == best_link_name && hidden->role == "part") {
      const auto status = watched::symlink_status(activity, directory / name);
      if (status && S_ISLNK(status->st_mode)) remove(name);
    }
    if (!is_checkpoint_name(hidden->name)) continue;
    const fs::path target = directory / hidden->name;
    if (hidden->role == "old" && !watched::symlink_status(activity, target)) {
      activity.step("rename", target.native(), [&] { rename_path(directory / name, target); });  // this one is whole
    } else {
      remove(name);
    }
  }
  return problems;
}

/// What removing a sound checkpoint would take from the user, if anything.
inline std::optional<std::string> users_part_of(const FoundCheckpoint& found, Activity& activity) {
  if (!is_folder(watched::symlink_status(activity, found.folder))) return "it is a link";
  for (const std::string& name : watched::list_folder(activity, found.folder)) {
    if (!found.files.contains(name)) return concat("it holds ", name, ", which is no part of a checkpoint");
  }
  return std::nullopt;
}

/// Removes the checkpoints that are older than `safe` and not retained. Those that are newer, renamed, damaged or
/// unreadable neither count nor go, and the link to the best one never loses its target.
/// Returns a sentence for each that stays against expectation.
inline std::vector<std::string> prune_checkpoints(const fs::path& directory, const CheckpointSummary& safe,
                                                  const Retention& retention, const std::set<fs::path>& damaged,
                                                  CheckpointReader& reader) {
  std::vector<std::string> remarks;
  const auto spare = [&](const FoundCheckpoint& found, const std::string& reason) {
    remarks.push_back(concat(found.folder, " is not pruned: ", reason));
  };
  std::vector<FoundCheckpoint> older;
  std::vector<CheckpointSummary> summaries{safe};
  for (FoundCheckpoint& found : find_named_checkpoints(directory, reader)) {
    if (found.is_unreadable) spare(found, found.problem);
    if (!found.is_sound() || damaged.contains(found.folder) || !is_newer(safe, found.summary)) continue;
    summaries.push_back(found.summary);
    older.push_back(std::move(found));
  }
  std::set<std::string> kept = retention.kept(summaries);
  if (const auto linked = linked_best(directory, reader)) kept.insert(*linked);
  for (const FoundCheckpoint& found : older) {
    if (kept.contains(found.summary.name)) continue;
    if (const auto part = reader.with_retries([&] { return users_part_of(found, reader.activity()); })) {
      spare(found, *part);
    } else {
      remove_checkpoint(found.folder, reader.activity());
    }
  }
  return remarks;
}

}  // namespace ddpnode::detail
