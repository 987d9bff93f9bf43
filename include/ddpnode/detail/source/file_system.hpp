// The Source of paths.
#pragma once

#include <ddpnode/detail/base/folder.hpp>
#include <ddpnode/detail/base/url.hpp>
#include <ddpnode/detail/fs/retry.hpp>
#include <ddpnode/detail/source/source.hpp>
#include <mutex>

namespace ddpnode::detail {

/// Its calls try again after an error that may pass.
class FileSystemSource : public Source {
 public:
  FileSystemSource(const LogSink& log, Seconds timeout) : retries_(log, timeout) {}

  [[nodiscard]] std::vector<std::string> list(const std::string& folder) const override {
    return with_retries(retries_, [&] { return list_folder(folder); });
  }

  [[nodiscard]] std::optional<Identity> identity(const std::string& path) const override {
    return with_retries(retries_, [&] { return identify(path); });
  }

  [[nodiscard]] std::unique_ptr<SourceFile> open(const std::string& path, const Identity&,
                                                 bool in_parts) const override {
    return with_retries(retries_, [&] { return std::make_unique<OpenFile>(path, in_parts, retries_); });
  }

  [[nodiscard]] bool is_same(const std::string& one, const std::string& other) const override {
    std::error_code unknown;
    return fs::equivalent(one, other, unknown);
  }

 private:
  /// The caller's Activity step covers the pauses between tries too, so they need no Activity of their own.
  template <class Work>
  static std::invoke_result_t<Work&> with_retries(const ReadRetries& retries, Work work) {
    Activity unwatched;
    return retries.run(unwatched, std::move(work));
  }

  class OpenFile final : public SourceFile {
   public:
    OpenFile(std::string path, bool in_parts, const ReadRetries& retries)
        : path_(std::move(path)), in_parts_(in_parts), retries_(retries), file_(open()) {}

    /// A handle that has failed may be stale for good, so the next try opens the file again.
    [[nodiscard]] std::size_t read_at(std::span<char> buffer, std::uint64_t offset) const override {
      return with_retries(retries_, [&, is_retry = false]() mutable {
        std::shared_ptr<const File> file = std::exchange(is_retry, true) ? open() : nullptr;
        std::shared_ptr<const File> failed;  // closed after the lock is released, since that can hang
        if (const std::scoped_lock lock(mutex_); file) {
          failed = std::exchange(file_, file);
        } else {
          file = file_;
        }
        return file->read_at(buffer, offset);
      });
    }

   private:
    [[nodiscard]] std::shared_ptr<const File> open() const {
      auto file = std::make_shared<const File>(fs::path(path_), O_RDONLY);
      if (in_parts_) ::posix_fadvise(file->descriptor(), 0, 0, POSIX_FADV_RANDOM);
      return file;
    }

    std::string path_;
    bool in_parts_;
    const ReadRetries& retries_;
    mutable std::mutex mutex_;
    mutable std::shared_ptr<const File> file_;
  };

  /// Asks the server: NFS would answer a plain stat from a cache that is up to a minute old.
  static std::optional<Identity> identify(const std::string& path) {
    struct statx status{};
    constexpr unsigned wanted = STATX_TYPE | STATX_MODE | STATX_INO | STATX_SIZE | STATX_MTIME | STATX_CTIME;
    if (uninterrupted([&] { return ::statx(AT_FDCWD, path.c_str(), AT_STATX_FORCE_SYNC, wanted, &status); }) != 0) {
      if (errno == ENOENT || errno == ENOTDIR) return std::nullopt;
      fail_errno("cannot stat ", path);
    }
    const auto nanoseconds = [](statx_timestamp time) {
      return static_cast<std::int64_t>(static_cast<std::uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec);
    };
    return Identity{status.stx_size, nanoseconds(status.stx_mtime), nanoseconds(status.stx_ctime), status.stx_mode,
                    status.stx_ino};
  }

  ReadRetries retries_;
};

/// Whether `path` is a URL with one slash for two, as Python's pathlib leaves it.
inline bool is_flattened_url(std::string_view path) {
  return !is_url(path) && matches_any(lower_case(path.substr(0, path.find('/') + 1)), "http:/ https:/ s3:/");
}

/// Absolute, without "." or a final slash. ".." stays, as it may follow a link.
inline fs::path source_path(const fs::path& given) {
  if (given.empty()) fail("the source path is empty");
  if (const auto scheme = url_scheme(given.native())) {
    fail("a URL like ", without_secrets(*scheme), " is not supported here: name a file or a folder");
  }
  if (is_flattened_url(given.native())) fail("a URL has lost a slash of its ://. In Python, pass a str and no Path");
  fs::path path;
  for (const fs::path& part : fs::absolute(given)) {
    if (!part.empty() && part != ".") path /= part;
  }
  return path;
}

}  // namespace ddpnode::detail
