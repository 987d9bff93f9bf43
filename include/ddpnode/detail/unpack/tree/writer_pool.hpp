// Hands files to writer threads in batches, within a fixed amount of memory.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <ddpnode/detail/base/queue.hpp>
#include <ddpnode/detail/base/thread.hpp>
#include <ddpnode/detail/unpack/tree/file_writer.hpp>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace ddpnode::detail {

/// One thread feeds it, and its own threads write the files, in any order. They are joined, so they borrow the
/// destination and the records.
template <class = WhenUsed>
class WriterPool : NonCopyable {
 public:
  /// Without threads, write() does the writing itself. `share` is this pool's fraction of a tree's memory for writers.
  WriterPool(TreeDestination& destination, std::size_t threads, double share)
      : destination_(destination),
        thread_limit_(threads),
        memory_limit_(static_cast<std::size_t>(share * (48U << 20U))) {}
  ~WriterPool() {
    stop(nullptr);
    threads_.clear();
  }

  /// Takes all of `content`. Throws what any writer has thrown.
  void write(TreeRecord& record, const Entry& entry, ByteStream& content) {
    FileTask task{&record, entry.mode, entry.modified, entry.coding};
    if (thread_limit_ == 0) return write_here(std::move(task), content);
    task.first = count_memory(content.next());
    if (!task.first.empty()) task.second = count_memory(content.next());
    Slice more = task.second.empty() ? Slice() : count_memory(content.next());
    const std::string_view folder = folder_of(record.path);
    if (!more.empty() || (folder != batch_.folder && batch_.tasks.size() >= batch_files / 8)) flush();
    if (batch_.tasks.empty()) batch_.folder = folder;
    batch_.bytes += entry.coding ? entry.coding->size : task.first.size() + task.second.size();
    if (!more.empty()) return write_large(std::move(task), std::move(more), content);
    batch_.tasks.push_back(std::move(task));
    if (batch_.tasks.size() == batch_files || batch_.bytes >= batch_bytes) flush();
  }

  /// Waits until all files given so far are written.
  void wait_for_writes() {
    flush();
    std::unique_lock lock(mutex_);
    wait_for_writers(lock, [&] { return batches_.empty() && busy_folders_.empty(); });
  }

 private:
  static constexpr std::size_t batch_files = 256;
  static constexpr std::size_t batch_bytes = 1U << 20U;
  static constexpr std::size_t batch_limit = 64;

  struct Batch {
    std::vector<FileTask> tasks;
    std::string_view folder;
    std::uint64_t bytes = 0;
  };

  void write_here(FileTask task, ByteStream& content) {
    task.first = content.next();
    task.second = content.next();
    if (task.second.empty()) {
      return destination_.activity().step("write", destination_.path_of(task.record->path),
                                          [&] { own_writer_.write(task); });
    }
    task.rest = [&content] { return content.next(); };
    own_writer_.write(task);
  }

  void write_large(FileTask task, Slice more, ByteStream& content) {
    const auto rest = std::make_shared<Queue<Slice>>(1024);
    task.rest = [rest] { return rest->pop().value_or(Slice{}); };
    auto previous = rest;
    {
      const std::scoped_lock lock(mutex_);
      open_file_.swap(previous);
    }
    batch_.tasks.push_back(std::move(task));
    flush();
    while (!more.empty() && rest->push(std::move(more))) more = count_memory(content.next());
    rest->close();
    const std::scoped_lock lock(mutex_);
    if (failure_) std::rethrow_exception(failure_);
  }

  /// Counts the slice's whole buffer against the memory limit, until the last slice of it is written.
  Slice count_memory(Slice slice) {
    if (slice.empty() || !slice.buffer) return slice;
    if (slice.buffer.get() != last_buffer_.get()) {
      last_buffer_.reset();
      if (held_bytes_ + slice.buffer_size > memory_limit_) flush();
      std::unique_lock lock(mutex_);
      // This thread may itself hold two buffers that no writer has been given yet.
      wait_for_writers(lock, [&] { return held_buffers_ <= 2 || held_bytes_ + slice.buffer_size <= memory_limit_; });
      ++held_buffers_;
      held_bytes_ += slice.buffer_size;
      lock.unlock();
      last_buffer_.reset(slice.buffer.get(), [this, buffer = slice.buffer, size = slice.buffer_size](void*) mutable {
        buffer.reset();
        const std::scoped_lock returning(mutex_);
        --held_buffers_;
        held_bytes_ -= size;
        written_.notify_one();
      });
    }
    slice.buffer = last_buffer_;
    return slice;
  }

  void flush() {
    if (batch_.tasks.empty()) return;
    if (threads_.size() < thread_limit_) threads_.emplace_back(Task([this] { work(); }));
    std::unique_lock lock(mutex_);
    wait_for_writers(lock, [&] { return batches_.size() < batch_limit; });
    batches_.push_back(std::exchange(batch_, {}));
    lock.unlock();
    queued_.notify_one();
  }

  template <class Done>
  void wait_for_writers(std::unique_lock<std::mutex>& lock, Done done) {
    written_.wait(lock, [&] { return failure_ || done(); });
    if (failure_) std::rethrow_exception(failure_);
  }

  void work() {
    try {
      FileWriter writer(destination_);
      while (auto batch = take_batch()) {
        const auto write_all = [&] {
          for (FileTask& task : batch->tasks) writer.write(task);
        };
        batch->tasks.front().rest
            ? write_all()
            : destination_.activity().step("write", destination_.path_of(batch->folder), write_all);
        const std::scoped_lock lock(mutex_);
        busy_folders_.erase(std::find(busy_folders_.begin(), busy_folders_.end(), batch->folder));
        written_.notify_one();
      }
    } catch (...) {
      stop(std::current_exception());
    }
  }

  /// The kernel creates one file at a time in a folder, so a batch for a folder that no writer is in comes first.
  std::optional<Batch> take_batch() {
    std::unique_lock lock(mutex_);
    queued_.wait(lock, [&] { return stopped_ || !batches_.empty(); });
    if (stopped_) return std::nullopt;
    auto chosen = std::find_if(batches_.begin(), batches_.end(), [&](const Batch& batch) {
      return std::count(busy_folders_.begin(), busy_folders_.end(), batch.folder) == 0;
    });
    if (chosen == batches_.end()) chosen = batches_.begin();
    std::optional<Batch> batch = std::move(*chosen);
    batches_.erase(chosen);
    busy_folders_.push_back(batch->folder);
    return batch;
  }

  void stop(const std::exception_ptr& failure) {
    const std::scoped_lock lock(mutex_);
    if (!failure_) failure_ = failure;
    stopped_ = true;
    if (open_file_) open_file_->close();
    queued_.notify_all();
    written_.notify_all();
  }

  TreeDestination& destination_;
  std::size_t thread_limit_;
  std::size_t memory_limit_;
  FileWriter<> own_writer_{destination_};

  // Dropping a slice takes the mutex, so nothing below may be dropped while it is held, or outlive it.
  std::mutex mutex_;
  std::condition_variable queued_;
  std::condition_variable written_;
  std::size_t held_buffers_ = 0;
  std::atomic<std::size_t> held_bytes_ = 0;
  bool stopped_ = false;
  std::exception_ptr failure_;
  std::vector<std::string_view> busy_folders_;
  std::shared_ptr<Queue<Slice>> open_file_;
  std::deque<Batch> batches_;

  Batch batch_;
  std::shared_ptr<void> last_buffer_;
  std::vector<std::jthread> threads_;
};

}  // namespace ddpnode::detail
