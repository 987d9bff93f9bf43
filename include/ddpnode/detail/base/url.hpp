// URLs and commands as text, without their secrets.
#pragma once

#include <ddpnode/detail/base/words.hpp>

namespace ddpnode::detail {

inline bool is_url(std::string_view text) { return url_scheme(text).has_value(); }

/// Such a URL has a query and escapes, and cannot be listed. The rest of an s3:// URL is the bucket and the plain key.
inline bool is_web_url(std::string_view text) {
  const std::string scheme = lower_case(url_scheme(text).value_or(""));
  return scheme == "http://" || scheme == "https://";
}

inline std::string percent_decoded(std::string_view text) {
  std::string plain;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const std::string_view digits = text.substr(at + 1, 2);
    unsigned code = 0;
    const bool is_escape =
        text[at] == '%' && std::from_chars(digits.begin(), digits.end(), code, 16).ptr == digits.begin() + 2;
    plain += is_escape ? static_cast<char>(code) : text[at];
    if (is_escape) at += 2;
  }
  return plain;
}

/// Whether `text` is an address, localhost or a name with a domain, with or without a port.
inline bool is_plainly_a_server(std::string_view text) {
  if (text.starts_with('[')) return text.find(']') != std::string_view::npos;
  const std::string_view host = text.substr(0, text.find(':'));
  const Words labels = split_words(host, ".");
  if (!std::ranges::all_of(host, [](char c) { return is_alphanumeric_or(c, "-._"); })) return false;
  return host == "localhost" || labels.size() == 4 || (labels.size() > 1 && labels.back().front() > '9');
}

/// The length of the "user:password@" with which `rest`, a URL after its `scheme`, starts: 0 if there is none.
///
/// Nothing if it cannot be told. A password with an unescaped / ? or # ends the server's name early, and a path may
/// have an @ of its own. So a later @ passes only where the one reading names a server, and the other does not.
inline std::optional<std::size_t> login_size(std::string_view scheme, std::string_view rest) {
  const std::string_view authority = rest.substr(0, rest.find_first_of("/?#"));
  const std::size_t size = authority.rfind('@') + 1;
  const std::string_view server = authority.substr(size, authority.find_first_of(" \t\n'\"", size) - size);
  const std::string_view port = server.substr(std::min(server.find(':', server.find(']') + 1), server.size()));
  if (port.find_first_not_of("0123456789", 1) != std::string_view::npos) return std::nullopt;

  const bool has_colon = authority.find(':') != std::string_view::npos;
  for (auto at = rest.find('@', authority.size()); at != std::string_view::npos; at = rest.find('@', at + 1)) {
    const std::size_t slash = rest.find('/', at);
    const bool has_other = slash != std::string_view::npos && is_plainly_a_server(rest.substr(at + 1, slash - at - 1));
    if (is_plainly_a_server(server) ? has_colon && has_other : has_colon || (has_other && is_web_url(scheme))) {
      return std::nullopt;
    }
  }
  return size;
}

/// What stands for a source in listings, messages and the cache. For a URL, that has no user, password, query or final
/// slash, and so no secret. A path stays as it is.
inline std::string shown_name(std::string_view source) {
  if (!is_url(source)) return std::string(source);
  const std::string scheme = lower_case(*url_scheme(source));
  std::string_view rest = source.substr(scheme.size());
  const auto login = login_size(scheme, rest);
  if (!login) return scheme + "...";
  rest.remove_prefix(*login);
  if (scheme != "s3://") rest = rest.substr(0, rest.find_first_of("?#"));
  while (rest.ends_with('/')) rest.remove_suffix(1);
  return scheme + (scheme == "s3://" ? std::string(rest) : percent_decoded(rest));
}

/// With "..." for the login and the query of each URL in `text`. A URL may hold blanks, so in doubt it hides more.
inline std::string without_url_secrets(std::string_view text) {
  constexpr std::string_view blanks = " \t\n";
  const auto drop_to_blank = [&](std::size_t from) {
    text.remove_prefix(std::min(text.find_first_of(blanks, from), text.size()));
  };
  std::string shown;
  for (auto colon = text.find("://"); colon != std::string_view::npos; colon = text.find("://")) {
    std::size_t start = colon;
    while (start > 0 && is_alphanumeric_or(text[start - 1], "")) --start;
    const std::string scheme = lower_case(text.substr(start, colon + 3 - start));
    shown += text.substr(0, colon + 3);
    text.remove_prefix(colon + 3);
    if (text.starts_with("... ")) continue;  // by shown_name(). What follows is the message
    const std::size_t next = text.find("://", text.find_first_of(blanks));
    const std::string_view url =
        next == std::string_view::npos ? text : text.substr(0, text.find_last_of(blanks, next));
    const auto login = login_size(scheme, url);
    if (!login) {
      shown += "...";
      drop_to_blank(url.rfind('@') + 1);
      continue;
    }
    if (*login > 0) shown += "...@";
    text.remove_prefix(*login);
    if (const auto query = text.find_first_of("?#"); query < text.find("://") && scheme != "s3://") {
      shown += concat(text.substr(0, query), "?...");
      drop_to_blank(query);
    }
  }
  return concat(shown, text);
}

/// Whether an option, a variable or a header of this name holds a secret, as --hf-token and WANDB_API_KEY do.
inline bool names_a_secret(std::string_view name) {
  const Words parts = split_words(lower_case(name), "-_");
  const auto ends_it = [&](std::string_view word) { return !parts.empty() && parts.back().ends_with(word); };
  return std::ranges::any_of(std::array{"token", "secret", "password", "passwd", "key", "signature", "auth"}, ends_it);
}

/// Any text or word of a command, fit for a log. "..." stands for the logins and queries of its URLs, and for the
/// values in TOKEN=x, --password x, "api_key": "x" and Bearer x.
inline std::string without_secrets(std::string_view given) {
  std::string text = without_url_secrets(given);
  for (std::size_t start = 0, end = 0; start < text.size(); start = end + 1) {
    for (end = start; end < text.size() && is_alphanumeric_or(text[end], "-_");) ++end;
    const std::string name = lower_case(std::string_view(text).substr(start, end - start));
    const bool is_login = name == "bearer" || (name == "basic" && text.rfind(':', start) + 2 == start);
    if (!is_login && !names_a_secret(name)) continue;
    const std::size_t value = text.find_first_not_of("\"'=: ", end);
    if (value == std::string::npos) break;
    const std::string between = text.substr(end, value - end);
    const bool is_assigned = between.find_first_of("=:") != std::string::npos;
    if (!is_assigned && !(between.starts_with(' ') && (is_login || name.starts_with('-')))) continue;
    // A word that is one assignment has no quotes to show where the value ends.
    const bool is_quoted = between.ends_with('"') || between.ends_with('\'');
    const std::string ends = is_quoted ? std::string{between.back()} : start == 0 && is_assigned ? "" : " \t\n";
    text.replace(value, text.find_first_of(ends, value) - value, "...");
    end = value;
  }
  return text;
}

/// A command for a message, without_secrets().
inline std::string shown_line(const Words& words) {
  Words shown;
  bool is_secret = false;  // by the option before it
  for (const std::string& word : words) {
    shown.push_back(is_secret && !word.starts_with("--") ? "..." : without_secrets(word));
    is_secret = word.starts_with('-') && word.find('=') == std::string::npos && names_a_secret(word);
  }
  return shell_line(std::move(shown));
}

}  // namespace ddpnode::detail
