// Requests as the environment wants them, through redirects.
#pragma once

#include <ddpnode/detail/remote/response.hpp>

namespace ddpnode::detail::remote {

/// A libcurl that was built elsewhere looks for certificates where this system has none. Empty if it is not such a one.
inline std::string site_certificates() {
  const char* const own = curl_version_info(CURLVERSION_NOW)->cainfo;
  if (own == nullptr || ::access(own, R_OK) == 0) return "";
  for (const char* bundle : {"/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/certs/ca-certificates.crt",
                             "/etc/ssl/ca-bundle.pem"}) {  // RHEL's, Debian's and SUSE's
    if (::access(bundle, R_OK) == 0) return bundle;
  }
  return "";
}

/// Thread-safe, and must outlive its responses.
class Client {
 public:
  Client(const LogSink& log, Seconds timeout) : retries_(log, timeout) {}

  [[nodiscard]] const Environment& environment() const { return environment_; }
  [[nodiscard]] const RequestRetries& retries() const { return retries_; }

  /// One request. `login` goes along only if `address` is on the server of `named`. Without a `ca_file`, the
  /// environment names the certificate authorities.
  [[nodiscard]] ResponseHandle send(const Address& address, const Address& named, const Login& login,
                                    const GetOptions& options, std::string ca_file = "") const {
    const auto path = [&](std::string_view name) { return lookup_path(environment_, name).value_or(""); };
    if (ca_file.empty()) ca_file = path("CURL_CA_BUNDLE");
    if (ca_file.empty()) ca_file = path("SSL_CERT_FILE");
    if (ca_file.empty()) ca_file = site_certificates();
    HttpRequest request{
        address, address.is_same_server_as(named) ? login : Login(), options, ca_file, path("SSL_CERT_DIR"), ""};
    // Of the usual variables, libcurl leaves out this one.
    if (address.scheme == "http" && !lookup(environment_, "http_proxy"))
      request.proxy = lookup(environment_, "HTTP_PROXY").value_or("");
    ResponseHandle response = HttpResponse::start(request, pool_, retries_.longest_silence());
    retries_.note_response();
    return response;
  }

  /// Where `response` leads in the end. `ask` sends the request again, to another address.
  [[nodiscard]] static ResponseHandle follow(ResponseHandle response,
                                             const std::function<ResponseHandle(const Address&)>& ask) {
    constexpr int most_redirects = 10;
    for (int redirects = 0; response->is_redirect(); ++redirects) {
      const Address& from = response->address();
      const auto to = parse_address(response->header("Location"), from.url);
      if (!to) fail(from.host, " redirects to something that is no http:// or https:// URL");
      if (from.scheme == "https" && to->scheme == "http")
        fail(from.host, " redirects from https to http, which is not safe");
      if (redirects == most_redirects) fail("it is redirected more than ", most_redirects, " times");
      response->text();  // keeps the connection
      response.reset();
      response = ask(*to);
    }
    return response;
  }

 private:
  Environment environment_ = current_environment();
  RequestRetries retries_;
  mutable ConnectionPool pool_;
};

}  // namespace ddpnode::detail::remote
