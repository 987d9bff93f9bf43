// manifest.json, which says what a whole checkpoint holds. See docs/formats.md.
#pragma once

#include <ddpnode/detail/fs/hash.hpp>
#include <ddpnode/detail/weights/safetensors.hpp>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace ddpnode::detail {

inline constexpr std::int64_t checkpoint_version = 1;
inline constexpr const char* checkpoint_manifest_name = "manifest.json";
inline constexpr const char* ranks_file_name = "ranks.safetensors";

struct CheckpointFile {
  std::string name{};
  std::uint64_t size = 0;
  std::string checksum{};
  std::int64_t rank = 0;  ///< the one that wrote it
  std::vector<TensorEntry> tensors{};

  bool operator==(const CheckpointFile&) const = default;
};

struct CheckpointManifest {
  std::int64_t step = 0;
  std::int64_t time_us = 0;  ///< since the Unix epoch; orders checkpoints of one step
  std::int64_t ranks = 1;
  std::optional<double> score{};
  std::string series{};  ///< tells a directory from an earlier one at the same path
  std::vector<CheckpointFile> files{};

  bool operator==(const CheckpointManifest&) const = default;
};

/// A sound manifest that this release is too old for. Unlike a damaged one, it must not be passed over.
class NewerFormat : public Error {
 public:
  using Error::Error;
};

inline std::string checksum_of(std::string_view bytes) { return hex(hash_bytes(bytes)); }

/// Letters, digits, '_', '-' and, if allowed, '.' after the first.
inline bool is_plain_name(std::string_view name, bool allow_dots) {
  return !name.empty() && name.size() <= 200 && name.front() != '.' &&
         std::ranges::all_of(name, [&](char c) { return is_alphanumeric_or(c, allow_dots ? "_-." : "_-"); });
}

/// A manifest's first line, which opens the JSON object and holds the checksum of the `rest`.
inline std::string checksum_line(std::string_view rest) {
  return concat(R"({"checksum": ")", checksum_of(rest), "\",\n");
}

inline std::string seal_manifest(std::string_view rest) { return concat(checksum_line(rest), rest); }

/// `"a": 1, "b": 2`. The manifest has a line for each file, a layout that nlohmann::json does not offer.
inline std::string members_text(std::initializer_list<std::pair<const char*, nlohmann::json>> members) {
  std::string text;
  for (const auto& [name, value] : members) text += concat(text.empty() ? "\"" : ", \"", name, "\": ", value.dump());
  return text;
}

inline std::string manifest_text(const CheckpointManifest& manifest) {
  const auto& [step, time_us, ranks, score, series, files] = manifest;
  const std::string format = members_text({{"format", "ddpnode-checkpoint"}, {"version", checkpoint_version}});
  const std::string summary = members_text({{"step", step},
                                            {"time_us", time_us},
                                            {"ranks", ranks},
                                            {"score", score ? nlohmann::json(*score) : nullptr},
                                            {"series", series}});
  std::string lines;
  for (const auto& [name, size, checksum, rank, tensors] : files) {
    const std::string record = members_text(
        {{"name", name}, {"size", size}, {"xxh3", checksum}, {"rank", rank}, {"tensors", entries_to_json(tensors)}});
    lines += concat(lines.empty() ? "" : ",", "\n  {", record, '}');
  }
  return seal_manifest(concat(' ', format, ",\n ", summary, ",\n \"files\": [", lines, "]}\n"));
}

inline CheckpointFile checkpoint_file_from_json(const nlohmann::json& fields, std::int64_t ranks) {
  CheckpointFile file{json_text(fields, "name"), static_cast<std::uint64_t>(json_count(fields, "size")),
                      json_text(fields, "xxh3"), json_count(fields, "rank"),
                      entries_from_json(json_member(fields, "tensors"))};
  if (!is_plain_name(file.name, true) || file.name == checkpoint_manifest_name) {
    fail("'", abridged(file.name), "' cannot be a file of a checkpoint");
  }
  if (!is_hex_number(file.checksum)) {
    fail("the checksum of ", file.name, " is not 16 hexadecimal digits");
  }
  if (file.rank >= ranks) fail(file.name, " belongs to rank ", file.rank, " of ", ranks);
  if (data_bytes(file.tensors) > file.size) fail("the tensors of ", file.name, " are larger than the file");
  if (!file.tensors.empty() && !file.name.ends_with(".safetensors")) fail(file.name, " cannot hold tensors");
  return file;
}

inline CheckpointManifest parse_checkpoint_manifest(std::string_view text) {
  const std::size_t first_line = text.find('\n') + 1;
  if (text.substr(0, first_line) != checksum_line(text.substr(first_line))) fail("its checksum is wrong");
  const nlohmann::json fields = parse_json_object(text, 16);
  if (json_text(fields, "format") != "ddpnode-checkpoint") fail("its format is not ddpnode-checkpoint");
  const std::int64_t version = json_count(fields, "version");
  if (version > checkpoint_version) {
    throw NewerFormat(concat("it has format version ", version, ", and this ddpnode reads up to ", checkpoint_version,
                             ": use a newer ddpnode"));
  }
  if (version < 1) fail("there is no format version 0");

  CheckpointManifest manifest{json_count(fields, "step"), json_count(fields, "time_us"), json_count(fields, "ranks")};
  if (manifest.ranks < 1) fail("it has no ranks");
  if (const nlohmann::json& score = json_member(fields, "score"); !score.is_null()) {
    if (!score.is_number()) fail("'score' is not a number");
    manifest.score = score.get<double>();
  }
  manifest.series = json_text(fields, "series");
  std::set<std::string> names;
  for (const nlohmann::json& file : json_array(fields, "files")) {
    manifest.files.push_back(checkpoint_file_from_json(file, manifest.ranks));
    if (!names.insert(manifest.files.back().name).second) fail("it lists ", manifest.files.back().name, " twice");
  }
  return manifest;
}

}  // namespace ddpnode::detail
