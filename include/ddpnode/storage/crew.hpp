// Those who stage together: some ranks of a job, or one process without MPI. The same code serves both.
#pragma once

#include <ddpnode/base/stall.hpp>
#include <ddpnode/comm/agreement.hpp>
#include <memory>
#include <string>
#include <vector>

namespace ddpnode::detail {

class Crew {
 public:
  /// This process alone. `task` names the work in errors.
  Crew(const LogSink& log, Seconds timeout, std::string task)
      : log_(&log), timeout_(timeout), task_(std::move(task)), token_(random_token()) {}

  /// All ranks of the job.
  explicit Crew(const Call& call)
      : log_(&call.context().log),
        timeout_(call.timeout()),
        token_(call.context().id),
        call_(&call),
        comm_(&call.context().world) {}

  [[nodiscard]] bool is_alone() const { return call_ == nullptr; }
  [[nodiscard]] bool is_member() const { return is_alone() || *comm_; }
  [[nodiscard]] int rank() const { return is_alone() ? 0 : comm_->rank(); }
  [[nodiscard]] int size() const { return is_alone() ? 1 : comm_->size(); }
  [[nodiscard]] const LogSink& log() const { return *log_; }
  [[nodiscard]] Seconds timeout() const { return timeout_; }
  /// The same for all ranks of a job, and for nobody else.
  [[nodiscard]] const std::string& token() const { return token_; }

  /// Only if it is not alone.
  [[nodiscard]] const Call& call() const { return *call_; }
  [[nodiscard]] const Comm& comm() const { return *comm_; }

  [[nodiscard]] Crew node() const { return is_alone() ? *this : with(call_->context().node); }
  [[nodiscard]] Crew masters() const { return is_alone() ? *this : with(call_->context().masters); }

  /// Those who pass the same colour, which must not be negative for one who is alone. Collective.
  [[nodiscard]] Crew split(int colour) const {
    if (is_alone()) return *this;
    agree(*call_, *comm_, call_->name());
    const auto part = std::make_shared<Comm>(comm_->split(colour));
    Crew crew = with(*part);
    crew.owned_ = part;
    return crew;
  }

  /// Runs `work`, which is not collective. If it throws for one member, this throws for all. Collective.
  template <class Work>
  void together(Work work) const {
    const auto failure = failure_of(work);
    if (!is_alone()) return agree(*call_, *comm_, call_->name(), failure);
    if (failure) fail(log_->host(), ": ", task_, " failed: ", *failure);
  }

  /// The members of `part` run `work`, which is collective among them, while the rest sleep. What they fail with,
  /// all throw. Collective.
  template <class Work>
  void delegate(const Crew& part, Work work) const {
    if (is_alone()) return work();
    std::optional<std::string> failure;
    try {
      if (part.is_member()) work();
    } catch (const CollectiveError& error) {
      failure = error.what();
    }
    const auto [failed] = reduce_numbers<1>(*call_, *comm_, {failure ? rank() : size()}, MPI_MIN);
    if (failed < size()) throw CollectiveError(broadcast(failure.value_or(""), static_cast<int>(failed)));
  }

  [[nodiscard]] bool any(bool own) const {
    return is_alone() ? own : reduce_numbers<1>(*call_, *comm_, {own ? 1 : 0}, MPI_MAX)[0] != 0;
  }
  [[nodiscard]] std::string broadcast(std::string bytes, int root = 0) const {
    return is_alone() ? std::move(bytes) : broadcast_bytes(*call_, *comm_, std::move(bytes), root);
  }
  [[nodiscard]] std::vector<std::string> all_gather(std::string bytes) const {
    if (!is_alone()) return gather_bytes(*call_, *comm_, std::move(bytes));
    std::vector<std::string> parts;
    parts.push_back(std::move(bytes));
    return parts;
  }

  /// See run_watched(). Not collective.
  template <class Work>
  auto run_io(Work work) const {
    return is_alone() ? run_watched(*log_, timeout_, std::move(work)) : call_->run_io(std::move(work));
  }

  /// For a member that is busy in a loop of its own: answers heartbeats, and tells the others of its progress.
  void keep_in_touch(bool progressed) const {
    if (is_alone()) return;
    if (progressed) call_->context().monitor.advance();
    call_->context().monitor.pump();
  }

  /// Sleeps, as work in progress.
  void rest(Seconds time) const {
    for (const auto start = Clock::now(); since(start) < time; keep_in_touch(true)) {
      std::this_thread::sleep_for(std::min(time, Seconds(0.02)));
    }
  }

 private:
  [[nodiscard]] Crew with(const Comm& comm) const {
    Crew crew(*call_);
    crew.comm_ = &comm;
    return crew;
  }

  const LogSink* log_;
  Seconds timeout_;
  std::string task_;
  std::string token_;
  const Call* call_ = nullptr;
  const Comm* comm_ = nullptr;
  std::shared_ptr<Comm> owned_;
};

}  // namespace ddpnode::detail
