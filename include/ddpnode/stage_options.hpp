// The arguments of stage(), stage_alone() and stage_in_background().
#pragma once

#include <concepts>
#include <cstdint>
#include <ddpnode/detail/base/compiler.hpp>
#include <ddpnode/log.hpp>
#include <ddpnode/seconds.hpp>
#include <filesystem>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

namespace ddpnode {

/// What to stage. Pass a path, a vector of paths, or several in braces: each converts to this.
struct StageSources {
  template <std::convertible_to<std::filesystem::path> Path>
  StageSources(const Path& source) : paths{source} {}
  StageSources(std::vector<std::filesystem::path> sources) : paths(std::move(sources)) {}
  StageSources(std::initializer_list<std::filesystem::path> sources) : paths(sources) {}
  template <std::input_iterator Iterator>
  StageSources(Iterator first, Iterator last) : paths(first, last) {}

  std::vector<std::filesystem::path> paths;
};

enum class Unpack : std::uint8_t {
  automatic,  ///< unpack the source if its name is that of an archive or a compressed file
  never,      ///< copy it as it is
  nested      ///< also unpack the archives and compressed files inside it, two levels deep
};

/// What becomes of files for which scratch has no room.
enum class Overflow : std::uint8_t {
  fail,  ///< staging fails
  link   ///< they are symbolic links to the source. What is unpacked must still fit
};

/// What staging refuses to go past. The defaults are well above real data sets.
struct StageLimits {
  std::uint64_t path_bytes = 3072;              ///< of a path inside the tree
  std::uint64_t depth = 256;                    ///< folders above a file
  std::uint64_t header_bytes = 16'000'000;      ///< of one entry's metadata in a tar
  std::uint64_t entries = 500'000'000;          ///< files, folders and links
  std::uint64_t bytes = 1'000'000'000'000'000;  ///< of all files together
};

struct StageOptions {
  /// The node-local folder to work under. Default: the Job's, else DDPNODE_SCRATCH, else the best on each node.
  std::filesystem::path scratch{};
  Unpack unpack = Unpack::automatic;
  /// Each node gets only its share of a folder's files, or of several sources, balanced by bytes.
  bool shard = false;
  /// A symbolic link to make on each node, so that the folder has one fixed name.
  std::filesystem::path link{};
  /// Check the checksums of all files of a cached tree before reusing it, not only of those that have changed.
  bool verify = false;
  /// Accept a tar without its end marker, which otherwise counts as truncated.
  bool allow_unterminated = false;
  /// Remove the tree when the Job ends, unless another job is using it.
  bool remove_at_end = false;
  /// Evict the least recently used idle trees above this many bytes. Default: DDPNODE_CACHE_LIMIT, else only to
  /// make room.
  std::optional<std::uint64_t> cache_limit{};
  /// Default: the Job's.
  std::optional<Seconds> stall_timeout{};
  StageLimits limits{};
  /// Threads that write, and that decode zstd frames. Default: the cores of the node's ranks, from 2 to 16.
  std::size_t threads = 0;
  /// The size of reads and messages. Default: up to 4 MiB, by the size and place of the source.
  std::size_t chunk_bytes = 0;
  /// A request on any rank cancels the call on all. It then fails like any other, and leaves no partial tree.
  std::stop_token stop{};
  LogCallback on_log{};
  /// If there are any, only what matches one of these patterns is staged. They match paths in the staged folder.
  std::vector<std::string> include{};
  /// What matches one of these is left out, even if it is included.
  std::vector<std::string> exclude{};
  /// With `shard`, what matches one of these is staged on every node.
  std::vector<std::string> everywhere{};
  /// The sources are the parts of one file of this name, in the order given.
  std::string join{};
  Overflow overflow = Overflow::fail;
  /// A text file with further sources, one to a line.
  std::filesystem::path from_file{};
};

}  // namespace ddpnode
