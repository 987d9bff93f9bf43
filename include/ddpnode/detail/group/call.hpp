// One call of the library, as the members of a Group make it together.
#pragma once

#include <ddpnode/detail/fs/watched.hpp>
#include <ddpnode/detail/group/agreement.hpp>
#include <stop_token>

namespace ddpnode::detail {

/// A job as one of its ranks sees it. The default is a process outside any job.
struct JobGroups {
  const Topology* topology = nullptr;  ///< must outlive the call
  std::string id = random_token();     ///< the same on all ranks of a job, and for nobody else
  std::shared_ptr<Group> all = std::make_shared<GroupOfOne>();
  std::shared_ptr<Group> node = all;
  std::shared_ptr<Group> masters = all;  ///< null on other ranks
};

/// A value that is cheap to copy. Only for the thread that called the library.
class Call {
 public:
  /// A call of all ranks of `job`. `name` stands for it in errors. `log` must outlive it.
  Call(const LogSink& log, Seconds timeout, std::string name, std::stop_token stop = {}, JobGroups job = {})
      : log_(&log), timeout_(timeout), name_(std::move(name)), stop_(std::move(stop)), job_(std::move(job)) {}

  [[nodiscard]] const LogSink& log() const { return *log_; }
  [[nodiscard]] Seconds timeout() const { return timeout_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const std::string& job_id() const { return job_.id; }
  /// Of the whole job, whichever part of it this call is for.
  [[nodiscard]] const Topology& topology() const {
    static const Topology alone(0, {{0, host_name()}});
    return job_.topology != nullptr ? *job_.topology : alone;
  }

  /// A rank that is not a member may only pass the call to delegate().
  [[nodiscard]] bool is_member() const { return group_ != nullptr; }
  [[nodiscard]] Group& group() const { return *group_; }
  [[nodiscard]] int rank() const { return group_->rank(); }
  [[nodiscard]] int size() const { return group_->size(); }

  /// The same call among this node's ranks, or among the node masters. Not collective.
  [[nodiscard]] Call node() const { return among(job_.node); }
  [[nodiscard]] Call masters() const { return among(job_.masters); }
  /// The same call among those who pass the same colour. A negative one makes no member. Collective.
  [[nodiscard]] Call split(int colour) const {
    agree();
    return among(group_->split(colour));
  }

  /// Returns on all members, or throws the same error on all. Also a barrier. `signature` holds the call and those of
  /// its arguments that must be equal.
  void agree(const std::string& signature, const std::optional<std::string>& failure = std::nullopt) const {
    if (job_.topology == nullptr && failure) fail(log_->host(), ": ", name_, " failed: ", *failure);
    if (const auto error = try_agree(signature, failure)) throw CollectiveError(*error);
    group_->require_in_step();
  }
  void agree() const { agree(name_); }

  /// What agree() would throw, if anything. Collective.
  [[nodiscard]] std::optional<std::string> try_agree(const std::string& signature,
                                                     const std::optional<std::string>& failure = std::nullopt) const {
    const Group::Numbers headers = group_->minimum(call_header(rank(), signature, failure.has_value()));
    return collective_error(headers, *group_, topology(), name_, signature, failure);
  }

  /// Runs `work`, which is not collective. If it throws for one member, this throws for all. Collective.
  template <class Work>
  void together(Work work) const {
    agree(name_, failure_of(work));
  }

  /// Rank 0 runs `work`, which is not collective. All get the bytes that it returns, or throw its error. Collective.
  template <class Work>
  [[nodiscard]] std::string from_rank_0(Work work) const {
    std::string bytes;
    together([&] {
      if (rank() == 0) bytes = work();
    });
    return broadcast(std::move(bytes));
  }

  /// The members of `part` run `work`, which is collective among them, while the rest sleep. What they fail with,
  /// all throw. Collective.
  template <class Work>
  void delegate(const Call& part, Work work) const {
    std::optional<std::string> failure;
    try {
      if (part.is_member()) work();
    } catch (const CollectiveError& error) {
      failure = error.what();
    }
    const auto failed = static_cast<int>(group_->minimum({failure ? rank() : size()}).front());
    if (failed < size()) throw CollectiveError(broadcast(failure.value_or(""), failed));
  }

  /// Returns `work(call)`, where `call` is this one, except that a member that cancels also stops the others' work.
  /// Otherwise they would learn of it only at the next step that it takes part in. Collective.
  template <class Work>
  auto with_joint_cancelling(Work work) const {
    Call call = *this;
    if (any(stop_.stop_possible())) {
      call.number_ = group_->minimum({rank() == 0 ? Clock::now().time_since_epoch().count() : no_value}).front();
    }
    const std::stop_callback announce(stop_, [&] { group_->announce_cancelled(call.number_.value_or(0)); });
    return work(call);
  }

  /// Collective, like those of Group.
  [[nodiscard]] bool any(bool own) const { return group_->minimum({own ? 0 : 1}).front() == 0; }
  [[nodiscard]] std::string broadcast(std::string bytes, int root = 0) const {
    return group_->broadcast(std::move(bytes), root);
  }
  [[nodiscard]] std::vector<std::string> all_gather(std::string bytes) const {
    return group_->gather(std::move(bytes), all_ranks);
  }

  // The rest is not collective, and throws once the caller has cancelled. So it belongs inside together().

  /// run_watched(), with the others kept informed of the progress.
  template <class Work>
  auto run_io(Work work, std::optional<Seconds> timeout = std::nullopt) const {
    keep_in_touch(false);
    return run_watched(*log_, timeout.value_or(timeout_), std::move(work), progress_reporter());
  }

  /// For a member that is busy in a loop of its own.
  void keep_in_touch(bool progressed) const {
    job_.all->keep_in_touch(progressed);
    if (stop_.stop_requested()) fail("it was cancelled");
    if (number_ && number_ == job_.all->last_cancelled()) fail("it was cancelled on another rank");
  }

  /// Sleeps, as work in progress.
  void rest(Seconds time) const {
    for (const auto start = Clock::now(); since(start) < time; keep_in_touch(true)) {
      std::this_thread::sleep_for(std::min(time, Seconds(0.02)));
    }
  }

  /// The same call, which `stop` cancels.
  [[nodiscard]] Call cancelled_by(std::stop_token stop) const {
    Call call = *this;
    call.stop_ = std::move(stop);
    call.number_.reset();
    return call;
  }
  /// For cleaning up, which a cancelled call must still do.
  [[nodiscard]] Call uncancellable() const { return cancelled_by({}); }

  /// keep_in_touch() as the `meanwhile` of run_watched().
  [[nodiscard]] std::function<void(const Activity&)> progress_reporter() const {
    return [this, seen = std::uint64_t{0}](const Activity& activity) mutable {
      keep_in_touch(std::exchange(seen, activity.progress()) != activity.progress());
    };
  }

 private:
  [[nodiscard]] Call among(std::shared_ptr<Group> group) const {
    Call call = *this;
    call.group_ = std::move(group);
    return call;
  }

  const LogSink* log_;
  Seconds timeout_;
  std::string name_;
  std::stop_token stop_;
  std::optional<std::int64_t> number_;  // by which the ranks name this call when they cancel it
  JobGroups job_;
  std::shared_ptr<Group> group_ = job_.all;
};

/// Runs its argument as a call of all ranks, on the calling thread, and apart from the calls of the program's threads.
using BackgroundCalls = std::function<void(const std::function<void(const Call&)>&)>;

}  // namespace ddpnode::detail
