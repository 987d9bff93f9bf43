// What lies behind one URL: how responses tell its version and encoding, and what their refusals mean.
#pragma once

#include <ddpnode/detail/fs/hash.hpp>
#include <ddpnode/detail/remote/client.hpp>
#include <ddpnode/detail/remote/s3_xml.hpp>
#include <ddpnode/detail/source/source.hpp>
#include <ddpnode/detail/unpack/naming.hpp>

namespace ddpnode::detail::remote {

/// Thread-safe.
class Object {
 public:
  virtual ~Object() = default;
  /// The response after all redirects, whatever its status.
  [[nodiscard]] virtual ResponseHandle get(const GetOptions& options) const = 0;
  /// What to tell a user who is refused.
  [[nodiscard]] virtual std::string login_advice() const = 0;
};

/// For Identity::modified_ns, and never negative. Listings and headers quote an ETag differently.
inline std::int64_t version_from(std::string_view validator) {
  if (validator.starts_with("W/")) validator.remove_prefix(2);
  if (validator.size() > 1 && validator.starts_with('"')) validator = validator.substr(1, validator.size() - 2);
  return static_cast<std::int64_t>(hash_bytes(validator) >> 2U);
}

/// For an object whose server tells no version: negative, and new each time, so that no cache entry matches.
inline std::int64_t unknown_version() { return -1 - version_from(random_token()); }

inline std::optional<std::int64_t> version_in(const HttpResponse& response) {
  for (const char* name : {"ETag", "Last-Modified"}) {
    if (const std::string value = response.header(name); !value.empty()) return version_from(value);
  }
  return std::nullopt;
}

/// An object has no ctime, so that field tells the other nodes whether `size` counts decoded bytes.
inline Identity object_identity(std::uint64_t size, std::int64_t version, bool decodes = false) {
  return {size, version, decodes ? 1 : 0, S_IFREG | 0644, 0};
}
inline bool is_decoded(const Identity& object) { return object.changed_ns != 0; }
inline constexpr Identity prefix_identity{0, 0, 0, S_IFDIR | 0755, 0};

/// Whether the body is compressed, and the file `name` is not. Many servers give a .gz the encoding gzip, and some put
/// a character set there.
inline bool must_decode(const HttpResponse& response, std::string_view name) {
  const auto is_added_by_server = [&](const std::string& coding) {
    if (coding == "gzip" || coding == "x-gzip") return !has_suffix(name, {".gz", ".gzip", ".bgz", ".tgz"});
    if (coding == "zstd") return !has_suffix(name, {".zst", ".zstd", ".tzst"});
    return coding == "br" ? !has_suffix(name, {".br"}) : matches_any(coding, "deflate compress x-compress");
  };
  return std::ranges::any_of(split_words(lower_case(response.header("Content-Encoding")), ", "), is_added_by_server);
}

/// Whether the server announces a limit on requests that the usual ranges of `size` bytes would exceed, as Zenodo does.
inline bool allows_too_few_requests(const HttpResponse& response, std::uint64_t size) {
  constexpr std::uint64_t usual_range = 4U << 20U;
  const auto limit = parse_number<std::uint64_t>(response.header("X-RateLimit-Limit"));
  return limit && size / usual_range > *limit;
}

/// What a 206 holds.
struct ContentRange {
  std::uint64_t first = 0;
  std::uint64_t last = 0;
  std::optional<std::uint64_t> total;

  static ContentRange of(const HttpResponse& response) {
    Words words = split_words(response.header("Content-Range"), " =-/");
    words.resize(4);
    const auto from = parse_number<std::uint64_t>(words[1]);
    const auto to = parse_number<std::uint64_t>(words[2]);
    if (!from || !to || *from > *to) fail(response.address().host, " sent a part without saying which");
    return {*from, *to, parse_number<std::uint64_t>(words[3])};
  }
};

/// Throws for a response that is no success. Of its body only S3's error code is shown: the rest can quote the request.
[[noreturn]] inline void throw_refusal(HttpResponse& response, const Object& object) {
  const long status = response.status();
  std::string code = xml_text(response.text(), "Code");
  if (code.size() > 48 || percent_encoded(code, "") != code) code.clear();
  const std::string refusal = concat(response.address().host, " answered ", status, code.empty() ? "" : " ", code);
  const bool is_throttled = status == 429 || code == "SlowDown";
  if (is_throttled || status == 408 || code == "RequestTimeout" || (status >= 500 && status != 501 && status != 505)) {
    throw TransientError(refusal, is_throttled ? TransientError::Kind::throttled : TransientError::Kind::broken,
                         response.retry_after());
  }
  if (status == 407) fail("the proxy answered 407: it wants a user and a password in its URL");
  if (code == "InvalidObjectState") fail(refusal, ": the object is archived, so restore it first");
  if (code == "RequestTimeTooSkewed") fail(refusal, ": this host's clock is wrong");
  if (matches_any(code, "PathStyleRequestNotAllowed SecondLevelDomainForbidden"))
    fail(refusal, ": set addressing_style = virtual in the AWS profile");
  if (status == 401 || status == 403 || code == "ExpiredToken")
    throw LoginError(concat(refusal, ". ", object.login_advice()));
  fail(refusal);
}

[[noreturn]] inline void refuse_changed_object() {
  fail("it changed while it was read. Stage it once nothing writes to it");
}

}  // namespace ddpnode::detail::remote
