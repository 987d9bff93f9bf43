// Notices two live jobs on one directory, without locks. Each job keeps touching an empty file of its own, its
// marker, so one that a killed job left just grows old.
#pragma once

#include <ddpnode/detail/checkpoint/marker_files.hpp>
#include <memory>
#include <mutex>

namespace ddpnode::detail {

class DirectoryInUse : public Error {
 public:
  using Error::Error;
};

/// This job's marker in one directory. A thread touches it, and owns all that it uses, as it may hang. Thread-safe.
class JobMarker : NonCopyable {
 public:
  /// Takes the directory, waiting a few seconds at most to see whether another job's file is alive. Throws if one is.
  JobMarker(const fs::path& directory, Activity& activity) : state_(std::make_shared<State>(directory)) {
    try {
      MarkerWatch others = state_->watch_others();
      const auto live = others.await_live_one(activity, [&] { return state_->touch(activity); });
      if (live) throw DirectoryInUse(state_->complaint_about(*live));
      others.remove_all_seen(activity);
    } catch (...) {
      ::unlink(state_->file.c_str());
      throw;
    }
    toucher_ = run_detached([state = state_, stop = stop_.get_future()] {
      Activity unwatched;  // a stall is reported by those who write checkpoints
      MarkerWatch others = state->watch_others();
      for (int beats = 1; !is_ready(stop, MarkerWatch::beat); ++beats) {
        try {
          state->touch(unwatched);
          if (beats % 3 == 0) state->note_rival(others.live_one(unwatched));
        } catch (const Error&) {  // NOLINT(bugprone-empty-catch): and so is a failure
        }
      }
      ::unlink(state->file.c_str());
    });
  }
  ~JobMarker() {
    stop_.set_value();
    is_ready(toucher_, Seconds(2));
  }

  /// Another job that is alive here after all, as when both began during a stall.
  struct Rival {
    std::string complaint;
    bool came_first = false;
  };
  [[nodiscard]] std::optional<Rival> rival() const {
    const std::scoped_lock lock(state_->mutex);
    return state_->rival;
  }

 private:
  struct State {
    explicit State(const fs::path& directory) : file(directory / MarkerName::new_for_this_process()) {}

    [[nodiscard]] MarkerWatch watch_others() const { return MarkerWatch(file.parent_path(), file.filename()); }

    /// Returns the file system's own idea of the time.
    MarkerWatch::Stamp touch(Activity& activity) const {
      return activity.step("utimensat", file.native(), [&] {
        const File open(file, O_WRONLY | O_CREAT);
        if (::futimens(open.descriptor(), nullptr) != 0) fail_errno("cannot touch ", file);
        return MarkerWatch::stamp_of(open.status());
      });
    }

    [[nodiscard]] std::string complaint_about(const std::string& name) const {
      const MarkerName other = *MarkerName::parse(name);
      return concat("another job is using ", file.parent_path(), ": process ", other.owner.pid, " on ", other.host,
                    ". End it, or give each job a directory of its own");
    }

    void note_rival(const std::optional<std::string>& name) {
      const std::scoped_lock lock(mutex);
      rival = name ? std::optional(Rival{complaint_about(*name), *name < file.filename()}) : std::nullopt;
    }

    const fs::path file;
    std::mutex mutex;
    std::optional<Rival> rival;
  };

  std::shared_ptr<State> state_;
  std::promise<void> stop_;
  std::future<void> toucher_;
};

}  // namespace ddpnode::detail
