// The one control message of a reduction, sent when backward has ended.
#pragma once

#include <ddpnode/detail/mpi/call.hpp>
#include <ddpnode/detail/transport/transport.hpp>

namespace ddpnode::detail {

/// What a training loop adds to that message, so that it needs no message of its own.
struct Piggyback {
  using Minima = std::array<std::int64_t, 4>;

  std::string name{};                    ///< of the loop's step
  std::optional<std::string> failure{};  ///< in that step, before backward. All ranks throw it
  double expected_samples = 0;           ///< of all ranks. If that is right, the sums need no correction
  std::function<Minima()>
      own_numbers{};  ///< this rank's numbers, read as late as possible. If it throws, that is a failure
  Minima minima{};    ///< the lowest of all ranks' numbers, at each position
};

struct StepMessage {
  std::string signature{};
  std::optional<std::string> failure{};  ///< in backward
  std::vector<bool> used{};              ///< a flag for each parameter, then one for each model
  ControlMessage control{};

  /// Combines `used` and `control` over all ranks, and returns what all must throw, if anything. The transport, if
  /// there is one, keeps working meanwhile. Collective.
  std::optional<std::string> exchange(const MpiCall& call, Piggyback* piggyback, Transport* transport) {
    if (piggyback != nullptr && !piggyback->failure) {
      piggyback->failure =
          torch_failure_of([&] { std::ranges::copy(piggyback->own_numbers(), control.minima.begin()); });
    }
    const bool loop_failed = piggyback != nullptr && piggyback->failure;
    const std::size_t room = control.flags.size();
    const auto set_flags = [&](ControlMessage& message, std::size_t first) {
      for (std::size_t i = first; i < std::min(first + room, used.size()); ++i) message.flags[i - first] = used[i];
    };
    Waiter waiter;
    if (transport != nullptr) waiter = [&](const std::function<bool()>& done) { transport->work_until(call, done); };

    set_flags(control, 0);
    auto error = exchange_control(call, control, loop_failed ? piggyback->name : call.name(), signature,
                                  loop_failed ? piggyback->failure : failure, waiter);
    if (!in_same_call(control.header)) return error;
    if (piggyback != nullptr) std::copy_n(control.minima.begin(), piggyback->minima.size(), piggyback->minima.begin());
    for (std::size_t first = 0; first < used.size(); first += room) {  // more flags than that take further messages
      ControlMessage own;
      if (first > 0) set_flags(own, first);
      const ControlMessage all = first == 0 ? control : all_reduce_control(call, call.context().world, own, waiter);
      for (std::size_t i = first; i < std::min(first + room, used.size()); ++i) used[i] = all.flags[i - first];
    }
    return error;
  }
};

}  // namespace ddpnode::detail
