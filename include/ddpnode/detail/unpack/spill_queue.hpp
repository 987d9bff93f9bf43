// A packed file's bytes, on their way from the thread that reads the source to the one that decodes them.
//
// The source comes in order, so the next file can start only once all of this one has been handed over. While cores are
// idle for that reason, what does not fit in memory waits on scratch.
#pragma once

#include <condition_variable>
#include <ddpnode/detail/base/file.hpp>
#include <ddpnode/detail/base/stall.hpp>
#include <ddpnode/detail/unpack/bytes.hpp>
#include <deque>

namespace ddpnode::detail {

/// What the queues of one tree share. The mutex guards them too.
struct SpillBudget {
  fs::path folder;
  std::size_t idle_threads = 0;
  std::uint64_t disk_left = 0;
  std::int64_t memory_left = 48U << 20U;
  std::mutex mutex{};
  std::condition_variable changed{};
};

/// One thread pushes, and another reads. The budget and the activity must outlive it.
class SpillQueue final : public ByteStream {
 public:
  SpillQueue(SpillBudget& budget, BufferPool buffers, Activity& activity)
      : budget_(budget), buffers_(std::move(buffers)), activity_(activity) {}
  ~SpillQueue() override {
    if (file_) ::unlink(file_.path().c_str());
  }

  /// Waits for room. False once it is closed.
  bool push(Slice slice) {
    const auto weight = static_cast<std::int64_t>(slice.buffer_size);
    // Never wait with nothing to read: the memory may be held by files that cannot go on either.
    const auto fits_memory = [&] { return pieces_.empty() || budget_.memory_left >= weight; };
    const auto may_spill = [&] { return budget_.idle_threads > 0 && budget_.disk_left >= slice.size(); };
    std::unique_lock lock(budget_.mutex);
    budget_.changed.wait(lock, [&] { return closed_ || fits_memory() || may_spill(); });
    if (closed_) return false;
    if (fits_memory()) {
      budget_.memory_left -= weight;
      pieces_.push_back({std::move(slice)});
    } else {
      budget_.disk_left -= slice.size();
      lock.unlock();
      spill(slice.bytes);
      lock.lock();
      pieces_.push_back({.spilled = slice.size()});
    }
    budget_.changed.notify_all();
    return true;
  }

  /// The reader gets what has been pushed, and then the end.
  void close() {
    const std::scoped_lock lock(budget_.mutex);
    closed_ = true;
    budget_.changed.notify_all();
  }

  /// Like close(), but it drops what waits. The room that this took is not given back, since the tree has failed.
  void cancel() {
    const std::scoped_lock lock(budget_.mutex);
    closed_ = true;
    pieces_.clear();
    budget_.changed.notify_all();
  }

  Slice next() override {
    std::unique_lock lock(budget_.mutex);
    budget_.changed.wait(lock, [&] { return closed_ || !pieces_.empty(); });
    if (pieces_.empty()) return {};
    Slice slice = std::move(pieces_.front().slice);
    const std::size_t spilled = std::min(pieces_.front().spilled, buffers_.buffer_size());
    pieces_.front().spilled -= spilled;
    if (pieces_.front().spilled == 0) pieces_.pop_front();
    budget_.memory_left += static_cast<std::int64_t>(slice.buffer_size);
    budget_.changed.notify_all();
    lock.unlock();
    return spilled == 0 ? slice : read_back(spilled);
  }

  /// What it has taken of the room on scratch, until it is destroyed.
  [[nodiscard]] std::uint64_t spilled() const { return written_; }

 private:
  struct Piece {
    Slice slice{};
    std::size_t spilled = 0;  ///< instead, this many bytes are next in the file
  };

  void spill(std::string_view bytes) {
    activity_.step("write", budget_.folder.native(), [&] {
      if (!file_) file_ = File(budget_.folder / ("spill-" + random_token()), O_RDWR | O_CREAT | O_EXCL, 0600);
      file_.write_at(bytes, written_);
      written_ += bytes.size();
    });
  }

  Slice read_back(std::size_t size) {
    const Buffer buffer = buffers_.get();
    activity_.step("read", file_.path(), [&] {
      if (file_.read_at(buffer.space.first(size), read_) != size) fail(file_.path(), " was cut short");
    });
    read_ += size;
    return buffer.first(size);
  }

  SpillBudget& budget_;
  BufferPool buffers_;
  Activity& activity_;
  std::deque<Piece> pieces_;
  bool closed_ = false;
  File file_;
  std::uint64_t written_ = 0;
  std::uint64_t read_ = 0;
};

}  // namespace ddpnode::detail
