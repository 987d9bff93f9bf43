// A checkpoint's way into the directories: written, committed, read back, and then older ones are pruned.
#pragma once

#include <ddpnode/detail/checkpoint/arrival_note.hpp>
#include <ddpnode/detail/checkpoint/backlog.hpp>
#include <ddpnode/detail/checkpoint/best_link.hpp>
#include <ddpnode/detail/checkpoint/kept_shares.hpp>
#include <ddpnode/detail/checkpoint/preemption.hpp>
#include <ddpnode/detail/report/trace.hpp>
#include <ddpnode/detail/stage_out/send_queue.hpp>

namespace ddpnode::detail {

/// The half of a CheckpointWriter that serves the directories, each in a lane of its own.
class DirectorySteps : public SendQueue {
 public:
  DirectorySteps(const std::vector<fs::path>& directories, Retention retention, LogSink log, Seconds timeout,
                 bool speaks_for_job)
      : SendQueue(std::move(log), timeout),
        retention_(retention),
        backlog_(directories.size(), retention),
        speaks_for_job_(speaks_for_job) {
    for (const fs::path& path : directories) directories_.push_back({path, {ActivityClock(timeout)}});
  }

  /// Whether this rank removes older checkpoints from the directories, and links the best one. At first it does not.
  void allow_pruning(bool allowed) {
    const Lock lock(mutex_);
    may_prune_ = allowed;
  }

  /// Has each directory's link to the best checkpoint looked at again.
  void renew_links() {
    const Lock lock(mutex_);
    for (Directory& directory : directories_) directory.link_is_due = true;
    update();
  }

  /// In pruning, this checkpoint neither counts nor goes.
  void mark_damaged(const fs::path& folder) {
    const Lock lock(mutex_);
    damaged_.insert(folder);
  }

  [[nodiscard]] Seconds save_time(std::uint64_t bytes) const {
    const Lock lock(mutex_);
    return expected_save_time(save_times_, bytes);
  }

 protected:
  using Stage = SendProgress::Stage;

  /// A lane's failure that is none of its own. The rank that knows the cause reports it.
  static constexpr const char* started_over = "another rank has had to start over";

  struct Directory {
    fs::path path;
    Lane lane;
    PendingHandle current{};  ///< what the lane works on
    bool link_is_due = false;
    CheckpointSummary checked{};  ///< the newest that all ranks have read back
  };

  // All of this is called with the lock held.

  void start_next_in(std::size_t directory) {
    Directory& there = directories_[directory];
    if (there.lane.activity && there.current && !there.current->is_to_be_sent() &&
        there.current->progress[directory].stage == Stage::writing) {
      there.lane.activity->cancel();
    }
    if (!there.lane.is_free()) return;
    const auto find = [&](const auto& test) {
      return backlog_.first([&](const PendingCheckpoint& one) { return test(one, one.progress[directory]); });
    };
    const auto look_due_within = [&](Seconds time) {
      return find([&](auto&, const SendProgress& at) { return at.awaits_others() && -since(at.next_look) <= time; });
    };
    std::vector<PendingHandle> unread = backlog_.entries();
    std::erase_if(unread, [&](const auto& one) { return one->progress[directory].stage != Stage::reading_back; });
    const PendingHandle given_up = find(
        [](const auto& one, const SendProgress& at) { return !one.is_to_be_sent() && at.assembly && !at.is_safe(); });
    const PendingHandle unwritten = backlog_.next_to_write(directory);

    if (given_up) return abandon(directory, given_up);
    if (const PendingHandle awaited = look_due_within(Seconds(0))) return look(directory, awaited);
    if (there.link_is_due) return renew_link(directory);
    // Writing comes before reading back, but not for ever: nothing is pruned until it has been read back.
    if (unwritten && (unread.size() < 2 || is_hurried_)) return write(directory, unwritten);
    if (!unread.empty()) return read_back(directory, unread.back());
    if (const PendingHandle awaited = look_due_within(Seconds(0.1))) look(directory, awaited);
  }

  /// How long that directory has made no progress, on this rank or on those that it waits for.
  [[nodiscard]] Seconds stalled_for(std::size_t directory) const {
    const Directory& there = directories_[directory];
    Seconds longest = there.lane.stalled_for();
    if (there.lane.activity && there.current && !there.current->progress[directory].awaits_others()) return longest;
    Seconds shortest = Seconds::max();
    for (const PendingHandle& one : backlog_.entries()) {
      const SendProgress& at = one->progress[directory];
      if (at.awaits_others()) shortest = std::min(shortest, since(at.last_pulse));
    }
    return shortest == Seconds::max() ? longest : std::max(longest, shortest);
  }

  [[nodiscard]] std::string stall_in(std::size_t directory) const {
    const Directory& there = directories_[directory];
    if (there.lane.stalled_for() >= stalled_for(directory) / 2 && there.lane.activity) return stall_of(there.lane);
    return concat("the other ranks have made no progress in ", there.path, " for ",
                  human_seconds(stalled_for(directory).count()));
  }

  /// "the checkpoint of step 120 is only on scratch, in /tmp/... on node0"
  [[nodiscard]] std::string whereabouts(const PendingCheckpoint& one) const {
    const auto safe = std::ranges::find_if(one.progress, &SendProgress::is_safe);
    if (safe != one.progress.end())
      return concat(one.title(), " is safe in ",
                    directories_[static_cast<std::size_t>(safe - one.progress.begin())].path);
    if (one.is_known_safe) return concat(one.title(), " is safe");
    if (!one.lost_to.empty()) return concat(one.title(), " is lost: ", one.lost_to);
    if (one.shares.empty()) return concat(one.title(), " is only on the scratch of other nodes");
    if (one.folder().empty()) {
      return concat(one.title(), " is only in memory",
                    one.bypass_reason.empty() ? "" : ", as scratch fails: ", one.bypass_reason);
    }
    return concat(one.title(), " is only on scratch, in ", one.folder(), " on ", log_.host(),
                  one.plan.shares == 1 ? "" : concat(" (one of ", one.plan.shares, " shares)"));
  }

  void warn_of_skipped(const PendingCheckpoint& one, const std::string& reason) {
    note(LogLevel::warning, one.title(), " is skipped: it has not reached ", directories_.front().path, ", and ",
         reason);
  }
  void warn_of_skipped(const std::vector<PendingHandle>& displaced) {
    if (!speaks_for_job_) return;
    for (const PendingHandle& one : displaced) warn_of_skipped(*one, "newer ones are waiting");
  }

  const Retention retention_;
  Backlog backlog_;
  std::vector<Directory> directories_;
  bool is_hurried_ = false;  ///< the process is about to end

 private:
  /// `work` gets the checkpoint's Assembly. After a failure the lane pauses, and the step is tried again.
  void start_step(std::size_t directory, const PendingHandle& one, std::function<void(Assembly&, Activity&)> work,
                  std::function<void(SendProgress&)> then) {
    Directory& there = directories_[directory];
    std::shared_ptr<Assembly>& assembly = one->progress[directory].assembly;
    if (!assembly) assembly = std::make_shared<Assembly>(there.path, one->plan, log_, timeout_);
    there.current = one;
    const auto step = [assembly, work = std::move(work)](Activity& activity) { work(*assembly, activity); };
    start(there.lane, step, [this, &there, directory, one, then = std::move(then)](const Failure& failure) {
      there.current.reset();
      SendProgress& at = one->progress[directory];
      if (!failure) {
        then(at);
      } else if (one->is_to_be_sent() || at.is_safe()) {
        note_failure(there, *one, *failure);
      }
    });
  }

  void note_failure(Directory& there, const PendingCheckpoint& one, const std::string& failure) {
    there.lane.note_failure(failure);
    note(LogLevel::warning, "cannot save to ", there.path, ": ", failure, "; ", whereabouts(one),
         ". The next try is in ", human_seconds(there.lane.pause.count()));
  }

  static void await_others(SendProgress& at, Stage stage) {
    at.stage = stage;
    at.waiting_since = at.next_look = at.last_pulse = Clock::now();
  }

  void write(std::size_t directory, const PendingHandle& one) {
    const SendProgress& before = one->progress[directory];
    const auto unwritten = std::ranges::find_if(one->shares, [&](const HeldShare& share) {
      return !before.written.contains(share.index) && (!share.is_second_copy || before.sends_second_copies);
    });
    if (unwritten == one->shares.end()) {
      await_others(one->progress[directory], Stage::awaiting_commit);
      return look(directory, one);
    }
    const auto damage = std::make_shared<Failure>();
    const auto work = [share = *unwritten, damage](Assembly& assembly, Activity& activity) {
      const Span span("checkpoint", "write to the directory");
      try {
        assembly.write(share.source, share.manifest, activity);
      } catch (const Damaged& error) {
        *damage = error.what();
      }
    };
    start_step(directory, one, work, [this, one, share = *unwritten, damage](SendProgress& at) {
      at.written.insert(share.index);
      if (!*damage || !one->lost_to.empty()) return;
      note(LogLevel::warning, one->title(),
           share.is_second_copy ? " has a bad second copy: " : " cannot be sent: ", **damage);
      if (!share.is_second_copy) one->lost_to = **damage;
    });
  }

  void look(std::size_t directory, const PendingHandle& one) {
    const SendProgress& before = one->progress[directory];
    if (before.stage == Stage::awaiting_checks) return look_at_checks(directory, one);
    const auto is_there = std::make_shared<bool>();
    const bool notes_arrival = directory == 0 && directories_.size() > 1 && owns_share_0(*one);
    const auto work = [is_there, notes_arrival, time = before.next_look, summary = one->summary()](Assembly& assembly,
                                                                                                   Activity& activity) {
      std::this_thread::sleep_until(time);
      *is_there = assembly.look(activity);
      if (assembly.is_committed() && notes_arrival) note_arrival(assembly.target().parent_path(), summary, activity);
    };
    start_step(directory, one, work, [this, directory, one, is_there](SendProgress& at) {
      if (at.assembly->is_committed()) return note_safe(directory, *one);
      if (!*is_there) {
        at = {.assembly = at.assembly};
        if (one->is_to_be_sent()) directories_[directory].lane.note_failure(started_over);
        return;
      }
      plan_next_look(at);
      const bool has_second_copies = std::ranges::any_of(one->shares, &HeldShare::is_second_copy);
      if (!has_second_copies || at.sends_second_copies ||
          since(at.last_pulse) < (is_hurried_ ? 0.3 : 1) * hang_timeout())
        return;
      at.sends_second_copies = true;  // their owner may be dead, or cut off from the file system
      at.stage = Stage::writing;
    });
  }

  /// Each look costs the file system a few calls from every rank, so they get rarer.
  static void plan_next_look(SendProgress& at) {
    if (std::exchange(at.pulse, at.assembly->pulse()) != at.assembly->pulse()) at.last_pulse = Clock::now();
    const Seconds pause = std::clamp(since(at.waiting_since) / 8, Seconds(0.005), Seconds(1));
    at.next_look = Clock::now() + std::chrono::duration_cast<Clock::duration>(pause);
  }

  static bool owns_share_0(const PendingCheckpoint& one) {
    return std::ranges::any_of(one.shares,
                               [](const HeldShare& share) { return share.index == 0 && !share.is_second_copy; });
  }

  void note_safe(std::size_t directory, PendingCheckpoint& one) {
    Directory& there = directories_[directory];
    there.lane.note_success();
    if (!one.is_known_safe && one.saved_at && &one == backlog_.entries().front().get())
      save_times_.push_back(since(*one.saved_at));
    if (save_times_.size() > 5) save_times_.pop_front();
    warn_of_skipped(backlog_.note_safe(directory, one));
    if (one.summary().score) there.link_is_due = true;
    if (one.progress[directory].written.contains(0))
      note(LogLevel::info, one.title(), " is safe in ", there.path / one.summary().name);
  }

  void read_back(std::size_t directory, const PendingHandle& one) {
    const auto name = std::make_shared<std::string>();
    const auto own = one->shares.empty() || directory != 0 ? nullptr : one->shares.front().manifest;
    const auto work = [name, own](Assembly& assembly, Activity& activity) {
      const Span span("checkpoint", "read back");
      if (assembly.has_unchecked()) assembly.read_back(activity);
      if (!assembly.has_unchecked() && own) *name = kept_name(*own, assembly.target(), activity);
    };
    start_step(directory, one, work, [one, name, owns_share_0 = owns_share_0(*one)](SendProgress& at) {
      if (at.assembly->has_unchecked()) return;
      if (!name->empty()) one->kept_name = *name;
      await_others(at, owns_share_0 ? Stage::awaiting_checks : Stage::done);
    });
  }

  /// A rank that has died never reads its share back. So this waits only until a newer checkpoint has been checked.
  void look_at_checks(std::size_t directory, const PendingHandle& one) {
    const bool is_overtaken = backlog_.first([&](const PendingCheckpoint& other) {
      return is_newer(other.summary(), one->summary()) && other.progress[directory].stage == Stage::done;
    }) != nullptr;
    const auto is_over = std::make_shared<bool>();
    const auto remarks = std::make_shared<Words>();
    const auto checked = std::make_shared<CheckpointSummary>(directories_[directory].checked);
    const auto work = [this, is_over, remarks, checked, is_overtaken, time = one->progress[directory].next_look,
                       prunes = may_prune_, safe = one->summary(),
                       damaged = damaged_](Assembly& assembly, Activity& activity) {
      std::this_thread::sleep_until(time);
      const Assembly::Checks checks = assembly.look_at_checks(activity);
      *is_over = is_overtaken || checks != Assembly::Checks::pending;
      if (!*is_over) return;
      const auto failure = failure_of([&] {
        assembly.abandon(activity);
        CheckpointReader reader(activity, log_, timeout_);
        // After a hang the newest arrives first.
        if (checks == Assembly::Checks::passed && is_newer(safe, *checked)) *checked = safe;
        if (prunes && !checked->name.empty())
          *remarks = prune_checkpoints(assembly.target().parent_path(), *checked, retention_, damaged, reader);
      });
      if (failure) remarks->push_back("cannot remove older checkpoints: " + *failure);
    };
    start_step(directory, one, work, [this, directory, is_over, remarks, checked](SendProgress& at) {
      directories_[directory].checked = *checked;
      plan_next_look(at);
      if (*is_over) at.stage = Stage::done;
      for (const std::string& remark : *remarks) remark_once(remark);
    });
  }

  /// It may have been committed meanwhile. Then it is read back like any other.
  void abandon(std::size_t directory, const PendingHandle& one) {
    const auto work = [](Assembly& assembly, Activity& activity) {
      const Activity::Uncancellable to_the_end;
      failure_of([&] {
        if (!assembly.look(activity) || !assembly.is_committed()) assembly.abandon(activity);
      });  // the next job removes what is left
    };
    start_step(directory, one, work, [this, directory, one](SendProgress& at) {
      if (at.assembly->is_committed()) return note_safe(directory, *one);
      at = {};
    });
  }

  void renew_link(std::size_t directory) {
    Directory& there = directories_[directory];
    if (!may_prune_) {
      there.link_is_due = false;
      return start_next_in(directory);
    }
    const auto remark = std::make_shared<Failure>();
    const auto work = [this, remark, path = there.path, damaged = damaged_](Activity& activity) {
      CheckpointReader reader(activity, log_, timeout_);
      *remark = link_best(path, retention_, damaged, reader);
    };
    start(there.lane, work, [this, &there, remark](const Failure& failure) {
      there.link_is_due = false;
      if (failure || *remark) remark_once(failure ? "cannot link the best checkpoint: " + *failure : **remark);
    });
  }

  void remark_once(const std::string& remark) {
    if (remarks_made_.insert(remark).second) note(LogLevel::warning, remark);
  }

  const bool speaks_for_job_;
  std::set<fs::path> damaged_;
  std::deque<Seconds> save_times_;
  std::set<std::string> remarks_made_;
  bool may_prune_ = false;
};

}  // namespace ddpnode::detail
