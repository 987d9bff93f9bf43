// {rank} and {host} in a destination. Unless the caller gives a rank, it is launcher_rank().
#pragma once

#include <ddpnode/detail/base/text.hpp>
#include <ddpnode/detail/cluster/launcher.hpp>
#include <string>
#include <string_view>

namespace ddpnode::detail::out {

/// Other braces stay as they are.
inline std::string expand_placeholders(std::string_view text, int rank, std::string_view host) {
  std::string result;
  while (!text.empty()) {
    const bool is_rank = text.starts_with("{rank}");
    const bool is_host = text.starts_with("{host}");
    result += is_rank ? concat(rank) : std::string(is_host ? host : text.substr(0, 1));
    text.remove_prefix(is_rank || is_host ? 6 : 1);
  }
  return result;
}

}  // namespace ddpnode::detail::out
