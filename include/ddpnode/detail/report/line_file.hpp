#pragma once

#include <atomic>
#include <ddpnode/detail/base/file.hpp>
#include <ddpnode/detail/base/queue.hpp>
#include <ddpnode/detail/base/thread.hpp>
#include <memory>
#include <optional>
#include <string>

namespace ddpnode::detail {

/// Appends lines to a file from a thread of its own, so that a hung file system never holds up the caller.
/// Thread-safe, but for finish().
class LineFile : NonCopyable {
 public:
  explicit LineFile(const fs::path& path)
      : path_(fs::absolute(path)), writer_(run_detached([lines = lines_, path = path_] {
          make_folders(path.parent_path());
          File file(path, O_WRONLY | O_CREAT | O_APPEND);
          while (const auto line = lines->pop()) file.write(*line);
          file.close();
        })) {}
  ~LineFile() { lines_->close(); }

  /// Never waits: a line that finds the queue full is dropped and counted. `line` ends with its newline.
  void append(std::string line) {
    if (!lines_->try_push(line)) ++dropped_;
  }

  /// Waits up to `timeout` for the lines to be written. Returns what went wrong, if anything did.
  std::optional<std::string> finish(Seconds timeout) {
    lines_->close();
    if (!writer_.valid()) return std::nullopt;
    if (!is_ready(writer_, timeout)) return concat(path_, " is incomplete: its file system does not answer");
    try {
      writer_.get();
    } catch (const Error& error) {
      return error.what();
    }
    if (dropped_ == 0) return std::nullopt;
    return concat(path_, " lacks ", counted(dropped_.load(), "line"), ": its file system was too slow");
  }

 private:
  std::shared_ptr<Queue<std::string>> lines_ = std::make_shared<Queue<std::string>>(65536);
  std::atomic<std::uint64_t> dropped_{0};
  fs::path path_;
  std::future<void> writer_;
};

}  // namespace ddpnode::detail
