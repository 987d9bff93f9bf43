// Ranks fail together. Every collective call begins with the same small reduction, of a header from each rank. So
// ranks that are in different calls still match each other's messages, and learn that they differ.
#pragma once

#include <algorithm>
#include <ddpnode/detail/group/group.hpp>
#include <ddpnode/topology.hpp>

namespace ddpnode::detail {

/// What a member puts into a minimum in which it has no number to give.
inline constexpr std::int64_t no_value = INT64_MAX;

/// The minimum of all members' headers holds the lowest and the highest hash of a signature, and the first member
/// that has failed.
inline Group::Numbers call_header(int member, const std::string& signature, bool failed) {
  const auto hash = static_cast<std::int64_t>(text_hash(signature) >> 1U);
  return {hash, -hash, failed ? member : no_value};
}

/// From that minimum: whether all members gave the same signature.
inline bool in_same_call(const Group::Numbers& headers) { return headers[0] == -headers[1]; }

/// From that minimum: what to throw on all members, if anything. That is the first failed member's `failure` in `call`,
/// else the difference between two members' `signature`s. Collective, but it communicates only if there is an error.
inline std::optional<std::string> collective_error(const Group::Numbers& headers, Group& group, const Topology& job,
                                                   const std::string& call, const std::string& signature,
                                                   const std::optional<std::string>& failure) {
  const std::int64_t failed = headers[2];
  if (!in_same_call(headers)) group.note_disagreement();
  if (failed == no_value && in_same_call(headers)) return std::nullopt;

  const auto text_from = [&](std::int64_t member, const std::string& text) {
    return group.broadcast(job.name_of(job.rank()) + text, static_cast<int>(member));
  };
  if (failed != no_value) return text_from(failed, concat(": ", call, " failed: ", failure.value_or("")));
  const bool is_lowest = call_header(0, signature, false)[0] == headers[0];
  const Group::Numbers sides =
      group.minimum({is_lowest ? group.rank() : no_value, is_lowest ? no_value : group.rank()});
  const std::string first = text_from(std::min(sides[0], sides[1]), " is in " + signature);
  const std::string second = text_from(std::max(sides[0], sides[1]), " is in " + signature);
  return concat("ranks disagree: ", first, ", but ", second,
                ". All ranks must make the same collective calls, in the same order");
}

}  // namespace ddpnode::detail
