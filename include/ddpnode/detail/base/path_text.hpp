// Paths as plain text. Unlike std::filesystem::path, these functions never take a path apart, which matters in a tree
// of millions of names. A view that one returns is a part of its argument.
#pragma once

#include <ddpnode/detail/base/text.hpp>

namespace ddpnode::detail {

inline std::string_view folder_of(std::string_view path) {
  const auto slash = path.rfind('/');
  return slash == std::string_view::npos ? std::string_view() : path.substr(0, slash);
}

inline std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

inline std::string join_path(std::string_view folder, std::string_view name) {
  return concat(folder, folder.empty() || name.empty() ? "" : "/", name);
}

/// Whether `path` is `top`, or inside it.
inline bool is_within(std::string_view path, std::string_view top) {
  return path.starts_with(top) && (path.size() == top.size() || path[top.size()] == '/');
}

/// Removes the first of `suffixes` that ends `path`, in any letter case, unless nothing of the name would be left.
inline bool strip_suffix(std::string_view& path, std::initializer_list<std::string_view> suffixes) {
  const std::string name = lower_case(base_name(path));
  const auto* const found = std::find_if(suffixes.begin(), suffixes.end(), [&](std::string_view suffix) {
    return name.ends_with(suffix) && name.find_first_not_of('.') < name.size() - suffix.size();
  });
  if (found != suffixes.end()) path.remove_suffix(found->size());
  return found != suffixes.end();
}

inline bool has_suffix(std::string_view path, std::initializer_list<std::string_view> suffixes) {
  return strip_suffix(path, suffixes);
}

}  // namespace ddpnode::detail
