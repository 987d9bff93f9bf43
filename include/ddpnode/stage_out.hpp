// Getting results from a node's disk to the shared file system. Nothing here calls MPI or is collective.
#pragma once

#include <ddpnode/detail/base/compiler.hpp>
#include <ddpnode/error.hpp>
#include <ddpnode/log.hpp>
#include <ddpnode/seconds.hpp>
#include <filesystem>
#include <future>
#include <optional>
#include <stop_token>

namespace ddpnode {

struct StageOutOptions {
  /// Lets a folder take the place of an existing one and all that it holds, unless it has no files or links into
  /// that one. A file always replaces a file.
  bool replace = false;
  /// How long the file system may make no progress. Default: DDPNODE_STALL_TIMEOUT, else ten minutes.
  std::optional<Seconds> stall_timeout{};
  /// How often a call is repeated after an error that may pass. The default waits 25 s in all.
  int retries = 8;
  /// What `{rank}` stands for. Default: the rank that the launcher gave this process. With neither, it is an error.
  std::optional<int> rank{};
  /// A request makes the call fail and remove its copy, unless that has its name already.
  std::stop_token stop{};
  /// In the background it is called until the work is done, so what it refers to must outlive the PendingStageOut.
  LogCallback on_log{};
};

/// Copies the file or folder `local` to `destination`, reads it back, and only then gives it its name, which is
/// returned. A file sent to a folder goes inside it. `{rank}` and `{host}` expand in `destination`. Thread-safe.
/// Throws Error if it fails or stalls: `local` is never touched, and no part of a copy is ever published.
std::filesystem::path stage_out(const std::filesystem::path& local, const std::filesystem::path& destination,
                                const StageOutOptions& options = {});

/// A stage-out that runs in the background. Use each from one thread at a time.
class PendingStageOut {
 public:
  /// Stands for no work, like one that was moved from.
  PendingStageOut() = default;
  /// For the library's own use.
  PendingStageOut(std::future<std::filesystem::path> result, std::stop_token stop)
      : result_(std::move(result)), stop_(std::move(stop)) {}
  PendingStageOut(const PendingStageOut&) = delete;
  PendingStageOut& operator=(const PendingStageOut&) = delete;
  PendingStageOut(PendingStageOut&&) noexcept = default;
  /// Waits for its own work first, like the destructor.
  PendingStageOut& operator=(PendingStageOut&& other) noexcept {
    finish();
    result_ = std::move(other.result_);
    stop_ = std::move(other.stop_);
    has_waited_ = other.has_waited_;
    return *this;
  }
  /// Waits, under the stall time-out. After a failure that wait() has not thrown, the process cannot exit with 0,
  /// unless it was cancelled.
  ~PendingStageOut() { finish(); }

  /// Whether wait() would return or throw at once.
  [[nodiscard]] bool done() const {
    return !result_.valid() || result_.wait_for(Seconds(0)) == std::future_status::ready;
  }

  /// Returns or throws what stage_out() would, as often as it is called. With no work, the path is empty.
  std::filesystem::path wait() {
    has_waited_ = true;
    return result_.valid() ? result_.get() : std::filesystem::path();
  }

 private:
  void finish() const noexcept;

  std::shared_future<std::filesystem::path> result_;
  std::stop_token stop_;
  bool has_waited_ = false;
};

/// Starts stage_out() on threads of its own, and returns without touching a file system. Leave `local` as it is
/// until the work is done. A SIGTERM that would end the process waits for it. Throws Error for bad arguments.
[[nodiscard]] PendingStageOut stage_out_in_background(const std::filesystem::path& local,
                                                      const std::filesystem::path& destination,
                                                      const StageOutOptions& options = {});

}  // namespace ddpnode

#ifndef DDPNODE_PRECOMPILED
#include <ddpnode/detail/stage_out/stage_out_impl.hpp>
#endif
