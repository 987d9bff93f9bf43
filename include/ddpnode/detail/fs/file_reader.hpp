// Reads whole files from a shared file system, and tells damage from a failure to read.
#pragma once

#include <ddpnode/detail/base/file.hpp>
#include <ddpnode/detail/fs/retry.hpp>
#include <new>

namespace ddpnode::detail {

/// A file is missing, or has the wrong size, checksum or syntax. After any other error it may well be whole, so
/// it must be neither passed over nor removed.
class Damaged : public Error {
 public:
  template <class... Parts>
  explicit Damaged(const fs::path& path, const Parts&... parts) : Error(concat(path, ' ', parts...)) {}
};

/// Every call may hang, so each is a step of an Activity. Errors that may pass are retried. For one thread.
/// The Activity must outlive this.
class FileReader {
 public:
  static constexpr std::size_t call_bytes = 4U << 20U;
  using SizeCheck = std::function<void(std::uint64_t)>;

  FileReader(Activity& activity, const LogSink& log, Seconds timeout)
      : activity_(activity), log_(log), retries_(log, timeout) {}

  [[nodiscard]] Activity& activity() const { return activity_; }
  [[nodiscard]] const LogSink& log() const { return log_; }

  /// Runs `work`, which only reads. After an error that did not pass there are no more retries, or a file system
  /// that is down would be waited for once per file.
  template <class Work>
  auto with_retries(Work work) {
    try {
      return has_given_up_ ? work() : retries_.run(activity_, work);
    } catch (const SystemError& error) {
      has_given_up_ = has_given_up_ || may_pass(error.code());
      throw;
    }
  }

  /// A whole file. `check(size)` may refuse it before any memory is taken.
  std::string read(const fs::path& path, const SizeCheck& check = [](std::uint64_t) {}) {
    File file;
    const std::uint64_t size = open(path, file);
    check(size);
    std::string bytes = room_for(path, size);
    read_at(path, file, bytes, 0);
    return bytes;
  }

  /// Opens `path` as `file`, and returns its size.
  std::uint64_t open(const fs::path& path, File& file) {
    file = File();
    const struct stat status = with_open(path, file, "fstat", [&] { return file.status(); });
    if (!S_ISREG(status.st_mode)) throw Damaged(path, "is not a file");
    return static_cast<std::uint64_t>(status.st_size);
  }

  /// Fills `bytes` from a file that open() has given.
  void read_at(const fs::path& path, File& file, std::span<char> bytes, std::uint64_t offset) {
    for (std::size_t done = 0; done < bytes.size(); done += call_bytes) {
      const std::span part = bytes.subspan(done, std::min(call_bytes, bytes.size() - done));
      const std::size_t count = with_open(path, file, "read", [&] { return file.read_at(part, offset + done); });
      if (count < part.size()) throw Damaged(path, "shrank while it was read");
      activity_.advance(count);
    }
  }

  /// Memory for that many bytes of `path`.
  static std::string room_for(const fs::path& path, std::size_t size) {
    return within_memory(path, [&] { return std::string(size, '\0'); });
  }

 protected:
  template <class Work>
  static std::invoke_result_t<Work> within_memory(const fs::path& path, Work work) {
    try {
      return work();
    } catch (const std::bad_alloc&) {
      throw SystemError(concat("cannot read ", path), ENOMEM);
    }
  }

 private:
  /// Runs `work()` on `file`, which is opened first, and again after each failure: a stale handle stays stale.
  template <class Work>
  std::invoke_result_t<Work> with_open(const fs::path& path, File& file, std::string_view call, Work work) {
    try {
      return with_retries([&, is_fresh = true]() mutable {
        if (!std::exchange(is_fresh, false) || !file) {
          activity_.step("open", path.native(), [&] { file = File(path, O_RDONLY | O_NONBLOCK); });
        }
        return activity_.step(call, path.native(), work);
      });
    } catch (const SystemError& error) {
      if (error.code() == ENOENT || error.code() == ENOTDIR) throw Damaged(path, "is missing");
      throw;
    }
  }

  Activity& activity_;
  LogSink log_;
  ReadRetries retries_;
  bool has_given_up_ = false;
};

}  // namespace ddpnode::detail
