// The Source of a call that names URLs.
#pragma once

#include <ddpnode/detail/remote/object_file.hpp>
#include <ddpnode/detail/remote/probe.hpp>
#include <ddpnode/detail/remote/s3_folders.hpp>
#include <ddpnode/detail/remote/web.hpp>
#include <ddpnode/detail/source/file_system.hpp>
#include <ddpnode/detail/source/urls.hpp>
#include <set>

namespace ddpnode::detail::remote {

/// For one call of staging. Its callers name a URL by its shown_name(), which holds no secret, and only this class
/// knows the full one. The call's other sources are paths, which go to the base class.
class UrlSource final : public FileSystemSource {
 public:
  UrlSource(const Words& urls, const LogSink& log, Seconds timeout)
      : FileSystemSource(log, timeout), log_(log), timeout_(timeout), client_(log, timeout) {
    for (const std::string& url : urls) add(url);
  }

  [[nodiscard]] std::vector<std::string> list(const std::string& folder) const override {
    if (is_web_url(folder)) {
      fail("cannot list ", folder, ": a web server has no folders. Name each file, as in shard-{000..099}.tar, ",
           "and add --join if they are the parts of one");
    }
    return is_url(folder) ? folders_.list(folder) : FileSystemSource::list(folder);
  }

  [[nodiscard]] std::optional<Identity> identity(const std::string& path) const override {
    if (!is_url(path)) return FileSystemSource::identity(path);
    if (!is_web_url(path)) return s3_identity(path);
    const auto given = web_.find(path);
    if (given == web_.end()) return std::nullopt;
    auto found = probe(path);
    if (found) found->inode = Query::of(given->second->named().query).content_hash;
    return found;
  }

  [[nodiscard]] std::unique_ptr<SourceFile> open(const std::string& path, const Identity& listed,
                                                 bool in_parts) const override {
    if (!is_url(path)) return FileSystemSource::open(path, listed, in_parts);
    return std::make_unique<ObjectFile>(path, object_at(path), listed, in_parts, client_.retries());
  }

  [[nodiscard]] Access access(const std::string& path) const override {
    return is_url(path) ? earlier_probe(path).value_or(Probe()).access : Access::file;
  }

  [[nodiscard]] std::string served_name(const std::string& path) const override {
    return earlier_probe(path).value_or(Probe()).name;
  }

  void list_below(const std::string& folder, Activity& activity, const Visitor& found) const override {
    folders_.list_below(folder, activity, found);
  }

 private:
  void add(const std::string& url) {
    require_supported_scheme(url);
    const std::string name = shown_name(url);
    if (is_web_url(url)) {
      const auto address = parse_address(url);
      if (!address) refuse_invalid_url();
      if (!web_.contains(name)) web_[name] = std::make_shared<WebObject>(session_, *address);
      const Address& known = web_[name]->named();
      if (Query::of(known.query).content_hash != Query::of(address->query).content_hash) {
        fail("two sources are both called ", name, ", as they differ only in their queries. Stage them one by one");
      }
    } else if (const std::string_view rest = std::string_view(url).substr(5);
               rest.substr(0, rest.find('/')).find_first_of(":@") != std::string_view::npos) {
      fail(
          "an s3:// URL has only a bucket and a key. Set AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL "
          "for the rest");
    } else if (url.ends_with('/')) {
      named_as_folders_.insert(name);
    }
  }

  [[nodiscard]] std::shared_ptr<const Object> object_at(const std::string& path) const {
    if (!is_web_url(path)) return std::make_shared<S3Object>(s3_, S3Path::of(path));
    const auto given = web_.find(path);
    if (given == web_.end()) fail("cannot read ", path, ": it is not among the sources");
    return given->second;
  }

  [[nodiscard]] std::optional<Probe> earlier_probe(const std::string& path) const {
    const std::scoped_lock lock(mutex_);
    const auto found = probes_.find(path);
    return found == probes_.end() ? std::nullopt : std::optional(found->second);
  }

  /// Once for each object: a probe can cost a whole download, and a later change shows in the responses to reads.
  [[nodiscard]] std::optional<Identity> probe(const std::string& path) const {
    if (const auto earlier = earlier_probe(path)) return earlier->identity;
    const auto found = client_.retries().run(path, [&] { return probe_object(*object_at(path), path, timeout_ / 2); });
    if (!found) return std::nullopt;
    if (found->identity.modified_ns < 0) {
      log_.write(
          LogLevel::warning,
          concat(path, " has neither an ETag nor a Last-Modified that holds, so no staged copy of it can be reused"));
    }
    const std::scoped_lock lock(mutex_);
    return probes_.emplace(path, *found).first->second.identity;
  }

  /// A key comes before a folder of the same name, unless it is empty: some tools and servers mark folders that way.
  [[nodiscard]] std::optional<Identity> s3_identity(const std::string& path) const {
    const std::string key = S3Path::of(path).key;
    if (!key.empty() && !S3Folders::is_file_name(key))
      fail("cannot read ", path, ": a part of its key is empty, . or ..");
    if (key.empty() || named_as_folders_.contains(path)) {
      return folders_.exists(path) ? std::optional(prefix_identity) : std::nullopt;
    }
    // Keys may have the right to read but not to list, or only below a prefix. So a refusal of one is not yet the end.
    std::optional<Identity> object;
    std::exception_ptr refusal;
    try {
      object = probe(path);
    } catch (const LoginError&) {
      refusal = std::current_exception();
    }
    if (object && object->size > 0) return object;
    try {
      if (folders_.exists(path)) return prefix_identity;
    } catch (const LoginError&) {
      if (!object && !refusal) throw;
    }
    if (refusal) std::rethrow_exception(refusal);
    return object;
  }

  LogSink log_;
  Seconds timeout_;
  Client client_;
  S3Service s3_{client_};
  S3Folders folders_{s3_, client_.retries()};
  WebSession session_{client_};
  std::map<std::string, std::shared_ptr<const WebObject>> web_;
  std::set<std::string> named_as_folders_;  // with a final slash
  mutable std::mutex mutex_;
  mutable std::map<std::string, Probe> probes_;
};

}  // namespace ddpnode::detail::remote
