// A Call of the ranks of a Job.
#pragma once

#include <ddpnode/detail/group/call.hpp>
#include <ddpnode/detail/mpi/mpi_group.hpp>

namespace ddpnode::detail {

/// Adds to Call only MPI's waits, for code that starts requests of its own. The groups of the Call refer to this
/// object, so no copy of the Call may outlive it.
class MpiCall : public MpiWait, public Call {
 public:
  MpiCall(Context& context, const std::string& name, std::optional<Seconds> timeout = std::nullopt,
          const LogSink* log = nullptr)
      : MpiCall(context, log != nullptr ? *log : context.log, name,
                timeout ? stall_timeout_or_default(timeout) : context.stall_timeout, std::nullopt, nullptr) {}
  /// For a call that only its place in the program tells from others like it, such as all_reduce().
  MpiCall(Context& context, const std::string& name, CallSite site)
      : MpiCall(context, context.log, name, context.stall_timeout, site, nullptr) {}

  /// Duplicates of the job's communicators, which keep a background thread's messages from matching the user's.
  struct BackgroundComms {
    Comm world, node, masters;
  };
  MpiCall(Context& context, const std::string& name, Seconds timeout, const LogSink& log, const BackgroundComms& comms)
      : MpiCall(context, log, name, timeout, std::nullopt, &comms) {}

 private:
  MpiCall(Context& context, const LogSink& log, const std::string& name, Seconds timeout, std::optional<CallSite> site,
          const BackgroundComms* own)
      : MpiWait(context, log, name, timeout, site, own != nullptr),
        Call(log, timeout, name, {},
             {&context.topology, context.id, group_of(*this, own != nullptr ? own->world : context.world),
              group_of(*this, own != nullptr ? own->node : context.node),
              group_of(*this, own != nullptr ? own->masters : context.masters)}) {}

  static std::shared_ptr<Group> group_of(const MpiWait& wait, const Comm& comm) {
    return comm ? std::make_shared<MpiGroup>(wait, comm) : nullptr;
  }
};

struct Verdict {
  ControlMessage control;                ///< all ranks' messages, combined
  std::optional<std::string> objection;  ///< what all must throw
};

/// Call::objection(), in a message that also carries the numbers in `own`. `name` is the call's in a `failure`.
inline Verdict exchange_control(const MpiCall& call, const std::string& name, const std::string& signature,
                                const std::optional<std::string>& failure, ControlMessage own,
                                const Waiter& waiter = {}) {
  Context& context = call.context();
  own.opening = opening_of(call.rank(), signature, failure.has_value());
  const ControlMessage all = all_reduce_control(call, context.world, own, waiter);
  if (in_same_call(all.opening)) context.unpaired_calls.clear();  // the signature of such a call names its step
  return {all, objection_in(all.opening, call.group(), context.topology, name, signature, failure)};
}

/// Call::agree(), which also combines all ranks' numbers.
inline ControlMessage agree_and_combine(const MpiCall& call, const std::string& signature, const ControlMessage& own,
                                        const std::optional<std::string>& failure = std::nullopt) {
  const auto [all, objection] = exchange_control(call, call.name(), signature, failure, own);
  if (objection) throw CollectiveError(*objection);
  return all;
}

}  // namespace ddpnode::detail
