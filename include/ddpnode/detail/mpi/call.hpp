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
             {&context.topology, context.id, MpiGroup::over(*this, own != nullptr ? own->world : context.world),
              MpiGroup::over(*this, own != nullptr ? own->node : context.node),
              MpiGroup::over(*this, own != nullptr ? own->masters : context.masters)}) {}
};

/// None if MPI allows no calls from other threads. Collective.
inline BackgroundCalls background_calls(const MpiCall& call, const char* name) {
  Context& context = call.context();
  if (!context.threads_may_call_mpi) return nullptr;
  call.agree();
  const MpiCall::BackgroundComms comms{Comm::duplicate(context.world.get()), {}, {}};
  return [&context, name, timeout = call.timeout(), comms](const auto& work) {
    work(MpiCall(context, name, timeout, context.log, comms));
  };
}

/// Call::try_agree(), which also replaces `message` with all ranks' combined. An error says that `name` has failed.
inline std::optional<std::string> exchange_control(const MpiCall& call, ControlMessage& message,
                                                   const std::string& name, const std::string& signature,
                                                   const std::optional<std::string>& failure,
                                                   const Waiter& waiter = {}) {
  message.header = call_header(call.rank(), signature, failure.has_value());
  message = all_reduce_control(call, call.context().world, message, waiter);
  // Such a signature names its step, so equal ones prove that no rank is a call ahead.
  if (in_same_call(message.header)) call.context().unpaired_calls.clear();
  return collective_error(message.header, call.group(), call.topology(), name, signature, failure);
}

/// Call::agree(), which also returns all ranks' messages, combined.
inline ControlMessage agree_and_combine(const MpiCall& call, const std::string& signature, ControlMessage message,
                                        const std::optional<std::string>& failure = std::nullopt) {
  if (const auto error = exchange_control(call, message, call.name(), signature, failure))
    throw CollectiveError(*error);
  return message;
}

}  // namespace ddpnode::detail
