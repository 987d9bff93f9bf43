// A file that a source reaches by several names, as a Hugging Face cache does, is read and stored once.
#pragma once

#include <ddpnode/detail/source/items.hpp>
#include <ddpnode/detail/source/walk.hpp>

namespace ddpnode::detail {

/// Pairs of indexes of files with the same inode number and identity: a later one, and the first. Files that will be
/// unpacked or joined are left out.
template <class = WhenUsed>
std::deque<std::pair<std::size_t, std::size_t>> find_duplicate_candidates(const Listing& listing, Unpack unpack) {
  std::vector<std::pair<std::uint64_t, std::size_t>> files;  // inode and index
  for_each_item(listing, unpack, [&](const SourceItem& item) {
    const ListedFile& file = listing.files()[item.first];
    if (item.size == 0 || item.name != file.path || !can_be_linked(listing, item)) return;
    if (unpack != Unpack::nested || whole_of(item.name).empty()) files.emplace_back(file.identity.inode, item.first);
  });
  std::ranges::sort(files);
  std::deque<std::pair<std::size_t, std::size_t>> pairs;
  for (std::size_t first = 0, at = 1; at < files.size(); ++at) {
    if (files[at].first != files[first].first) {
      first = at;
    } else if (listing.files()[files[at].second].identity == listing.files()[files[first].second].identity) {
      pairs.emplace_back(files[at].second, files[first].second);
    }
  }
  return pairs;
}

/// Turns all names of a file but the first into hard links. Hosts and file systems may give one inode number to
/// different files, so one host compares each pair. Collective.
template <class = WhenUsed>
void link_duplicates(const Call& call, const SourceHandle& source, Unpack unpack, Listing& listing) {
  std::deque<std::pair<std::size_t, std::size_t>> pairs;
  std::deque<std::string> questions;
  call.together([&] {
    pairs = find_duplicate_candidates(listing, unpack);
    for (const auto& [later, first] : pairs) {
      questions.push_back(
          concat(listing.path_of(listing.files()[later]), '\0', listing.path_of(listing.files()[first])));
    }
  });
  if (questions.empty()) return;
  const auto compare = [source](const std::string& paths, Activity& activity) {
    const std::string one = paths.substr(0, paths.find('\0'));
    return activity.step("stat", one, [&] { return source->is_same(one, paths.substr(one.size() + 1)); });
  };
  ask_in_shares(call, questions, questions.size(), compare, [&](const std::string&, bool is_same) {
    const auto [later, first] = pairs.front();
    pairs.pop_front();
    if (is_same) listing.link(later, EntryKind::hard_link, listing.files()[first].path);
  });
}

}  // namespace ddpnode::detail
