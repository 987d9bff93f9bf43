// Where a node keeps the checkpoints of one directory. The path depends on nothing else, so a later job finds them.
#pragma once

#include <ddpnode/storage/scratch_probe.hpp>
#include <ddpnode/train/checkpoint_folders.hpp>
#include <vector>

namespace ddpnode::detail {

class CheckpointScratch {
 public:
  /// A node without scratch.
  explicit CheckpointScratch(std::string problem = "there is none") : problem_(std::move(problem)) {}

  /// Looks at the candidates, once: later on, one of them may be on the very file system that hangs.
  CheckpointScratch(const fs::path& option, const fs::path& directory, Activity& activity)
      : places_(find_scratch_places(option, activity)), key_(hex(text_hash(directory.native()))) {}

  /// A folder with room for `bytes`, in the best place that has had it. Throws, naming the cause, if there is none.
  [[nodiscard]] fs::path folder_for(std::uint64_t bytes, Activity& activity) const {
    if (!problem_.empty()) fail(problem_);
    const bool some_had_room = std::ranges::any_of(
        places_, [&](const ScratchPlace& one) { return is_usable(one) && one.free_bytes >= bytes; });
    ScratchPlace place = choose_scratch(places_, some_had_room ? bytes : 0);
    return activity.step("statfs", fs::path(place.path).native(), [&] {
      place.problem.clear();
      return claim_private_folder(choose_scratch({probe_scratch(place)}, bytes)) / "checkpoints" / key_;
    });
  }

  /// The folders in which earlier jobs of this user may have left checkpoints.
  [[nodiscard]] std::set<fs::path> folders(Activity& activity) const {
    std::set<fs::path> found;
    for (const ScratchPlace& place : places_) {
      const auto status = is_usable(place) ? look_at(activity, private_folder(place)) : std::nullopt;
      if (is_folder(status) && status->st_uid == ::geteuid())
        found.insert(private_folder(place) / "checkpoints" / key_);
    }
    return found;
  }

 private:
  std::vector<ScratchPlace> places_;
  std::string key_;
  std::string problem_;
};

}  // namespace ddpnode::detail
