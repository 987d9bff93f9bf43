// Many globs, as braces give them, of which a path is tried against only a few.
#pragma once

#include <fnmatch.h>

#include <ddpnode/detail/base/words.hpp>
#include <map>
#include <set>

namespace ddpnode::detail {

/// The runs of plain text in a glob. A path that matches holds each of them.
inline std::vector<std::string_view> literals_of(std::string_view glob) {
  std::vector<std::string_view> runs;
  while (!glob.empty()) {
    std::size_t end = std::min(glob.find_first_of("*?[\\"), glob.size() - 1);
    if (const auto run = glob.substr(0, glob.find_first_of("*?[\\")); !run.empty()) runs.push_back(run);
    if (glob[end] == '[') {
      // A ] that comes first is a member. Where a class or an escape could hide one, the last ] will do.
      const std::size_t first = end + (glob.find_first_of("!^", end) == end + 1 ? 2 : 1);
      const std::size_t close = glob.find(']', first + 1);
      end =
          close < glob.find_first_of("[\\", first) ? close : std::max(end, std::min(glob.rfind(']'), glob.size() - 1));
    }
    glob.remove_prefix(end + 1);
  }
  return runs;
}

/// Each glob is filed under its key: that run of its plain text which fewest others have. Immutable.
class GlobSet : NonCopyable {
 public:
  struct Glob {
    std::string text;
    std::size_t owner = 0;  ///< for the caller

    /// `path`, or a folder above it.
    [[nodiscard]] bool matches(const std::string& path) const {
      return ::fnmatch(text.c_str(), path.c_str(), FNM_LEADING_DIR) == 0;
    }
  };

  explicit GlobSet(std::vector<Glob> globs) : globs_(std::move(globs)) {
    constexpr std::size_t few = 16;  // up to this many, trying all is faster than looking up keys
    std::map<std::string_view, std::size_t> counts;
    for (const Glob& glob : globs_) {
      starts_.insert(std::string_view(glob.text).substr(0, glob.text.find_first_of("*?[\\")));
      for (const std::string_view run : literals_of(glob.text)) ++counts[run];
    }
    for (const Glob& glob : globs_) {
      const auto runs = literals_of(glob.text);
      const auto rarest = std::ranges::min_element(runs, {}, [&](std::string_view run) { return counts[run]; });
      const std::string_view key = runs.empty() || globs_.size() <= few ? "" : *rarest;
      by_key_.emplace(key, &glob);
      key_sizes_.insert(key.size());
    }
  }

  /// Visits all that match `path`, and a few others.
  template <class Visit>
  void for_each_candidate(std::string_view path, Visit visit) const {
    for (const std::size_t size : key_sizes_) {
      for (std::size_t at = 0; at + size <= path.size() && (size > 0 || at == 0); ++at) {
        for (auto [one, end] = by_key_.equal_range(path.substr(at, size)); one != end; ++one) visit(*one->second);
      }
    }
  }

  /// False only if no path that starts with `front` can match.
  [[nodiscard]] bool may_start_with(std::string_view front) const {
    for (std::size_t size = 0; size < front.size(); ++size) {
      if (starts_.contains(front.substr(0, size))) return true;
    }
    const auto longer = starts_.lower_bound(front);
    return longer != starts_.end() && longer->starts_with(front);
  }

 private:
  std::vector<Glob> globs_;  // the others hold views of these
  std::multimap<std::string_view, const Glob*> by_key_;
  std::set<std::size_t> key_sizes_;
  std::set<std::string_view> starts_;  // the plain text before each glob's first wildcard
};

}  // namespace ddpnode::detail
