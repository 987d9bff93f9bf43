#pragma once

#include <ddpnode/base/system.hpp>
#include <ddpnode/unpack/entry.hpp>
#include <ddpnode/unpack/naming.hpp>
#include <filesystem>
#include <optional>

namespace ddpnode {

struct StageOptions {
  /// The node-local folder to work under. Default: the Job's, else DDPNODE_SCRATCH, else the best on each node.
  std::filesystem::path scratch{};
  Unpack unpack = Unpack::automatic;
  /// Each node gets only its share of a folder's files, balanced by bytes.
  bool shard = false;
  /// A symbolic link to make on each node, so that the folder has one fixed name.
  std::filesystem::path link{};
  /// Check a cached tree's checksums before reusing it, not only its names and sizes.
  bool verify = false;
  /// Accept a tar without its end marker, which otherwise counts as truncated.
  bool allow_unterminated = false;
  /// Remove the tree when the Job ends, unless another job is using it.
  bool remove_at_end = false;
  /// Evict the least recently used idle trees above this many bytes. Default: DDPNODE_CACHE_LIMIT, else never.
  std::optional<std::uint64_t> cache_limit{};
  /// Default: the Job's.
  std::optional<Seconds> stall_timeout{};
  StageLimits limits{};
  /// Threads that write, and that decode zstd frames. Default: the cores of the node's ranks, from 2 to 16.
  std::size_t threads = 0;
  /// The size of reads and messages. Default: up to 4 MiB, by the size and place of the source.
  std::size_t chunk_bytes = 0;
};

namespace detail {

/// "1500", "200G", "1.5 TB" in powers of 1000; "64MiB" in powers of 1024.
inline std::optional<std::uint64_t> parse_size(std::string_view text) {
  const auto digits = std::min(text.size(), text.find_first_not_of("0123456789."));
  auto value = parse_number<double>(text.substr(0, digits));
  std::string unit = lower_case(text.substr(std::min(text.size(), text.find_first_not_of(' ', digits))));
  if (unit.ends_with('b')) unit.pop_back();
  const bool binary = unit.size() == 2 && unit.back() == 'i';
  const auto power = unit.empty() ? 0 : std::string_view("kmgtp").find(unit.front()) + 1;
  if (!value || unit.size() > (binary ? 2U : 1U) || (!unit.empty() && power == 0)) return std::nullopt;
  for (std::size_t i = 0; i < power; ++i) *value *= binary ? 1024 : 1000;
  return *value < 1e19 ? std::optional(static_cast<std::uint64_t>(*value)) : std::nullopt;
}

inline std::optional<std::uint64_t> cache_limit_or_default(std::optional<std::uint64_t> option) {
  const auto text = lookup("DDPNODE_CACHE_LIMIT");
  if (option || !text) return option;
  const auto limit = parse_size(*text);
  if (!limit) fail("DDPNODE_CACHE_LIMIT must be a size such as 500G, not '", *text, "'");
  return limit;
}

}  // namespace detail
}  // namespace ddpnode
