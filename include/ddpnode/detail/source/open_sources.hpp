// One Source for all that a call names.
#pragma once

#include <ddpnode/detail/source/file_system.hpp>
#include <ddpnode/detail/source/urls.hpp>

namespace ddpnode::detail {

/// It touches no file of the sources yet, and sends no request.
inline SourceHandle open_sources(const Words& sources, const LogSink& log, Seconds timeout) {
  Words urls;
  for (const std::string& source : sources) {
    const auto scheme = url_scheme(source);
    if (!scheme) continue;
    require_supported_scheme(source);
    if (url_source_maker() == nullptr) {
      fail("sources like ", *scheme, " need libcurl. In C++, include <ddpnode/remote.hpp> and link ddpnode::remote. ",
           "The command and the Python package have it if they come from the portable wheel, or were built where ",
           "there is libcurl 7.88 or later");
    }
    urls.push_back(source);
  }
  return urls.empty() ? std::make_shared<FileSystemSource>(log, timeout) : url_source_maker()(urls, log, timeout);
}

}  // namespace ddpnode::detail
