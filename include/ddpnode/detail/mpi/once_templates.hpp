// The templates of once.hpp, apart so that staging.hpp can give them without JSON.
#pragma once

#include <ddpnode/detail/base/call_site.hpp>
#include <ddpnode/detail/group/plain_values.hpp>
#include <functional>
#include <string>
#include <type_traits>

namespace ddpnode {

class Job;

namespace detail {

/// Runs `work` on each node master, or on the global master only, and gives its bytes to that master's ranks.
std::string run_once(const Job& job, bool per_node, CallSite site, const std::function<std::string()>& work);

template <class Work>
auto once(const Job& job, bool per_node, CallSite site, Work& work) {
  using Result = std::remove_cvref_t<std::invoke_result_t<Work&>>;
  if constexpr (std::is_void_v<Result>) {
    run_once(job, per_node, site, [&] {
      std::invoke(work);
      return std::string();
    });
  } else {
    return decode_value<Result>(run_once(job, per_node, site, [&] { return encode_value<Result>(std::invoke(work)); }));
  }
}

}  // namespace detail

template <class Work>
auto once_per_node(const Job& job, Work work, detail::CallSite site = detail::CallSite::here()) {
  return detail::once(job, true, site, work);
}

template <class Work>
auto once_per_job(const Job& job, Work work, detail::CallSite site = detail::CallSite::here()) {
  return detail::once(job, false, site, work);
}

}  // namespace ddpnode
