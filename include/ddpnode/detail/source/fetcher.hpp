// Reads a listing's bytes in chunks, ahead of their use, on threads that can be abandoned.
#pragma once

#include <atomic>
#include <ddpnode/detail/base/ordered_pool.hpp>
#include <ddpnode/detail/base/thread_pool.hpp>
#include <ddpnode/detail/fs/watched.hpp>
#include <ddpnode/detail/report/trace.hpp>
#include <ddpnode/detail/source/listing.hpp>
#include <ddpnode/detail/source/read_window.hpp>
#include <ddpnode/detail/unpack/bytes.hpp>
#include <map>
#include <memory>
#include <vector>

namespace ddpnode::detail {

/// A run of the source's bytes: part of a large file, or a batch of small ones.
struct Chunk {
  std::size_t file = 0;
  std::uint64_t offset = 0;  ///< in that file
  std::size_t size = 0;
};

/// The chunks, or the files, that fall to one of the readers: `first`, `first + stride` and so on.
struct ReaderShare {
  std::size_t first = 0;
  std::size_t stride = 1;
};

/// Cuts the first `total` bytes of a listing.
template <class = WhenUsed>
std::vector<Chunk> cut_into_chunks(const Listing& listing, std::uint64_t total, std::size_t chunk_bytes) {
  constexpr std::size_t chunk_files = 64;
  std::vector<Chunk> chunks;
  for (std::size_t file = 0; file < listing.files().size(); ++file) {
    const std::uint64_t size = std::min(total, listing.files()[file].identity.size);
    total -= size;
    for (std::uint64_t offset = 0; offset < size;) {
      const bool fits = !chunks.empty() && offset == 0 && size <= chunk_bytes - chunks.back().size &&
                        file - chunks.back().file < chunk_files;
      if (!fits) chunks.push_back({file, offset, 0});
      const std::size_t step = std::min<std::uint64_t>(size - offset, chunk_bytes);
      chunks.back().size += step;
      offset += step;
    }
  }
  return chunks;
}

[[noreturn]] inline void refuse_changed(const std::string& path) {
  fail(path, " changed while it was read, or is not the same file on all nodes. Stage it once nothing writes to it");
}

/// Reads runs of bytes that may span files, and keeps large files open between reads. Thread-safe.
class SourceFiles {
 public:
  /// Reads are cut into steps so small that even a very slow file system finishes one well within `timeout`.
  /// `most_open` should be more than the reads that run at once.
  SourceFiles(SourceHandle source, bool in_parts, Seconds timeout, std::size_t most_open)
      : source_(std::move(source)),
        in_parts_(in_parts),
        step_bytes_(static_cast<std::size_t>(std::clamp(timeout.count() / 2, 1.0, 256.0)) << 16U),
        most_open_(most_open) {}

  /// For a tree that is read before it is whole: reads give way while `others_wait()`, and each file is checked at
  /// once. Call it before the first read.
  void serve_early_readers(std::function<bool()> others_wait) { window_.emplace(std::move(others_wait)); }

  /// `file_at(index)` gives a SourceVersion. With `checks`, a file that has changed is refused after its read.
  template <class FileAt>
  void read_from(const FileAt& file_at, Chunk chunk, std::span<char> out, bool checks, Activity& activity) {
    for (; !out.empty(); ++chunk.file) {
      const SourceVersion listed = file_at(chunk.file);
      const std::string& path = listed.path;
      const std::uint64_t skipped = std::min(chunk.offset, listed.identity.size);
      const std::size_t size = std::min<std::uint64_t>(out.size(), listed.identity.size - skipped);
      chunk.offset -= skipped;
      if (size == 0) continue;
      const bool whole = size == listed.identity.size;
      auto file = activity.step("open", path, [&] {
        return whole ? source_->open(path, listed.identity, false) : open_large(chunk.file, listed);
      });
      std::size_t done = 0;
      while (done < size) {
        const auto read_next = [&](std::size_t count) {
          const auto piece = out.subspan(done, count);
          if (activity.step("read", path, [&] { return file->read_at(piece, skipped + done); }) != count)
            refuse_changed(path);
          done += count;
        };
        const std::size_t wanted = std::min(step_bytes_, size - done);
        window_ ? window_->pass(wanted, read_next) : read_next(wanted);
      }
      activity.step("close", path, [&] { file.reset(); });
      if (checks || window_) require_unchanged(listed, activity);
      out = out.subspan(size);
    }
  }

 protected:
  void require_unchanged(const SourceVersion& listed, Activity& activity) const {
    if (listed.access == Access::file && identity_at(*source_, listed.path, activity) != listed.identity)
      refuse_changed(listed.path);
  }

 private:
  struct Opening {
    std::mutex mutex;
    std::shared_ptr<const SourceFile> file;
  };

  /// Threads share one open: a second would drop what the host has cached of the file, and have it read again.
  std::shared_ptr<const SourceFile> open_large(std::size_t index, const SourceVersion& listed) {
    std::shared_ptr<Opening> dropped;  // closed after the locks are released, since that can hang
    std::unique_lock lock(mutex_);
    if (openings_.size() >= most_open_ && !openings_.contains(index))
      dropped = openings_.extract(openings_.begin()).mapped();
    const auto own = openings_.emplace(index, std::make_shared<Opening>()).first->second;
    lock.unlock();
    const std::scoped_lock opening(own->mutex);
    if (!own->file) own->file = source_->open(listed.path, listed.identity, in_parts_ || window_);
    return own->file;
  }

  SourceHandle source_;
  bool in_parts_;
  std::size_t step_bytes_;
  std::size_t most_open_;
  std::optional<ReadWindow> window_;
  std::mutex mutex_;
  std::map<std::size_t, std::shared_ptr<Opening>> openings_;
};

/// Reads chunks, and makes sure that the files are still those of the listing. Thread-safe.
class ChunkReader : public SourceFiles {
 public:
  ChunkReader(SourceHandle source, std::shared_ptr<const Listing> listing, bool in_parts, Seconds timeout)
      : SourceFiles(std::move(source), in_parts, timeout, 16), listing_(std::move(listing)) {}

  [[nodiscard]] const Listing& listing() const { return *listing_; }

  void read(const Chunk& chunk, std::span<char> out, Activity& activity) {
    const auto file_at = [&](std::size_t index) {
      const ListedFile& file = listing_->files().at(index);
      was_read_[index] = file.identity.size > 0;
      return listing_->version_of(file);
    };
    read_from(file_at, chunk, out, false, activity);
  }

  /// Call after the last read of any member, so that no tree mixes files from before and after a change. Checks the
  /// files that this member read, and its `own` of the empty ones, which nobody reads.
  template <class = WhenUsed>
  void check_unchanged(Activity& activity, ReaderShare own = {}) const {
    for_each_in_runs(listing_->files().size(), [&](std::size_t index) {
      const ListedFile& file = listing_->files()[index];
      const bool is_empty = file.kind() == EntryKind::file && file.identity.size == 0;
      if (is_empty ? index % own.stride == own.first : was_read_[index].load())
        require_unchanged(listing_->version_of(file), activity);
    });
  }

 private:
  std::shared_ptr<const Listing> listing_;
  std::vector<std::atomic<bool>> was_read_ = std::vector<std::atomic<bool>>(listing_->files().size());  // by file
};

/// Delivers its `own` chunks in order. For one thread at a time. Its reading threads are abandoned when it is
/// destroyed, so each owns a share in all that it uses.
template <class = WhenUsed>
class Fetcher final : public ByteStream {
 public:
  Fetcher(std::shared_ptr<ChunkReader> reader, std::vector<Chunk> chunks, ReaderShare share, std::size_t threads,
          std::vector<int> cores, std::shared_ptr<Activity> activity)
      : own(share),
        reader_(std::move(reader)),
        chunks_(std::move(chunks)),
        threads_(threads),
        cores_(std::move(cores)),
        activity_(std::move(activity)),
        buffers_(chunks_.empty() ? 0 : std::ranges::max(chunks_, {}, &Chunk::size).size),
        ahead_(threads_) {}

  [[nodiscard]] const std::vector<Chunk>& chunks() const { return chunks_; }

  [[nodiscard]] Buffer buffer_for(const Chunk& chunk) const {
    return chunk.size < buffers_.buffer_size() / 2 ? Buffer::allocate(chunk.size) : buffers_.get();
  }

  /// Whether take() has a chunk, or an error, without waiting.
  bool ready(Seconds wait = Seconds(0)) {
    for (; next_ < chunks_.size() && ahead_.size() < threads_ + 2; next_ += own.stride) {
      ahead_.submit([reader = reader_, chunk = chunks_[next_], buffer = buffer_for(chunks_[next_]), cores = cores_,
                     activity = activity_] {
        const Span span("staging", "read");
        run_on_cores(cores);
        reader->read(chunk, buffer.space.first(chunk.size), *activity);
        return buffer;
      });
    }
    return ahead_.ready(wait);
  }

  Buffer take() {
    Buffer front = ahead_.take();
    ready();
    return front;
  }

  /// For a process that reads all chunks itself.
  Slice next() override {
    if (delivered_ == chunks_.size()) return {};
    while (!ready(Seconds(0.02))) activity_->check_cancelled();
    const std::size_t size = chunks_[delivered_++].size;
    activity_->advance(size);
    return take().first(size);
  }

  const ReaderShare own;

 private:
  std::shared_ptr<ChunkReader> reader_;
  std::vector<Chunk> chunks_;
  std::size_t next_ = own.first;
  std::size_t delivered_ = 0;
  std::size_t threads_;
  std::vector<int> cores_;
  std::shared_ptr<Activity> activity_;
  BufferPool buffers_;
  OrderedPool<Buffer> ahead_;
};

}  // namespace ddpnode::detail
