// A checkpoint in memory, and how it becomes a folder. Needs no LibTorch.
#pragma once

#include <sys/mman.h>

#include <cstring>
#include <ddpnode/storage/out/syncing_writer.hpp>
#include <ddpnode/train/checkpoint_folders.hpp>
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
class SnapshotMemory {
 public:
  SnapshotMemory() = default;
  SnapshotMemory(const SnapshotMemory&) = delete;
  SnapshotMemory& operator=(const SnapshotMemory&) = delete;
  ~SnapshotMemory() {
    if (size_ > 0) ::munmap(data_, size_);
  }

  /// Maps the pages of the first `bytes` ahead of their use.
  void warm(std::size_t bytes) {
    for (;; ::sched_yield()) {
      const std::scoped_lock lock(mutex_);
      if (warm_ >= bytes) return;
      grow(bytes);
      const std::size_t end = std::min(bytes, warm_ + checkpoint_piece_bytes);
      std::memset(data_ + warm_, 0, end - warm_);
      warm_ = end;
    }
  }

  /// Calls `fill(char*)` to write `bytes`, and returns the number under which they can be read.
  template <class Fill>
  std::uint64_t overwrite(std::size_t bytes, Fill fill) {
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
  std::string text{};  ///< of a file that is no safetensors file
  std::vector<TensorEntry> tensors{};
  std::vector<std::size_t> offsets{};  ///< of each tensor in the memory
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

/// Writes a new file in large pieces, and sums it up.
class SummingWriter {
 public:
  /// With `durable`, the file is synced as it grows to about `size` bytes.
  SummingWriter(const fs::path& path, std::uint64_t size, out::SyncingWriter* durable, Activity& activity)
      : activity_(activity),
        durable_(durable),
        file_(activity.step("open", path.native(), [&] { return File(path, O_WRONLY | O_CREAT | O_EXCL); })) {
    if (durable_ != nullptr) durable_->begin(file_, size);
  }

  /// `fetch(done, span)` fills in the next of `bytes`.
  template <class Fetch>
  void append(std::size_t bytes, Fetch fetch) {
    for (std::size_t done = 0; done < bytes;) {
      const std::size_t count = std::min(bytes - done, checkpoint_piece_bytes - filled_);
      fetch(done, std::span(piece_.get() + filled_, count));
      done += count;
      filled_ += count;
      if (filled_ == checkpoint_piece_bytes) flush();
    }
  }
  void append(std::string_view text) {
    append(text.size(), [&](std::size_t done, std::span<char> out) { text.copy(out.data(), out.size(), done); });
  }

  /// Writes the rest, closes the file, and fills in size and checksum.
  void finish(CheckpointFile& record) {
    flush();
    if (durable_ != nullptr) durable_->finish(file_);
    activity_.step("close", file_.path(), [&] { file_.close(); });
    record.size = size_;
    record.checksum = hex(sum_.value());
  }

 private:
  void flush() {
    const std::string_view bytes(piece_.get(), std::exchange(filled_, 0));
    sum_.add(bytes);
    size_ += bytes.size();
    if (durable_ != nullptr) return durable_->write(file_, bytes);
    activity_.step("write", file_.path(), [&] { file_.write(bytes); });
    activity_.advance(bytes.size());
  }

  Activity& activity_;
  out::SyncingWriter* durable_;
  File file_;
  Hasher sum_;
  std::uint64_t size_ = 0;
  std::unique_ptr<char[]> piece_ = std::make_unique_for_overwrite<char[]>(checkpoint_piece_bytes);
  std::size_t filled_ = 0;
};

inline void write_snapshot_files(const Snapshot& snapshot, const fs::path& folder, out::SyncingWriter* durable,
                                 Activity& activity) {
  CheckpointManifest manifest = snapshot.manifest;
  for (const SnapshotFile& file : snapshot.files) {
    SummingWriter writer(folder / file.name, file.text.size() + data_bytes(file.tensors), durable, activity);
    writer.append(file.name.ends_with(".safetensors") ? safetensors_header(file.tensors) : file.text);
    for (std::size_t i = 0; i < file.tensors.size(); ++i) {
      writer.append(file.tensors[i].end - file.tensors[i].begin, [&](std::size_t done, std::span<char> out) {
        snapshot.memory->read(snapshot.generation, file.offsets[i] + done, out);
      });
    }
    manifest.files.push_back({.name = file.name, .tensors = file.tensors});
    writer.finish(manifest.files.back());
  }
  const std::string text = manifest_text(manifest);
  SummingWriter writer(folder / checkpoint_manifest_name, text.size(), durable, activity);
  writer.append(text);
  CheckpointFile unlisted;
  writer.finish(unlisted);
}

/// Makes `folder`, whole or not at all. With `durable`, it also outlasts a crash of this node.
inline void write_snapshot(const Snapshot& snapshot, const fs::path& folder, out::SyncingWriter* durable,
                           Activity& activity) {
  if (look_at(activity, folder)) return;  // on NFS, a rename that reported a failure may have happened
  const fs::path unfinished = out::HiddenName::beside(folder, "part");
  activity.step("mkdir", unfinished.native(), [&] { make_folders(unfinished); });
  try {
    write_snapshot_files(snapshot, unfinished, durable, activity);
    if (durable != nullptr) sync_folder(activity, unfinished);
    activity.step("rename", unfinished.native(), [&] { rename_path(unfinished, folder); });
  } catch (...) {
    failure_of([&] { remove_all(activity, unfinished); });  // else the next job removes it
    throw;
  }
  if (durable != nullptr) sync_folder(activity, folder.parent_path());
}

}  // namespace ddpnode::detail
