// Staging on a thread of its own, while the program reads the files.
#pragma once

#include <ddpnode/detail/stage_in/stage_in.hpp>
#include <ddpnode/detail/stage_in/tree_reader.hpp>

namespace ddpnode::detail {

template <class Lazy>
FileList files_of(const std::shared_ptr<const TreeReader<Lazy>>& reader, FileList::Gather gather = {}) {
  return {reader->size(), [reader](std::size_t index) { return reader->name(index); }, reader->address().is_shard,
          [reader] { return reader->folders(); }, std::move(gather)};
}

/// For the thread that called the library, except for cancel().
template <class = WhenUsed>
class BackgroundStage {
 public:
  /// Calls stage_together() with these, among groups that no other thread uses. It must own or outlive what it touches.
  using Work = std::function<Staged(const LogSink&, const StageOptions&, const EarlyReading&)>;

  BackgroundStage(const LogSink& log, StageOptions options, Seconds timeout, Work work)
      : log_of_readers_(log),
        log_(log, options.on_log),
        options_(std::move(options)),
        timeout_(timeout),
        forward_stop_(std::exchange(options_.stop, stop_.get_token()), [this] { cancel(); }),
        thread_(Task([this, work = std::move(work)] { run(work); })) {}
  BackgroundStage(const BackgroundStage&) = delete;
  BackgroundStage& operator=(const BackgroundStage&) = delete;
  ~BackgroundStage() { end(); }

  void cancel() { stop_.request_stop(); }

  /// Waits until the names are known, and calls `meanwhile` 50 times a second. Throws if staging fails before that.
  std::shared_ptr<const TreeReader<>> reader(const std::function<void()>& meanwhile) {
    while (!can_read_.wait_for(Seconds(0.02))) meanwhile();
    if (!has_begun_) std::rethrow_exception(failure_);
    return reader_;
  }

  /// Waits for the end in the same way, and throws what staging has thrown.
  Staged& result(const std::function<void()>& meanwhile) {
    while (!has_ended_.wait_for(Seconds(0.02))) meanwhile();
    if (failure_) std::rethrow_exception(failure_);
    return *staged_;
  }

  /// After result(): repairs the tree where it stands, if any process of any node has found it damaged. `sources` are
  /// those of the first call. Collective.
  void repair(const Call& all, const SourcePaths& sources) {
    const fs::path entry = staged_->cache.folder_of(staged_->name);
    bool is_damaged = false;
    all.together([&] {
      is_damaged = all.run_io([entry](Activity& activity) {
        return activity.step("stat", entry.native(), [&] { return Baseline::is_forgotten(entry); });
      });
    });
    if (!all.any(is_damaged)) return;
    StageOptions options = options_;
    options.scratch = staged_->cache.place().path;
    options.link.clear();
    const Staged again = stage_together(all, sources, options);
    all.together([&] {
      if (again.name != staged_->name) fail("the tree is damaged, and its source has changed since it was staged");
    });
    staged_->holds.insert(staged_->holds.end(), again.holds.begin(), again.holds.end());
  }

  /// Cancels what is unfinished, and waits for its clean-up. Returns the tree, if it was finished.
  std::optional<Staged>& end() {
    cancel();
    if (!thread_.joinable()) return staged_;
    thread_.join();
    catalog_lock_ = {};
    if (failure_ && reader_ && reader_->address().owns_catalog && !reader_->address().is_local) {
      failure_of([&] {
        run_watched(log_, timeout_,
                    [path = reader_->address().catalog](Activity& activity) { watched::remove_all(activity, path); });
      });
    }
    return staged_;
  }

 private:
  void run(const Work& work) {
    const auto open = [this](const TreeAddress& address) {
      reader_ = std::make_shared<const TreeReader<>>(address, log_of_readers_);
      if (address.is_local && !address.unfinished.empty()) catalog_lock_ = FileLock::share(address.catalog);
    };
    const auto begin = [this] {
      has_begun_ = true;
      can_read_.after([] {});
    };
    const auto check = [this](const Manifest& manifest) {
      if (has_begun_) reader_->require_same(manifest);
    };
    has_ended_.after([&] {
      try {
        staged_ = work(log_, options_, {open, begin, check});
        catalog_lock_ = {};
        if (has_begun_) return;
        open(staged_->address);
        begin();
      } catch (...) {
        failure_ = std::current_exception();
        if (!has_begun_) return can_read_.after([] {});
        const std::string cause = message_of(failure_);
        if (stop_.stop_requested() || cause.find("it was cancelled") != std::string::npos) return;
        log_.write(LogLevel::error, cause + ". Files are read from the source now, and wait() will fail");
      }
    });
  }

  LogSink log_of_readers_;
  CallLog log_;
  StageOptions options_;
  Seconds timeout_;
  std::stop_source stop_;
  std::stop_callback<std::function<void()>> forward_stop_;
  // The thread sets these, and then says so.
  std::shared_ptr<const TreeReader<>> reader_;
  FileLock catalog_lock_;  // keeps it for the readers if staging fails. The last rank to let go removes it
  bool has_begun_ = false;
  Completion can_read_;
  std::optional<Staged> staged_;
  std::exception_ptr failure_;
  Completion has_ended_;
  std::thread thread_;
};

}  // namespace ddpnode::detail
