// Plain POSIX files, with every result checked.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <ddpnode/detail/base/fail.hpp>
#include <ddpnode/detail/base/system.hpp>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace ddpnode::detail {

namespace fs = std::filesystem;

/// Repeats a system call that a signal interrupted.
template <class SystemCall>
auto uninterrupted(SystemCall call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

/// Owns a file descriptor, and knows its path for messages. All failures are SystemErrors.
class File {
 public:
  File() = default;
  File(int descriptor, std::string path) : descriptor_(descriptor), path_(std::move(path)) {}
  /// Messages call it `shown`, if that is given: a temporary name would tell the user nothing.
  File(const fs::path& path, int flags, mode_t mode = 0666, const fs::path& shown = {})
      : path_((shown.empty() ? path : shown).native()) {
    descriptor_ = uninterrupted([&] { return ::open(path.c_str(), flags | O_CLOEXEC, mode); });
    if (descriptor_ < 0) fail_errno((flags & O_EXCL) != 0 ? "cannot create " : "cannot open ", path_);
  }
  File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)), path_(std::move(other.path_)) {}
  File& operator=(File&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    std::swap(path_, other.path_);
    return *this;
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() {
    if (descriptor_ >= 0) ::close(descriptor_);
  }

  explicit operator bool() const { return descriptor_ >= 0; }
  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] const std::string& path() const { return path_; }

  [[nodiscard]] struct stat status() const {
    struct stat result{};
    if (::fstat(descriptor_, &result) != 0) fail_errno("cannot stat ", path_);
    return result;
  }

  /// Fills `buffer` from `offset` on. Returns fewer bytes only at the end of the file.
  [[nodiscard]] std::size_t read_at(std::span<char> buffer, std::uint64_t offset) const {
    std::size_t done = 0;
    while (done < buffer.size()) {
      const auto count = uninterrupted([&] {
        return ::pread(descriptor_, buffer.data() + done, buffer.size() - done, static_cast<off_t>(offset + done));
      });
      if (count < 0) fail_errno("cannot read ", path_);
      if (count == 0) break;
      done += static_cast<std::size_t>(count);
    }
    return done;
  }

  void write(std::string_view bytes) const {
    while (!bytes.empty()) {
      const auto count = uninterrupted([&] { return ::write(descriptor_, bytes.data(), bytes.size()); });
      if (count < 0) fail_errno("cannot write ", path_);
      bytes.remove_prefix(static_cast<std::size_t>(count));
    }
  }

  void write_at(std::string_view bytes, std::uint64_t offset) const {
    while (!bytes.empty()) {
      const auto count =
          uninterrupted([&] { return ::pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset)); });
      if (count < 0) fail_errno("cannot write ", path_);
      bytes.remove_prefix(static_cast<std::size_t>(count));
      offset += static_cast<std::uint64_t>(count);
    }
  }

  void sync() const {
    if (uninterrupted([&] { return ::fsync(descriptor_); }) != 0) fail_errno("cannot fsync ", path_);
  }

  /// Call this after writing: a full quota may show only here. It is never retried.
  void close() {
    if (::close(std::exchange(descriptor_, -1)) != 0) fail_errno("cannot close ", path_);
  }

 private:
  int descriptor_ = -1;
  std::string path_;
};

/// What is at `path`, following links, or nothing if it does not exist.
inline std::optional<struct stat> status_of(const fs::path& path) {
  struct stat result{};
  if (uninterrupted([&] { return ::stat(path.c_str(), &result); }) == 0) return result;
  if (errno == ENOENT || errno == ENOTDIR) return std::nullopt;
  fail_errno("cannot stat ", path);
}

/// The time since `path` itself was modified, or 0 if that cannot be told.
inline Seconds age_of(const fs::path& path) {
  struct stat status{};
  if (::lstat(path.c_str(), &status) != 0) return Seconds(0);
  return since_epoch() - Seconds(status.st_mtim.tv_sec) - std::chrono::nanoseconds(status.st_mtim.tv_nsec);
}

/// All of a file that fits in memory. Also right for /proc, where sizes are 0.
inline std::string read_file(const fs::path& path) {
  const File file(path, O_RDONLY);
  std::string content(static_cast<std::size_t>(file.status().st_size) + 4096, '\0');
  std::size_t size = 0;
  while ((size += file.read_at(std::span(content).subspan(size), size)) == content.size()) content.resize(2 * size);
  content.resize(size);
  return content;
}

/// Empty if the file cannot be read.
inline std::string read_if_possible(const fs::path& file) {
  try {
    return read_file(file);
  } catch (const SystemError&) {
    return "";
  }
}

/// Reads a file or a pipe to its end, or until it has `enough` bytes or more.
inline std::string read_stream(const File& file, std::size_t enough = SIZE_MAX) {
  std::string content;
  std::string buffer(std::size_t{1} << 16U, '\0');
  while (const auto count = uninterrupted([&] { return ::read(file.descriptor(), buffer.data(), buffer.size()); })) {
    if (count < 0) fail_errno("cannot read ", file.path());
    content.append(buffer, 0, static_cast<std::size_t>(count));
    if (content.size() >= enough) break;
  }
  return content;
}

inline void write_file(const fs::path& path, std::string_view content) {
  File file(path, O_WRONLY | O_CREAT | O_TRUNC);
  file.write(content);
  file.close();
}

inline void rename_path(const fs::path& from, const fs::path& to) {
  if (::rename(from.c_str(), to.c_str()) != 0) fail_errno("cannot rename ", from, " to ", to);
}

/// Like `mkdir -p`, and safe beside other processes that do the same.
inline void make_folders(const fs::path& path, mode_t mode = 0777) {
  if (::mkdir(path.c_str(), mode) == 0 || errno == EEXIST) return;
  if (errno == ENOENT && path.has_relative_path() && path.has_parent_path()) {
    make_folders(path.parent_path());
    if (::mkdir(path.c_str(), mode) == 0 || errno == EEXIST) return;
  }
  fail_errno("cannot create the folder ", path);
}

/// Removes a file or a link. One that is missing already is no error.
inline void remove_file(const fs::path& path) {
  if (::unlink(path.c_str()) != 0 && errno != ENOENT) fail_errno("cannot remove ", path);
}

}  // namespace ddpnode::detail
