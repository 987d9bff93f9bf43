// Where the optional component for URLs joins in.
#pragma once

#include <ddpnode/detail/base/url.hpp>
#include <ddpnode/detail/report/log_sink.hpp>
#include <ddpnode/detail/source/source.hpp>

namespace ddpnode::detail {

/// Makes a Source that reads paths and `urls`, which are as the user gave them. It sends no request yet.
using UrlSourceMaker = SourceHandle (*)(const Words& urls, const LogSink& log, Seconds timeout);

inline void require_supported_scheme(std::string_view url) {
  const std::string scheme = url_scheme(url).value_or("");
  if (is_web_url(url) || lower_case(scheme) == "s3://") return;
  fail("sources like ", without_secrets(scheme),
       " are not supported: name a file, a folder, or a URL with s3://, https:// or http://");
}

/// It does not name the source, since it cannot tell which part of that is a password.
[[noreturn]] inline void refuse_invalid_url() {
  fail("a source is no valid URL, or can be read in two ways. Check its host and port. In a user or a password, write ",
       "/ ? # @ as %2F %3F %23 %40, and in a path, @ as %40");
}

/// Null, unless the program includes <ddpnode/remote.hpp>.
inline UrlSourceMaker& url_source_maker() {
  static UrlSourceMaker maker = nullptr;
  return maker;
}

}  // namespace ddpnode::detail
