// Reads a file of a finished tree, and checks it against the manifest.
#pragma once

#include <ddpnode/detail/unpack/tree/verify.hpp>

namespace ddpnode::detail {

/// The content of a file in the tree. Throws TreeDamage unless it is what was staged.
template <class = WhenUsed>
std::string read_checked_file(const fs::path& tree, const TreeRecord& record) {
  const File file = open_staged(tree / record.path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK, record.path);
  const struct stat status = file.status();
  require_kind(record, status);
  const auto is_rewritten = [&] { return status.st_size > 0 && RewrittenFiles(tree).contains(record.path); };
  if (static_cast<std::uint64_t>(status.st_size) != record.size && !is_rewritten()) refuse_size(record, status);
  std::string content(static_cast<std::size_t>(status.st_size), '\0');
  content.resize(file.read_at(content, 0));
  if (hash_bytes(content) != record.hash && !is_rewritten()) refuse_checksum(record);
  return content;
}

/// The same for a file or a link to one. A link may lead out of the tree, and so to a file system that hangs.
template <class = WhenUsed>
std::string read_checked(const fs::path& tree, const Manifest& manifest, TreeRecord record) {
  constexpr int most_links = 40;
  for (int links = 0; record.kind == EntryKind::symlink && links < most_links; ++links) {
    const fs::path target = (tree / record.path).parent_path() / checked_target(tree, record);
    std::error_code unknown;
    const fs::path next = fs::weakly_canonical(target.parent_path(), unknown) / target.filename();
    const std::string inside = next.lexically_relative(fs::weakly_canonical(tree, unknown));
    if (is_within(inside, "..")) return read_stream(open_staged(next, O_RDONLY, record.path));
    const auto found = manifest.find(inside);
    if (!found) refuse_link(record);
    record = *found;
  }
  return read_checked_file(tree, record);
}

}  // namespace ddpnode::detail
