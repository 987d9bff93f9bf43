// One member of an archive or a folder, and the rules for its name.
#pragma once

#include <algorithm>
#include <ddpnode/detail/base/path_text.hpp>
#include <ddpnode/detail/unpack/bytes.hpp>
#include <ddpnode/stage_options.hpp>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace ddpnode::detail {

enum class EntryKind : std::uint8_t { file, folder, symlink, hard_link, special };

/// How a zip entry's bytes become its content.
struct ZipCoding {
  bool deflated = false;
  std::uint32_t crc = 0;
  std::uint64_t size = 0;
};

struct Entry {
  EntryKind kind = EntryKind::file;
  std::string_view name{};
  std::string_view target{};  ///< of a link
  std::uint32_t mode = 0644;
  std::optional<std::uint64_t> size{};  ///< the room that it will take, where that is known
  std::optional<ZipCoding> coding{};    ///< set while the content is still encoded
  bool leads_to_file = false;           ///< a symbolic link that is known to, and so needs no look at its target
  std::int64_t modified = 0;            ///< in seconds since 1970, or 0 if that is not known
};

/// Gets each entry in turn. It need not read all of the content.
using EntryVisitor = std::function<void(const Entry&, ByteStream& content)>;

/// Runs `work`, whose errors then say that they are about the file `name`, if there is one.
template <class Work>
void naming_errors(std::string_view name, Work work) {
  try {
    work();
  } catch (const SystemError&) {
    throw;
  } catch (const Error& error) {
    if (name.empty()) throw;
    fail("in ", abridged(name), ": ", error.what());
  }
}

inline void check_entry_count(std::uint64_t count, const StageLimits& limits) {
  if (count > limits.entries) fail("it has more entries than the limit of ", limits.entries);
}

/// Throws if a path inside the tree is past a limit.
inline void check_path(std::string_view path, const StageLimits& limits) {
  if (path.size() > limits.path_bytes) {
    fail("the path ", abridged(path), " is ", path.size(), " bytes long; the limit is ", limits.path_bytes);
  }
  if (const auto depth = static_cast<std::uint64_t>(std::ranges::count(path, '/')); depth > limits.depth) {
    fail("the path ", abridged(path), " has a depth of ", depth, " folders; the limit is ", limits.depth);
  }
}

/// `name` below `folder`, without "." and leading or doubled slashes. Throws if it could lead anywhere else.
inline std::string path_below(std::string_view folder, std::string_view name) {
  if (name.find('\0') != std::string_view::npos) fail("it is damaged: the name ", abridged(name), " has a NUL byte");
  std::string path;
  path.reserve(folder.size() + name.size() + 1);
  path = folder;
  for (std::string_view rest = name; !rest.empty();) {
    const std::string_view part = rest.substr(0, rest.find('/'));
    rest.remove_prefix(std::min(rest.size(), part.size() + 1));
    if (part == "..") fail("the entry ", abridged(name), " has '..' in its name, and could land outside the folder");
    if (part.empty() || part == ".") continue;
    if (!path.empty()) path += '/';
    path += part;
  }
  return path;
}

}  // namespace ddpnode::detail
