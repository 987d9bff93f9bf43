// Work that one rank does for its node, or for the job. Include <ddpnode/once.hpp>, which adds results that need JSON.
#pragma once

#include <ddpnode/base/wire.hpp>
#include <ddpnode/comm/agreement.hpp>
#include <ddpnode/job.hpp>
#include <functional>
#include <string>
#include <type_traits>

namespace ddpnode {
namespace detail {

/// How a result travels. once.hpp completes this for all other types: nlohmann/json.hpp is too slow to compile for
/// staging.hpp to include it.
template <class T>
struct IncludeOnceHppToSend;

template <class T>
  requires std::is_arithmetic_v<T> || std::is_enum_v<T>
struct IncludeOnceHppToSend<T> {
  static std::string encode(T value) {
    std::string bytes;
    put(bytes, value);
    return bytes;
  }
  static T decode(const std::string& bytes) { return WireReader(bytes).get<T>(); }
};

template <class T>
  requires std::is_same_v<T, std::string> || std::is_same_v<T, fs::path>
struct IncludeOnceHppToSend<T> {
  static std::string encode(const T& text) { return text; }
  static T decode(const std::string& bytes) { return bytes; }
};

template <class Work>
auto once_per(Context& context, const Comm& group, const char* name, Work& work) {
  using Result = std::remove_cvref_t<std::invoke_result_t<Work&>>;
  agree(Call(context, name));  // what the ranks did before is done, and all of them are here
  std::string bytes;
  const auto failure = failure_of([&] {  // outside any Call: this is the user's code, which has no time limit
    if (group.rank() != 0) return;
    if constexpr (std::is_void_v<Result>) {
      std::invoke(work);
    } else {
      bytes = IncludeOnceHppToSend<Result>::encode(std::invoke(work));
    }
  });
  const Call call(context, name);
  agree(call, failure);
  if constexpr (!std::is_void_v<Result>)
    return IncludeOnceHppToSend<Result>::decode(broadcast_bytes(call, group, std::move(bytes), 0));
}

}  // namespace detail

/// Runs `work` on each node master while the other ranks sleep, and gives its result, if any, to the node's
/// ranks. Collective over the whole job; `work` must not be. If it throws anywhere, every rank throws the same
/// CollectiveError. The result is anything that nlohmann::json converts, or a plain struct without pointers.
template <class Work>
auto once_per_node(const Job& job, Work work) {
  return detail::once_per(job.context(), job.context().node, "once_per_node", work);
}

/// The same, on the global master only. Every rank gets the result.
template <class Work>
auto once_per_job(const Job& job, Work work) {
  return detail::once_per(job.context(), job.context().world, "once_per_job", work);
}

}  // namespace ddpnode
