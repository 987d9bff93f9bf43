// The sources that a pattern stands for.
#pragma once

#include <fnmatch.h>

#include <ddpnode/detail/base/url.hpp>
#include <ddpnode/detail/source/walk.hpp>

namespace ddpnode::detail {

inline bool may_be_pattern(std::string_view path) {
  return !is_web_url(path) && (has_wildcards(path) || path.find('{') != std::string_view::npos);
}

/// Not collective. It makes its calls as steps of `activity`.
template <class = WhenUsed>
class Globber {
 public:
  Globber(const Source& source, Activity& activity) : source_(source), activity_(activity) {}

  /// A path that exists is never taken for a pattern, nor is a folder at its start. What braces stand for need not
  /// exist.
  Words expand(const std::string& pattern) {
    const auto without_final_slash = [](const std::string& path) {
      return path.substr(0, path.find_last_not_of('/') + 1);
    };
    std::string start = without_final_slash(pattern);
    while (may_be_pattern(start) && !identity(start)) start.resize(start.rfind('/'));
    if (start == without_final_slash(pattern)) return {start.empty() ? "/" : start};
    Words paths;
    for (const std::string& rest : expand_braces(std::string_view(pattern).substr(start.size() + 1))) {
      const std::string whole = concat(start, '/', rest);
      if (!has_wildcards(rest)) {
        paths.push_back(without_final_slash(whole));
        continue;
      }
      if (rest.find("**") != std::string::npos) {
        fail("** in ", whole, " is not supported: to choose files at any depth, stage the folder with --include");
      }
      Words found{start};
      for (const std::string& part : split_words(rest, "/")) found = matches_in(found, part);
      if (rest.ends_with('/')) std::erase_if(found, [&](const std::string& path) { return !is_folder(path); });
      if (found.empty()) fail("nothing matches ", whole);
      add_words(paths, found);
    }
    return paths;
  }

 private:
  std::optional<Identity> identity(const std::string& path) {
    return identity_at(source_, path.empty() ? "/" : path, activity_);
  }

  bool is_folder(const std::string& path) { return S_ISDIR(identity(path).value_or(Identity{}).mode); }

  /// Listed once, however many patterns lead there.
  const Words& names_in(const std::string& folder) {
    if (const auto found = listed_.find(folder); found != listed_.end()) return found->second;
    return listed_[folder] =
               activity_.step("listing", folder, [&] { return source_.list(folder.empty() ? "/" : folder); });
  }

  /// Shorter names come first, so that part9 is before part10.
  Words matches_in(const Words& folders, const std::string& part) {
    Words found;
    for (const std::string& folder : folders) {
      if (const std::string literal = concat(folder, '/', part); identity(literal)) {
        found.push_back(literal);
        continue;
      }
      if (!has_wildcards(part) || !is_folder(folder)) continue;
      const Words& all = names_in(folder);
      const std::string start = part.substr(0, part.find_first_of("*?[\\"));
      Words names;
      for (auto name = std::ranges::lower_bound(all, start); name != all.end() && name->starts_with(start); ++name) {
        if (!name->ends_with(index_suffix) && ::fnmatch(part.c_str(), name->c_str(), FNM_PERIOD) == 0)
          names.push_back(*name);
      }
      std::ranges::stable_sort(names, {}, &std::string::size);
      for (const std::string& name : names) found.push_back(concat(folder, '/', name));
    }
    return found;
  }

  const Source& source_;
  Activity& activity_;
  std::map<std::string, Words> listed_;
};

}  // namespace ddpnode::detail
