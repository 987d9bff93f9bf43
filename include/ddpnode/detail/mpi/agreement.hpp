// group/agreement.hpp, for code that calls MPI itself.
#pragma once

#include <ddpnode/detail/mpi/mpi_group.hpp>

namespace ddpnode::detail {

inline std::optional<std::string> find_objection(const Call& call, const Comm& comm, const std::string& signature,
                                                 const std::optional<std::string>& failure = std::nullopt) {
  MpiGroup group(call, comm);
  return find_objection(group, call.context().topology, call.name(), signature, failure);
}

/// After ranks were in different calls, one may be a call ahead of another, and equal signatures do not show that. They
/// are in step again once all are at one place in the program, and none has failed there since. Collective.
inline void require_in_step(const Call& call) {
  Context& context = call.context();
  const std::string here = call.name_with_site();
  const auto doubt = context.unpaired_calls.contains(here) ? std::optional<std::string>("") : std::nullopt;
  if (!find_objection(call, context.world, here, doubt)) return context.unpaired_calls.clear();
  throw CollectiveError(concat(call.name(), " cannot run: since the ranks were in different calls, one may be a call ",
                               "ahead. To go on after that error, call job.barrier() on all ranks, from one line"));
}

/// Returns on all ranks of `comm` or throws the same CollectiveError on all. Also a barrier.
/// `signature` holds the call and those of its arguments that must be equal.
inline void agree(const Call& call, const Comm& comm, const std::string& signature,
                  const std::optional<std::string>& failure = std::nullopt) {
  if (auto objection = find_objection(call, comm, signature, failure)) throw CollectiveError(*objection);
  const Context& context = call.context();
  if (call.has_site() && &comm == &context.world && !context.unpaired_calls.empty()) require_in_step(call);
}

/// The same for the whole job, with the call's name as the signature.
inline void agree(const Call& call, const std::optional<std::string>& failure = std::nullopt) {
  agree(call, call.context().world, call.name(), failure);
}

struct Verdict {
  Ballot ballot;                         ///< all ranks'
  std::optional<std::string> objection;  ///< what all must throw
};

/// find_objection() for the whole job, in one message with a ballot. `name` is the call's in a `failure`.
inline Verdict agree_on_ballot(const Call& call, const std::string& name, const std::string& signature,
                               const std::optional<std::string>& failure, Ballot own, const Waiter& waiter = {}) {
  Context& context = call.context();
  MpiGroup group(call, context.world);
  own.opening = opening_of(group.rank(), signature, failure.has_value());
  const Ballot all = count_ballots(call, context.world, own, waiter);
  if (in_same_call(all.opening)) context.unpaired_calls.clear();  // the signature of such a call names its step
  return {all, objection_in(all.opening, group, context.topology, name, signature, failure)};
}

/// agree() for the whole job, which also returns all ranks' ballot.
inline Ballot vote_together(const Call& call, const std::string& signature, const Ballot& own,
                            const std::optional<std::string>& failure = std::nullopt) {
  const auto [all, objection] = agree_on_ballot(call, call.name(), signature, failure, own);
  if (objection) throw CollectiveError(*objection);
  return all;
}

/// Runs `work`, which must not be collective, on every rank. If it throws on one, this throws on all.
template <class Work>
void together(const Call& call, Work&& work) {
  agree(call, failure_of(std::forward<Work>(work)));
}

}  // namespace ddpnode::detail
