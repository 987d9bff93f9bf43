// Staging on a thread of its own, while the program reads the files.
#pragma once

#include <ddpnode/detail/stage_in/stage_in.hpp>

namespace ddpnode::detail {

template <class Lazy>
FileList files_of(const std::shared_ptr<const TreeReader<Lazy>>& reader, FileList::Gather gather = {}) {
  return {reader->size(), [reader](std::size_t index) { return reader->name(index); }, reader->address().is_shard,
          [reader] { return reader->folders(); }, std::move(gather)};
}

/// One call of stage_in_background(), in C++ or Python. Its members are for the thread that called the library.
template <class = WhenUsed>
class BackgroundStage : NonCopyable {
 public:
  /// Calls stage_together() with these, among groups that no other thread uses. What it refers to must outlive end().
  using Work = std::function<Staged(const LogSink&, const StageOptions&, ReaderHandoff*)>;

  /// Collective.
  BackgroundStage(const Call& all, SourcePaths sources, StageOptions options)
      : timeout(all.timeout()),
        wait_name("the wait for the " + all.name()),
        handoff_{all.log()},
        log_(all.log(), options.on_log),
        sources_(std::move(sources)),
        options_(std::move(options)),
        forward_stop_(std::exchange(options_.stop, stop_.get_token()), [this] { stop_.request_stop(); }) {
    all.agree("stage_in_background");
  }
  ~BackgroundStage() { end(); }

  void start(Work work) {
    thread_ = std::thread(Task([this, work = std::move(work)] { run(work); }));
  }

  /// In place of start(), where no other thread may talk to the other ranks.
  void run(const Work& work) {
    has_ended_.after([&] {
      try {
        staged_ = work(log_, options_, &handoff_);
        if (!handoff_.reader) handoff_.publish(std::make_shared<const TreeReader<>>(staged_->address, handoff_.log));
      } catch (...) {
        failure_ = std::current_exception();
        if (!handoff_.reader) return handoff_.publish(nullptr);
        if (stop_.stop_requested() || handoff_.was_cancelled) return;
        log_.write(LogLevel::error,
                   message_of(failure_) + ". Files are read from the source now, and wait() will fail");
      }
    });
  }

  /// Waits until the names are known. Throws if staging fails before that.
  std::shared_ptr<const TreeReader<>> reader(const Call& waiting) {
    wait_for(handoff_.is_published, waiting);
    if (!handoff_.reader) std::rethrow_exception(failure_);
    return handoff_.reader;
  }

  /// Waits for the whole tree, and throws what staging has thrown. If any process of any node has found the tree
  /// damaged since, it is repaired in place. Collective.
  const Staged& wait(const Call& all) {
    all.agree("the wait for staging");
    wait_for(has_ended_, all);
    if (failure_) std::rethrow_exception(failure_);
    bool is_damaged = false;
    all.together([&] {
      is_damaged = staged_->cache.run_step(all, "stat", [name = staged_->name](const Cache& cache) {
        return Baseline::is_invalid(cache.folder_of(name));
      });
    });
    if (all.any(is_damaged)) repair(all);
    return *staged_;
  }

  /// Cancels what is unfinished, and waits for its clean-up.
  void end() {
    stop_.request_stop();
    if (thread_.joinable()) thread_.join();
    handoff_.catalog_hold = nullptr;
  }

  /// Also lets go of the tree, and removes it if the options say so.
  void end_and_release() {
    end();
    if (staged_) release(*staged_, options_.remove_at_end, handoff_.log, timeout);
  }

  const Seconds timeout;
  const std::string wait_name;  ///< for the Call that is given to wait()

 private:
  /// Cancelling `waiting` cancels staging, which then ends on all ranks with an error.
  void wait_for(Completion& event, const Call& waiting) {
    while (!event.wait_for(Seconds(0.02))) {
      if (failure_of([&] { waiting.keep_in_touch(false); })) stop_.request_stop();
    }
  }

  void repair(const Call& all) {
    StageOptions options = options_;
    options.scratch = staged_->cache.place().path;
    options.link.clear();
    const Staged again = stage_together(all, sources_, options);
    all.together([&] {
      if (again.name != staged_->name) fail("the tree is damaged, and its source has changed since it was staged");
    });
    staged_->holds.insert(staged_->holds.end(), again.holds.begin(), again.holds.end());
  }

  ReaderHandoff handoff_;
  CallLog log_;
  SourcePaths sources_;
  StageOptions options_;
  std::stop_source stop_;
  std::stop_callback<std::function<void()>> forward_stop_;
  // The staging thread owns these two until has_ended_, or until it has published a null reader.
  std::optional<Staged> staged_;
  std::exception_ptr failure_;
  Completion has_ended_;
  std::thread thread_;
};

}  // namespace ddpnode::detail
