// Where a request goes. An address may hold secrets, so messages show only its host.
#pragma once

#include <curl/curl.h>

#include <ddpnode/detail/base/fail.hpp>
#include <memory>

namespace ddpnode::detail::remote {

/// Escapes every byte but letters, digits and those in `kept`. The default is what S3's signatures ask for.
inline std::string percent_encoded(std::string_view text, std::string_view kept = "-._~") {
  constexpr std::string_view digits = "0123456789ABCDEF";
  std::string out;
  for (const char c : text) {
    const auto code = static_cast<unsigned char>(c);
    out += is_alphanumeric_or(c, kept) ? std::string{c} : std::string{'%', digits[code >> 4U], digits[code & 15U]};
  }
  return out;
}

struct Address {
  std::string url;  ///< without the user and the password
  std::string scheme;
  std::string host;
  std::string port;
  std::string path;
  std::string query;
  std::string user;
  std::string password;

  /// The host, and the port unless it is the scheme's usual one.
  [[nodiscard]] std::string server() const {
    return port == (scheme == "http" ? "80" : "443") ? host : concat(host, ':', port);
  }
  [[nodiscard]] bool is_numeric() const {
    return host.starts_with('[') || host.find_first_not_of("0123456789.") == std::string::npos;
  }
  [[nodiscard]] bool is_this_machine() const {
    return host == "localhost" || host == "[::1]" || (is_numeric() && host.starts_with("127."));
  }

  /// Whether credentials for `named` may be sent here: it is the same server, or that host's upgrade to TLS.
  [[nodiscard]] bool is_same_server_as(const Address& named) const {
    const bool is_upgrade = named.scheme == "http" && named.port == "80" && scheme == "https" && port == "443";
    return host == named.host && (is_upgrade || (scheme == named.scheme && port == named.port));
  }
};

/// Nothing, unless it is a valid http:// or https:// URL. With a `base`, it may be relative to that.
inline std::optional<Address> parse_address(std::string_view text, const std::string& base = "") {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), &curl_url_cleanup);
  if (!parsed) throw std::bad_alloc();
  const auto part = [&](CURLUPart which, unsigned flags = 0) {
    char* found = nullptr;
    curl_url_get(parsed.get(), which, &found, flags);
    const std::unique_ptr<char, void (*)(void*)> owned(found, &curl_free);
    return std::string(owned ? found : "");
  };
  // People type spaces and accents as they are. Escapes stay as they are, since a signature may cover them.
  for (const std::string& url : {base, percent_encoded(text, "-._~%:/?#[]@!$&'()*+,;=")}) {
    if (!url.empty() && curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return std::nullopt;
  }
  Address address;
  address.scheme = part(CURLUPART_SCHEME);
  if (address.scheme != "http" && address.scheme != "https") return std::nullopt;
  address.host = lower_case(part(CURLUPART_HOST));
  address.port = part(CURLUPART_PORT, CURLU_DEFAULT_PORT);
  address.path = part(CURLUPART_PATH);
  address.query = part(CURLUPART_QUERY);
  address.user = part(CURLUPART_USER, CURLU_URLDECODE);
  address.password = part(CURLUPART_PASSWORD, CURLU_URLDECODE);
  for (const CURLUPart left_out : {CURLUPART_USER, CURLUPART_PASSWORD, CURLUPART_FRAGMENT}) {
    curl_url_set(parsed.get(), left_out, nullptr, 0);
  }
  address.url = part(CURLUPART_URL);
  return address;
}

}  // namespace ddpnode::detail::remote
