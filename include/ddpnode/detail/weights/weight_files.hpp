// Reading and writing a model's weights: one safetensors file, shards with an index, or a folder that has either.
// Every call may hang, so each is a step of an Activity.
#pragma once

#include <ddpnode/detail/base/words.hpp>
#include <ddpnode/detail/fs/file_reader.hpp>
#include <ddpnode/detail/fs/new_file.hpp>
#include <ddpnode/detail/fs/syncing_writer.hpp>
#include <ddpnode/detail/stage_out/publish.hpp>
#include <ddpnode/detail/unpack/sniff.hpp>
#include <ddpnode/detail/weights/weight_index.hpp>
#include <ddpnode/detail/weights/weight_match.hpp>

namespace ddpnode::detail {

/// For a header or an index, which may come from anywhere and is parsed into memory. It has room for 100,000 tensors.
inline constexpr std::uint64_t max_weights_json_bytes = 16'000'000;

inline constexpr const char* model_file_name = "model.safetensors";

/// Weights in memory, checked.
struct SavedWeights {
  std::vector<std::string> files{};
  std::vector<SavedWeight> tensors{};
};

/// Throws for what users have in a safetensors file's place.
inline void refuse_other_formats(std::string_view file) {
  if (file.size() > 8 && file[8] == '{') return;  // then the first bytes are a length, whatever they look like
  constexpr const char* remedy = ": in Python, save the state_dict with safetensors.torch.save_file instead";
  if (file.starts_with("PK\3\4")) fail("it is a zip file, as torch.save writes, with a pickle inside", remedy);
  const bool has_protocol = file.size() > 1 && file[0] == '\x80' && file[1] >= 2 && file[1] <= 5;
  if (has_protocol || file.starts_with("L119547037146038801333356L")) {
    fail("it is a pickle, as torch.save wrote before PyTorch 1.6", remedy);
  }
  refuse_failed_download(file.substr(0, sniff_bytes));
}

/// The tensors of a file. Python's save_model writes a tied one once, and its other names into the metadata.
inline std::vector<SavedWeight> weights_in(std::string_view file, std::size_t number,
                                           std::uint64_t header_limit = max_weights_json_bytes) {
  refuse_other_formats(file);
  nlohmann::json header = parse_safetensors_header(file, header_limit);
  std::vector<SavedWeight> tensors;
  std::map<std::string, std::size_t> positions;
  for (TensorEntry& entry : entries_of_file(file, header)) {
    positions.emplace(entry.name, tensors.size());
    tensors.push_back({std::move(entry), number});
  }
  for (const auto& alias : header["__metadata__"].items()) {
    const auto original = positions.find(alias.value().get<std::string>());
    if (original == positions.end() || positions.contains(alias.key())) continue;
    tensors.push_back({tensors[original->second].entry, number, true});
    tensors.back().entry.name = alias.key();
  }
  return tensors;
}

inline SavedWeights weights_of_one_file(std::string file, std::uint64_t header_limit = max_weights_json_bytes) {
  SavedWeights weights{{}, weights_in(file, 0, header_limit)};
  weights.files.push_back(std::move(file));
  return weights;
}

/// The index decides where a tensor is that several shards have. One that it does not list counts too.
inline SavedWeights read_shards(const fs::path& index, FileReader& reader) {
  const std::string text = reader.read(index, [](std::uint64_t size) {
    if (size > max_weights_json_bytes)
      fail("it has ", size, " bytes; the limit for an index is ", max_weights_json_bytes);
  });
  refuse_failed_download(std::string_view(text).substr(0, sniff_bytes));
  const std::map<std::string, std::string> shard_of = parse_weight_index(text);
  std::set<std::string> shards;
  for (const auto& listed : shard_of) shards.insert(listed.second);

  SavedWeights weights;
  std::set<std::string> found;
  for (const std::string& shard : shards) {
    const std::string& file = weights.files.emplace_back(reader.read(index.parent_path() / shard));
    std::vector<SavedWeight> tensors;
    if (const auto failure = failure_of([&] { tensors = weights_in(file, weights.files.size() - 1); }))
      fail("the shard ", shard, ": ", *failure);
    for (SavedWeight& tensor : tensors) {
      const std::string& name = tensor.entry.name;
      if (const auto listed = shard_of.find(name); listed != shard_of.end() && listed->second != shard) continue;
      if (!found.insert(name).second) fail("two shards have '", name, "', and the index does not list it");
      weights.tensors.push_back(std::move(tensor));
    }
  }
  for (const auto& [name, shard] : shard_of) {
    if (!found.contains(name)) fail("the shard ", shard, " has no '", name, "', though the index says so");
  }
  return weights;
}

inline SavedWeights read_weight_file(const fs::path& file, FileReader& reader) {
  const bool is_index = lower_case(file.extension().native()) == ".json";
  return is_index ? read_shards(file, reader) : weights_of_one_file(reader.read(file));
}

/// status_of(), through errors that may pass.
inline std::optional<struct stat> status_of(const fs::path& path, FileReader& reader) {
  return reader.with_retries(
      [&] { return reader.activity().step("stat", path.native(), [&] { return status_of(path); }); });
}

inline SavedWeights read_weight_folder(const fs::path& folder, FileReader& reader) {
  for (const char* name : {model_file_name, "model.safetensors.index.json"}) {
    if (status_of(folder / name, reader)) return read_weight_file(folder / name, reader);
  }
  const auto names = reader.with_retries([&] { return watched::list_folder(reader.activity(), folder); });
  fail("the folder has neither model.safetensors nor model.safetensors.index.json",
       names.empty() ? "" : ", only " + join_some(names, 8));
}

/// Makes or replaces the file `path`, whole or not at all, and so that it outlasts a crash of this node.
inline void write_weights(const fs::path& path, std::string_view bytes, Activity& activity, const LogSink& log,
                          Seconds timeout) {
  const auto existing = activity.step("stat", path.native(), [&] { return status_of(path); });
  if (!path.has_filename() || (existing && !S_ISREG(existing->st_mode))) fail("it is no file: name one");
  const fs::path target = watched::real_path(activity, fs::absolute(path).parent_path()) / path.filename();
  watched::make_folders(activity, target.parent_path());
  Leftovers(activity, log, target).remove_abandoned();
  const auto write = [&] {
    write_new_file(activity, log, target, [&](File& file) {
      SyncingWriter writer(activity, timeout);
      writer.begin(file, bytes.size());
      writer.write(file, bytes);
      writer.finish(file);
    });
    watched::sync_folder(activity, target.parent_path());
  };
  out::with_retries(activity, log, out::Settings().retries, write, [](const Error&) { return true; });
}

}  // namespace ddpnode::detail
