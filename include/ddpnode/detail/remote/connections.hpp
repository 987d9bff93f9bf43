// libcurl's handles, kept between requests so that their connections stay open.
#pragma once

#include <curl/curl.h>
#include <unistd.h>

#include <ddpnode/detail/base/fail.hpp>
#include <memory>
#include <mutex>
#include <vector>

namespace ddpnode::detail::remote {

/// For one request at a time. Its multi handle lets the reader pull a body piece by piece, with no thread between.
class Connection : NonCopyable {
 public:
  Connection() {
    static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
    if (started != CURLE_OK) fail("libcurl cannot start: ", curl_easy_strerror(started));
    multi_.reset(curl_multi_init());
    easy_.reset(curl_easy_init());
    if (!multi_ || !easy_) fail("libcurl cannot start: out of memory, or too many open files");
    curl_multi_setopt(multi(), CURLMOPT_MAXCONNECTS, 2L);  // to the named server, and to where it redirects
  }
  ~Connection() {
    if (!is_inherited()) return;
    (void)easy_.release();
    (void)multi_.release();
  }

  /// By fork(). To close it would end the parent's TLS session.
  [[nodiscard]] bool is_inherited() const { return owner_ != ::getpid(); }
  [[nodiscard]] CURLM* multi() const { return multi_.get(); }
  [[nodiscard]] CURL* easy() const { return easy_.get(); }

 private:
  pid_t owner_ = ::getpid();
  std::unique_ptr<CURLM, CURLMcode (*)(CURLM*)> multi_{nullptr, &curl_multi_cleanup};
  std::unique_ptr<CURL, void (*)(CURL*)> easy_{nullptr, &curl_easy_cleanup};
};

/// Grows to the number of requests that were ever under way at once. Thread-safe.
class ConnectionPool {
 public:
  std::unique_ptr<Connection> take() {
    if (const std::scoped_lock lock(mutex_); !idle_.empty() && !idle_.back()->is_inherited()) {
      auto latest = std::move(idle_.back());
      idle_.pop_back();
      return latest;
    }
    return std::make_unique<Connection>();
  }

  void give_back(std::unique_ptr<Connection> connection) {
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(connection));
  }

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<Connection>> idle_;
};

}  // namespace ddpnode::detail::remote
