// The one control message of a reduction, sent when backward has ended.
#pragma once

#include <ddpnode/detail/mpi/call.hpp>
#include <ddpnode/detail/transport/transport.hpp>

namespace ddpnode::detail {

/// What a loop sends along with that message, so that it needs none of its own.
struct Piggyback {
  using Votes = std::array<std::int64_t, 4>;

  std::string name{};                    ///< of the loop's step
  std::optional<std::string> failure{};  ///< in that step, before backward. All ranks throw it
  double expected_samples = 0;           ///< of all ranks. If that is right, the sums need no correction
  std::function<Votes()> vote{};         ///< asked as late as possible. What it throws is a failure too
  Votes outcome{};                       ///< the lowest of all ranks' votes
};

struct StepMessage {
  ControlMessage control{};
  std::string signature{};
  std::optional<std::string> failure{};  ///< in backward
  Piggyback* piggyback = nullptr;
};

/// Turns `used`, which has a flag for each parameter and model, into what any rank has used. The transport, if there is
/// one, keeps working meanwhile. Collective.
inline Verdict exchange_message(const MpiCall& call, StepMessage own, std::vector<bool>& used, Transport* transport) {
  Piggyback* const piggyback = own.piggyback;
  if (piggyback != nullptr && !piggyback->failure) {
    piggyback->failure = torch_failure_of([&] { std::ranges::copy(piggyback->vote(), own.control.votes.begin()); });
  }
  const bool in_loop = piggyback != nullptr && piggyback->failure;
  const std::size_t room = own.control.flags.size();
  const auto with_flags_from = [&](std::size_t first) {
    for (std::size_t i = 0; i < room; ++i) own.control.flags[i] = first + i < used.size() && used[first + i];
    return own.control;
  };
  const Waiter waiter = [&](const std::function<bool()>& done) {
    transport != nullptr ? transport->work_until(call, done) : call.wait_until(done);
  };

  Verdict verdict = exchange_control(call, in_loop ? piggyback->name : call.name(), own.signature,
                                     in_loop ? piggyback->failure : own.failure, with_flags_from(0), waiter);
  if (!in_same_call(verdict.control.opening)) return verdict;
  if (piggyback != nullptr)
    std::copy_n(verdict.control.votes.begin(), piggyback->outcome.size(), piggyback->outcome.begin());
  for (std::size_t first = 0; first < used.size(); first += room) {
    const ControlMessage all =
        first == 0 ? verdict.control : all_reduce_control(call, call.context().world, with_flags_from(first), waiter);
    for (std::size_t i = first; i < std::min(first + room, used.size()); ++i) used[i] = all.flags[i - first];
  }
  return verdict;
}

}  // namespace ddpnode::detail
