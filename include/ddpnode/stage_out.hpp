// Getting results from a node's disk to the shared file system. Nothing here calls MPI or is collective.
#pragma once

#include <ddpnode/base/error.hpp>
#include <ddpnode/base/stall.hpp>
#include <ddpnode/storage/out/placeholders.hpp>
#include <ddpnode/storage/out/publish.hpp>
#include <filesystem>
#include <future>
#include <optional>

namespace ddpnode {

struct StageOutOptions {
  /// Lets a folder take the place of an existing one and all that it holds, unless it has no files or links into
  /// that one. A file always replaces a file.
  bool replace = false;
  /// How long the file system may make no progress. Default: DDPNODE_STALL_TIMEOUT, else ten minutes.
  std::optional<Seconds> stall_timeout{};
  /// How often a call is repeated after an error that may pass. The default waits 25 s in all.
  int retries = 8;
  /// What `{rank}` stands for. Default: the rank that the launcher gave this process.
  std::optional<int> rank{};
};

namespace detail::out {

/// A call's arguments, checked, and free of the working directory and the environment, which may change meanwhile.
class Request {
 public:
  Request(const fs::path& local, const fs::path& destination, const StageOutOptions& options)
      : rank_(options.rank ? options.rank : launcher_rank(current_environment())),
        log_(rank_),
        settings_{options.replace, options.retries, stall_timeout_or_default(options.stall_timeout),
                  rank_.value_or(0) == 0 ? Sweep::always : Sweep::if_noted_or_small} {
    if (local.empty() || destination.empty()) fail("cannot stage out: a path is empty");
    if (options.retries < 0) fail("cannot stage out: retries must be 0 or more, not ", options.retries);
    const std::string& text = destination.native();
    if (url_scheme(text)) {
      fail("cannot stage out to ", text, ": the destination must be a path, not a URL");
    }
    if (const std::string first = text.substr(0, text.find('/')); first.ends_with(':')) {
      fail("cannot stage out to ", text, ": ", first, " looks like a host. For a local name, write ./", text);
    }
    for (const std::string& word : false_placeholders(text)) {
      log_.write(LogLevel::warning, concat(word, " stays as it is in ", text, ": only {rank} and {host} expand"));
    }
    if (!rank_ && text.find("{rank}") != std::string::npos) {
      log_.write(LogLevel::warning, concat("no launcher has given this process a rank, so {rank} is 0 in ", text));
    }
    local_ = fs::absolute(local);
    destination_ = fs::absolute(expand_placeholders(text, rank_.value_or(0), log_.host()));
  }

  [[nodiscard]] const LogSink& log() const { return log_; }

  [[nodiscard]] fs::path run() const {
    const std::string context = concat("cannot stage out ", local_, " to ", destination_, ": ");
    try {
      return run_watched(log_, settings_.stall_timeout, [*this](Activity& activity) {
        return publish(activity, log_, local_, destination_, settings_);
      });
    } catch (const SystemError& error) {
      const std::string_view text = error.what();
      throw SystemError(concat(context, text.substr(0, text.rfind(": "))), error.code());
    } catch (const Error& error) {
      fail(context, error.what());
    }
  }

 private:
  std::optional<int> rank_;
  LogSink log_;
  Settings settings_;
  fs::path local_;
  fs::path destination_;
};

}  // namespace detail::out

/// Copies the file or folder `local` to `destination`, reads it back, and only then gives it its name, which is
/// returned. A file sent to a folder goes inside it. `{rank}` and `{host}` expand in `destination`. Thread-safe.
/// Throws Error if it fails or stalls: `local` is never touched, and no part of a copy is ever published.
inline std::filesystem::path stage_out(const std::filesystem::path& local, const std::filesystem::path& destination,
                                       const StageOutOptions& options = {}) {
  return detail::out::Request(local, destination, options).run();
}

/// A stage-out that runs in the background. Use each from one thread at a time.
class PendingStageOut {
 public:
  /// Stands for no work, like one that was moved from.
  PendingStageOut() = default;
  /// For the library's own use.
  explicit PendingStageOut(const detail::out::Request& request)
      : result_(std::async(std::launch::async, [request] {
          try {
            return request.run();
          } catch (const std::exception& error) {
            request.log().write(LogLevel::error, error.what());  // now, since wait() may come hours later or never
            throw;
          }
        })) {}
  PendingStageOut(const PendingStageOut&) = delete;
  PendingStageOut& operator=(const PendingStageOut&) = delete;
  PendingStageOut(PendingStageOut&&) noexcept = default;
  /// Waits for its own work first, like the destructor.
  PendingStageOut& operator=(PendingStageOut&& other) noexcept {
    finish();
    result_ = std::move(other.result_);
    return *this;
  }
  /// Waits, under the stall time-out. A failure is in the log, but only wait() throws it.
  ~PendingStageOut() { finish(); }

  /// Whether wait() would return or throw at once.
  [[nodiscard]] bool done() const { return !result_.valid() || detail::is_ready(result_); }

  /// Returns or throws what stage_out() would, as often as it is called. With no work, the path is empty.
  std::filesystem::path wait() { return result_.valid() ? result_.get() : std::filesystem::path(); }

 private:
  void finish() const {
    if (result_.valid()) result_.wait();
  }

  std::shared_future<std::filesystem::path> result_;
};

/// Starts stage_out() on threads of its own, and returns without touching a file system. Leave `local` as it is
/// until the work is done. Throws Error for bad arguments.
[[nodiscard]] inline PendingStageOut stage_out_in_background(const std::filesystem::path& local,
                                                             const std::filesystem::path& destination,
                                                             const StageOutOptions& options = {}) {
  return PendingStageOut(detail::out::Request(local, destination, options));
}

}  // namespace ddpnode
