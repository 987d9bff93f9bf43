// What a download from the web is called. Pure functions.
#pragma once

#include <ddpnode/detail/base/url.hpp>
#include <ddpnode/detail/unpack/naming.hpp>

namespace ddpnode::detail::remote {

/// The value of a parameter of a header such as `attachment; filename="a;b.zip"`. Empty if it has none.
inline std::string header_parameter(std::string_view header, std::string_view name) {
  Words parameters(1);
  bool is_quoted = false;
  for (std::size_t at = 0; at < header.size(); ++at) {
    if (header[at] == '"') {
      is_quoted = !is_quoted;
    } else if (header[at] == ';' && !is_quoted) {
      parameters.emplace_back();
    } else {
      if (is_quoted && header.substr(at, 2) == "\\\"") ++at;
      parameters.back() += header[at];
    }
  }
  for (const std::string_view one : parameters) {
    const auto equals = one.find('=');
    if (equals != std::string_view::npos && lower_case(without_blanks_around(one.substr(0, equals))) == name)
      return std::string(without_blanks_around(one.substr(equals + 1)));
  }
  return "";
}

/// What follows the last slash of either kind, if that can be a file's name. Else empty.
inline std::string safe_file_name(std::string_view path) {
  const std::string name(path.substr(path.find_last_of("/\\") + 1));
  return name == "." || name == ".." || name.size() > 255 || printable(name) != name ? "" : name;
}

/// The file's name in a Content-Disposition, as RFC 6266 has it. Empty if there is none.
inline std::string disposition_name(std::string_view header) {
  const std::string encoded = header_parameter(header, "filename*");  // UTF-8'en'a%20b
  const std::size_t start = encoded.find('\'', encoded.find('\'') + 1) + 1;
  return safe_file_name(encoded.empty() ? header_parameter(header, "filename")
                                        : percent_decoded(encoded.substr(start)));
}

/// For the source whose shown name is `path`. `disposition` is that header, and `final_path` the URL's path after all
/// redirects. The name that the user typed stays, unless only another one tells what kind of file it is.
inline std::string served_name(std::string_view path, std::string_view disposition, std::string_view final_path) {
  const auto suffix_of = [](std::string_view name) {
    return lower_case(std::filesystem::path(name).extension().native());
  };
  std::string own(base_name(path));
  if (classify_name(own).packing != Packing::none) return own;
  if (std::string told = disposition_name(disposition); !told.empty()) {
    return !suffix_of(own).empty() && (suffix_of(told).empty() || suffix_of(told) == suffix_of(own)) ? own : told;
  }
  if (is_data_name(own)) return own;
  if (std::string last = safe_file_name(percent_decoded(final_path)); tells_format(last)) return last;
  // As on Zenodo and SourceForge.
  const std::string above = std::ranges::count(path, '/') > 3 ? safe_file_name(folder_of(path)) : "";
  const bool is_above = own == "content" ? !suffix_of(above).empty() : own == "download" && tells_format(above);
  return is_above ? above : own;
}

}  // namespace ddpnode::detail::remote
