// One share of a checkpoint as a row of chunks: read from memory or a folder, and written to a folder.
#pragma once

#include <ddpnode/detail/checkpoint/folders.hpp>
#include <ddpnode/detail/checkpoint/snapshot.hpp>
#include <ddpnode/detail/fs/pending_path.hpp>
#include <ddpnode/detail/fs/syncing_writer.hpp>

namespace ddpnode::detail {

/// A part of one piece. An empty file has an empty one.
struct ShareChunk {
  std::size_t file = 0;  ///< these two count in the share's manifest
  std::size_t piece = 0;
  std::uint64_t offset = 0;  ///< in the whole file
  std::size_t size = 0;
  bool ends_piece = false;
};

inline std::vector<ShareChunk> chunks_of(const CheckpointManifest& share, std::size_t most = smallest_piece) {
  std::vector<ShareChunk> chunks;
  for (std::size_t file = 0; file < share.files.size(); ++file) {
    for (std::size_t index = 0; const FilePiece& piece : share.files[file].pieces) {
      for (std::uint64_t done = 0; done == 0 || done < piece.size; done += most) {
        chunks.push_back(
            {file, index, piece.offset + done, std::min(most, piece.size - done), piece.size - done <= most});
      }
      ++index;
    }
  }
  return chunks;
}

/// Where this rank has a share: in memory until a newer snapshot needs that, and in a folder. Thread-safe.
class ShareSource : NonCopyable {
 public:
  explicit ShareSource(Snapshot in_memory) : snapshot(std::move(in_memory)) {}
  explicit ShareSource(fs::path folder) : folder_(std::move(folder)) {}

  const std::optional<Snapshot> snapshot;

  /// Empty if there is none.
  [[nodiscard]] fs::path folder() const {
    const std::scoped_lock lock(mutex_);
    return folder_;
  }
  void set_folder(fs::path folder) {
    const std::scoped_lock lock(mutex_);
    folder_ = std::move(folder);
  }

 private:
  mutable std::mutex mutex_;
  fs::path folder_;
};

/// Reads a share's chunks in order, for one thread. The arguments must outlive it.
class ShareReader {
 public:
  ShareReader(const ShareSource& source, const CheckpointManifest& manifest, CheckpointReader& reader)
      : source_(source), manifest_(manifest), reader_(reader) {}

  /// Valid until the next call. Throws Damaged at the end of a piece that has gone bad.
  std::string_view read(const ShareChunk& chunk) {
    const std::string_view bytes = read_unchecked(chunk);
    const CheckpointFile& file = manifest_.files[chunk.file];
    if (chunk.ends_piece) check_.require(file.pieces[chunk.piece], source_.folder() / file.name);
    return bytes;
  }

  /// The manifest, which has no checksums yet, with them.
  CheckpointManifest with_checksums() {
    CheckpointManifest summed = manifest_;
    for (const ShareChunk& chunk : chunks_of(manifest_, smallest_piece / 4)) {  // which stay in the cache
      read_unchecked(chunk);
      if (chunk.ends_piece) summed.files[chunk.file].pieces[chunk.piece].checksum = check_.take();
    }
    return summed;
  }

 private:
  std::string_view read_unchecked(const ShareChunk& chunk) {
    const CheckpointFile& file = manifest_.files[chunk.file];
    if (buffer_.size() < chunk.size) buffer_ = FileReader::room_for(file.name, chunk.size);
    const std::span room(buffer_.data(), chunk.size);
    if (!source_.snapshot || !source_.snapshot->read(chunk.file, chunk.offset, room)) {
      const fs::path folder = source_.folder();
      if (folder.empty()) throw Damaged(file.name, "was only in memory, which a newer checkpoint has taken");
      const StoredFile stored = StoredFile::in(folder, file);
      if (open_.path() != stored.path.native()) open_ = reader_.open_stored(stored);
      reader_.read_at(stored.path, open_, room, chunk.offset - stored.begin);
    }
    check_.add({room.data(), room.size()});
    return {room.data(), room.size()};
  }

  const ShareSource& source_;
  const CheckpointManifest& manifest_;
  CheckpointReader& reader_;
  std::string buffer_;
  File open_;
  PieceCheck check_;
};

/// Opens a file of a checkpoint for writing. Other ranks may be writing other pieces of it.
inline File open_in_checkpoint(const fs::path& folder, const std::string& name, Activity& activity) {
  return activity.step("open", (folder / name).native(), [&] {
    // Never `folder` itself: if another rank has removed it, the files that were in it are gone.
    for (auto slash = name.find('/'); slash != std::string::npos; slash = name.find('/', slash + 1)) {
      const fs::path parent = folder / name.substr(0, slash);
      if (::mkdir(parent.c_str(), 0777) != 0 && errno != EEXIST) fail_errno("cannot create the folder ", parent);
    }
    return File(folder / name, O_WRONLY | O_CREAT);
  });
}

/// Makes a share's folder on scratch, whole or not at all. One thread at a time may use it.
class ShareFolder {
 public:
  ShareFolder(const fs::path& parent, std::int64_t step, Activity& activity)
      : pending_(parent / new_checkpoint_name(step)) {
    activity.step("mkdir", path().native(), [&] { make_folders(path()); });
  }

  /// Where the files are until publish().
  [[nodiscard]] const fs::path& path() const { return pending_.path(); }

  /// For each chunk in order.
  void write(const CheckpointManifest& manifest, const ShareChunk& chunk, std::string_view bytes, Activity& activity) {
    const CheckpointFile& file = manifest.files[chunk.file];
    if (chunk.offset == file.begin()) open_ = open_in_checkpoint(path(), file.name, activity);
    activity.step("write", open_.path(), [&] {
      open_.write(bytes);
      if (chunk.offset + chunk.size == file.end()) open_.close();
    });
    activity.advance(bytes.size());
  }

  /// Returns the folder's lasting path.
  fs::path publish(const CheckpointManifest& manifest, Activity& activity) const {
    pending_.fill_and_publish(activity, [&] {
      const fs::path file = path() / checkpoint_manifest_name;
      activity.step("write", file.native(), [&] { write_file(file, manifest_text(manifest)); });
    });
    return pending_.target();
  }

  /// Returns `work()`. If that fails, the folder is removed.
  template <class Work>
  auto or_remove(Activity& activity, Work work) {
    try {
      return work();
    } catch (...) {
      open_ = File();
      failure_of([&] { pending_.remove(activity); });
      throw;
    }
  }

 private:
  PendingPath pending_;
  File open_;
};

}  // namespace ddpnode::detail
