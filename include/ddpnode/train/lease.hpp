// Notices two live jobs on one directory, without locks. Each job keeps touching an empty file of its own, so
// one that a killed job left just grows old.
#pragma once

#include <atomic>
#include <csignal>
#include <ddpnode/train/checkpoint_folders.hpp>
#include <map>
#include <memory>
#include <mutex>

namespace ddpnode::detail {

class DirectoryInUse : public Error {
 public:
  using Error::Error;
};

/// Thread-safe.
class Lease {
 public:
  static constexpr Seconds beat{1};
  static constexpr Seconds lifetime{4};  ///< of a file that is not touched

  /// Takes the directory, waiting up to `lifetime` to see whether another job's file is alive. Throws if one is.
  Lease(const fs::path& directory, Activity& activity) : state_(std::make_shared<State>(directory)) {
    try {
      wait_for_others(*state_, activity);
    } catch (...) {
      ::unlink(state_->file.c_str());
      throw;
    }
    keeper_ = run_detached([state = state_, stop = stop_.get_future()] {
      Activity unwatched;  // a stall is reported by those who write checkpoints
      Stamps seen;
      for (int beats = 1; !is_ready(stop, beat); ++beats) {
        try {
          state->touch(unwatched);
          if (beats % 3 == 0) state->note_rival(state->live_one(seen, unwatched));
        } catch (const Error&) {  // NOLINT(bugprone-empty-catch): and so is a failure
        }
      }
      ::unlink(state->file.c_str());
    });
  }
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() {
    stop_.set_value();
    is_ready(keeper_, Seconds(2));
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
  static constexpr std::string_view prefix = ".job-";
  using Stamps = std::map<std::string, std::chrono::nanoseconds>;

  /// A file's name is ".job-<start>-<pid>-<host>", with a start time of 16 hexadecimal digits.
  struct Owner {
    explicit Owner(std::string_view name) {
      name.remove_prefix(std::min(name.size(), prefix.size() + 17));
      pid = parse_number<int>(name.substr(0, name.find('-'))).value_or(0);
      host = name.substr(name.find('-') + 1);
    }
    [[nodiscard]] bool is_known_dead() const { return host == host_name() && ::kill(pid, 0) != 0 && errno == ESRCH; }
    int pid = 0;
    std::string host;
  };

  struct State {
    explicit State(const fs::path& directory)
        : file(directory / concat(prefix, hex(since_epoch().count()), '-', ::getpid(), '-', host_name())) {}

    /// Opening a file gets its attributes afresh, even on NFS.
    static std::chrono::nanoseconds stamp_of(const File& open) {
      const timespec time = open.status().st_mtim;
      return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
    }

    /// Returns the file system's own idea of the time.
    std::chrono::nanoseconds touch(Activity& activity) const {
      return activity.step("utimensat", file.native(), [&] {
        const File open(file, O_WRONLY | O_CREAT);
        if (::futimens(open.descriptor(), nullptr) != 0) fail_errno("cannot touch ", file);
        return stamp_of(open);
      });
    }

    /// Brings `seen` up to date with the other jobs' files, and returns one that has changed since.
    std::optional<std::string> live_one(Stamps& seen, Activity& activity) const {
      const Stamps before = std::exchange(seen, {});
      std::optional<std::string> live;
      for (const std::string& name : names_if_any(activity, file.parent_path())) {
        if (!name.starts_with(prefix) || name == file.filename()) continue;
        const fs::path other = file.parent_path() / name;
        try {
          seen[name] = activity.step("open", other.native(), [&] { return stamp_of(File(other, O_RDONLY)); });
        } catch (const SystemError&) {
          continue;  // it has just gone
        }
        if (before.contains(name) && before.at(name) != seen[name]) live = name;
      }
      return live;
    }

    [[nodiscard]] std::string complaint_about(const std::string& name) const {
      const Owner owner(name);
      return concat("another job is using ", file.parent_path(), ": process ", owner.pid, " on ", owner.host,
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

  static void wait_for_others(const State& state, Activity& activity) {
    Stamps seen;
    for (const auto start = Clock::now();; std::this_thread::sleep_for(beat / 4)) {
      const auto now = state.touch(activity);
      if (const auto live = state.live_one(seen, activity)) throw DirectoryInUse(state.complaint_about(*live));
      const auto is_dead = [&](const auto& other) {
        return now - other.second > lifetime || Owner(other.first).is_known_dead();
      };
      if (since(start) > lifetime || std::ranges::all_of(seen, is_dead)) break;
    }
    for (const auto& other : seen) {
      const fs::path path = state.file.parent_path() / other.first;
      activity.step("unlink", path.native(), [&] { ::unlink(path.c_str()); });
    }
  }

  std::shared_ptr<State> state_;
  std::promise<void> stop_;
  std::future<void> keeper_;
};

}  // namespace ddpnode::detail
