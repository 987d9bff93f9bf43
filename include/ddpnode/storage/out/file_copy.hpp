// Copies one file and reads it back, in calls so short that a slow file system is never taken for a stuck one.
#pragma once

#include <algorithm>
#include <ddpnode/base/file_steps.hpp>
#include <ddpnode/storage/out/inventory.hpp>
#include <functional>
#include <optional>
#include <string>

namespace ddpnode::detail::out {

/// How many bytes to entrust to one call. It starts at what 8 kB/s move within the time-out, grows while calls are
/// quick and shrinks when they are not. With the default time-out, no portion is below 4 MiB.
class Portion {
 public:
  static constexpr std::uint64_t large = 4U << 20U;

  /// `at_most` times the size of the largest single read or write.
  explicit Portion(Seconds timeout, std::uint64_t at_most = 1)
      : aim_(std::min(timeout / 4, Seconds(15))),
        least_(moved_within(timeout, 8e3)),
        most_(at_most * moved_within(timeout, 128e3)) {}

  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }

  /// A call with `moved` bytes took this long.
  void observe(std::uint64_t moved, Seconds took) {
    if (took > aim_) {
      bytes_ = std::max(least_, bytes_ / 4);
    } else if (moved >= bytes_ && took < aim_ / 2) {
      bytes_ = std::min(most_, bytes_ * (took < aim_ / 8 ? 4 : 2));
    }
  }

 private:
  static std::uint64_t moved_within(Seconds time, double rate) {
    std::uint64_t bytes = 4096;
    while (bytes < large && static_cast<double>(2 * bytes) <= time.count() * rate) bytes *= 2;
    return bytes;
  }

  Seconds aim_;
  std::uint64_t least_;
  std::uint64_t most_;
  std::uint64_t bytes_ = least_;
};

/// One thread's buffers, and what it has learnt about the file system's speed.
class FileCopier {
 public:
  /// `between_calls` runs after each portion.
  FileCopier(Activity& activity, Seconds timeout, std::function<void()> between_calls)
      : activity_(activity),
        between_calls_(std::move(between_calls)),
        write_(timeout),
        read_(timeout),
        unsynced_(timeout, 64) {}

  /// Copies `item` from `original` to the new file `copy`, which messages call `shown`.
  void copy(const Item& item, const fs::path& original, const fs::path& copy, const std::string& shown) {
    const File from = open(original, original.native(), O_RDONLY | O_NONBLOCK);
    if (file_item(item.name, from.status()) != item) throw Changed(original);
    File to = open(copy, shown, O_WRONLY | O_CREAT | O_EXCL, (item.mode & 0777) | S_IRUSR);
    close_after(to, [&] { send(from, to, item.size); });
    File back = open(copy, shown, O_RDONLY);
    close_after(back, [&] {
      if (reads_back_equal(from, back, item.size)) return;
      if (file_item(item.name, from.status()) != item) throw Changed(original);
      throw SystemError(concat(shown, " reads back differently from ", original), EIO);
    });
  }

 private:
  File open(const fs::path& path, const std::string& shown, int flags, mode_t mode = 0) {
    return activity_.step("open", shown, [&] { return File(path, flags, mode, shown); });
  }

  /// A close can hang too, so it is a step also after a failure.
  template <class Work>
  void close_after(File& file, Work work) {
    const std::string path = file.path();
    try {
      work();
    } catch (const Error&) {
      activity_.step("close", path, [&] { file = File(); });
      throw;
    }
    activity_.step("close", path, [&] { file.close(); });
  }

  template <class Work>
  Seconds timed(std::string_view call, const File& file, Work work) {
    const auto start = Clock::now();
    activity_.step(call, file.path(), work);
    return since(start);
  }

  std::string_view read(const File& file, std::string& buffer, std::uint64_t offset, std::uint64_t count) {
    if (buffer.size() < count) buffer.resize(count);
    return {buffer.data(),
            activity_.step("read", file.path(), [&] { return file.read_at({buffer.data(), count}, offset); })};
  }

  /// Writes may only fill a cache, and one fsync of gigabytes would show no progress. So it syncs as it goes.
  void send(const File& from, const File& to, std::uint64_t size) {
    const auto sync = [&] { return timed("fsync", to, [&] { to.sync(); }); };
    if (!idle_sync_ && size > unsynced_.bytes()) idle_sync_ = sync();
    std::uint64_t synced = 0;
    for (std::uint64_t done = 0; done < size; between_calls_()) {
      const auto bytes = read(from, original_, done, std::min({write_.bytes(), unsynced_.bytes(), size - done}));
      if (bytes.empty()) throw Changed(from.path());
      write_.observe(bytes.size(), timed("write", to, [&] { to.write(bytes); }));
      activity_.advance(bytes.size());
      done += bytes.size();
      if (done < size && done - synced >= unsynced_.bytes()) {
        unsynced_.observe(done - synced, sync() - idle_sync_.value_or(Seconds(0)));
        synced = done;
      }
    }
    sync();
  }

  bool reads_back_equal(const File& from, const File& back, std::uint64_t size) {
    const auto advise = [&](int advice) { ::posix_fadvise(back.descriptor(), 0, 0, advice); };
    activity_.step("fadvise", back.path(), [&] { advise(POSIX_FADV_DONTNEED); });  // ask the server, not our cache
    for (std::uint64_t done = 0; done < size; between_calls_()) {
      const std::uint64_t count = std::min(read_.bytes(), size - done);
      advise(read_.bytes() < Portion::large ? POSIX_FADV_RANDOM : POSIX_FADV_NORMAL);  // read-ahead enlarges a call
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
  Portion write_;
  Portion read_;
  Portion unsynced_;
  std::optional<Seconds> idle_sync_;  ///< what an fsync costs with nothing to write
  std::string original_;
  std::string copy_;
};

}  // namespace ddpnode::detail::out
