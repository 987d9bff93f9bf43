// Reads checkpoints, and tells damage from a failure to read.
#pragma once

#include <ddpnode/detail/checkpoint/manifest.hpp>
#include <ddpnode/detail/fs/file_reader.hpp>
#include <map>
#include <string>

namespace ddpnode::detail {

/// A checkpoint in memory, checked against its manifest.
struct LoadedCheckpoint {
  CheckpointManifest manifest;
  std::map<std::string, std::string> files;
};

/// Throws Damaged for a checkpoint that is not as its manifest says.
class CheckpointReader : public FileReader {
 public:
  using FileReader::FileReader;

  /// Throws NewerFormat too.
  CheckpointManifest manifest_of(const fs::path& folder) {
    const fs::path path = folder / checkpoint_manifest_name;
    const std::string text = read(path, [&](std::uint64_t size) {
      if (size > max_header_bytes) throw Damaged(path, "has ", size, " bytes; the limit is ", max_header_bytes);
    });
    return parsing(path, [&] { return parse_checkpoint_manifest(text); });
  }

  /// Throws unless every file is as the manifest says. Takes no more memory than one piece.
  void verify(const fs::path& folder) {
    for (const CheckpointFile& record : manifest_of(folder).files) read_checked(folder / record.name, record, false);
  }

  LoadedCheckpoint load(const fs::path& folder) {
    LoadedCheckpoint loaded{manifest_of(folder), {}};
    for (const CheckpointFile& record : loaded.manifest.files) {
      const fs::path path = folder / record.name;
      std::string bytes = read_checked(path, record, true);
      if (record.name.ends_with(".safetensors") &&
          parsing(path, [&] { return parse_safetensors(bytes); }) != record.tensors) {
        throw Damaged(path, "is damaged: its tensors are not those of the manifest");
      }
      loaded.files.emplace(record.name, std::move(bytes));
    }
    return loaded;
  }

  /// One file of a checkpoint, checked against the manifest.
  std::string load_file(const fs::path& folder, const std::string& name) {
    for (const CheckpointFile& record : manifest_of(folder).files) {
      if (record.name == name) return read_checked(folder / name, record, true);
    }
    throw Damaged(folder / name, "is not in the manifest");
  }

 private:
  std::string read_checked(const fs::path& path, const CheckpointFile& record, bool keep) {
    const auto check_size = [&](std::uint64_t size) {
      const char* const fault = size < record.size ? "is truncated" : "has grown";
      if (size != record.size) throw Damaged(path, fault, ": it has ", size, " bytes instead of ", record.size);
    };
    Hasher sum;
    std::string bytes = read_in_pieces(path, check_size, keep, [&](std::string_view piece) { sum.add(piece); });
    const std::string checksum = hex(sum.value());
    if (checksum != record.checksum)
      throw Damaged(path, "is damaged: its checksum is ", checksum, " instead of ", record.checksum);
    return bytes;
  }

  template <class Parse>
  static std::invoke_result_t<Parse> parsing(const fs::path& path, Parse parse) {
    return within_memory(path, [&] {
      try {
        return parse();
      } catch (const NewerFormat& error) {
        throw NewerFormat(concat("cannot read ", path, ": ", error.what()));
      } catch (const Error& error) {
        throw Damaged(path, "is damaged: ", error.what());
      }
    });
  }
};

/// Makes `work(CheckpointReader&)` a task for run_watched().
template <class Work>
auto reading(const LogSink& log, Seconds timeout, Work work) {
  return [log, timeout, work = std::move(work)](Activity& activity) mutable {
    CheckpointReader reader(activity, log, timeout);
    return work(reader);
  };
}

}  // namespace ddpnode::detail
