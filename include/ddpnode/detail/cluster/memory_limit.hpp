// How much more memory this job may use on this node. Files on a tmpfs count against it.
#pragma once

#include <algorithm>
#include <ddpnode/detail/base/file.hpp>
#include <ddpnode/detail/base/system.hpp>
#include <ddpnode/detail/base/words.hpp>
#include <limits>
#include <string>

namespace ddpnode::detail {

inline constexpr std::uint64_t unlimited_bytes = std::numeric_limits<std::uint64_t>::max();

/// The sum of the values of the space-separated `keys`, in lines of "key value".
inline std::uint64_t sum_of_fields(const std::string& text, std::string_view keys) {
  const Words words = split_words(text);
  std::uint64_t sum = 0;
  for (std::size_t i = 0; i + 1 < words.size(); i += 2) {
    if (matches_any(words[i], keys)) sum += parse_number<std::uint64_t>(words[i + 1]).value_or(0);
  }
  return sum;
}

/// What the tightest cgroup above this process leaves. `membership` is the text of /proc/self/cgroup.
/// Page cache is not counted as used, since the kernel gives it back.
inline std::uint64_t cgroup_memory_left(const std::string& membership, const fs::path& mount = "/sys/fs/cgroup") {
  std::uint64_t left = unlimited_bytes;
  for (const std::string& line : split_words(membership, "\n")) {
    const bool version_2 = line.starts_with("0::");
    const auto group_start = line.find(":/");
    if (group_start == std::string::npos || (!version_2 && line.find(":memory:") == std::string::npos)) continue;
    for (fs::path group = line.substr(group_start + 2);; group = group.parent_path()) {
      const fs::path folder = (version_2 ? mount : mount / "memory") / group;
      const std::string text = read_if_possible(folder / (version_2 ? "memory.max" : "memory.limit_in_bytes"));
      if (const auto limit = parse_number<std::uint64_t>(text.substr(0, text.find('\n')))) {
        const std::uint64_t used =
            sum_of_fields(read_if_possible(folder / "memory.stat"), version_2 ? "anon shmem" : "total_rss total_shmem");
        left = std::min(left, *limit - std::min(*limit, used));
      }
      if (!group.has_relative_path()) break;
    }
  }
  return left;
}

/// The limit that Slurm states. Some sites enforce it by polling, without cgroups.
inline std::uint64_t slurm_memory_limit(const Environment& env) {
  const auto number = [&](const char* name) {
    return static_cast<std::uint64_t>(std::max<std::int64_t>(lookup_number(env, name).value_or(0), 0));
  };
  std::uint64_t mebibytes = number("SLURM_MEM_PER_NODE");
  if (mebibytes == 0) mebibytes = number("SLURM_MEM_PER_CPU") * number("SLURM_CPUS_ON_NODE");
  return mebibytes == 0 ? unlimited_bytes : mebibytes << 20U;
}

inline std::uint64_t job_memory_left() {
  return std::min(cgroup_memory_left(read_if_possible("/proc/self/cgroup")), slurm_memory_limit(current_environment()));
}

}  // namespace ddpnode::detail
