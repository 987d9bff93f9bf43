// What all background sending has in common: its threads, its retries, its warnings and its grace time.
#pragma once

#include <condition_variable>
#include <ddpnode/detail/fs/grace.hpp>
#include <ddpnode/detail/fs/watched.hpp>
#include <set>

namespace ddpnode::detail {

/// Work that is done one step at a time, such as all that goes to one destination. The queue's lock guards it.
struct Lane {
  ActivityClock clock;
  std::shared_ptr<Activity> activity{};  ///< while a step runs
  std::string failure{};                 ///< of the last try
  Clock::time_point began{};             ///< the last step
  Clock::time_point failed_at{};
  Seconds pause{0};  ///< from then until the next try

  [[nodiscard]] bool is_pausing() const { return !activity && !failure.empty() && since(failed_at) < pause; }
  [[nodiscard]] bool is_free() const { return !activity && !is_pausing(); }
  [[nodiscard]] Seconds stalled_for() const { return activity ? clock.idle() : Seconds(0); }

  void note_failure(const std::string& text) {
    failure = text;
    failed_at = Clock::now();
    pause = std::clamp(2 * pause, Seconds(1), Seconds(60));
  }
  void note_success() {
    failure.clear();
    pause = Seconds(0);
  }
};

/// Runs each step on a thread of its own, which is never joined and shares in this object, so any step may hang for
/// good. One lock guards all that changes, and nobody holds it during a file call or a log call. A derived class
/// decides what comes next. Thread-safe.
class SendQueue : public std::enable_shared_from_this<SendQueue>, NonCopyable {
 public:
  SendQueue(LogSink log, Seconds timeout) : log_(std::move(log)), timeout_(timeout) {}
  virtual ~SendQueue() = default;

  /// Keeps `queue` going, and gives it the grace time. Dropping the result abandons what is under way.
  template <class Queue>
  static std::shared_ptr<Queue> open(const std::shared_ptr<Queue>& queue) {
    const std::shared_ptr<SendQueue> base = queue;
    base->watcher_.emplace(Seconds(0.1), [watched = base.get()] { watched->watch(); });
    const auto unsafe = [base] {
      const Lock lock(base->mutex_);
      return base->unsafe();
    };
    base->grace_.emplace(Grace::Sender{unsafe, [base] { base->finish(); }});
    return {queue.get(), [base](Queue*) { base->stop(); }};
  }

 protected:
  using Lock = std::unique_lock<std::mutex>;
  using Failure = std::optional<std::string>;

  /// For a process that is short of time: tries everything once more, and waits while that makes progress.
  virtual void finish() = 0;

  // The rest is called with the lock held.

  /// Starts the steps that are ready. Runs after each step, and ten times a second.
  virtual void start_next() = 0;
  /// Where the copies are that have not arrived. Empty if all have.
  [[nodiscard]] virtual std::string unsafe() const = 0;
  /// The same, for the warning that `lane` stalls.
  [[nodiscard]] virtual std::string held_up_by(const Lane& lane) const = 0;

  /// Runs `work` without the lock, and `then` with it. `lane` must last until `then` is called.
  void start(Lane& lane, std::function<void(Activity&)> work, std::function<void(const Failure&)> then) {
    lane.activity = std::make_shared<Activity>();
    lane.clock = ActivityClock(timeout_);
    lane.began = Clock::now();
    busy_.insert(&lane);
    auto step = [self = shared_from_this(), &lane, activity = lane.activity, work = std::move(work),
                 then = std::move(then)] {
      const Failure failure = failure_of([&] { work(*activity); });
      Lock lock(self->mutex_);
      self->end_step(lane);
      if (self->is_stopped_) return;
      then(failure);
      self->update();
    };
    if (const Failure failure = failure_of([&] { std::thread(Task(std::move(step))).detach(); })) {
      end_step(lane);
      lane.note_failure(*failure);
    }
  }

  /// Follows each change.
  void update() {
    if (!is_stopped_) start_next();
    changed_.notify_all();
  }

  /// `meanwhile` runs without the lock, many times a second.
  void wait_until(Lock& lock, const std::function<bool()>& done, const std::function<void()>& meanwhile = {}) {
    while (write_log(lock), !done()) {
      changed_.wait_for(lock, Seconds(0.02));
      lock.unlock();
      if (meanwhile) meanwhile();
      lock.lock();
    }
  }

  /// The log may be on the file system that hangs, so records wait until the lock is free.
  template <class... Parts>
  void note(LogLevel level, const Parts&... parts) {
    unlogged_.emplace_back(level, concat(parts...));
  }

  [[nodiscard]] std::string stall_of(const Lane& lane) const {
    return lane.clock.describe(*lane.activity, log_.host());
  }

  /// After this long without progress a file system hangs, and the program goes on without it.
  [[nodiscard]] Seconds hang_timeout() const { return std::min(Seconds(10), timeout_ / 4); }

  const LogSink log_;
  const Seconds timeout_;
  mutable std::mutex mutex_;

 private:
  void end_step(Lane& lane) {
    lane.activity.reset();
    busy_.erase(&lane);
  }

  /// Lets go of the lock meanwhile.
  void write_log(Lock& lock) {
    if (unlogged_.empty()) return;
    const auto records = std::exchange(unlogged_, {});
    lock.unlock();
    for (const auto& [level, text] : records) log_.write(level, text);
    lock.lock();
  }

  void watch() {
    Lock lock(mutex_);
    for (Lane* lane : busy_) {
      lane->clock.watch(*lane->activity);
      if (!lane->clock.warning_is_due()) continue;
      const std::string held_up = held_up_by(*lane);
      note(LogLevel::warning, stall_of(*lane), held_up.empty() ? "" : "; meanwhile ", held_up);
    }
    update();
    write_log(lock);
  }

  void stop() {
    watcher_.reset();
    grace_.reset();
    Lock lock(mutex_);
    is_stopped_ = true;
    for (const Lane* lane : busy_) lane->activity->cancel();
    write_log(lock);
  }

  std::optional<Ticker> watcher_;  // started and joined by the owner's thread
  std::optional<Grace> grace_;     // likewise; it shares this object until stop()
  std::condition_variable changed_;
  std::set<Lane*> busy_;
  std::vector<std::pair<LogLevel, std::string>> unlogged_;
  bool is_stopped_ = false;
};

}  // namespace ddpnode::detail
