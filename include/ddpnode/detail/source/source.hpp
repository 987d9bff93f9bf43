// Where data comes from. Sources are only ever read, and any call here may hang: make it in an Activity step.
#pragma once

#include <cstdint>
#include <ddpnode/detail/base/stall.hpp>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace ddpnode::detail {

/// What tells one version of a file from the next.
struct Identity {
  std::uint64_t size = 0;
  std::int64_t modified_ns = 0;  ///< behind a URL, a hash of the ETag
  std::int64_t changed_ns = 0;
  std::uint64_t mode = 0;
  std::uint64_t inode = 0;  ///< all that changes when a folder above is swapped, or a link to it

  /// Without the inode, which some file systems number differently on each host.
  bool operator==(const Identity& other) const {
    return size == other.size && modified_ns == other.modified_ns && changed_ns == other.changed_ns &&
           mode == other.mode;
  }
};

class SourceFile {
 public:
  virtual ~SourceFile() = default;
  /// Returns fewer bytes only at the end of the file. Thread-safe.
  [[nodiscard]] virtual std::size_t read_at(std::span<char> buffer, std::uint64_t offset) const = 0;
};

/// How a source's files are best read.
enum class Access : std::uint8_t {
  file,    ///< as files, which can change unnoticed while they are read
  ranges,  ///< in many requests at once, each of which checks the version
  stream   ///< only by one reader, from front to back. It checks the version too
};

/// Thread-safe, and must outlive the files that it opens. A path is absolute, or the shown_name() of a URL, or lies
/// below one of those. Links are followed.
class Source {
 public:
  using Visitor = std::function<void(std::string_view name, const Identity&)>;

  virtual ~Source() = default;
  /// Sorted.
  [[nodiscard]] virtual std::vector<std::string> list(const std::string& folder) const = 0;
  /// Nothing if there is nothing at `path`.
  [[nodiscard]] virtual std::optional<Identity> identity(const std::string& path) const = 0;
  /// `listed` is the file's identity in the listing. `in_parts`: other nodes read the rest, so reading ahead would
  /// fetch those bytes twice.
  [[nodiscard]] virtual std::unique_ptr<SourceFile> open(const std::string& path, const Identity& listed,
                                                         bool in_parts) const = 0;
  /// Whether two paths, whose access() is `file`, lead to the same file or folder.
  [[nodiscard]] virtual bool is_same(const std::string& one, const std::string& other) const = 0;
  /// For a path that identity() has found. It repeats what that call learnt, and so cannot hang.
  [[nodiscard]] virtual Access access(const std::string&) const { return Access::file; }
  /// For a file that identity() has found: what its server calls it. Empty if only the path tells.
  [[nodiscard]] virtual std::string served_name(const std::string&) const { return ""; }
  /// In place of a walk, where access() is not `file`: gives each file and each empty folder at any depth, by its
  /// relative name, which has no empty part, "." or "..". It makes its own steps.
  virtual void list_below(const std::string& /*folder*/, Activity&, const Visitor&) const {}
};

using SourceHandle = std::shared_ptr<const Source>;

/// Source::identity(), as a step of `activity`.
inline std::optional<Identity> identity_at(const Source& source, const std::string& path, Activity& activity) {
  return activity.step("stat", path, [&] { return source.identity(path); });
}

/// Up to `most` bytes from the start of a file, read in steps of `activity`. Nothing if there is no such file.
inline std::optional<std::string> read_start(const Source& source, const std::string& path, std::uint64_t most,
                                             Activity& activity) {
  const auto identity = identity_at(source, path, activity);
  if (!identity) return std::nullopt;
  std::string bytes(std::min(identity->size, most), '\0');
  if (bytes.empty()) return bytes;  // also a FIFO, whose open would block
  const auto file = activity.step("open", path, [&] { return source.open(path, *identity, most < identity->size); });
  constexpr std::size_t piece = 1U << 20U;
  for (std::size_t at = 0; at < bytes.size(); at += piece) {
    const auto space = std::span(bytes).subspan(at, std::min(piece, bytes.size() - at));
    activity.step("read", path, [&] { return file->read_at(space, at); });
  }
  return bytes;
}

}  // namespace ddpnode::detail
