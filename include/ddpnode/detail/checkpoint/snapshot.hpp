// A checkpoint in memory, and how it becomes a folder.
#pragma once

#include <sys/mman.h>

#include <cstring>
#include <ddpnode/detail/checkpoint/folders.hpp>
#include <ddpnode/detail/fs/pending_path.hpp>
#include <ddpnode/detail/fs/syncing_writer.hpp>
#include <memory>
#include <mutex>
#include <span>

namespace ddpnode::detail {

/// The memory of a snapshot was needed for a newer one.
class Superseded : public Error {
 public:
  Superseded() : Error("a newer checkpoint has taken its place") {}
};

/// The one extra copy of the state. Each snapshot reuses it, since fresh pages cost more than the copy does.
/// Readers take small pieces under a lock, so one that hangs on a file system never holds it. Thread-safe.
class SnapshotMemory : NonCopyable {
 public:
  SnapshotMemory() = default;
  ~SnapshotMemory() {
    if (size_ > 0) ::munmap(data_, size_);
  }

  /// Maps the pages of the first `bytes` ahead of their use.
  void warm(std::size_t bytes) {
    for (;; ::sched_yield()) {
      const std::scoped_lock lock(mutex_);
      if (warm_ >= bytes) return;
      grow(bytes);
      const std::size_t end = std::min(bytes, warm_ + FileReader::piece_bytes);
      std::memset(data_ + warm_, 0, end - warm_);
      warm_ = end;
    }
  }

  /// Calls `fill` to write `bytes`, and returns the number under which they can be read.
  std::uint64_t overwrite(std::size_t bytes, const std::function<void(char*)>& fill) {
    const std::scoped_lock lock(mutex_);
    grow(bytes);
    warm_ = std::max(warm_, bytes);
    ++generation_;
    fill(data_);
    return generation_;
  }

  void read(std::uint64_t generation, std::size_t offset, std::span<char> out) const {
    const std::scoped_lock lock(mutex_);
    if (generation != generation_) throw Superseded();
    std::memcpy(out.data(), data_ + offset, out.size());
  }

 private:
  void grow(std::size_t bytes) {
    if (bytes <= size_) return;
    void* const data = size_ == 0 ? ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                                  : ::mremap(data_, size_, bytes, MREMAP_MAYMOVE);
    if (data == MAP_FAILED) fail_errno("cannot get ", human_bytes(bytes), " of memory for a checkpoint");
    ::madvise(data, bytes, MADV_HUGEPAGE);
    data_ = static_cast<char*>(data);
    size_ = bytes;
  }

  mutable std::mutex mutex_;
  char* data_ = nullptr;
  std::size_t size_ = 0;
  std::size_t warm_ = 0;
  std::uint64_t generation_ = 0;
};

struct SnapshotFile {
  std::string name{};
  std::string text{};                  ///< of a file that is no safetensors file
  std::vector<TensorEntry> tensors{};  ///< in any other file, they are plain bytes that follow the text
  std::vector<std::size_t> offsets{};  ///< of each tensor in the memory
};

/// What is to be saved. `copy_to(memory)` writes the `bytes` that the files' offsets refer to.
struct SnapshotSource {
  std::vector<SnapshotFile> files{};
  std::size_t bytes = 0;
  std::function<void(char*)> copy_to = [](char*) {};
};

struct Snapshot {
  CheckpointManifest manifest{};  ///< without its files
  std::vector<SnapshotFile> files{};
  std::shared_ptr<const SnapshotMemory> memory{};
  std::uint64_t generation = 0;

  [[nodiscard]] std::uint64_t bytes() const {
    std::uint64_t sum = 0;
    for (const SnapshotFile& file : files) sum += file.text.size() + data_bytes(file.tensors);
    return sum;
  }
};

/// Writes `source` in large pieces, with its tensors from `snapshot`. With `durable`, it is synced as it grows.
inline CheckpointFile write_snapshot_file(const Snapshot& snapshot, const SnapshotFile& source, const fs::path& folder,
                                          SyncingWriter* durable, Activity& activity) {
  const fs::path path = folder / source.name;
  const bool has_tensors = source.name.ends_with(".safetensors");
  std::string piece = has_tensors ? safetensors_header(source.tensors) : source.text;
  std::size_t filled = piece.size();
  const std::size_t size = filled + data_bytes(source.tensors);
  piece.resize(std::max(filled, std::min(size, FileReader::piece_bytes)));

  File file = activity.step("open", path.native(), [&] { return File(path, O_WRONLY | O_CREAT | O_EXCL); });
  if (durable != nullptr) durable->begin(file, size);
  Hasher sum;
  const auto flush = [&] {
    const std::string_view bytes(piece.data(), std::exchange(filled, 0));
    sum.add(bytes);
    if (durable != nullptr) return durable->write(file, bytes);
    activity.step("write", path.native(), [&] { file.write(bytes); });
    activity.advance(bytes.size());
  };
  for (std::size_t i = 0; i < source.tensors.size(); ++i) {
    const std::size_t end = source.offsets[i] + source.tensors[i].end - source.tensors[i].begin;
    for (std::size_t offset = source.offsets[i]; offset < end;) {
      if (filled == piece.size()) flush();
      const std::size_t count = std::min(end - offset, piece.size() - filled);
      snapshot.memory->read(snapshot.generation, offset, std::span(piece).subspan(filled, count));
      offset += count;
      filled += count;
    }
  }
  flush();
  if (durable != nullptr) durable->finish(file);
  activity.step("close", path.native(), [&] { file.close(); });
  return {.name = source.name,
          .size = size,
          .checksum = hex(sum.value()),
          .tensors = has_tensors ? source.tensors : std::vector<TensorEntry>()};
}

/// Makes `folder`, whole or not at all. With `durable`, it also outlasts a crash of this node.
inline void write_snapshot(const Snapshot& snapshot, const fs::path& folder, SyncingWriter* durable,
                           Activity& activity) {
  if (watched::symlink_status(activity, folder)) return;  // an earlier try failed only after its rename
  const PendingPath pending(folder);
  const auto write = [&](const SnapshotFile& file) {
    return write_snapshot_file(snapshot, file, pending.path(), durable, activity);
  };
  pending.fill_and_publish(activity, [&] {
    activity.step("mkdir", pending.path().native(), [&] { make_folders(pending.path()); });
    CheckpointManifest manifest = snapshot.manifest;
    for (const SnapshotFile& file : snapshot.files) manifest.files.push_back(write(file));
    write({checkpoint_manifest_name, manifest_text(manifest)});
    if (durable != nullptr) watched::sync_folder(activity, pending.path());
  });
  if (durable != nullptr) watched::sync_folder(activity, folder.parent_path());
}

}  // namespace ddpnode::detail
