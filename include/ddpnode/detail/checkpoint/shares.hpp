// What each rank needs of a checkpoint that one of them has read.
#pragma once

#include <ddpnode/detail/checkpoint/reader.hpp>
#include <ddpnode/detail/checkpoint/state_file.hpp>
#include <string>
#include <vector>

namespace ddpnode::detail {

/// None of them grows with the number of ranks.
struct CheckpointShares {
  /// For all ranks, as two texts: the manifest without the per-rank tensors, and the job's values as JSON.
  std::string common;
  /// For each rank, as two texts: its values as JSON, and its tensors as a safetensors file. Empty for a rank that
  /// the saving job did not have.
  std::vector<std::string> ranks;
};

/// Takes the per-rank state and the values out of `loaded`, for a job of `size` ranks.
inline CheckpointShares split_into_shares(LoadedCheckpoint& loaded, std::size_t size) {
  const nlohmann::json state = parse_state(std::exchange(loaded.files[state_file_name], {}));
  const std::string ranks_file = std::move(loaded.files[ranks_file_name]);

  std::vector<std::vector<TensorEntry>> tensors(size);
  if (const auto file = std::ranges::find(loaded.manifest.files, ranks_file_name, &CheckpointFile::name);
      file != loaded.manifest.files.end()) {
    for (TensorEntry& entry : std::exchange(file->tensors, {})) {
      const auto rank = parse_number<std::size_t>(std::string_view(entry.name).substr(0, entry.name.find('/')));
      if (rank && *rank < size) tensors[*rank].push_back(std::move(entry));
    }
  }

  CheckpointShares shares;
  shares.common = to_wire(manifest_text(loaded.manifest), json_member(state, "job").dump());
  for (const nlohmann::json& values : json_array(state, "ranks")) {
    if (shares.ranks.size() == size) break;
    std::vector<TensorEntry>& own = tensors[shares.ranks.size()];
    std::string data;
    for (TensorEntry& entry : own) {
      const std::string_view bytes = entry_bytes(ranks_file, entry);
      entry.begin = data.size();
      data += bytes;
      entry.end = data.size();
    }
    shares.ranks.push_back(to_wire(values.dump(), safetensors_header(own) + data));
  }
  shares.ranks.resize(size);
  return shares;
}

}  // namespace ddpnode::detail
