// The little XML that S3 speaks: listings and errors.
#pragma once

#include <ddpnode/detail/base/fail.hpp>
#include <ddpnode/detail/base/url.hpp>

namespace ddpnode::detail::remote {

/// What is inside each <name>, still escaped. No element that is asked for has attributes or holds its own kind.
inline std::vector<std::string_view> xml_elements(std::string_view xml, std::string_view name) {
  const std::string opening = concat('<', name, '>');
  const std::string closing = concat("</", name, '>');
  std::vector<std::string_view> found;
  for (auto start = xml.find(opening); start != std::string_view::npos; start = xml.find(opening)) {
    xml.remove_prefix(start + opening.size());
    const auto end = xml.find(closing);
    if (end == std::string_view::npos) break;
    found.push_back(xml.substr(0, end));
    xml.remove_prefix(end);
  }
  return found;
}

/// The UTF-8 for "amp", "#38" or "#x26".
inline std::optional<std::string> xml_entity(std::string_view name) {
  for (const auto& [known, text] : {std::pair{"amp", "&"}, {"lt", "<"}, {"gt", ">"}, {"quot", "\""}, {"apos", "'"}}) {
    if (name == known) return text;
  }
  if (!name.starts_with('#')) return std::nullopt;
  const bool is_hex = name.starts_with("#x");
  name.remove_prefix(is_hex ? 2 : 1);
  std::uint32_t code = 0;
  const char* const end = std::from_chars(name.begin(), name.end(), code, is_hex ? 16 : 10).ptr;
  const bool is_surrogate = code >> 11U == 0x1b;
  if (end != name.end() || code == 0 || code > 0x10ffff || is_surrogate) return std::nullopt;
  return std::filesystem::path(std::u32string{static_cast<char32_t>(code)}).native();
}

/// The text of the first <name>. Empty if there is none.
inline std::string xml_text(std::string_view xml, std::string_view name) {
  const auto elements = xml_elements(xml, name);
  std::string text;
  for (std::string_view rest = elements.empty() ? "" : elements.front(); !rest.empty();) {
    const auto end = rest.starts_with('&') ? rest.substr(0, 12).find(';') : std::string_view::npos;
    const auto entity = end == std::string_view::npos ? std::nullopt : xml_entity(rest.substr(1, end - 1));
    text += entity ? std::string_view(*entity) : rest.substr(0, 1);
    rest.remove_prefix(entity ? end + 1 : 1);
  }
  return text;
}

/// One response to ListObjectsV2.
struct KeyPage {
  struct ListedKey {
    std::string key;
    std::uint64_t size = 0;
    std::string etag;
  };

  std::vector<ListedKey> objects;
  Words folders;     ///< where a delimiter was asked for, each with its final slash
  std::string next;  ///< the continuation token; empty on the last page
};

/// Refuses whatever could pass for a shorter listing than the true one.
inline KeyPage parse_key_page(std::string_view xml) {
  if (xml.find("</ListBucketResult>") == std::string_view::npos)
    fail("the answer is no S3 listing. Is the endpoint right?");
  const bool is_encoded = xml_text(xml, "EncodingType") == "url";  // some servers ignore encoding-type
  const auto key_in = [&](std::string_view element, std::string_view name) {
    std::string key = xml_text(element, name);
    if (!is_encoded) return key;
    std::ranges::replace(key, '+', ' ');
    return percent_decoded(key);
  };
  KeyPage page;
  for (const std::string_view element : xml_elements(xml, "Contents")) {
    const auto size = parse_number<std::uint64_t>(xml_text(element, "Size"));
    if (!size) fail("the listing has a key without a size");
    page.objects.push_back({key_in(element, "Key"), *size, xml_text(element, "ETag")});
  }
  for (const std::string_view element : xml_elements(xml, "CommonPrefixes"))
    page.folders.push_back(key_in(element, "Prefix"));
  if (xml_text(xml, "IsTruncated") == "true") {
    page.next = xml_text(xml, "NextContinuationToken");
    if (page.next.empty())
      fail("the listing is cut short and does not say how to go on: the server lacks ListObjectsV2");
  }
  return page;
}

}  // namespace ddpnode::detail::remote
