// Reads checkpoints, and tells damage from a failure to read.
#pragma once

#include <ddpnode/detail/checkpoint/manifest.hpp>
#include <ddpnode/detail/fs/file_reader.hpp>
#include <span>
#include <string>

namespace ddpnode::detail {

/// Adds up the bytes of one piece after another.
class PieceCheck {
 public:
  void add(std::string_view bytes) { sum_.add(bytes); }

  /// The checksum of what was added since the last call.
  std::string take() {
    std::string checksum = hex(sum_.value());
    sum_.reset();
    return checksum;
  }

  /// Throws Damaged unless that was `piece`.
  void require(const FilePiece& piece, const fs::path& path) {
    if (const std::string checksum = take(); checksum != piece.checksum) {
      throw Damaged(path, "is damaged: its checksum is ", checksum, " instead of ", piece.checksum, ", in the ",
                    piece.size, " bytes from byte ", piece.offset, " on");
    }
  }

 private:
  Hasher sum_;
};

/// A file on a disk, which holds the bytes from `begin` to `end` of a checkpoint's file.
struct StoredFile {
  fs::path path{};
  std::uint64_t begin = 0;
  std::uint64_t end = 0;

  /// `file` is from the folder's own manifest.
  static StoredFile in(const fs::path& folder, const CheckpointFile& file) {
    return {folder / file.name, file.begin(), file.end()};
  }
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

  /// Throws unless every file is as the manifest says. Takes little memory.
  void verify(const fs::path& folder) {
    for (const CheckpointFile& file : manifest_of(folder).files) verify(StoredFile::in(folder, file), file.pieces);
  }

  /// The same for some pieces, which it reads from the server, not from this node's cache.
  void verify(const StoredFile& stored, std::span<const FilePiece> pieces) { read_pieces(stored, pieces, false); }

  /// The bytes of pieces that follow each other.
  std::string load(const StoredFile& stored, std::span<const FilePiece> pieces) {
    return read_pieces(stored, pieces, true);
  }

  /// One file of a whole checkpoint, checked against the manifest.
  std::string load_file(const fs::path& folder, const std::string& name) {
    const CheckpointManifest manifest = manifest_of(folder);
    if (manifest.shares > 1) fail(folder, " is only one of ", manifest.shares, " shares of a checkpoint");
    const CheckpointFile* const file = manifest.find(name);
    if (file == nullptr) throw Damaged(folder / name, "is not in the manifest");
    return load(StoredFile::in(folder, *file), file->pieces);
  }

  /// Throws unless it has the right size.
  File open_stored(const StoredFile& stored) {
    File file;
    const std::uint64_t size = open(stored.path, file);
    const std::uint64_t right = stored.end - stored.begin;
    const char* const fault = size < right ? "is truncated" : "has grown";
    if (size != right) throw Damaged(stored.path, fault, ": it has ", size, " bytes instead of ", right);
    return file;
  }

 private:
  std::string read_pieces(const StoredFile& stored, std::span<const FilePiece> pieces, bool keep) {
    File file = open_stored(stored);
    const std::uint64_t first = pieces.front().offset;
    const std::uint64_t size = pieces.back().offset + pieces.back().size - first;
    const std::uint64_t most = keep ? call_bytes : call_bytes / 4;
    std::string bytes = room_for(stored.path, keep ? size : std::min(size, most));
    const auto advise = [&](int advice) {
      activity().step("fadvise", file.path(), [&] {
        ::posix_fadvise(file.descriptor(), static_cast<off_t>(first - stored.begin), static_cast<off_t>(size), advice);
      });
    };
    if (!keep) advise(POSIX_FADV_DONTNEED);
    PieceCheck check;
    for (const FilePiece& piece : pieces) {
      for (std::uint64_t at = piece.offset, end = at + piece.size; at < end; at += most) {
        // Or the kernel would read ahead into what another rank reads.
        if (first + size < stored.end && first + size - at <= 2 * call_bytes) advise(POSIX_FADV_RANDOM);
        const std::span part(&bytes[keep ? at - first : 0], std::min(most, end - at));
        read_at(stored.path, file, part, at - stored.begin);
        check.add({part.data(), part.size()});
      }
      check.require(piece, stored.path);
    }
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
