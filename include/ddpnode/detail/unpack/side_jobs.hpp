// Compressed files that are unpacked side by side, each into a part of the tree that nobody else touches meanwhile.
#pragma once

#include <ddpnode/detail/base/path_text.hpp>
#include <ddpnode/detail/base/thread.hpp>
#include <ddpnode/detail/unpack/spill_queue.hpp>
#include <list>

namespace ddpnode::detail {

struct SideJob {
  std::array<std::string, 2> paths;  ///< it writes only within these
  std::size_t threads = 1;           ///< that it keeps busy
  std::uint64_t memory = 0;          ///< that its decoder takes
  std::function<void(ByteStream&)> work;
  std::function<void()> take_result;  ///< runs on the owner's thread
};

/// For one thread. Its own threads are joined, so a job may refer to what outlives this object. Any call may throw what
/// a job has thrown.
template <class = WhenUsed>
class SideJobs : NonCopyable {
 public:
  /// Up to `spare_bytes` may wait in `folder`.
  SideJobs(std::size_t threads, fs::path folder, std::uint64_t spare_bytes, BufferPool buffers, Activity& activity)
      : budget_{std::move(folder), threads, spare_bytes}, buffers_(std::move(buffers)), activity_(activity) {}
  ~SideJobs() {
    for (Running& job : running_) job.input.cancel();
  }

  /// Waits for idle threads and for memory, and returns once the job has been handed all of `content`.
  void start(SideJob job, ByteStream& content) {
    constexpr std::uint64_t most_memory = 96U << 20U;
    const auto has_memory = [&] {
      std::uint64_t taken = job.memory;
      for (const Running& one : running_) taken += one.job.memory;
      return running_.empty() || taken <= most_memory;
    };
    collect_until([&] { return budget_.idle_threads >= job.threads && has_memory(); });
    Running& running = running_.emplace_back(std::move(job), budget_, buffers_, activity_);
    {
      const std::scoped_lock lock(budget_.mutex);
      budget_.idle_threads -= running.job.threads;
    }
    running.thread = std::jthread(Task([this, &running] { run(running); }));
    for (Slice slice = content.next(); !slice.empty(); slice = content.next()) {
      if (!running.input.push(std::move(slice))) return finish();  // it has failed
    }
    running.input.close();
  }

  /// Returns once no job is at work on `path`.
  void wait_for_path(std::string_view path) {
    const auto has_it = [&](const Running& one) {
      return is_within(path, one.job.paths[0]) || is_within(path, one.job.paths[1]);
    };
    if (std::ranges::any_of(running_, has_it)) finish();
  }

  void finish() {
    collect_until([&] { return running_.empty(); });
  }

 private:
  struct Running {
    Running(SideJob given, SpillBudget& budget, const BufferPool& buffers, Activity& activity)
        : job(std::move(given)), input(budget, buffers, activity) {}

    SideJob job;
    SpillQueue input;
    std::exception_ptr failure;
    bool has_ended = false;
    std::jthread thread;  // last, so that it is joined first
  };

  void run(Running& running) {
    try {
      running.job.work(running.input);
    } catch (...) {
      running.failure = std::current_exception();
      running.input.cancel();
    }
    const std::scoped_lock lock(budget_.mutex);
    running.has_ended = true;
    budget_.idle_threads += running.job.threads;
    budget_.changed.notify_all();
  }

  template <class Done>
  void collect_until(Done done) {
    for (std::unique_lock lock(budget_.mutex);;) {
      const auto ended = std::ranges::find_if(running_, &Running::has_ended);
      if (ended == running_.end()) {
        if (done()) return;
        budget_.changed.wait(lock);
        continue;
      }
      budget_.disk_left += ended->input.spilled();
      lock.unlock();
      if (ended->failure) std::rethrow_exception(ended->failure);
      ended->job.take_result();
      running_.erase(ended);
      lock.lock();
    }
  }

  SpillBudget budget_;
  BufferPool buffers_;
  Activity& activity_;
  std::list<Running> running_;
};

}  // namespace ddpnode::detail
