// The first look at an object: its size, version and name, how to read it, and whether it is data at all.
#pragma once

#include <ddpnode/detail/remote/object.hpp>
#include <ddpnode/detail/remote/served_name.hpp>
#include <ddpnode/detail/unpack/sniff.hpp>

namespace ddpnode::detail::remote {

struct Probe {
  Identity identity;
  Access access = Access::ranges;
  std::string name{};  ///< of the file
};

/// The only way to learn the size from a server that sends no length.
inline std::uint64_t count_body(HttpResponse& response, Seconds time_limit) {
  std::vector<char> piece(std::size_t{1} << 18U);
  std::uint64_t size = response.text(0).size();
  const auto start = Clock::now();
  while (const std::size_t count = response.read(piece)) {
    size += count;
    if (since(start) > time_limit) {
      fail("the server does not tell its size, and it has not ended after ", human_bytes(size),
           ". Download it first, and stage the file");
    }
  }
  return size;
}

/// Asks for the first bytes, since a URL that is signed for GET refuses HEAD. Null if there is no such object.
inline ResponseHandle ask_for_head(const Object& object) {
  ResponseHandle response = object.get({concat("0-", sniff_bytes - 1), ""});
  // An empty object has no first byte.
  if (response->status() == 416 || (response->status() == 206 && !ContentRange::of(*response).total))
    response = object.get({});
  if (response->status() == 404 || response->status() == 410) {
    response->text();  // keeps the connection
    return nullptr;
  }
  if (!response->is_success()) throw_refusal(*response, object);
  return response;
}

/// Last-Modified counts whole seconds, and so do the ETags of nginx and others. Until that second is over, a rewrite
/// can keep the version. The clock of the server's files may be a little behind its own.
inline bool was_just_written(const HttpResponse& response) {
  constexpr std::time_t allowed_skew = 3;
  const std::time_t modified = curl_getdate(response.header("Last-Modified").c_str(), nullptr);
  const std::time_t sent = curl_getdate(response.header("Date").c_str(), nullptr);
  return modified > 0 && modified >= (sent > 0 ? sent : std::time(nullptr)) - 1 - allowed_skew;
}

/// Whether a login or error page has come in place of the file `name`. Scripts label any bytes as HTML, and pages come
/// under any label, so the start of the body must agree.
inline bool is_page_in_its_place(HttpResponse& response, std::string_view name) {
  if (has_suffix(name, {".html", ".htm", ".xhtml"})) return false;
  const std::string_view head = std::string_view(response.text(sniff_bytes)).substr(0, sniff_bytes);
  if (lower_case(response.header("Content-Type")).find("html") != std::string::npos) {
    return looks_like_text(head) &&
           (starts_with_tag(head) || (head.size() == sniff_bytes && split_words(head).empty()));
  }
  return is_web_page(head) && (tells_format(name) || name.find('.') == std::string_view::npos);
}

/// `path` is the object's shown name. Nothing if there is no such object.
inline std::optional<Probe> probe_object(const Object& object, const std::string& path, Seconds time_limit) {
  ResponseHandle response = ask_for_head(object);
  if (!response) return std::nullopt;
  const auto version = version_in(*response);
  bool is_versioned = version.has_value();
  const bool is_web = is_web_url(path);
  if (is_web && was_just_written(*response)) {
    const std::string date = response->header("Date");
    response.reset();
    std::this_thread::sleep_for(Seconds(1.1));
    response = ask_for_head(object);
    if (!response) return std::nullopt;
    // A cache repeats its response, which then still dates from that second.
    if (version_in(*response) != version || (!date.empty() && response->header("Date") == date)) is_versioned = false;
  }
  const std::string name = is_web ? served_name(path, response->header("Content-Disposition"), response->address().path)
                                  : std::string(base_name(path));
  const bool decodes = must_decode(*response, name);
  if (decodes) {
    response = object.get({.decodes = true});
    if (!response->is_success()) throw_refusal(*response, object);
  }
  if (is_web && is_page_in_its_place(*response, name)) {
    fail(response->address().host, " sent a web page, such as a login or error page, not the data. ",
         object.login_advice());
  }
  const bool is_part = response->status() == 206;
  const auto told = is_part ? ContentRange::of(*response).total : response->content_length();
  if (is_part) response->text();
  const std::uint64_t size = told ? *told : count_body(*response, time_limit);
  // Without a version, parts of two versions could not be told apart.
  const bool gives_parts =
      is_versioned && !decodes && (is_part || size == 0) && !allows_too_few_requests(*response, size);
  return Probe{object_identity(size, is_versioned ? version.value_or(0) : unknown_version(), decodes),
               gives_parts ? Access::ranges : Access::stream, name};
}

}  // namespace ddpnode::detail::remote
