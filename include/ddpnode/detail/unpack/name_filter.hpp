// Which paths of a tree are wanted. docs/choosing.md has the rules.
#pragma once

#include <atomic>
#include <ddpnode/detail/unpack/braces.hpp>
#include <ddpnode/detail/unpack/glob_set.hpp>
#include <ddpnode/detail/unpack/naming.hpp>
#include <memory>

namespace ddpnode::detail {

/// Thread-safe. Copies share the knowledge of which patterns have matched.
class Patterns {
 public:
  Patterns() = default;
  explicit Patterns(const Words& given) : patterns_(std::make_shared<std::vector<Pattern>>(given.size())) {
    std::vector<GlobSet::Glob> globs;
    for (std::size_t i = 0; i < given.size(); ++i) {
      if (given[i].empty()) fail("a pattern is empty");
      all()[i].text = given[i];
      for (const std::string& plain : expand_braces(given[i])) add_globs(plain, i, globs);
    }
    globs_ = std::make_shared<const GlobSet>(std::move(globs));
  }

  [[nodiscard]] bool empty() const { return all().empty(); }

  /// Whether one matches `path`, or a folder above it.
  [[nodiscard]] bool match(std::string_view path) const {
    if (empty()) return false;
    bool found = false;
    const std::string name(path);
    globs_->for_each_candidate(name, [&](const GlobSet::Glob& glob) {
      std::atomic<bool>& has_matched = all()[glob.owner].has_matched;
      if ((found && has_matched) || !glob.matches(name)) return;
      found = true;
      has_matched = true;
    });
    return found;
  }

  /// False only if none can match anything inside `folder`.
  [[nodiscard]] bool may_match_inside(std::string_view folder) const {
    return !empty() && globs_->may_start_with(concat(folder, '/'));
  }

  /// Each as it was given, and whether it has matched so far.
  [[nodiscard]] std::vector<std::pair<std::string, bool>> outcomes() const {
    std::vector<std::pair<std::string, bool>> each;
    for (const Pattern& pattern : all()) each.emplace_back(pattern.text, pattern.has_matched);
    return each;
  }

 private:
  struct Pattern {
    std::string text;
    std::atomic<bool> has_matched{false};
  };

  /// The globs, from the top of the tree, that `text` stands for. Each **/ that is left doubles them.
  static void add_globs(std::string text, std::size_t owner, std::vector<GlobSet::Glob>& globs, int doublings = 0) {
    if (doublings > 8) fail("a pattern has more **/ than the limit of 8");
    if (globs.size() > 4'000'000) fail("the patterns stand for more names than the limit of 4000000");
    while (text.ends_with('/')) text.pop_back();
    if (const auto any_depth = text.find("**/"); any_depth != std::string::npos) {
      std::size_t rest = any_depth;
      while (text.compare(rest, 3, "**/") == 0) rest += 3;
      for (const char* folders : {"", "*/"}) {
        add_globs(concat("./", text.substr(0, any_depth), folders, text.substr(rest)), owner, globs, doublings + 1);
      }
      return;
    }
    if (text.find('/') == std::string::npos && !text.starts_with('*')) globs.push_back({"*/" + text, owner});
    while (text.starts_with("./") || text.starts_with('/')) text.erase(0, text.find('/') + 1);
    globs.push_back({std::move(text), owner});
  }

  [[nodiscard]] std::span<Pattern> all() const { return patterns_ ? std::span(*patterns_) : std::span<Pattern>(); }

  std::shared_ptr<std::vector<Pattern>> patterns_;
  std::shared_ptr<const GlobSet> globs_;
};

enum class Inclusion : std::uint8_t {
  none,
  partial,  ///< a folder or an archive that is not included itself, but may hold what is
  whole
};

struct NameFilter {
  Patterns include{};
  Patterns exclude{};

  [[nodiscard]] bool empty() const { return include.empty() && exclude.empty(); }

  /// `is_included`: it comes from an archive that is.
  [[nodiscard]] bool wants(std::string_view path, bool is_included = false) const {
    return !exclude.match(path) && (include.empty() || include.match(path) || is_included);
  }

  /// For a folder, or a file that is to be unpacked, which goes by its name and by the name that it will have.
  [[nodiscard]] Inclusion wants_inside(std::string_view path, std::string_view unpacked,
                                       bool is_included = false) const {
    const auto fits = [&](const Patterns& patterns) {
      return patterns.match(path) || (unpacked != path && patterns.match(unpacked));
    };
    if (fits(exclude)) return Inclusion::none;
    if (include.empty() || fits(include) || is_included) return Inclusion::whole;
    return include.may_match_inside(unpacked) ? Inclusion::partial : Inclusion::none;
  }
};

}  // namespace ddpnode::detail
