// Lets staging read http://, https:// and s3:// sources. Include it in one file of the program, and link
// ddpnode::remote. There is nothing to call.
#pragma once

#include <ddpnode/detail/base/compiler.hpp>
#include <ddpnode/detail/source/urls.hpp>

namespace ddpnode::detail {

SourceHandle make_url_source(const Words& urls, const LogSink& log, Seconds timeout);

inline const bool urls_are_enabled = (url_source_maker() = &make_url_source) != nullptr;

}  // namespace ddpnode::detail

#ifndef DDPNODE_PRECOMPILED
#include <ddpnode/detail/remote/remote_impl.hpp>
#endif
