// The body of remote.hpp.
#pragma once

#include <ddpnode/detail/remote/url_source.hpp>
#include <ddpnode/remote.hpp>

namespace ddpnode::detail {

DDPNODE_INLINE SourceHandle make_url_source(const Words& urls, const LogSink& log, Seconds timeout) {
  return std::make_shared<const remote::UrlSource>(urls, log, timeout);
}

}  // namespace ddpnode::detail
