// Which way is better for each metric that chooses the best checkpoint or stops training.
#pragma once

#include <ddpnode/detail/base/fail.hpp>
#include <ddpnode/detail/base/optional_flag.hpp>
#include <map>

namespace ddpnode::detail {

class Directions {
 public:
  /// Throws if the opposite has been stated.
  void state(const std::string& metric, OptionalFlag higher_is_better) {
    if (!higher_is_better.stated()) return;
    const bool first = stated_.try_emplace(metric, higher_is_better).first->second;
    if (first != higher_is_better) fail("higher_is_better is both true and false for '", metric, "'");
  }

  /// Throws unless it was stated, or the metric is a loss. Bits per byte, or per token, are one.
  [[nodiscard]] bool is_higher_better(const std::string& metric) const {
    if (const auto found = stated_.find(metric); found != stated_.end()) return found->second;
    const std::string name = lower_case(metric);
    if (name.find("loss") != std::string::npos || name.find("bits_per_") != std::string::npos) return false;
    throw CollectiveError(
        concat("is a higher or a lower '", metric, "' better? Set higher_is_better to true or false"));
  }

 private:
  std::map<std::string, bool> stated_;
};

}  // namespace ddpnode::detail
