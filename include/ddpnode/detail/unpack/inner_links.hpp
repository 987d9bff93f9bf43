// Links to the archives and compressed files that nested unpacking replaces with their contents.
#pragma once

#include <ddpnode/detail/unpack/name_filter.hpp>
#include <ddpnode/detail/unpack/tree/tree_builder.hpp>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_set>
#include <vector>

namespace ddpnode::detail {

/// Such a link is unpacked like the file that it stood for, as hard links to what that gave. A symbolic link can come
/// before its target, so links that may be of this kind are held back to the end. It borrows its arguments.
template <class = WhenUsed>
class InnerLinks {
 public:
  InnerLinks(TreeBuilder<>& tree, const NameFilter& filter) : tree_(tree), filter_(filter) {}

  void note_unpacked(std::string_view path) { unpacked_.insert(hash_bytes(path)); }

  /// The filter has left out something of this archive.
  void note_incomplete(std::string_view archive) {
    if (!archive.empty() && !incomplete_.contains(archive)) incomplete_.emplace(archive);
  }

  /// Call for every entry, with the paths that TreeBuilder::add() takes. True if it is held back.
  bool hold(const Entry& entry, std::string_view origin, bool is_included) {
    if (entry.kind == EntryKind::hard_link && entry.target == entry.name && held_.contains(entry.name)) return true;
    if (const auto replaced = held_.find(entry.name); replaced != held_.end()) held_.erase(replaced);
    const bool holds = entry.kind == EntryKind::symlink ? classify_name(entry.target).packing != Packing::none
                                                        : entry.kind == EntryKind::hard_link &&
                                                              (held_.contains(entry.target) || is_gone(entry.target));
    if (holds)
      held_.emplace(entry.name, HeldLink{entry.kind, std::string(entry.target), std::string(origin), is_included});
    return holds;
  }

  /// Takes over the links of a part of the tree.
  void absorb(InnerLinks& part) {
    unpacked_.merge(part.unpacked_);
    incomplete_.merge(part.incomplete_);
    held_.merge(part.held_);
  }

  void add_held_links() {
    // Symbolic links first: hard links may lead to them.
    for (const EntryKind kind : {EntryKind::symlink, EntryKind::hard_link}) {
      for (const auto& [name, link] : held_) {
        if (link.kind != kind) continue;
        if (const auto packed = follow(name)) {
          require_complete(*packed, name);
          repeat(classify_name(*packed).stem, classify_name(name).stem, name, link.is_included);
        } else {
          add({kind, name, link.target}, link.origin);
        }
      }
    }
  }

 private:
  struct HeldLink {
    EntryKind kind;
    std::string target;
    std::string origin;
    bool is_included;
  };

  bool is_gone(std::string_view path) { return unpacked_.contains(hash_bytes(path)) && !tree_.has(path); }

  /// The unpacked file that a held link leads to, if any.
  std::optional<std::string> follow(std::string path) {
    constexpr int most_hops = 40;  // as in the kernel
    for (int hop = 0; hop < most_hops && held_.contains(path); ++hop) {
      const HeldLink& link = held_.at(path);
      path = link.kind == EntryKind::hard_link ? link.target
                                               : (fs::path(folder_of(path)) / link.target).lexically_normal().native();
    }
    return is_gone(path) ? std::optional(path) : std::nullopt;
  }

  void require_complete(std::string_view packed, std::string_view link) const {
    const auto is_inside = [&](std::string_view one) {
      return one == packed || is_within(one, classify_name(packed).stem);
    };
    if (std::ranges::none_of(incomplete_, is_inside)) return;
    fail(abridged(link), " is a link to ", abridged(packed), ", of which a part is left out: exclude the link too");
  }

  /// Makes the file or folder `from` appear at `to` as well.
  void repeat(std::string_view from, std::string_view to, std::string_view origin, bool is_included) {
    const auto repeat_one = [&](std::string_view path) {
      const EntryKind kind = tree_.is_folder(path) ? EntryKind::folder : EntryKind::hard_link;
      const std::string name = concat(to, path.substr(from.size()));
      if (filter_.wants(name, is_included)) add({kind, name, path}, origin);
    };
    repeat_one(from);
    if (!tree_.is_folder(from)) return;
    if (sorted_paths_.empty()) sorted_paths_ = tree_.sorted_paths();
    const std::string prefix = concat(from, '/');
    auto path = std::lower_bound(sorted_paths_.begin(), sorted_paths_.end(), std::string_view(prefix));
    for (; path != sorted_paths_.end() && path->starts_with(prefix); ++path) repeat_one(*path);
  }

  void add(const Entry& entry, std::string_view origin) {
    struct NoContent final : ByteStream {
      Slice next() override { return {}; }
    } none;
    tree_.add(entry, none, origin);
  }

  TreeBuilder<>& tree_;
  const NameFilter& filter_;
  std::set<std::string, std::less<>> incomplete_;
  std::unordered_set<std::uint64_t> unpacked_;  // the hashes of their paths
  std::map<std::string, HeldLink, std::less<>> held_;
  std::vector<std::string_view> sorted_paths_;
};

}  // namespace ddpnode::detail
