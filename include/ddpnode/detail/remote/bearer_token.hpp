// Which server gets DDPNODE_BEARER_TOKEN.
#pragma once

#include <ddpnode/detail/base/url.hpp>
#include <ddpnode/detail/remote/response.hpp>

namespace ddpnode::detail::remote {

/// It goes to the server that DDPNODE_BEARER_HOST names. Else it goes to the call's only server: at once if that is
/// this machine, and otherwise over https and once the server has refused a request. A job's variables reach all its
/// calls, and a public server that one of them names must not see the token. Thread-safe, but for add_server().
class BearerToken {
 public:
  explicit BearerToken(const Environment& env) : token_(lookup(env, "DDPNODE_BEARER_TOKEN")) {
    const auto host = lookup(env, "DDPNODE_BEARER_HOST");
    if (!token_ || !host) return;
    server_ = parse_address(is_url(*host) ? *host : "https://" + *host);
    if (!server_) fail("DDPNODE_BEARER_HOST is no server, such as example.org or http://example.org:8080");
    is_named_ = true;
  }

  /// For each source that has no login of its own.
  void add_server(const Address& named) {
    if (!server_) server_ = named;
    if (!named.is_same_server_as(*server_)) has_other_servers_ = true;
  }

  [[nodiscard]] Login login_for(const Address& named) const {
    if (!may_go_to(named) || !(is_named_ || named.is_this_machine() || was_demanded_)) return {};
    return {.headers = {"Authorization: Bearer " + header_text(*token_, "DDPNODE_BEARER_TOKEN")},
            .avoids_proxy = !is_named_ && named.scheme == "http"};
  }

  /// Whether `response`, to a request without the token, makes login_for() give it from here on. GitHub refuses with
  /// 404, and GitLab with a redirect to its login page.
  [[nodiscard]] bool is_demanded_by(const HttpResponse& response, const Address& named) const {
    const bool is_refused = (response.status() == 401 || response.status() == 403 || response.status() == 404) &&
                            response.address().is_same_server_as(named);
    const bool leads_to_page = response.is_success() && response.address().path != named.path &&
                               lower_case(response.header("Content-Type")).starts_with("text/html");
    if (!(is_refused || leads_to_page) || !may_go_to(named)) return false;
    was_demanded_ = true;
    return true;
  }

  [[nodiscard]] std::string advice_for(const Address& named) const {
    if (!token_) return "If it needs a token, set DDPNODE_BEARER_TOKEN";
    if (!login_for(named).headers.empty()) return "Check DDPNODE_BEARER_TOKEN, which goes only to " + named.host;
    const std::string_view reason = is_named_                ? ", as DDPNODE_BEARER_HOST names another server"
                                    : has_other_servers_     ? ", as the sources are on several servers"
                                    : named.scheme == "http" ? " over plain http"
                                                             : "";
    return concat("DDPNODE_BEARER_TOKEN was not sent", reason,
                  ". If it is for this server, set DDPNODE_BEARER_HOST=", named.scheme, "://", named.server());
  }

 private:
  [[nodiscard]] bool may_go_to(const Address& named) const {
    if (!token_ || !server_ || !named.is_same_server_as(*server_)) return false;
    return is_named_ || (!has_other_servers_ && (named.scheme == "https" || named.is_this_machine()));
  }

  std::optional<std::string> token_;
  std::optional<Address> server_;
  bool is_named_ = false;
  bool has_other_servers_ = false;
  mutable std::atomic<bool> was_demanded_{false};
};

}  // namespace ddpnode::detail::remote
