// Requests as the environment wants them, through redirects.
#pragma once

#include <ddpnode/detail/remote/transfer.hpp>

namespace ddpnode::detail::remote {

/// Thread-safe, and must outlive its answers.
class Client {
 public:
  Client(const LogSink& log, Seconds timeout) : retries_(log, timeout) {}

  [[nodiscard]] const Environment& environment() const { return environment_; }
  [[nodiscard]] const RequestRetries& retries() const { return retries_; }

  /// One request. `login` goes along only if `address` is on the server of `named`. Without a `ca_file`, the environment
  /// names the certificate authorities.
  [[nodiscard]] Answer send(const Address& address, const Address& named, const Login& login, const Wanted& wanted,
                            std::string ca_file = "") const {
    const auto path = [&](std::string_view name) { return lookup_path(environment_, name).value_or(""); };
    if (ca_file.empty()) ca_file = path("CURL_CA_BUNDLE");
    if (ca_file.empty()) ca_file = path("SSL_CERT_FILE");
    Request request{address, address.is_home_of(named) ? login : Login(), wanted, ca_file, path("SSL_CERT_DIR"), ""};
    // Of the usual variables, libcurl leaves out this one.
    if (address.scheme == "http" && !lookup(environment_, "http_proxy"))
      request.proxy = lookup(environment_, "HTTP_PROXY").value_or("");
    Answer answer = Transfer::start(request, pool_, retries_.longest_silence());
    retries_.note_answer();
    return answer;
  }

  /// Where `answer` leads in the end. `ask` sends the request again, to another address.
  [[nodiscard]] static Answer follow(Answer answer, const std::function<Answer(const Address&)>& ask) {
    constexpr int most_redirects = 10;
    for (int redirects = 0; answer->is_redirect(); ++redirects) {
      const Address& from = answer->address();
      const auto to = parse_address(answer->header("Location"), from.url);
      if (!to) fail(from.host, " redirects to something that is no http:// or https:// URL");
      if (from.scheme == "https" && to->scheme == "http")
        fail(from.host, " redirects from https to http, which is not safe");
      if (redirects == most_redirects) fail("it is redirected more than ", most_redirects, " times");
      answer->text();  // keeps the connection
      answer.reset();
      answer = ask(*to);
    }
    return answer;
  }

 private:
  Environment environment_ = current_environment();
  RequestRetries retries_;
  mutable ConnectionPool pool_;
};

}  // namespace ddpnode::detail::remote
