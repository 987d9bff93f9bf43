// The response to one GET, whose body the caller pulls. It follows no redirect and makes no second try.
#pragma once

#include <fcntl.h>

#include <ddpnode/detail/base/words.hpp>
#include <ddpnode/detail/remote/address.hpp>
#include <ddpnode/detail/remote/connections.hpp>
#include <ddpnode/detail/remote/header_text.hpp>
#include <ddpnode/detail/remote/retries.hpp>
#include <span>

namespace ddpnode::detail::remote {

/// The credentials of a request.
struct Login {
  std::string user{};
  std::string password{};
  Words headers{};
  bool avoids_proxy = false;  ///< since a proxy could read them
};

/// What a GET asks for. By default, all bytes of whatever version there is.
struct GetOptions {
  std::string range{};      ///< "FIRST-LAST"
  std::string etag{};       ///< the version that it must have
  std::span<char> place{};  ///< where a 206's body goes until the first read(). Megabytes can come with the headers
  bool decodes = false;     ///< undoes the Content-Encoding. Ranges count the encoded bytes, so there can be none
};

struct HttpRequest {
  Address address;
  Login login;
  GetOptions options;
  std::string ca_file;  ///< empty for the system's
  std::string ca_folder;
  std::string proxy;  ///< empty for the one that libcurl finds in the environment
};

/// For one thread at a time. It holds a connection of the pool, which must outlive it. Its calls throw a TransientError
/// where another try may help.
class HttpResponse : NonCopyable {
 public:
  /// Returns once the response's headers have come.
  static std::unique_ptr<HttpResponse> start(const HttpRequest& request, ConnectionPool& pool,
                                             Seconds longest_silence) {
    auto response = std::make_unique<HttpResponse>(request.address, pool, longest_silence);
    response->send(request);
    response->wait_until([&] { return response->has_headers_; });
    if (!response->has_headers_) throw TransientError(concat(request.address.host, " gave no answer"));
    if (response->status() == 206)
      response->placed_ = response->place_.size() - std::exchange(response->room_, {}).size();
    return response;
  }

  HttpResponse(Address address, ConnectionPool& pool, Seconds longest_silence)
      : address_(std::move(address)), pool_(pool), connection_(pool.take()), longest_silence_(longest_silence) {}
  ~HttpResponse() {
    if (connection_->is_inherited()) return;
    curl_multi_remove_handle(connection_->multi(), easy());  // closes the socket, unless the body was read to its end
    curl_easy_reset(easy());
    pool_.give_back(std::move(connection_));
  }

  [[nodiscard]] const Address& address() const { return address_; }
  [[nodiscard]] long status() const { return info<long>(CURLINFO_RESPONSE_CODE); }
  [[nodiscard]] bool is_success() const { return status() == 200 || status() == 206; }
  [[nodiscard]] bool is_redirect() const { return status() / 100 == 3 && !header("Location").empty(); }
  [[nodiscard]] Seconds retry_after() const { return Seconds(info<curl_off_t>(CURLINFO_RETRY_AFTER)); }

  /// Of the body as read() gives it.
  [[nodiscard]] std::optional<std::uint64_t> content_length() const {
    const auto length = info<curl_off_t>(CURLINFO_CONTENT_LENGTH_DOWNLOAD_T);
    return length < 0 || decodes_ ? std::nullopt : std::optional<std::uint64_t>(length);
  }

  /// Empty if there is none.
  [[nodiscard]] std::string header(const char* name) const {
    curl_header* found = nullptr;
    if (curl_easy_header(easy(), name, 0, CURLH_HEADER, -1, &found) != CURLHE_OK) return "";
    return std::string(without_blanks_around(found->value));
  }

  /// How many bytes are in GetOptions::place. read() goes on after them.
  [[nodiscard]] std::size_t placed() const { return placed_; }

  /// The next bytes of the body, as many as have come. 0 at its end.
  std::size_t read(std::span<char> buffer) {
    if (const std::size_t count = early_.copy(buffer.data(), buffer.size(), early_taken_)) {
      early_taken_ += count;
      return count;
    }
    early_.clear();
    early_taken_ = 0;
    room_ = buffer;
    wait_until([&] { return room_.size() < buffer.size(); });
    return buffer.size() - std::exchange(room_, {}).size();
  }

  /// The rest of the body, or about `most` bytes of it. Later calls give the same text.
  const std::string& text(std::size_t most = std::size_t{1} << 16U) {
    std::array<char, 4096> piece{};
    while (text_.size() < most) {
      const std::size_t count = read(piece);
      if (count == 0) break;
      text_.append(piece.data(), count);
    }
    return text_;
  }

 private:
  [[nodiscard]] CURL* easy() const { return connection_->easy(); }

  template <class Value>
  [[nodiscard]] Value info(CURLINFO which) const {
    Value value = 0;
    curl_easy_getinfo(easy(), which, &value);
    return value;
  }

  template <class Value>
  void set(CURLoption option, Value value) {
    const CURLcode code = curl_easy_setopt(easy(), option, value);
    if (code != CURLE_OK) fail("libcurl refuses option ", static_cast<int>(option), ": ", curl_easy_strerror(code));
  }

  void set_if_given(CURLoption option, const std::string& text) {
    if (!text.empty()) set(option, text.c_str());
  }

  void add_header(const std::string& line) {
    curl_slist* const longer = curl_slist_append(headers_.get(), line.c_str());
    if (longer == nullptr) throw std::bad_alloc();
    if (!headers_) headers_.reset(longer);
  }

  void send(const HttpRequest& request) {
    set(CURLOPT_URL, request.address.url.c_str());
    set(CURLOPT_USERAGENT, "ddpnode");
    set(CURLOPT_HTTP_VERSION, static_cast<long>(CURL_HTTP_VERSION_1_1));  // each range has a connection to itself
    set(CURLOPT_ACCEPT_ENCODING, "identity");
    decodes_ = request.options.decodes;
    set(CURLOPT_HTTP_CONTENT_DECODING, static_cast<long>(decodes_));
    set(CURLOPT_NOSIGNAL, 1L);
    // Decoded bytes may be a thousand times as many. libcurl 7 refuses this option after some failures.
    curl_easy_setopt(easy(), CURLOPT_BUFFERSIZE, (decodes_ ? 16L : 256L) << 10U);
    set(CURLOPT_CONNECTTIMEOUT_MS, static_cast<long>(longest_silence_.count() * 1000) + 1);
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    set_if_given(CURLOPT_PROXY, request.proxy);
    if (request.login.avoids_proxy) set(CURLOPT_NOPROXY, "*");
    for (const CURLoption option : {CURLOPT_CAINFO, CURLOPT_PROXY_CAINFO}) set_if_given(option, request.ca_file);
    for (const CURLoption option : {CURLOPT_CAPATH, CURLOPT_PROXY_CAPATH}) set_if_given(option, request.ca_folder);

    place_ = request.options.place;
    set_if_given(CURLOPT_RANGE, request.options.range);
    if (!request.options.etag.empty()) add_header("If-Match: " + request.options.etag);
    set_if_given(CURLOPT_USERNAME, request.login.user);
    set_if_given(CURLOPT_PASSWORD, request.login.password);
    for (const std::string& line : request.login.headers) add_header(line);
    set(CURLOPT_HTTPHEADER, headers_.get());

    set(CURLOPT_ERRORBUFFER, details_.data());
    set(CURLOPT_SOCKOPTFUNCTION, &on_socket);
    set(CURLOPT_HEADERFUNCTION, &on_header);
    set(CURLOPT_WRITEFUNCTION, &on_body);
    for (const CURLoption option : {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA}) set(option, this);
    check(curl_multi_add_handle(connection_->multi(), easy()));
  }

  static int on_socket(void*, curl_socket_t socket, curlsocktype) noexcept {
    ::fcntl(socket, F_SETFD, FD_CLOEXEC);
    return CURL_SOCKOPT_OK;
  }

  static std::size_t on_header(char* line, std::size_t, std::size_t size, void* erased) noexcept {
    auto& self = *static_cast<HttpResponse*>(erased);
    if (!self.has_headers_ && without_blanks_around({line, size}).empty() && self.status() >= 200) {
      self.has_headers_ = true;
      if (self.status() == 206) self.room_ = self.place_;
    }
    return size;
  }

  static std::size_t on_body(char* data, std::size_t, std::size_t size, void* erased) noexcept {
    auto& self = *static_cast<HttpResponse*>(erased);
    const std::string_view bytes(data, size);
    const std::size_t fitting = bytes.copy(self.room_.data(), self.room_.size());
    self.room_ = self.room_.subspan(fitting);
    return failure_of([&] { self.early_ += bytes.substr(fitting); }) ? 0 : size;
  }

  static void check(CURLMcode code) {
    if (code != CURLM_OK) fail("libcurl failed: ", curl_multi_strerror(code));
  }

  /// Returns once `is_met()`, or the body has ended. Only time spent here counts as silence, whereas libcurl's own
  /// limit on speed would also count the time that the reader takes between two calls.
  template <class Condition>
  void wait_until(Condition is_met) {
    for (const auto start = Clock::now(); !result_;) {
      int count = 0;
      check(curl_multi_perform(connection_->multi(), &count));
      if (const CURLMsg* end = curl_multi_info_read(connection_->multi(), &count)) result_ = end->data.result;
      if (is_met()) return;
      if (result_) break;
      if (since(start) > longest_silence_) {
        throw TransientError(concat(address_.host, " has sent nothing for ", human_seconds(longest_silence_.count())));
      }
      check(curl_multi_poll(connection_->multi(), nullptr, 0, 100, nullptr));
    }
    if (*result_ != CURLE_OK) throw_failure(*result_);
  }

  /// libcurl's details can quote a URL or a proxy's password, so they are shown only where they cannot.
  [[noreturn]] void throw_failure(CURLcode code) const {
    const std::string server = concat(address_.host, ':', address_.port);
    if (const long reply = info<long>(CURLINFO_HTTP_CONNECTCODE); reply >= 300) {
      const std::string refusal = concat("the proxy answered ", reply, " when asked for ", server);
      if (reply >= 500 || reply == 429) throw TransientError(refusal, TransientError::Kind::unreachable);
      fail(refusal);
    }
    const std::string failure = concat(server, ": ", curl_easy_strerror(code));
    switch (code) {
      case CURLE_PEER_FAILED_VERIFICATION:
      case CURLE_SSL_CACERT_BADFILE:
        fail("the certificate of ", server, " cannot be verified: ", details_.data(),
             ". SSL_CERT_FILE names the authorities to trust");
      case CURLE_BAD_CONTENT_ENCODING:
        fail("its Content-Encoding cannot be decoded: ", details_.data());
      case CURLE_COULDNT_CONNECT:  // the details tell whether it was the proxy
        throw TransientError(details_.front() == 0 ? failure : details_.data(), TransientError::Kind::unreachable);
      case CURLE_COULDNT_RESOLVE_PROXY:
      case CURLE_COULDNT_RESOLVE_HOST:
      case CURLE_SSL_CONNECT_ERROR:
        throw TransientError(failure, TransientError::Kind::unreachable);
      case CURLE_OPERATION_TIMEDOUT:
      case CURLE_PARTIAL_FILE:
      case CURLE_GOT_NOTHING:
      case CURLE_SEND_ERROR:
      case CURLE_RECV_ERROR:
      case CURLE_WEIRD_SERVER_REPLY:
        throw TransientError(failure);
      default:
        fail(failure);
    }
  }

  Address address_;
  ConnectionPool& pool_;
  std::unique_ptr<Connection> connection_;
  Seconds longest_silence_;
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_{nullptr, &curl_slist_free_all};
  std::array<char, CURL_ERROR_SIZE> details_{};
  bool decodes_ = false;
  bool has_headers_ = false;
  std::optional<CURLcode> result_;
  std::span<char> place_;
  std::size_t placed_ = 0;
  std::span<char> room_;  // what read() has yet to fill
  std::string early_;     // came while there was no room
  std::size_t early_taken_ = 0;
  std::string text_;
};

using ResponseHandle = std::unique_ptr<HttpResponse>;

}  // namespace ddpnode::detail::remote
