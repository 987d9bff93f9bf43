// Finds the weights that a path stands for, which may be a checkpoint's.
#pragma once

#include <ddpnode/detail/checkpoint/reader.hpp>
#include <ddpnode/detail/checkpoint/state_file.hpp>
#include <ddpnode/detail/weights/weight_files.hpp>

namespace ddpnode::detail {

/// The trained weights, unless the checkpoint's score is that of a Trainer's averaged ones.
inline const char* scored_weights_in(const fs::path& checkpoint, CheckpointReader& reader) {
  constexpr const char* average = "ema.safetensors";
  const CheckpointManifest manifest = reader.manifest_of(checkpoint);
  if (!manifest.score || std::ranges::count(manifest.files, average, &CheckpointFile::name) == 0)
    return model_file_name;
  const nlohmann::json state = parse_state(reader.load_file(checkpoint, state_file_name));
  const nlohmann::json trainer = json_member(state, "job").value("trainer", nlohmann::json());
  return trainer.is_object() && trainer.value(scores_average_key, true) ? average : model_file_name;
}

/// `path` is a safetensors file, an index or a folder. In a checkpoint, the file must be as its manifest says.
inline SavedWeights read_weights(const fs::path& path, CheckpointReader& reader) {
  if (!is_folder(status_of(path, reader))) return read_weight_file(path, reader);
  // The link to the best checkpoint may move meanwhile.
  const fs::path folder =
      reader.with_retries([&] { return watched::real_path(reader.activity(), fs::absolute(path)); });
  const auto has = [&](const char* name) { return status_of(folder / name, reader).has_value(); };
  if (!has(checkpoint_manifest_name) || !has(ranks_file_name) || !has(model_file_name))
    return read_weight_folder(folder, reader);
  return weights_of_one_file(reader.load_file(folder, scored_weights_in(folder, reader)), max_header_bytes);
}

}  // namespace ddpnode::detail
