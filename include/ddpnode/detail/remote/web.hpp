// Objects behind http:// and https:// URLs.
#pragma once

#include <ddpnode/detail/remote/bearer_token.hpp>
#include <ddpnode/detail/remote/object.hpp>

namespace ddpnode::detail::remote {

/// A URL's query, apart from what only grants access and is new with each signing.
struct Query {
  bool is_signed = false;
  std::uint64_t content_hash = 0;

  /// A parameter that is not known to sign counts as content: a needless download is better than a wrong tree.
  static Query of(std::string_view text) {
    // A signature's own name, and the parameters that come with it: S3, Google, CloudFront and old S3, Azure.
    constexpr std::array<std::pair<std::string_view, std::string_view>, 5> schemes{{
        {"x-amz-signature", "x-amz-* x-id"},
        {"x-goog-signature", "x-goog-*"},
        {"signature", "expires policy key-pair-id awsaccesskeyid googleaccessid x-amz-security-token"},
        {"sig", "se st sp sv sr ss srt si sip spr sdd ses skoid sktid skt ske sks skv saoid suoid scid"},
        {"access_token", ""},
    }};
    const auto name_of = [](const std::string& parameter) {
      return lower_case(parameter.substr(0, parameter.find('=')));
    };
    Words parameters = split_words(text, "&");
    Query query;
    for (const auto& scheme : schemes) {
      if (std::erase_if(parameters, [&](const std::string& one) { return name_of(one) == scheme.first; }) == 0)
        continue;
      std::erase_if(parameters, [&](const std::string& one) { return matches_any(name_of(one), scheme.second); });
      query.is_signed = true;
    }
    if (!parameters.empty()) query.content_hash = hash_bytes(join_words(parameters, "&"));
    return query;
  }
};

/// What the web sources of one call share. It must outlive them.
struct WebSession {
  const Client& client;
  BearerToken token{client.environment()};
  mutable std::atomic<bool> expects_redirect{false};  ///< as the last source that was asked gave one
};

class WebObject final : public Object {
 public:
  WebObject(WebSession& session, Address named) : session_(session), named_(std::move(named)) {
    if (takes_token()) session.token.add_server(named_);
  }

  [[nodiscard]] const Address& named() const { return named_; }

  /// Goes straight to where the last redirect led, since hosts limit how often they may be asked. Such an address
  /// expires, so after any failure there the named one is asked again, by one thread for all.
  [[nodiscard]] ResponseHandle get(const GetOptions& options) const override {
    std::unique_lock lock(mutex_);
    // After a failure, another thread may already have found a new target, which gets one try too.
    for (int targets = 0; targets < 2 && target_; ++targets) {
      const auto target = target_;
      const auto forget = [&] {
        lock.lock();
        if (target_ == target && target->url != named_.url) target_ = nullptr;
      };
      lock.unlock();
      ResponseHandle response;
      try {
        response = follow(ask(*target, options, false), options);
      } catch (const Error&) {
        forget();
        throw;
      }
      if (response->is_success() || response->status() == 429) return response;
      forget();
      if (target->url == named_.url || response->status() >= 500) return response;
    }
    const bool lacks_token = takes_token() && login().headers.empty();
    ResponseHandle response = ask_named(options);
    if (lacks_token && session_.token.is_demanded_by(*response, named_)) response = ask_named(options);
    if (response->is_success()) target_ = std::make_shared<const Address>(response->address());
    return response;
  }

  [[nodiscard]] std::string login_advice() const override {
    if (takes_token()) return session_.token.advice_for(named_);
    return is_signed() ? "The URL's signature may have expired" : "Check the user and the password in the URL";
  }

 private:
  [[nodiscard]] bool is_signed() const { return Query::of(named_.query).is_signed; }

  /// A server refuses a request with two kinds of credentials.
  [[nodiscard]] bool takes_token() const { return named_.user.empty() && named_.password.empty() && !is_signed(); }

  [[nodiscard]] Login login() const {
    return takes_token() ? session_.token.login_for(named_) : Login{named_.user, named_.password};
  }

  [[nodiscard]] ResponseHandle ask_named(const GetOptions& options) const {
    ResponseHandle response = ask(named_, options, session_.expects_redirect);
    if (response->is_success() || response->is_redirect()) session_.expects_redirect = response->is_redirect();
    return follow(std::move(response), options);
  }

  [[nodiscard]] ResponseHandle follow(ResponseHandle response, const GetOptions& options) const {
    return Client::follow(std::move(response), [&](const Address& address) { return ask(address, options, false); });
  }

  /// A redirect is taken from a request without a range: Hugging Face signs its target for the one range that was
  /// asked.
  [[nodiscard]] ResponseHandle ask(const Address& address, const GetOptions& options, bool expects_redirect) const {
    if (!expects_redirect || options.range.empty()) {
      ResponseHandle response = send(address, options);
      if (!response->is_redirect() || options.range.empty()) return response;
      response->text();  // keeps the connection
    }
    if (ResponseHandle response = send(address, {}); !response->is_success()) return response;
    return send(address, options);
  }

  [[nodiscard]] ResponseHandle send(const Address& address, const GetOptions& options) const {
    return session_.client.send(address, named_, login(), options);
  }

  const WebSession& session_;
  Address named_;
  mutable std::mutex mutex_;  // held while the named address is asked
  mutable std::shared_ptr<const Address> target_;
};

}  // namespace ddpnode::detail::remote
