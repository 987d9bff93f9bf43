// What was staged, but may not be what the user meant.
#pragma once

#include <ddpnode/unpack/entry.hpp>
#include <map>
#include <string>
#include <vector>

namespace ddpnode::detail {

/// One warning for each kind, however many files it is about. For one thread.
class Doubts {
 public:
  /// `kind` is a literal that can follow "it has".
  void add(std::string_view kind, std::string_view path) {
    if (Doubt& doubt = doubts_[kind]; doubt.count++ == 0) doubt.first = abridged(path);
  }

  [[nodiscard]] std::vector<std::string> warnings() const {
    std::vector<std::string> lines;
    lines.reserve(doubts_.size());
    for (const auto& [kind, doubt] : doubts_) {
      lines.push_back(concat(kind, ": ", doubt.count, ", such as ", doubt.first));
    }
    return lines;
  }

 private:
  struct Doubt {
    std::uint64_t count = 0;
    std::string first;
  };

  std::map<std::string_view, Doubt> doubts_;
};

}  // namespace ddpnode::detail
