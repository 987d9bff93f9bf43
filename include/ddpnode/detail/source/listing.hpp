// The files of a call's sources, as the job saw them once.
#pragma once

#include <algorithm>
#include <ddpnode/detail/base/wire.hpp>
#include <ddpnode/detail/source/file_system.hpp>
#include <ddpnode/detail/unpack/naming.hpp>
#include <ddpnode/detail/unpack/tree/index.hpp>
#include <deque>
#include <string>
#include <vector>

namespace ddpnode::detail {

struct ListedFile {
  std::string_view path;       ///< below its origin's root
  Identity identity;           ///< only the mode, unless it is a regular file
  std::string_view target{};   ///< of a link, which has no bytes to read
  std::uint32_t origin = 0;    ///< among several
  bool leads_to_file = false;  ///< as in Entry

  static auto fields(auto& self) {
    return std::tie(self.path, self.identity, self.target, self.origin, self.leads_to_file);
  }

  [[nodiscard]] EntryKind kind() const {
    if (!target.empty()) return S_ISLNK(identity.mode) ? EntryKind::symlink : EntryKind::hard_link;
    return S_ISREG(identity.mode) ? EntryKind::file : S_ISDIR(identity.mode) ? EntryKind::folder : EntryKind::special;
  }
};

/// One source: a folder, or a file, which may be cut into parts.
struct Origin {
  std::string root;       ///< empty if the paths are absolute
  std::string file_name;  ///< of the one file that the parts make up; empty for a folder
  Access access = Access::file;
  std::string top{};  ///< of a folder among several: its name, which starts its paths

  static auto fields(auto& self) { return std::tie(self.root, self.file_name, self.access, self.top); }

  /// Of the source as a whole.
  [[nodiscard]] std::string path() const { return path_of(file_name + top); }
  [[nodiscard]] bool is_folder() const { return file_name.empty(); }
  [[nodiscard]] std::string path_of(std::string_view path) const {
    return root == "/" ? concat(root, path) : join_path(root, path);
  }
};

/// A file of a source, as it was listed.
struct SourceVersion {
  std::string path;
  Identity identity;
  Access access;
};

/// The sources' bytes are those of its files, in this order. With several sources it counts as a folder that holds them
/// all: each has the folder above it as its root, and the listing has the most limited Access of any.
class Listing : public Origin {
 public:
  std::vector<Origin> several;

  [[nodiscard]] const std::deque<ListedFile>& files() const { return files_; }
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }
  [[nodiscard]] const Origin& origin_of(const ListedFile& file) const {
    return several.empty() ? *this : several[file.origin];
  }
  [[nodiscard]] std::string path_of(const ListedFile& file) const { return origin_of(file).path_of(file.path); }
  [[nodiscard]] SourceVersion version_of(const ListedFile& file) const {
    return {path_of(file), file.identity, origin_of(file).access};
  }

  const ListedFile& add(ListedFile file) {
    if (file.kind() != EntryKind::file) file.identity = {.mode = file.identity.mode & S_IFMT};
    file.path = names_.keep(file.path);
    if (!file.target.empty()) file.target = names_.keep(file.target);
    bytes_ += file.identity.size;
    return files_.emplace_back(file);
  }
  const ListedFile& add(std::string_view path, Identity identity) { return add({path, identity}); }

  /// Adds one of several sources.
  void add_source(const Listing& one) {
    for (ListedFile file : one.files()) {
      file.origin = static_cast<std::uint32_t>(several.size());
      add(file);
    }
    several.push_back(static_cast<const Origin&>(one));
    access = std::max(access, one.access);
  }

  /// Makes a regular file a hard link to a file of the listing, or a symbolic link to itself in the source.
  void link(std::size_t index, EntryKind kind, std::string_view target) {
    ListedFile& file = files_[index];
    bytes_ -= file.identity.size;
    file.leads_to_file = kind == EntryKind::symlink;
    file.identity = {.mode = file.leads_to_file ? std::uint64_t{S_IFLNK} : std::uint64_t{S_IFREG}};
    file.target = names_.keep(target);
  }

  /// A copy with only the files that `kept` marks, or with all if that is empty.
  [[nodiscard]] Listing copy(const std::vector<bool>& kept = {}) const {
    Listing part;
    static_cast<Origin&>(part) = static_cast<const Origin&>(*this);
    part.several = several;
    for (std::size_t index = 0; index < files_.size(); ++index) {
      if (kept.empty() || kept[index]) part.add(files_[index]);
    }
    return part;
  }

  template <class = WhenUsed>
  void sort() {
    std::sort(files_.begin(), files_.end(), [](const ListedFile& a, const ListedFile& b) { return a.path < b.path; });
  }

  /// Sorts the files from `first` to before `end` by `key(file)`. Those with equal keys keep their order.
  template <class Key>
  void reorder(std::size_t first, std::size_t end, Key key) {
    const auto at = [&](std::size_t index) { return files_.begin() + static_cast<std::ptrdiff_t>(index); };
    std::ranges::stable_sort(at(first), at(end), {}, key);
  }

  /// put() would write only the Origin.
  [[nodiscard]] std::string encode() const { return to_wire(static_cast<const Origin&>(*this), several, files_); }

  static Listing decode(std::string_view bytes) {
    WireReader wire(bytes);
    Listing listing;
    static_cast<Origin&>(listing) = wire.get<Origin>();
    listing.several = wire.get<std::vector<Origin>>();
    for (auto count = wire.get<std::uint64_t>(); count > 0; --count) listing.add(wire.get<ListedFile>());
    return listing;
  }

 private:
  NameArena names_;
  std::deque<ListedFile> files_;
  std::uint64_t bytes_ = 0;
};

}  // namespace ddpnode::detail
