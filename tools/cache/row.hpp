// The output of `ddpnode cache`.
#pragma once

#include <ddpnode/detail/group/call.hpp>

#include "../command.hpp"

namespace ddpnode::command {

inline void print_row(const fs::path& path, const std::string& rest) {
  print(printable(concat(host_name(), '\t', path, '\t', rest)));
}

/// A tree, a checkpoint or a part of a job folder in `cache list`.
struct CacheRow {
  fs::path path;
  std::string source;
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
  bool in_use = false;
  Seconds idle{0};

  /// Prints a line that ends in `state`, or adds an object that ends in `more` to `json`.
  void list(Words* json, const std::string& state, JsonMembers more) const {
    if (json == nullptr)
      return print_row(path, concat(source, '\t', counted(files, "file"), '\t', human_bytes(bytes), '\t', state));
    more.insert(more.begin(), {{"hostname", host_name()},
                               {"path", path.native()},
                               {"source", source},
                               {"files", files},
                               {"bytes", bytes},
                               {"in_use", in_use},
                               {"idle_seconds", idle.count()}});
    json->push_back(json_object(more));
  }
};

/// Whether `work` succeeded. If not, its error is a warning.
inline bool try_or_warn(const Call& call, const std::function<void()>& work) {
  const auto failure = failure_of(work);
  if (failure) call.log().write(LogLevel::warning, *failure);
  return !failure;
}

}  // namespace ddpnode::command
