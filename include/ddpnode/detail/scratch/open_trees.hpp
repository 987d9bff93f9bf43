// The trees that programs use without holding them, as after `ddpnode stage` has exited outside a scheduler's job.
#pragma once

#include <ddpnode/detail/base/folder.hpp>
#include <ddpnode/detail/base/stall.hpp>
#include <set>

namespace ddpnode::detail {

/// The names of the entries into whose tree a process of this user has a path: as an argument, a variable, its working
/// directory, or a file that is open or mapped.
template <class = WhenUsed>
std::set<std::string> entries_open_in_processes(Activity& activity) {
  std::set<std::string> names;
  const auto note = [&](std::string_view text) {
    constexpr std::string_view cache = "/cache/";
    for (auto at = text.find(cache); at != std::string_view::npos; at = text.find(cache, at + 1)) {
      const std::string_view rest = text.substr(at + cache.size());
      const std::string_view name = rest.substr(0, rest.find('/'));
      if (rest.substr(name.size()).starts_with("/tree")) names.emplace(name);
    }
  };
  for (const std::string& number : list_if_possible("/proc")) {
    const fs::path process = fs::path("/proc") / number;
    struct stat status{};
    if (!parse_number<int>(number) || ::stat(process.c_str(), &status) != 0 || status.st_uid != ::geteuid()) continue;
    activity.step("read", process.native(), [&] {
      std::error_code ended;
      for (const char* file : {"cmdline", "environ", "maps"}) note(read_if_possible(process / file));
      note(fs::read_symlink(process / "cwd", ended).native());
      for (const std::string& descriptor : list_if_possible(process / "fd"))
        note(fs::read_symlink(process / "fd" / descriptor, ended).native());
    });
  }
  return names;
}

}  // namespace ddpnode::detail
