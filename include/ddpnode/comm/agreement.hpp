// Ranks fail together. Every collective call begins with the same small reduction, so ranks that are in
// different calls still match each other's messages, and learn that they differ.
#pragma once

#include <ddpnode/comm/call.hpp>
#include <ddpnode/comm/messages.hpp>
#include <exception>
#include <limits>
#include <optional>
#include <string>

namespace ddpnode::detail {

/// What to throw on all ranks of `comm`, if anything: the lowest failed rank's `failure`, else the difference
/// between two ranks' `signature`s. Collective.
inline std::optional<std::string> find_objection(const Call& call, const Comm& comm, const std::string& signature,
                                                 const std::optional<std::string>& failure = std::nullopt) {
  constexpr std::int64_t nobody = std::numeric_limits<std::int64_t>::max();
  const auto hash = static_cast<std::int64_t>(text_hash(signature) >> 1U);
  const auto [lowest, negated_highest, failed] =
      reduce_numbers<3>(call, comm, {hash, -hash, failure ? comm.rank() : nobody}, MPI_MIN);
  if (failed == nobody && lowest == -negated_highest) return std::nullopt;

  const Topology& topology = call.context().topology;
  const auto account_of = [&](std::int64_t rank, const std::string& text) {
    return broadcast_bytes(call, comm, topology.name_of(topology.rank()) + text, static_cast<int>(rank));
  };
  if (failed != nobody) return account_of(failed, concat(": ", call.name(), " failed: ", failure.value_or("")));
  const auto [one, another] = reduce_numbers<2>(
      call, comm, {hash == lowest ? comm.rank() : nobody, hash != lowest ? comm.rank() : nobody}, MPI_MIN);
  const std::string first = account_of(std::min(one, another), " is in " + signature);
  const std::string second = account_of(std::max(one, another), " is in " + signature);
  return concat("ranks disagree: ", first, ", but ", second,
                ". All ranks must make the same collective calls, in the same order");
}

/// Returns on all ranks of `comm` or throws the same CollectiveError on all. Also a barrier.
/// `signature` holds the call and those of its arguments that must be equal.
inline void agree(const Call& call, const Comm& comm, const std::string& signature,
                  const std::optional<std::string>& failure = std::nullopt) {
  if (auto objection = find_objection(call, comm, signature, failure)) throw CollectiveError(*objection);
}

/// The same for the whole job, with the call's name as the signature.
inline void agree(const Call& call, const std::optional<std::string>& failure = std::nullopt) {
  agree(call, call.context().world, call.name(), failure);
}

/// Runs `work`, which must not be collective, on every rank. If it throws on one, this throws on all.
template <class Work>
void together(const Call& call, Work&& work) {
  agree(call, failure_of(std::forward<Work>(work)));
}

}  // namespace ddpnode::detail
