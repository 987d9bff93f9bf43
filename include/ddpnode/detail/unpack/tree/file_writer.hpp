// What one writer thread does: create files, inflate zip members, hash.
#pragma once

#include <atomic>
#include <ddpnode/detail/base/file.hpp>
#include <ddpnode/detail/fs/hash.hpp>
#include <ddpnode/detail/fs/watched.hpp>
#include <ddpnode/detail/unpack/format/zip.hpp>
#include <ddpnode/detail/unpack/tree/index.hpp>

namespace ddpnode::detail {

/// Where a tree is built, and what it may take there. Shared by the threads that build it.
class TreeDestination {
 public:
  /// `room` is the free space. With `room_is_binding` it is enforced here, as the kernel will not say when a tmpfs
  /// passes the job's memory limit: it kills the job.
  TreeDestination(const fs::path& folder, const StageLimits& limits, std::uint64_t room, bool room_is_binding,
                  Activity& activity)
      : root_(folder, O_PATH | O_DIRECTORY),
        limits_(limits),
        room_(room),
        room_is_binding_(room_is_binding),
        activity_(activity) {}

  [[nodiscard]] int root() const { return root_.descriptor(); }
  [[nodiscard]] std::string path_of(std::string_view relative) const { return join_path(root_.path(), relative); }
  [[nodiscard]] const StageLimits& limits() const { return limits_; }
  [[nodiscard]] Activity& activity() const { return activity_; }
  [[nodiscard]] std::uint64_t bytes_out() const { return bytes_out_; }
  /// Above 0 once it has refused for lack of room: the least that the tree needs.
  [[nodiscard]] std::uint64_t refused_bytes() const { return refused_bytes_; }

  /// Refuses at once a file that says it is too large.
  void expect(std::string_view path, std::uint64_t size) {
    if (size > limits_.bytes) {
      fail(abridged(path), " has ", human_bytes(size), "; the limit is ", human_bytes(limits_.bytes));
    }
    if (size > room_) {
      refused_bytes_ = size;
      fail("no space on scratch: ", path_of(path), " needs ", human_bytes(size), ", and ", human_bytes(room_),
           " are free");
    }
  }

  /// Call before writing `bytes`, which take `pages` of 4 KiB.
  void account(std::uint64_t bytes, std::uint64_t pages) {
    if (bytes_out_.fetch_add(bytes, std::memory_order_relaxed) + bytes > limits_.bytes) {
      fail("it unpacks to more than the limit of ", human_bytes(limits_.bytes));
    }
    if (room_is_binding_ && pages_.fetch_add(pages) + pages > room_ / 4096) {
      refused_bytes_ = room_ + 1;
      fail("no space on scratch: ", root_.path(), " is in memory, and the job's memory limit leaves ",
           human_bytes(room_));
    }
  }

 private:
  File root_;
  StageLimits limits_;
  std::uint64_t room_;
  bool room_is_binding_;
  Activity& activity_;
  std::atomic<std::uint64_t> bytes_out_ = 0;
  std::atomic<std::uint64_t> pages_ = 0;
  std::atomic<std::uint64_t> refused_bytes_ = 0;
};

/// One file to write. Most are whole in `first` and `second`. The rest of a large one follows, up to an empty slice.
struct FileTask {
  TreeRecord* record = nullptr;
  std::uint32_t mode = 0;
  std::int64_t modified = 0;
  std::optional<ZipCoding> coding{};
  Slice first{};
  Slice second{};
  std::function<Slice()> rest{};
};

template <class = WhenUsed>
class FileWriter {
 public:
  explicit FileWriter(TreeDestination& destination) : destination_(destination) {}

  /// Fills in the record's size and hash.
  void write(FileTask& task) {
    TaskStream stored(task);
    if (!task.coding) return write(task, stored);
    ZipContentStream content(stored, *task.coding, task.record->path, buffers_);
    write(task, content);
  }

 private:
  class TaskStream final : public ByteStream {
   public:
    explicit TaskStream(FileTask& task) : task_(task) {}
    Slice next() override {
      if (!task_.first.empty()) return std::exchange(task_.first, std::exchange(task_.second, {}));
      return task_.rest ? task_.rest() : Slice{};
    }

   private:
    FileTask& task_;
  };

  void write(const FileTask& task, ByteStream& content) {
    TreeRecord& record = *task.record;
    // Small files are watched by the batch. A large one also waits for its data, which is no stall of the disk.
    const auto on_disk = [&](const char* call, const auto& work) {
      task.rest ? destination_.activity().step(call, destination_.path_of(record.path), work) : work();
    };
    File file;
    on_disk("open", [&] { file = create(record.path, task.mode); });
    hasher_.reset();
    std::uint64_t size = 0;
    bool ends_in_hole = false;
    for (Slice slice = content.next(); !slice.empty(); slice = content.next()) {
      ends_in_hole = !slice.buffer;
      destination_.account(slice.size(), ends_in_hole ? 0 : (size + slice.size() + 4095) / 4096 - (size + 4095) / 4096);
      hasher_.add(slice.bytes);
      if (!ends_in_hole) on_disk("write", [&] { file.write_at(slice.bytes, size); });
      size += slice.size();
      destination_.activity().advance();
      destination_.activity().check_cancelled();
      slice = {};  // the producer may be waiting for this buffer
    }
    on_disk("close", [&] {
      if (ends_in_hole && ::ftruncate(file.descriptor(), static_cast<off_t>(size)) != 0) {
        fail_errno("cannot write ", file.path());
      }
      if (task.modified > 0 && record.path.ends_with(".py")) {  // or Python would not trust its byte code
        const std::array<timespec, 2> times{{{0, UTIME_OMIT}, {task.modified, 0}}};
        ::futimens(file.descriptor(), times.data());
      }
      file.close();
    });
    if (size == 0) destination_.activity().advance();  // any other file has counted as progress above
    record.size = size;
    record.hash = hasher_.value();
    record.written = std::chrono::system_clock::now().time_since_epoch();
  }

  /// No link exists in the tree until all files are written, so no path here can lead outside it.
  File create(std::string_view path, std::uint32_t mode) {
    const std::string_view folder = folder_of(path);
    if (!folder_ || folder != folder_path_) {
      folder_path_ = folder;
      folder_ = File(destination_.path_of(folder), O_PATH | O_DIRECTORY);
    }
    const std::string_view name = base_name(path);  // ends at the path's NUL
    const int descriptor = uninterrupted([&] {
      return ::openat(folder_.descriptor(), &name.front(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                      (mode & 0755U) | S_IRUSR);
    });
    if (descriptor < 0) fail_errno("cannot create ", folder_.path(), '/', name);
    return {descriptor, join_path(folder_.path(), name)};
  }

  TreeDestination& destination_;
  BufferPool buffers_{512U << 10U};
  Hasher hasher_;
  File folder_;
  std::string folder_path_;
};

}  // namespace ddpnode::detail
