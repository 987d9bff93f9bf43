// Which bytes of a checkpoint each rank saves, and its copy of them in memory.
#pragma once

#include <sys/mman.h>

#include <bit>
#include <cstring>
#include <ddpnode/detail/checkpoint/reader.hpp>
#include <memory>
#include <mutex>
#include <span>

namespace ddpnode::detail {

/// A file that is to be saved.
struct FileLayout {
  std::string name{};
  std::uint64_t size = 0;
  bool is_common = false;  ///< all ranks have its bytes and list it, in the same order. Else only this rank does
  std::vector<TensorEntry> tensors{};
};

/// Pieces are whole pages and stripes of any file system, so that no two ranks write to the same one.
inline constexpr std::uint64_t smallest_piece = 1U << 20U;
inline constexpr std::uint64_t largest_piece = 64U << 20U;

/// The share of `rank`, without checksums: its own files, and one of `ranks` nearly equal stretches of the common ones.
inline std::vector<CheckpointFile> share_of_files(const std::vector<FileLayout>& files, int rank, int ranks) {
  std::uint64_t common = 0;
  for (const FileLayout& file : files) common += file.is_common ? file.size : 0;
  const std::uint64_t stretch = std::max(common / static_cast<std::uint64_t>(ranks) + 1, smallest_piece);
  const std::uint64_t common_piece = std::clamp(std::bit_floor(stretch / 16), smallest_piece, largest_piece);
  std::vector<CheckpointFile> share;
  for (std::uint64_t before = 0; const FileLayout& layout : files) {
    check_file_name(layout.name);
    CheckpointFile file{layout.name, layout.size};
    const std::uint64_t piece = layout.is_common ? common_piece : largest_piece;
    for (std::uint64_t offset = 0; offset == 0 || offset < layout.size; offset += piece) {
      const std::uint64_t size = std::min(piece, layout.size - offset);
      if (!layout.is_common || std::cmp_equal((before + offset + size / 2) / stretch, rank))
        file.pieces.push_back({offset, size, "", rank});
    }
    if (layout.is_common) before += layout.size;
    if (file.pieces.empty()) continue;
    if (file.begin() == 0) file.tensors = layout.tensors;
    share.push_back(std::move(file));
  }
  return share;
}

/// The one extra copy of a rank's share. Each snapshot reuses it, since fresh pages cost more than the copy does.
/// Readers copy small parts under a lock, so one that hangs on a file system never holds it. reserve() and
/// overwrite() are for one thread, and the rest for any.
class SnapshotMemory : NonCopyable {
 public:
  SnapshotMemory() = default;
  ~SnapshotMemory() {
    if (size_ > 0) ::munmap(data_, size_);
  }

  void reserve(std::size_t bytes) {
    const std::scoped_lock lock(mutex_);
    if (bytes <= size_) return;
    void* const data = size_ == 0 ? ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                                  : ::mremap(data_, size_, bytes, MREMAP_MAYMOVE);
    if (data == MAP_FAILED) fail_errno("cannot get ", human_bytes(bytes), " of memory for a checkpoint");
    ::madvise(data, bytes, MADV_HUGEPAGE);
    data_ = static_cast<char*>(data);
    size_ = bytes;
  }

  /// Maps a few more of the reserved pages ahead of their use. False if none is left.
  bool warm_more() {
    const std::scoped_lock lock(mutex_);
    if (warm_ >= size_) return false;
    const std::size_t end = std::min(size_, warm_ + FileReader::call_bytes);
    std::memset(data_ + warm_, 0, end - warm_);
    warm_ = end;
    return true;
  }

  /// Room for `bytes`, to be filled before anybody learns the new generation under which they can be read.
  std::pair<char*, std::uint64_t> overwrite(std::size_t bytes) {
    reserve(bytes);
    const std::scoped_lock lock(mutex_);
    warm_ = std::max(warm_, bytes);
    return {data_, ++generation_};
  }

  /// False if a newer snapshot has taken the memory.
  [[nodiscard]] bool read(std::uint64_t generation, std::size_t offset, std::span<char> out) const {
    const std::scoped_lock lock(mutex_);
    if (generation == generation_ && !out.empty()) std::memcpy(out.data(), data_ + offset, out.size());
    return generation == generation_;
  }

 private:
  mutable std::mutex mutex_;
  char* data_ = nullptr;
  std::size_t size_ = 0;
  std::size_t warm_ = 0;
  std::uint64_t generation_ = 0;
};

/// A rank's share in memory. Whoever saves fills it, before it is handed to the store.
class Snapshot {
 public:
  Snapshot(std::vector<CheckpointFile> files, const std::shared_ptr<SnapshotMemory>& memory)
      : files_(std::move(files)), memory_(memory), starts_(starts_of(files_)) {
    std::tie(data_, generation_) = memory->overwrite(starts_.back());
  }

  static std::size_t memory_for(const std::vector<CheckpointFile>& files) { return starts_of(files).back(); }

  [[nodiscard]] const std::vector<CheckpointFile>& files() const { return files_; }

  /// Where the bytes from begin() to end() of file number `file` belong. It is aligned as they are in the file.
  [[nodiscard]] std::span<char> room(std::size_t file) const {
    return {data_ + starts_[file], files_[file].end() - files_[file].begin()};
  }

  /// Copies what this share has of `bytes`, which lie at `offset` in that file.
  void put(std::size_t file, std::uint64_t offset, std::string_view bytes) const {
    const std::uint64_t begin = std::max(offset, files_[file].begin());
    const std::uint64_t end = std::min(offset + bytes.size(), files_[file].end());
    if (begin < end) bytes.copy(&room(file)[begin - files_[file].begin()], end - begin, begin - offset);
  }

  /// For any thread. False if a newer snapshot has taken the memory.
  [[nodiscard]] bool read(std::size_t file, std::uint64_t offset, std::span<char> out) const {
    return memory_->read(generation_, starts_[file] + offset - files_[file].begin(), out);
  }

 private:
  /// Of each file, and then the end.
  static std::vector<std::size_t> starts_of(const std::vector<CheckpointFile>& files) {
    constexpr std::size_t alignment = 64;
    std::vector<std::size_t> starts{0};
    for (const CheckpointFile& file : files)
      starts.push_back((starts.back() + file.end() - file.begin() + alignment - 1) / alignment * alignment);
    return starts;
  }

  std::vector<CheckpointFile> files_;
  std::shared_ptr<const SnapshotMemory> memory_;
  std::vector<std::size_t> starts_;
  char* data_ = nullptr;
  std::uint64_t generation_ = 0;
};

}  // namespace ddpnode::detail
