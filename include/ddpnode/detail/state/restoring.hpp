// Takes tracked state out of a checkpoint: first a plan for all of it, which changes nothing, and then the copying.
#pragma once

#include <ddpnode/detail/checkpoint/state_file.hpp>
#include <ddpnode/detail/state/common_state.hpp>
#include <ddpnode/detail/state/sharded_tensors.hpp>
#include <ddpnode/log.hpp>

namespace ddpnode::detail {

using TrackedItems = std::map<std::string, Tracked>;

/// together(), for work whose failure is "cannot <action>: <cause>".
inline void together_to(const Call& call, const std::string& action, const std::function<void()>& work) {
  const auto failure = failure_of(work);
  call.agree(call.name(), failure ? std::optional(concat("cannot ", action, ": ", *failure)) : std::nullopt);
}

/// The arguments must outlive it.
class Restoring {
 public:
  Restoring(const Call& call, const LoadedCheckpoint& loaded, const Log& log)
      : call_(call), loaded_(loaded), log_(log) {}

  /// `common` is what all ranks have, among it the `modules`, and `own` what each has for itself. Collective.
  void run(const fs::path& folder, const TrackedItems& common, const TrackedItems& own,
           const std::map<std::string, torch::nn::Module*>& modules) const {
    const std::string action = concat("resume from ", folder);
    if (manifest().find(state_file_name) == nullptr)
      throw CollectiveError(
          concat("cannot ", action, ": it has no ", state_file_name, ", so it was not saved from C++"));
    const std::string text = loaded_.read_common(call_, state_file_name);
    Plan common_plan;
    Plan own_plan;
    together_to(call_, action, [&] {
      const nlohmann::json state = parse_state(text);
      common_plan = plan(common, json_member(state, "job"), true);
      const nlohmann::json& ranks = json_array(state, "ranks");
      if (std::cmp_greater_equal(call_.rank(), ranks.size())) return;
      own_plan = plan(own, ranks[static_cast<std::size_t>(call_.rank())], false);
      PlannedItem& buffers = own_plan[own_buffers_name] = {own_tensors(own_buffers_name)};
      buffers.restoration = plan_own_buffers(modules, buffers.entries());
    });

    const torch::NoGradGuard no_grad;
    for (const auto& [name, item] : common_plan) copy_common(item);
    copy_own(own_plan);
    call_.together([&] {
      for (const Plan* items : {&own_plan, &common_plan}) {
        for (const auto& [name, item] : *items) item.restoration.commit();
      }
    });
    if (manifest().ranks == call_.size() || call_.rank() != 0) return;
    log_.warning("the checkpoint was saved by ", counted(manifest().ranks, "rank"), " and this job has ", call_.size(),
                 ": per-rank state is restored only for ranks that both have");
  }

 private:
  struct PlannedItem {
    std::vector<StoredTensor> stored{};
    std::optional<ShardedTensors> sharded{};
    Restoration restoration{};

    /// In the order of the restoration's targets.
    [[nodiscard]] std::vector<TensorEntry> entries() const {
      std::vector<TensorEntry> all = c10::fmap(stored, [](const StoredTensor& one) { return one.entry; });
      if (sharded) all.insert(all.end(), sharded->entries.begin(), sharded->entries.end());
      return all;
    }
  };
  using Plan = std::map<std::string, PlannedItem>;

  [[nodiscard]] const CheckpointManifest& manifest() const { return loaded_.manifest(); }

  /// Those in that file whose names start with `prefix`, without it.
  [[nodiscard]] std::vector<StoredTensor> tensors_in(const std::string& name, const std::string& prefix = "") const {
    std::vector<StoredTensor> tensors;
    const CheckpointFile* const file = manifest().find(name);
    if (file == nullptr) return tensors;
    for (const TensorEntry& entry : file->tensors) {
      if (entry.name.starts_with(prefix))
        tensors.emplace_back(StoredTensor{file, entry}).entry.name.erase(0, prefix.size());
    }
    return tensors;
  }
  [[nodiscard]] std::vector<StoredTensor> own_tensors(const std::string& item) const {
    return tensors_in(ranks_file_name, concat(call_.rank(), '/', item, '/'));
  }

  [[nodiscard]] Plan plan(const TrackedItems& items, nlohmann::json values, bool is_common) const {
    std::vector<std::string> names;
    for (const auto& item : items) names.insert(item.first == "model" ? names.begin() : names.end(), item.first);
    Plan planned;
    for (const std::string& name : names) {  // another model explains all else that differs, so it comes first
      if (!values.contains(name)) {
        if (items.at(name).required) fail("it has no '", name, "'");
        if (call_.rank() == 0) log_.warning("the checkpoint has no '", name, "', which stays as it is");
        continue;
      }
      try {
        PlannedItem& item = planned[name] = {is_common ? tensors_in(name + ".safetensors") : own_tensors(name)};
        if (is_common) item.sharded.emplace(manifest(), name, values[name]);
        restore_floats(values[name]);
        item.restoration = items.at(name).plan(values[name], item.entries());
        if (!item.restoration.warning.empty() && call_.rank() == 0)
          log_.warning("'", name, "' ", item.restoration.warning);
      } catch (const std::exception& error) {
        fail(name == "model" ? "" : concat("'", name, "' does not fit: "), error.what());
      }
    }
    return planned;
  }

  /// A few megabytes at a time, straight into the targets where they fit.
  void copy_common(const PlannedItem& item) const {
    const Restoration& restoration = item.restoration;
    for (std::size_t first = 0, last = 0; first < item.stored.size(); first = last) {
      std::vector<torch::Tensor> rooms;
      std::vector<FileRange> ranges;
      for (std::size_t bytes = 0; last < item.stored.size() && bytes < smallest_piece; ++last) {
        const StoredTensor& stored = item.stored[last];
        const torch::Tensor& target = restoration.targets[last];
        rooms.push_back(stored.fits(target) ? target : empty_for(stored.entry, torch::kCPU));
        bytes += ranges.emplace_back(stored.into(rooms.back())).out.size();
      }
      loaded_.read_common(call_, ranges);
      for (std::size_t i = first; i < last; ++i) {
        const torch::Tensor& target = restoration.targets[i];
        const torch::Tensor& room = rooms[i - first];
        // Copying a tensor to itself moves nothing, and tells autograd that it has changed.
        target.copy_(room.is_same(target) ? room : restoration.part_of(i, room));
      }
    }
    for (std::size_t i = item.stored.size(); const TensorEntry& entry : item.sharded->entries) {
      restoration.targets[i].copy_(restoration.part_of(i, item.sharded->read(call_, loaded_, entry)));
      ++i;
    }
  }

  void copy_own(const Plan& items) const {
    std::vector<std::pair<torch::Tensor, torch::Tensor>> copies;
    std::vector<FileRange> ranges;
    for (const auto& [name, item] : items) {
      for (std::size_t i = 0; i < item.stored.size(); ++i) {
        copies.emplace_back(item.restoration.targets[i], empty_for(item.stored[i].entry, torch::kCPU));
        ranges.push_back(item.stored[i].into(copies.back().second));
      }
    }
    loaded_.read_own(call_, ranges);
    call_.together([&] {
      for (const auto& [target, saved] : copies) target.copy_(saved);
    });
  }

  const Call& call_;
  const LoadedCheckpoint& loaded_;
  const Log& log_;
};

}  // namespace ddpnode::detail
