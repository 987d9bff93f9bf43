// Kernel locks on node-local scratch. They die with their process, so a killed job blocks nobody.
#pragma once

#include <fcntl.h>
#include <pthread.h>

#include <atomic>
#include <ddpnode/detail/base/file.hpp>
#include <ddpnode/detail/base/linux.hpp>
#include <ddpnode/detail/base/thread.hpp>
#include <map>
#include <memory>
#include <optional>
#include <set>

namespace ddpnode::detail {

/// A BSD lock on a folder, or on a file that is created for it and that the last holder removes.
/// The child of a fork holds none of its parent's locks.
class FileLock {
 public:
  enum class Mode : std::uint8_t { shared = LOCK_SH, exclusive = LOCK_EX };

  /// Holds nothing: for a file system without locks.
  FileLock() = default;

  /// Nothing if somebody holds it in a way that excludes this one.
  static std::optional<FileLock> try_take(const fs::path& path, Mode mode) {
    for (;;) {
      FileLock lock;
      lock.held_ = std::make_unique<Held>();
      if (!lock.held_->open(path)) continue;
      const File& file = lock.held_->file;
      if (uninterrupted([&] { return sys::flock(file.descriptor(), static_cast<int>(mode) | LOCK_NB); }) != 0) {
        if (errno == EWOULDBLOCK) return std::nullopt;
        if (errno == ENOSYS || errno == EOPNOTSUPP || errno == ENOLCK) return FileLock();
        fail_errno("cannot lock ", path);
      }
      lock.held_->is_locked = true;
      if (is_in_place(file)) return lock;
    }
  }

  /// Waits for it.
  static FileLock take(const fs::path& path, Mode mode) {
    for (const Backoff backoff;; backoff.pause()) {
      if (auto lock = try_take(path, mode)) return std::move(*lock);
    }
  }

  /// For a lock that others hold exclusively for a moment at most.
  static FileLock share(const fs::path& path) { return take(path, Mode::shared); }

  /// The same, with one descriptor for all of this process's callers.
  static std::shared_ptr<FileLock> share_once(const fs::path& path) {
    Process& process = Process::own();
    std::shared_ptr<FileLock> known;  // dropped after the mutex is released, since that takes it
    {
      const std::scoped_lock guard(process.mutex);
      std::erase_if(process.shared, [](const auto& one) { return one.second.expired(); });
      known = process.shared[path].lock();
    }
    if (known && known->held_ && is_in_place(known->held_->file)) return known;
    auto lock = std::make_shared<FileLock>(share(path));
    const std::scoped_lock guard(process.mutex);
    process.shared[path] = lock;
    return lock;
  }

  /// Keeps "<pid> <count>" in the file, counting up, so that those who wait can tell work from a frozen process.
  void start_pulse() {
    if (!held_) return;
    auto beat = [descriptor = held_->file.descriptor(), count = std::uint64_t{0}]() mutable {
      const std::string text = concat(::getpid(), ' ', hex(++count), '\n');
      if (::pwrite(descriptor, text.data(), text.size(), 0) < 0) ::futimens(descriptor, nullptr);  // a full disk
    };
    beat();
    held_->pulse = std::make_unique<Ticker>(Seconds(0.2), beat);
  }

  /// Ends an exclusive lock, and leaves `text` for those who have its file open. Those who come later find no file.
  void end_with(std::string_view text) {
    const auto held = std::move(held_);
    if (!held) return;
    held->pulse.reset();
    const File& file = held->file;
    if (::unlink(file.path().c_str()) != 0 || ::ftruncate(file.descriptor(), 0) != 0) return;
    if (failure_of([&] { file.write_at(text, 0); })) std::ignore = ::ftruncate(file.descriptor(), 0);  // a full disk
  }

  /// What the holder of this lock file ended with, which is empty if it was killed. Nothing while it holds the lock.
  static std::optional<std::string> last_words(const File& file) {
    if (sys::flock(file.descriptor(), LOCK_SH | LOCK_NB) != 0) return std::nullopt;
    sys::flock(file.descriptor(), LOCK_UN);  // closing would not do, if a child has a copy
    return is_in_place(file) ? "" : read_stream(file);
  }

 private:
  struct Held;

  /// A lock lasts while any copy of its descriptor is open, so the child of a fork closes them all.
  struct Process {
    std::mutex mutex;
    std::atomic<std::uint64_t> forks = 0;
    std::set<Held*> open;
    std::map<fs::path, std::weak_ptr<FileLock>> shared;

    /// Never destroyed: abandoned threads may hold locks while the process exits.
    static Process& own() {
      static Process* const process = [] {
        ::pthread_atfork([] { own().mutex.lock(); }, end_fork,
                         [] {
                           for (Held* const held : own().open) {
                             held->file = File();
                             std::ignore = held->pulse.release();  // its thread is not in the child
                           }
                           end_fork();
                         });
        return new Process;
      }();
      return *process;
    }

    static void end_fork() {
      ++own().forks;
      own().mutex.unlock();
    }
  };

  struct Held : NonCopyable {
    File file;
    bool is_locked = false;
    std::unique_ptr<Ticker> pulse;

    Held() = default;
    ~Held() {
      pulse.reset();
      if (file && is_locked) {
        if (sys::flock(file.descriptor(), LOCK_EX | LOCK_NB) == 0 && is_in_place(file)) ::unlink(file.path().c_str());
        sys::flock(file.descriptor(), LOCK_UN);  // a new child may not have closed its copy yet
      }
      const std::scoped_lock guard(Process::own().mutex);
      Process::own().open.erase(this);
    }

    /// False if a child was forked meanwhile, and so may have a copy that it does not know of. Opening under the mutex
    /// would let a disk that hangs hold up every fork.
    bool open(const fs::path& path) {
      Process& process = Process::own();
      const std::uint64_t forks = process.forks;
      const auto status = status_of(path);
      file = File(path, status && S_ISDIR(status->st_mode) ? O_RDONLY : O_RDWR | O_CREAT, 0600);
      const std::scoped_lock guard(process.mutex);
      process.open.insert(this);
      return process.forks == forks;
    }
  };

  /// False if the last holder removed the file between our open and our lock.
  static bool is_in_place(const File& file) {
    struct stat status{};
    return ::fstat(file.descriptor(), &status) == 0 && status.st_nlink > 0;
  }

  std::unique_ptr<Held> held_;
};

}  // namespace ddpnode::detail
