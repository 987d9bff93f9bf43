// manifest.json, which says what a checkpoint holds, or one share of it. See docs/formats.md.
#pragma once

#include <ddpnode/detail/base/plain_text.hpp>
#include <ddpnode/detail/base/words.hpp>
#include <ddpnode/detail/fs/hash.hpp>
#include <ddpnode/detail/weights/safetensors.hpp>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace ddpnode::detail {

inline constexpr std::int64_t checkpoint_version = 2;
inline constexpr const char* checkpoint_manifest_name = "manifest.json";
inline constexpr const char* ranks_file_name = "ranks.safetensors";

/// A range of a file that one rank has written.
struct FilePiece {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::string checksum{};
  std::int64_t rank = 0;

  bool operator==(const FilePiece&) const = default;
};

struct CheckpointFile {
  std::string name{};
  std::uint64_t size = 0;
  std::vector<FilePiece> pieces{};     ///< at least one, without gaps. A share may have only some of the file's
  std::vector<TensorEntry> tensors{};  ///< known to the share that has the first piece

  /// The range that the pieces cover.
  [[nodiscard]] std::uint64_t begin() const { return pieces.front().offset; }
  [[nodiscard]] std::uint64_t end() const { return pieces.back().offset + pieces.back().size; }

  bool operator==(const CheckpointFile&) const = default;
};

/// A share is the part of a checkpoint that one rank writes. A whole checkpoint is share 0 of 1.
struct CheckpointManifest {
  std::int64_t step = 0;
  std::int64_t time_us = 0;  ///< since the Unix epoch; orders checkpoints of one step
  std::int64_t ranks = 1;
  std::optional<double> score{};
  std::string series{};  ///< tells a directory from an earlier one at the same path
  std::vector<CheckpointFile> files{};
  std::int64_t share = 0;
  std::int64_t shares = 1;
  std::string name{};  ///< of its folder in a directory, where a framework prescribes that

  [[nodiscard]] const CheckpointFile* find(std::string_view file) const {
    const auto found = std::ranges::find(files, file, &CheckpointFile::name);
    return found == files.end() ? nullptr : &*found;
  }

  [[nodiscard]] std::uint64_t bytes() const {
    std::uint64_t sum = 0;
    for (const CheckpointFile& file : files) sum += file.end() - file.begin();
    return sum;
  }

  bool operator==(const CheckpointManifest&) const = default;
};

/// A sound manifest that this release is too old for. Unlike a damaged one, it must not be passed over.
class NewerFormat : public Error {
 public:
  using Error::Error;
};

inline std::string checksum_of(std::string_view bytes) { return hex(hash_bytes(bytes)); }

/// Letters, digits, '_' and '-'.
inline bool is_item_name(std::string_view name) {
  return !name.empty() && name.size() <= 100 &&
         std::ranges::all_of(name, [](char c) { return is_alphanumeric_or(c, "_-"); });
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
  const auto& [step, time_us, ranks, score, series, files, share, shares, name] = manifest;
  const std::string format = members_text({{"format", "ddpnode-checkpoint"}, {"version", checkpoint_version}});
  const std::string summary = members_text({{"step", step},
                                            {"time_us", time_us},
                                            {"ranks", ranks},
                                            {"score", score ? nlohmann::json(*score) : nullptr},
                                            {"series", series},
                                            {"share", share},
                                            {"shares", shares},
                                            {"name", name}});
  std::string lines;
  for (const CheckpointFile& file : files) {
    nlohmann::json pieces = nlohmann::json::array();
    for (const auto& [offset, size, checksum, rank] : file.pieces)
      pieces.push_back({{"offset", offset}, {"size", size}, {"xxh3", checksum}, {"rank", rank}});
    const std::string record = members_text(
        {{"name", file.name}, {"size", file.size}, {"pieces", pieces}, {"tensors", entries_to_json(file.tensors)}});
    lines += concat(lines.empty() ? "" : ",", "\n  {", record, '}');
  }
  return seal_manifest(concat(' ', format, ",\n ", summary, ",\n \"files\": [", lines, "]}\n"));
}

/// Throws unless `name` is a path inside a checkpoint's folder, written in the one plain way.
inline void check_file_name(const std::string& name) {
  const Words parts = split_words(name, "/");
  const auto is_odd = [](const std::string& part) { return part == "." || part == ".."; };
  if (parts.empty() || join_words(parts, "/") != name || std::ranges::any_of(parts, is_odd) ||
      name.find('\0') != std::string::npos || !is_utf8(name) || parts.front() == checkpoint_manifest_name) {
    fail("'", printable(abridged(name)), "' cannot be a file of a checkpoint");
  }
}

/// Throws unless the pieces follow each other, and cover the whole file if they must.
inline void check_pieces(const CheckpointFile& file, bool is_whole) {
  if (file.pieces.empty()) fail(file.name, " has no pieces");
  for (std::uint64_t end = is_whole ? 0 : file.begin(); const FilePiece& piece : file.pieces) {
    if (piece.offset != end) fail("the pieces of ", file.name, " overlap or leave a gap at byte ", end);
    end += piece.size;
    if (end > file.size) fail("the pieces of ", file.name, " are larger than the file");
  }
  if (is_whole && file.end() != file.size) fail("the pieces of ", file.name, " end at byte ", file.end());
}

inline CheckpointFile checkpoint_file_from_json(const nlohmann::json& fields, std::int64_t version,
                                                const CheckpointManifest& manifest) {
  const auto bytes = [](const nlohmann::json& json, const char* name) {
    return static_cast<std::uint64_t>(json_count(json, name));
  };
  CheckpointFile file{
      json_text(fields, "name"), bytes(fields, "size"), {}, entries_from_json(json_member(fields, "tensors"))};
  check_file_name(file.name);
  const auto add = [&](std::uint64_t offset, const nlohmann::json& piece) {
    const FilePiece& added = file.pieces.emplace_back(
        FilePiece{offset, bytes(piece, "size"), json_text(piece, "xxh3"), json_count(piece, "rank")});
    if (!is_hex_number(added.checksum)) fail("the checksum of ", file.name, " is not 16 hexadecimal digits");
    if (added.rank >= manifest.ranks) fail(file.name, " belongs to rank ", added.rank, " of ", manifest.ranks);
  };
  if (version == 1) {
    add(0, fields);
  } else {
    for (const nlohmann::json& piece : json_array(fields, "pieces")) add(bytes(piece, "offset"), piece);
  }
  check_pieces(file, manifest.shares == 1);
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
  if (version > 1) {
    manifest.share = json_count(fields, "share");
    manifest.shares = json_count(fields, "shares");
    manifest.name = json_text(fields, "name");
  }
  if (manifest.share >= manifest.shares || manifest.shares > manifest.ranks)
    fail("it cannot be share ", manifest.share, " of ", manifest.shares);
  if (!manifest.name.empty() && !is_item_name(manifest.name)) fail("its name is no folder's");
  std::set<std::string> names;
  for (const nlohmann::json& file : json_array(fields, "files")) {
    manifest.files.push_back(checkpoint_file_from_json(file, version, manifest));
    if (!names.insert(manifest.files.back().name).second) fail("it lists ", manifest.files.back().name, " twice");
  }
  return manifest;
}

/// The manifest of the checkpoint that these are the shares of, in their order. Throws unless they make it whole.
inline CheckpointManifest join_shares(const std::vector<CheckpointManifest>& shares) {
  CheckpointManifest whole = shares.front();
  whole.files.clear();
  whole.shares = 1;
  std::map<std::string, std::size_t> places;
  for (const CheckpointManifest& share : shares) {
    if (share.time_us != whole.time_us || share.shares != std::ssize(shares)) fail("its shares do not belong together");
    for (const CheckpointFile& file : share.files) {
      const auto [place, is_new] = places.try_emplace(file.name, whole.files.size());
      CheckpointFile& joined =
          is_new ? whole.files.emplace_back(CheckpointFile{file.name, file.size}) : whole.files[place->second];
      if (file.size != joined.size) fail("the ranks disagree on the size of ", file.name);
      if (file.begin() == 0) joined.tensors = file.tensors;
      joined.pieces.insert(joined.pieces.end(), file.pieces.begin(), file.pieces.end());
    }
  }
  for (const CheckpointFile& file : whole.files) check_pieces(file, true);
  return whole;
}

}  // namespace ddpnode::detail
