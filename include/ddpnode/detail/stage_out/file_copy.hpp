// Copies one file and reads it back, in calls so short that a slow file system is never taken for a stuck one.
#pragma once

#include <algorithm>
#include <ddpnode/detail/fs/file_steps.hpp>
#include <ddpnode/detail/fs/syncing_writer.hpp>
#include <ddpnode/detail/stage_out/inventory.hpp>
#include <functional>
#include <string>

namespace ddpnode::detail::out {

/// One thread's buffers, and what it has learnt about the file system's speed.
class FileCopier {
 public:
  /// `between_calls` runs after each read or write.
  FileCopier(Activity& activity, Seconds timeout, std::function<void()> between_calls)
      : activity_(activity), between_calls_(std::move(between_calls)), writer_(activity, timeout), read_(timeout) {}

  /// Copies `item` from `original` to the new file `copy`, which messages call `shown`.
  void copy(const InventoryItem& item, const fs::path& original, const fs::path& copy, const std::string& shown,
            mode_t mode) {
    const File from = open_unchanged(item, original);
    File to = open(copy, shown, O_WRONLY | O_CREAT | O_EXCL, mode | S_IRUSR);
    close_after(to, [&] { send(from, to, item.size); });
  }

  /// Reads the copy back from byte `done` on, and throws EIO if it differs. False if `enough()` has stopped it early.
  bool check(const InventoryItem& item, const fs::path& original, const fs::path& copy, const std::string& shown,
             std::uint64_t& done, const std::function<bool()>& enough) {
    if (enough()) return false;
    const File from = open_unchanged(item, original);
    File back = open(copy, shown, O_RDONLY);
    close_after(back, [&] {
      if (reads_back_equal(from, back, item.size, done, enough)) return;
      if (file_item(item.name, from.status()) != item) throw Changed(original);
      throw SystemError(concat(shown, " reads back differently from ", original), EIO);
    });
    return done == item.size;
  }

 private:
  File open(const fs::path& path, const std::string& shown, int flags, mode_t mode = 0) {
    return activity_.step("open", shown, [&] { return File(path, flags, mode, shown); });
  }

  File open_unchanged(const InventoryItem& item, const fs::path& original) {
    File file = open(original, original.native(), O_RDONLY | O_NONBLOCK);
    if (file_item(item.name, file.status()) != item) throw Changed(original);
    return file;
  }

  /// A close can hang too, so it is a step also after a failure.
  template <class Work>
  void close_after(File& file, Work work) {
    const std::string path = file.path();
    try {
      work();
    } catch (const Error&) {
      const Activity::Uncancellable to_the_end;
      activity_.step("close", path, [&] { file = File(); });
      throw;
    }
    activity_.step("close", path, [&] { file.close(); });
  }

  std::string_view read(const File& file, std::string& buffer, std::uint64_t offset, std::uint64_t count) {
    if (buffer.size() < count) buffer.resize(count);
    return {buffer.data(),
            activity_.step("read", file.path(), [&] { return file.read_at({buffer.data(), count}, offset); })};
  }

  void send(const File& from, const File& to, std::uint64_t size) {
    writer_.begin(to, size);
    for (std::uint64_t done = 0; done < size; between_calls_()) {
      const auto bytes = read(from, original_, done, std::min(writer_.call_size(), size - done));
      if (bytes.empty()) throw Changed(from.path());
      writer_.write(to, bytes);
      done += bytes.size();
    }
    writer_.finish(to);
  }

  bool reads_back_equal(const File& from, const File& back, std::uint64_t size, std::uint64_t& done,
                        const std::function<bool()>& enough) {
    const auto advise = [&](int advice) { ::posix_fadvise(back.descriptor(), 0, 0, advice); };
    activity_.step("fadvise", back.path(), [&] { advise(POSIX_FADV_DONTNEED); });  // ask the server, not our cache
    for (; done < size && !enough(); between_calls_()) {
      const std::uint64_t count = std::min(read_.bytes(), size - done);
      advise(read_.bytes() < CallSize::large ? POSIX_FADV_RANDOM : POSIX_FADV_NORMAL);  // read-ahead enlarges a call
      const auto start = Clock::now();
      const auto found = read(back, copy_, done, count);
      read_.observe(count, since(start));
      if (found.size() != count || found != read(from, original_, done, count)) return false;
      done += count;
    }
    return activity_.step("stat", back.path(), [&] { return back.status().st_size; }) == static_cast<off_t>(size);
  }

  Activity& activity_;
  std::function<void()> between_calls_;
  SyncingWriter writer_;
  CallSize read_;
  std::string original_;
  std::string copy_;
};

}  // namespace ddpnode::detail::out
