// The bodies of once.hpp.
#pragma once

#include <ddpnode/detail/mpi/call.hpp>
#include <ddpnode/detail/mpi/once_templates.hpp>
#include <ddpnode/job.hpp>

namespace ddpnode::detail {

DDPNODE_INLINE std::string run_once(const Job& job, bool per_node, CallSite site,
                                    const std::function<std::string()>& work) {
  Context& context = job.context();
  const char* const name = per_node ? "once_per_node" : "once_per_job";
  MpiCall(context, name, site).agree();  // what the ranks did before is done, and all of them are here
  std::string bytes;
  const auto failure = failure_of([&] {  // outside any Call: this is the user's code, which has no time limit
    if ((per_node ? context.node : context.world).rank() == 0) bytes = work();
  });
  const MpiCall call(context, name);
  call.agree(call.name(), failure);
  return per_node ? call.node().broadcast(std::move(bytes)) : call.broadcast(std::move(bytes));
}

}  // namespace ddpnode::detail
