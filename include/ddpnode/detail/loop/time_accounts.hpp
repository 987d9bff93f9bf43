// The times of all ranks, brought together at each report.
#pragma once

#include <ddpnode/detail/group/plain_values.hpp>
#include <ddpnode/detail/loop/time_shares.hpp>
#include <ddpnode/detail/mpi/call.hpp>
#include <ddpnode/detail/report/step_timer.hpp>

namespace ddpnode::detail {

/// The rank that comes last to a step's reduction waits for the network alone. So the shortest wait of any rank in a
/// step is the network's, and what a rank waits beyond that is for its peers. Collective.
inline TimeSplit split_own_time(const MpiCall& call, const OwnTimes& own) {
  const auto shortest = std::make_shared<std::vector<double>>(own.blocked);
  MPI_Request request = MPI_REQUEST_NULL;
  check_mpi(MPI_Iallreduce(MPI_IN_PLACE, shortest->data(), static_cast<int>(shortest->size()), MPI_DOUBLE, MPI_MIN,
                           call.context().world.get(), &request),
            "MPI_Iallreduce");
  call.wait(request, shortest);
  const auto sum = [](const std::vector<double>& all) { return std::accumulate(all.begin(), all.end(), 0.0); };
  return {own.data, own.compute, sum(*shortest), sum(own.blocked) - sum(*shortest), own.checkpoint};
}

/// Each rank's seconds in three periods. The same on all ranks.
struct TimeAccounts {
  using Ranks = std::vector<TimeSplit>;
  Ranks window{};  ///< since the last report of steps
  Ranks epoch{};
  Ranks fit{};

  /// Adds what each rank's timer has counted. Collective: all must have agreed that they are at the same step.
  void collect(Context& context, StepTimer& timer) {
    const Timed blocked(timer, TimeUse::blocked);  // ends the last lap, and counts in the next period
    const MpiCall call(context, "adding up times");
    call.wait_until([&] { return timer.settle(); });
    const OwnTimes own = timer.take();
    const TimeSplit split =
        context.world.size() > 1
            ? split_own_time(call, own)
            : TimeSplit{.data = own.data,
                        .compute = std::accumulate(own.blocked.begin(), own.blocked.end(), own.compute),
                        .checkpoint = own.checkpoint};
    using Bytes = SentAsItsBytes<TimeSplit>;
    const std::vector<std::string> all = call.all_gather(Bytes::encode(split));
    for (Ranks* period : {&window, &epoch, &fit}) {
      period->resize(all.size());
      for (std::size_t rank = 0; rank < all.size(); ++rank) (*period)[rank].add(Bytes::decode(all[rank]));
    }
  }
};

}  // namespace ddpnode::detail
