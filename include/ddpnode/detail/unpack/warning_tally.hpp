// What was staged, but may not be what the user meant.
#pragma once

#include <ddpnode/detail/base/path_text.hpp>
#include <map>
#include <string>
#include <vector>

namespace ddpnode::detail {

/// One warning for each kind, however many files it is about. For one thread.
class WarningTally {
 public:
  /// `kind` is a literal that can follow "it has".
  void add(std::string_view kind, std::string_view path) {
    if (Cases& cases = kinds_[kind]; cases.count++ == 0) cases.first = abridged(path);
  }

  void absorb(const WarningTally& other) {
    for (const auto& [kind, theirs] : other.kinds_) {
      if (const auto [own, is_new] = kinds_.emplace(kind, theirs); !is_new) own->second.count += theirs.count;
    }
  }

  [[nodiscard]] std::vector<std::string> lines() const {
    std::vector<std::string> all;
    all.reserve(kinds_.size());
    for (const auto& [kind, cases] : kinds_) {
      all.push_back(concat(kind, ": ", cases.count, ", such as ", cases.first));
    }
    return all;
  }

 private:
  struct Cases {
    std::uint64_t count = 0;
    std::string first;
  };

  std::map<std::string_view, Cases> kinds_;
};

}  // namespace ddpnode::detail
