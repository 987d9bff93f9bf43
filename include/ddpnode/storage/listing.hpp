// A source's files, as the job saw them once.
#pragma once

#include <algorithm>
#include <ddpnode/base/wire.hpp>
#include <ddpnode/storage/source.hpp>
#include <ddpnode/unpack/index.hpp>
#include <ddpnode/unpack/naming.hpp>
#include <deque>
#include <numeric>
#include <queue>
#include <string>
#include <vector>

namespace ddpnode::detail {

struct ListedFile {
  std::string_view path;  ///< below the listing's root
  Identity identity;      ///< only the mode, unless it is a regular file

  [[nodiscard]] EntryKind kind() const {
    return S_ISREG(identity.mode) ? EntryKind::file : S_ISDIR(identity.mode) ? EntryKind::folder : EntryKind::special;
  }
};

/// The entries of a folder, or the parts of one file. The source's bytes are theirs, in this order.
class Listing {
 public:
  std::string root;
  std::string file_name;  ///< of the one file that the parts make up; empty for a folder

  [[nodiscard]] bool is_folder() const { return file_name.empty(); }
  [[nodiscard]] const std::deque<ListedFile>& files() const { return files_; }
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }
  [[nodiscard]] std::string path_of(const ListedFile& file) const { return (fs::path(root) / file.path).native(); }

  const ListedFile& add(std::string_view path, Identity identity) {
    if (!S_ISREG(identity.mode)) identity = {.mode = identity.mode & S_IFMT};
    bytes_ += identity.size;
    return files_.emplace_back(ListedFile{names_.keep(path), identity});
  }

  template <class = WhenUsed>
  void sort() {
    std::ranges::sort(files_, {}, &ListedFile::path);
  }

  /// Sorts the files from `first` to before `end` by `key(file)`. Those with equal keys keep their order.
  template <class Key>
  void reorder(std::size_t first, std::size_t end, Key key) {
    const auto at = [&](std::size_t index) { return files_.begin() + static_cast<std::ptrdiff_t>(index); };
    std::ranges::stable_sort(at(first), at(end), {}, key);
  }

  [[nodiscard]] std::string encode() const {
    std::string bytes;
    put_text(bytes, root);
    put_text(bytes, file_name);
    for (const ListedFile& file : files_) {
      put_text(bytes, file.path);
      put(bytes, file.identity);
    }
    return bytes;
  }

  static Listing decode(std::string_view bytes) {
    WireReader wire(bytes);
    Listing listing;
    listing.root = wire.text();
    listing.file_name = wire.text();
    while (!wire.empty()) {
      const std::string_view path = wire.text();
      listing.add(path, wire.get<Identity>());
    }
    return listing;
  }

 private:
  NameArena names_;
  std::deque<ListedFile> files_;
  std::uint64_t bytes_ = 0;
};

/// One node's share of a folder's regular files. From the largest down, each goes to the node that has least.
template <class = WhenUsed>
Listing share_of(const Listing& whole, int node, int nodes) {
  if (!whole.is_folder()) fail("only a folder can be sharded: unpack it into a folder of shards first");
  std::vector<const ListedFile*> files;
  for (const ListedFile& file : whole.files()) {
    if (file.kind() == EntryKind::file) files.push_back(&file);
  }
  const auto is_data = [](const ListedFile* file) {
    return !is_macos_clutter(file->path) && !base_name(file->path).starts_with("._");
  };
  if (const auto count = std::ranges::count_if(files, is_data); count < nodes) {
    fail("it has ", counted(count, "file"), ", too few to shard over ", counted(nodes, "node"));
  }
  std::ranges::stable_sort(files, std::greater(), [](const ListedFile* file) { return file->identity.size; });
  using Load = std::pair<std::uint64_t, int>;
  std::priority_queue<Load, std::vector<Load>, std::greater<>> loads;
  for (int each = 0; each < nodes; ++each) loads.emplace(0, each);
  Listing share;
  share.root = whole.root;
  for (const ListedFile* file : files) {
    const auto [bytes, lightest] = loads.top();
    loads.pop();
    loads.emplace(bytes + file->identity.size + 1, lightest);  // + 1 spreads empty files too
    if (lightest == node) share.add(file->path, file->identity);
  }
  share.sort();
  return share;
}

}  // namespace ddpnode::detail
