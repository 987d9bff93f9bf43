// Files on scratch that are on their way to the shared file system, while the program goes on.
#pragma once

#include <ddpnode/detail/stage_out/outbox_item.hpp>
#include <list>

namespace ddpnode::detail {

/// Sends one file at a time, in order, but passes those that stall or fail. A file that somebody waits for gets its
/// name first, and is read back when there is nothing to send. Make it with SendQueue::open().
class Outbox final : public SendQueue {
 public:
  /// `log` must not block.
  Outbox(LogSink log, Seconds timeout, Sweep sweep)
      : SendQueue(std::move(log), timeout), settings_{.replace = true, .stall_timeout = timeout, .sweep = sweep} {}

  /// Takes over the folder that `local` is in, and removes it once `local` is safe at `destination`, or superseded.
  /// Both paths are absolute. With `is_save`, the file stands for a write to `destination`.
  void send(const fs::path& local, const fs::path& destination, bool is_save = false) {
    add(local, destination, is_save, false);
  }

  /// Gives up sending to `path`, and removes it once all that was sent before is safe: it may be the only older
  /// version.
  void remove(const fs::path& path) { add({}, path, false, false); }

  /// Drops what waits to go to `destination`, unless a thread is at it.
  void give_up(const fs::path& destination) {
    Lock lock(mutex_);
    const auto item = std::ranges::find_if(
        items_, [&](const OutboxItem& one) { return !one.activity && !one.published && one.is_for(destination); });
    const fs::path copy = item == items_.end() ? fs::path() : drop(item);
    lock.unlock();
    discard_copy(copy);
  }

  /// Whether wait_for_path() may have anything to do. These touch no file system.
  [[nodiscard]] bool has_saves() { return has(&OutboxItem::is_save); }
  [[nodiscard]] bool has_saves_for(const fs::path& path, const fs::path& real) {
    return has([&](const OutboxItem& item) { return item.concerns(path, real) || item.may_concern(real); });
  }

  /// Waits until each file is safe, has failed once more or has stalled for the time-out, or until `stop` asks.
  void wait(const std::stop_token& stop = {}, Seconds longest_stall = Seconds::max()) {
    const auto start = Clock::now();
    Lock lock(mutex_);
    for (OutboxItem& item : items_) item.pause = Seconds(0);
    const auto is_moving = [&](const OutboxItem& item) {
      return item.activity && !item.clock.expired() &&
             std::min(item.clock.idle(), since(start)) < (item.published ? hang_timeout() : longest_stall);
    };
    update();
    wait_until(lock, [&] { return std::ranges::none_of(items_, is_moving) || stop.stop_requested(); });
  }

  /// send() for a save, and waits until the file is there, the file system hangs, or `stop` asks. Throws if it fails.
  /// Returns whether it is there. See OutboxItem for `needs`.
  bool save(const fs::path& local, const fs::path& destination, const std::stop_token& stop = {},
            std::vector<fs::path> needs = {}) {
    const std::uint64_t number = add(local, destination, true, true, std::move(needs));
    const auto start = Clock::now();
    const auto is_it = [&](const OutboxItem& one) {  // or a newer save from another thread, in its place
      return one.is_awaited() && one.number >= number && one.is_for(destination);
    };
    Lock lock(mutex_);
    auto item = items_.end();
    wait_until(lock, [&] {
      item = std::ranges::find_if(items_, is_it);
      return item == items_.end() || item->is_pausing() || stop.stop_requested() ||
             (since(start) > recheck_time && hangs(*item));
    });
    if (item == items_.end()) return true;
    item->delivery->yields_to_writers = true;
    if (stop.stop_requested()) return false;
    if (!item->is_pausing()) {
      log_.write(LogLevel::warning, concat("the file system hangs, so the save goes on in the background. Meanwhile ",
                                           item->whereabouts(log_.host())));
      return false;
    }
    item->was_raised = true;
    if (!item->is_refused) fail("cannot save: ", item->whereabouts(log_.host()));
    const std::string failure = item->failure;
    const fs::path copy = drop(item);
    lock.unlock();
    discard_copy(copy);
    fail("cannot save ", destination, ": ", failure);
  }

  /// Waits for the saves to `path`, or into that folder, which the program is about to use. `real` is `path` without
  /// links. Throws if one fails or stalls, unless it has failed and the program `replaces` what is there.
  void wait_for_path(const fs::path& path, const fs::path& real, bool replaces, const std::stop_token& stop = {}) {
    const auto start = Clock::now();
    Lock lock(mutex_);
    const auto concerns = [&](const OutboxItem& item) {
      return item.concerns(path, real) ||
             (item.may_concern(real) && !item.is_pausing() && (since(start) < recheck_time || !hangs(item)));
    };
    for (OutboxItem& item : items_) {
      if (!concerns(item)) continue;
      item.hurry();
      if (!item.was_raised && !replaces) item.pause = Seconds(0);
      if (replaces && item.published && item.activity) item.activity->cancel();
    }
    // A file that is open for its read-back would keep its folder from being removed on NFS.
    const auto is_in_the_way = [&](const OutboxItem& item) {
      if (item.published) return replaces && item.activity && !hangs(item) && concerns(item);
      return (item.is_awaited() || replaces) && !item.is_pausing() && concerns(item);
    };
    const auto is_moving = [](const OutboxItem& item) { return item.activity && !item.clock.expired(); };
    update();
    wait_until(lock, [&] {
      return std::ranges::none_of(items_, is_in_the_way) || std::ranges::none_of(items_, is_moving) ||
             stop.stop_requested();
    });
    if (stop.stop_requested()) return;
    std::vector<fs::path> dropped;
    for (auto next = items_.begin(); next != items_.end();) {
      const auto item = next++;
      if (replaces && !item->activity && item->concerns(path, real)) dropped.push_back(drop(item));
    }
    const std::string missing = report_of([&](const OutboxItem& item) { return item.concerns(path, real); });
    lock.unlock();
    for (const fs::path& copy : dropped) discard_copy(copy);
    if (!missing.empty()) fail("cannot use ", path, " yet: ", missing);
  }

  /// Where the files are that have not arrived, and why. Empty if all have.
  std::string report() {
    const std::scoped_lock lock(mutex_);
    return unsafe();
  }

 private:
  static constexpr int most_threads = 16;

  /// How long a caller waits for a file system that is known to hang: it may just have come back.
  static constexpr Seconds recheck_time{0.5};

  /// Returns the number of the last send.
  std::uint64_t add(const fs::path& local, const fs::path& destination, bool is_save, bool is_waited_for,
                    std::vector<fs::path> needs = {}) {
    Lock lock(mutex_);
    const std::uint64_t number = local.empty() ? sends_ : ++sends_;
    std::vector<fs::path> dropped;
    if (local.empty()) dropped.push_back(give_up_sending_to(destination));
    const auto waiting = std::ranges::find_if(
        items_, [&](const OutboxItem& item) { return !item.activity && item.is_for(destination); });
    // In the older one's place, or a path that is saved at each step would never have its turn.
    const auto added =
        items_.insert(waiting, {{ActivityClock(timeout_)}, local, destination, number, is_save, std::move(needs)});
    added->delivery->yields_to_writers = !is_waited_for;
    if (is_waited_for) added->hurry();
    if (waiting != items_.end()) dropped.push_back(drop(waiting));
    update();
    lock.unlock();
    for (const fs::path& copy : dropped) discard_copy(copy);
    if (!local.empty()) Grace::accept();
    return number;
  }

  bool has(const std::function<bool(const OutboxItem&)>& test) {
    const std::scoped_lock lock(mutex_);
    return std::ranges::any_of(items_, test);
  }

  void finish() override {
    Lock lock(mutex_);
    for (const OutboxItem& item : items_) item.hurry();
    lock.unlock();
    wait({}, Grace::longest_stall);
  }

  // With the lock held, down to retire().

  [[nodiscard]] std::string unsafe() const override {
    return report_of([](const OutboxItem&) { return true; });
  }

  [[nodiscard]] std::string held_up_by(const Lane& lane) const override {
    const auto is_there = [&](const OutboxItem& one) {
      return one.is_for(static_cast<const OutboxItem&>(lane).destination);
    };
    const OutboxItem& newest = *std::ranges::find_if(items_.rbegin(), items_.rend(), is_there);
    return newest.is_awaited() ? newest.whereabouts(log_.host()) : "";
  }

  /// Whether `item` stands still, or all that it waits behind. In a folder where another hangs, that is soon known.
  [[nodiscard]] bool hangs(const OutboxItem& item) const {
    const auto is_stuck = [&](const OutboxItem& one) { return one.activity && one.clock.idle() >= hang_timeout(); };
    if (!item.activity)
      return std::ranges::all_of(items_, [&](const OutboxItem& one) { return !one.activity || is_stuck(one); });
    return is_stuck(item) ||
           (item.clock.idle() >= recheck_time && std::ranges::any_of(items_, [&](const OutboxItem& one) {
              return is_stuck(one) && !one.published && one.destination.parent_path() == item.destination.parent_path();
            }));
  }

  [[nodiscard]] std::string report_of(const std::function<bool(const OutboxItem&)>& counts) const {
    std::string text;
    for (const OutboxItem& item : items_) {
      if (item.is_awaited() && !(item.activity && is_doubled(item)) && counts(item))
        text += concat(text.empty() ? "" : "; ", item.whereabouts(log_.host()));
    }
    const auto stalled =
        std::ranges::find_if(items_, [](const OutboxItem& item) { return item.activity && item.clock.expired(); });
    return text.empty() || stalled == items_.end() ? text : concat(text, "; ", stall_of(*stalled));
  }

  /// Of an item that no thread works on. Returns its copy, to be discarded without the lock.
  fs::path drop(std::list<OutboxItem>::iterator item) {
    fs::path copy = item->local;
    put_off_removals_after(*item);
    items_.erase(item);
    return copy;
  }

  void start_next() override {
    const auto is_ready = [&](const OutboxItem& item) { return item.is_free() && !is_early_removal(item); };
    has_more_to_send_ = std::ranges::any_of(items_, [&](const OutboxItem& item) {
      const auto holds_it_up = [&](const OutboxItem& one) {
        return one.activity && !one.published && one.is_for(item.destination);
      };
      return !item.published && is_ready(item) && std::ranges::none_of(items_, holds_it_up);
    });
    std::vector<const OutboxItem*> busy;
    for (const OutboxItem& item : items_) {
      if (item.activity && item.clock.idle() < hang_timeout()) return;
      if (item.activity) busy.push_back(&item);
    }
    const auto next = std::ranges::find_if(items_, [&](const OutboxItem& item) {
      return is_ready(item) && !(item.published && has_more_to_send_) &&
             std::ranges::none_of(busy, [&](const OutboxItem* other) { return other->is_for(item.destination); });
    });
    if (next != items_.end() && busy.size() < most_threads) serve(next);
  }

  [[nodiscard]] bool is_early_removal(const OutboxItem& item) const {
    const auto comes_first = [&](const OutboxItem& one) { return one.is_send() && one.number <= item.number; };
    return !item.is_send() && std::ranges::any_of(items_, comes_first);
  }

  /// `item` will never arrive, so removals that waited for it wait for all that has been sent since.
  void put_off_removals_after(const OutboxItem& item) {
    if (!item.is_send()) return;
    for (OutboxItem& one : items_) {
      if (!one.is_send() && one.number >= item.number) one.number = sends_;
    }
  }

  /// Returns the copy that is no longer needed, if any: those of a long hang would fill scratch. The oldest send that
  /// has begun goes on, or on a file system that only crawls none might ever arrive.
  fs::path give_up_sending_to(const fs::path& destination) {
    bool has_older = false;
    for (OutboxItem& item : items_) {
      if (!item.activity || !item.is_send() || item.is_given_up) continue;
      if (!std::exchange(has_older, true) || !item.is_for(destination)) continue;
      item.activity->cancel();
      item.is_given_up = true;
      return item.local;
    }
    return {};
  }

  /// Of one that is being worked on: whether a newer one waits to take its place.
  [[nodiscard]] bool is_doubled(const OutboxItem& item) const {
    return std::ranges::count_if(items_, [&](const OutboxItem& one) { return one.is_for(item.destination); }) > 1;
  }

  /// Starts an item's next step. Meanwhile nobody removes the item, or changes its paths.
  void serve(std::list<OutboxItem>::iterator item) {
    const auto own = std::make_shared<OutboxItem>(*item);
    const auto reading = std::make_shared<out::ReadBack>(out::ReadBack::over);
    const auto work = [this, item, own, reading](Activity& activity) {
      if (!own->published) return own->is_send() ? deliver(*own, *item, activity) : own->remove(activity);
      *reading = out::read_back(activity, log_, settings_of(*own), own->local, own->target, *own->published,
                                own->read_back, [&] { return has_more_to_send_.load(); });
    };
    start(*item, work,
          [this, item, own, reading](const Failure& failure) { follow_up(item, *own, *reading, failure); });
  }

  /// `own` is the item as the step has left it.
  void follow_up(std::list<OutboxItem>::iterator item, const OutboxItem& own, out::ReadBack reading,
                 const Failure& failure) {
    const bool goes_on = item->is_send() && !item->is_given_up && !is_doubled(*item);
    if (goes_on && own.published && reading != out::ReadBack::over) {
      item->read_back = own.read_back;
      if (reading == out::ReadBack::damaged) send_again(*item);
    } else if (goes_on && !own.published && failure) {
      item->note_failure(*failure);
      item->is_refused = own.is_refused;
      if (own.delivery->yields_to_writers) {  // else the caller waits, and throws it
        note(LogLevel::error, item->whereabouts(log_.host()), ". The next try is in ",
             human_seconds(item->pause.count()));
      }
    } else if (goes_on && !own.published && own.delivery->unchecked) {
      item->note_success();
      item->published = own.delivery->unchecked;
    } else {
      retire(item, own.published ? std::nullopt : failure);
    }
  }

  static void send_again(OutboxItem& item) {
    item.published.reset();
    item.was_damaged = true;
    item.delivery = std::make_shared<out::Delivery>();
    item.delivery->yields_to_writers = true;
  }

  /// It stays on the list until its copy is gone from scratch.
  void retire(std::list<OutboxItem>::iterator item, const Failure& failure) {
    if (failure && !item->is_given_up) note(LogLevel::warning, *failure);
    if (!failure && item->is_send()) note(LogLevel::info, item->destination, " is safe");
    if (failure) put_off_removals_after(*item);
    const auto clear = [this, copy = std::exchange(item->is_given_up, true) ? fs::path() : item->local](Activity&) {
      discard_copy(copy);
    };
    start(*item, clear, [this, item](const Failure&) { items_.erase(item); });
  }

  // Without the lock.

  /// A save's calls are kept so short that a slow file system is not taken for one that hangs.
  [[nodiscard]] out::Settings settings_of(const OutboxItem& item) const {
    out::Settings settings = settings_;
    if (item.is_save) settings.stall_timeout = std::min(settings.stall_timeout, Seconds(10));
    settings.is_save = item.is_save;
    settings.delivery = item.delivery;
    return settings;
  }

  /// All of it is one step, so a sender that hangs makes `item` hang.
  void await_arrival(const fs::path& path, const OutboxItem& item, Activity& activity) {
    activity.step("waiting for", path.native(), [&] {
      for (; !status_of(path); std::this_thread::sleep_for(Seconds(0.1))) {
        activity.check_cancelled();
        const Lock lock(mutex_);
        if (is_doubled(item)) fail(path, " has not arrived, and a newer ", item.destination, " is waiting");
      }
    });
  }

  void deliver(OutboxItem& own, OutboxItem& shared, Activity& activity) {
    try {
      own.delivery->unchecked.reset();
      for (const fs::path& path : own.needs) await_arrival(path, shared, activity);
      own.target = watched::real_path(activity, own.destination);
      Lock lock(mutex_);
      shared.target = own.target;
      lock.unlock();
      own.publish(activity, log_, settings_of(own));
    } catch (const Error& error) {
      own.is_refused = out::retries_for(error, 1) == 0;
      throw;
    }
  }

  void discard_copy(const fs::path& local) const {
    if (local.empty()) return;
    Activity unwatched;
    const auto failure = failure_of([&] { watched::remove_all(unwatched, local.parent_path()); });
    if (failure) log_.write(LogLevel::warning, *failure);
  }

  const out::Settings settings_;
  std::uint64_t sends_ = 0;
  std::atomic<bool> has_more_to_send_{false};  // so a read-back must make way
  /// For each destination, at most one that is being worked on, and one after it that waits.
  std::list<OutboxItem> items_;
};

}  // namespace ddpnode::detail
