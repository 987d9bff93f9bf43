// Tensors of which each rank has some runs of elements. Each rank saves its own in a file of its own, and a resume puts
// them together again, so that any job can take its share. See docs/formats.md.
#pragma once

#include <ddpnode/detail/state/saved_state.hpp>
#include <ddpnode/detail/state/tensor_files.hpp>
#include <ddpnode/detail/transport/runs.hpp>

namespace ddpnode::detail {

inline constexpr const char* sharded_key = "sharded";
inline constexpr const char* runs_suffix = "@runs";

inline std::string shard_file_name(const std::string& item, std::int64_t rank) {
  return concat(item, ".rank-", rank, ".safetensors");
}

/// `shard` has the `runs` of a tensor that is laid out like `whole`.
inline void add_shard(SavedState& saved, const std::string& name, const torch::Tensor& shard, const Runs& runs,
                      const torch::Tensor& whole) {
  saved.value[sharded_key][name] = {
      {"dtype", entry_of(name, shard).dtype}, {"shape", whole.sizes().vec()}, {"strides", whole.strides().vec()}};
  saved.is_sharded = true;
  if (runs.empty()) return;
  std::vector<std::int64_t> numbers;
  for (const Run& run : runs) numbers.insert(numbers.end(), {run.first, run.count});
  saved.shards.emplace_back(name, shard);
  saved.shards.emplace_back(name + runs_suffix, torch::tensor(numbers, torch::kLong).view({-1, 2}));
}

/// The sharded tensors of one item of a checkpoint, which must outlive this.
class ShardedTensors {
 public:
  /// `value` is the item's in state.json.
  ShardedTensors(const CheckpointManifest& manifest, const std::string& item, const nlohmann::json& value) {
    if (manifest.find(shard_file_name(item, 0)) == nullptr) return;
    for (const auto& one : json_member(value, sharded_key).items()) {
      TensorEntry entry{one.key(), json_text(one.value(), "dtype"), json_array(one.value(), "shape")};
      entry.end = bytes_needed(entry);
      entries.push_back(entry);
      strides_[one.key()] = json_array(one.value(), "strides").get<std::vector<std::int64_t>>();
    }
    for (const CheckpointFile& file : manifest.files) {
      if (!file.name.starts_with(item + ".rank-")) continue;
      for (const TensorEntry& entry : file.tensors) shards_[entry.name].push_back({&file, entry});
    }
  }

  std::vector<TensorEntry> entries;  ///< as if they were whole

  /// One of `entries`, on all ranks. Collective.
  [[nodiscard]] torch::Tensor read(const Call& call, const LoadedCheckpoint& loaded, const TensorEntry& entry) const {
    std::vector<FileRange> ranges;
    const auto room_for_all = [&](const std::string& name) {
      std::vector<torch::Tensor> tensors;
      const auto found = shards_.find(name);
      for (const StoredTensor& shard : found == shards_.end() ? std::vector<StoredTensor>() : found->second)
        ranges.push_back(shard.into(tensors.emplace_back(empty_for(shard.entry, torch::kCPU))));
      return tensors;
    };
    const std::vector<torch::Tensor> shards = room_for_all(entry.name);
    const std::vector<torch::Tensor> runs = room_for_all(entry.name + runs_suffix);
    loaded.read_common(call, ranges);
    torch::Tensor whole = at::empty_strided(entry.shape, strides_.at(entry.name), scalar_type_of(entry));
    std::int64_t elements = 0;
    for (std::size_t rank = 0; rank < shards.size(); ++rank) {
      Runs own;
      const auto numbers = runs.at(rank).accessor<std::int64_t, 2>();
      for (std::int64_t row = 0; row < numbers.size(0); ++row) own.push_back({numbers[row][0], numbers[row][1]});
      put_runs(whole, own, shards[rank]);
      elements += count_in(own);
    }
    if (elements != whole.numel())
      throw CollectiveError(concat("the shards of '", entry.name, "' do not make it whole"));
    return whole;
  }

 private:
  std::map<std::string, std::vector<std::int64_t>> strides_;
  std::map<std::string, std::vector<StoredTensor>> shards_;  // by name, in the order of the ranks
};

}  // namespace ddpnode::detail
