// Signed requests to S3, each in its bucket's region.
#pragma once

#include <ddpnode/detail/remote/object.hpp>
#include <ddpnode/detail/remote/s3_signature.hpp>

namespace ddpnode::detail::remote {

struct S3Path {
  std::string bucket;
  std::string key;

  /// From a shown_name().
  static S3Path of(std::string_view path) {
    path.remove_prefix(std::string_view("s3://").size());
    const std::string_view name = path.substr(0, path.find('/'));
    if (name.empty() || percent_encoded(name, "-._") != name) fail("'", name, "' is no name of a bucket");
    return {std::string(name), std::string(path.substr(std::min(name.size() + 1, path.size())))};
  }

  /// What the keys in this folder start with.
  [[nodiscard]] std::string prefix() const { return key.empty() ? "" : key + '/'; }
};

/// It becomes part of a host's name.
inline bool is_region(std::string_view text) {
  return !text.empty() && text.size() < 64 && percent_encoded(text, "-_") == text;
}

/// Unless the profile says otherwise, AWS gets the bucket in the host's name, and other servers get it in the path.
/// So does an IP address, and a bucket whose name no certificate would cover.
inline std::string bucket_url(const AwsSettings& aws, const std::string& bucket, const std::string& region) {
  const std::string own = concat("s3.", region, ".amazonaws.com", region.starts_with("cn-") ? ".cn" : "");
  const std::string& given = aws.endpoint.empty() ? own : aws.endpoint;
  const auto endpoint = parse_address(is_url(given) ? given : "https://" + given);
  if (!endpoint) fail("the S3 endpoint is no http:// or https:// URL");
  const bool wants_host = aws.addressing_style == "virtual" || (aws.endpoint.empty() && aws.addressing_style != "path");
  const bool fits_host = percent_encoded(bucket, "-") == bucket && lower_case(bucket) == bucket;
  const bool in_host = wants_host && fits_host && !endpoint->is_numeric();
  return concat(endpoint->scheme, "://", in_host ? bucket + '.' : "", endpoint->server(),
                endpoint->path.substr(0, endpoint->path.find_last_not_of('/') + 1), in_host ? "" : '/' + bucket);
}

/// Thread-safe. `client` must outlive it.
class S3Service {
 public:
  explicit S3Service(const Client& client) : client_(client) {}

  /// `query` is signed as it stands, so it must be sorted and encoded.
  [[nodiscard]] ResponseHandle get(const S3Path& path, const std::string& query, const GetOptions& options) const {
    const AwsSettings& aws = settings();
    std::string region = region_of(path.bucket);
    for (bool was_corrected = false;; was_corrected = true) {
      const auto named = parse_address(concat(bucket_url(aws, path.bucket, region), '/',
                                              percent_encoded(path.key, "-._~/"), query.empty() ? "" : "?", query));
      if (!named) fail("the bucket and the S3 endpoint make no valid URL");
      const auto ask = [&](const Address& address) {
        const Login login{.headers = aws.key_id.empty() ? Words() : signed_headers(address, aws, region)};
        return client_.send(address, *named, login, options, aws.ca_file);
      };
      ResponseHandle response = ask(*named);
      const std::string right = response->is_success() ? "" : region_named_in(*response);
      if (was_corrected || !is_region(right) || right == region) return Client::follow(std::move(response), ask);
      region = right;
      const std::scoped_lock lock(mutex_);
      regions_[path.bucket] = right;
    }
  }

  /// Read at first use, since a home folder can hang like any other.
  [[nodiscard]] const AwsSettings& settings() const {
    const std::scoped_lock lock(mutex_);
    if (!settings_) settings_ = aws_settings(client_.environment());
    return *settings_;
  }

 private:
  static std::string region_named_in(HttpResponse& response) {
    const std::string region = response.header("x-amz-bucket-region");
    return region.empty() ? xml_text(response.text(), "Region") : region;
  }

  [[nodiscard]] std::string region_of(const std::string& bucket) const {
    const std::string& usual = settings().region;
    if (!is_region(usual)) fail("'", usual, "' is no name of an AWS region");
    const std::scoped_lock lock(mutex_);
    return lookup(regions_, bucket).value_or(usual);
  }

  const Client& client_;
  mutable std::mutex mutex_;
  mutable std::optional<AwsSettings> settings_;
  mutable Environment regions_;  // by bucket, where a server has corrected it
};

/// A key, or with a `query`, a page of a bucket's listing.
class S3Object final : public Object {
 public:
  S3Object(const S3Service& service, S3Path path, std::string query = "")
      : service_(service), path_(std::move(path)), query_(std::move(query)) {}

  [[nodiscard]] ResponseHandle get(const GetOptions& options) const override {
    return service_.get(path_, query_, options);
  }

  [[nodiscard]] std::string login_advice() const override {
    const AwsSettings& aws = service_.settings();
    if (aws.keys_origin.empty()) return "No keys were sent, as AWS_NO_SIGN_REQUEST is set";
    if (!aws.key_id.empty())
      return concat("The keys came from ", aws.keys_origin, ". For a public bucket, set AWS_NO_SIGN_REQUEST=yes");
    return "No keys were found: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE";
  }

 private:
  const S3Service& service_;
  S3Path path_;
  std::string query_;
};

}  // namespace ddpnode::detail::remote
