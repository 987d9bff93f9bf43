// Lists a folder. Its metadata calls are divided among the group, and among threads.
#pragma once

#include <ddpnode/detail/base/thread_pool.hpp>
#include <ddpnode/detail/group/call.hpp>
#include <ddpnode/detail/report/trace.hpp>
#include <ddpnode/detail/source/folder_parts.hpp>
#include <ddpnode/detail/source/listing.hpp>
#include <ddpnode/detail/unpack/name_filter.hpp>
#include <ddpnode/stage_options.hpp>
#include <deque>
#include <set>

namespace ddpnode::detail {

/// Ends the name of a tar's index. Such a file is ours, and no part of the folder that it is in.
inline constexpr std::string_view index_suffix = ".ddpindex";

struct ListOptions {
  Unpack unpack = Unpack::automatic;
  StageLimits limits{};
  NameFilter filter{};  ///< only prunes the walk. filtered() applies it in full
};

/// Takes up to `limit` paths off `queue` and has the group answer `ask(path, activity)` for each, each member for a
/// run of them. Calls `take(path, answer)` for all, in order, on every member. Collective.
template <class Ask, class Take>
void ask_in_shares(const Call& call, std::deque<std::string>& queue, std::size_t limit, Ask ask, Take take) {
  const std::size_t count = std::min(limit, queue.size());
  const auto bound = [&](int member) {
    return queue.begin() + static_cast<std::ptrdiff_t>(count) * member / call.size();
  };
  std::string own;
  call.together([&] {
    own = call.run_io([ask, paths = std::vector(bound(call.rank()), bound(call.rank() + 1))](Activity& activity) {
      Words answers(paths.size());
      for_each_in_runs(paths.size(), [&](std::size_t i) { answers[i] = to_wire(ask(paths[i], activity)); });
      std::string joined;
      for (const std::string& answer : answers) joined += answer;
      return joined;
    });
  });
  const std::vector<std::string> parts = call.all_gather(std::move(own));
  call.together([&] {
    for (const std::string& part : parts) {
      using Result = std::invoke_result_t<Ask&, const std::string&, Activity&>;
      for (WireReader wire(part); !wire.empty(); queue.pop_front()) take(queue.front(), wire.get<Result>());
    }
  });
}

/// Notices links to folders that hold links to folders: thirty levels of two make a billion names. Without such
/// nesting, a folder has no more names than the source has entries.
class FanOutGuard {
 public:
  /// For each entry, after that of its folder.
  void add(const std::string& name, const Identity& identity) {
    if (!repeated_.contains(folder_of(name))) ++entries_;
    if (!S_ISDIR(identity.mode)) return;
    const std::uint64_t names = ++names_[{identity.inode, identity.changed_ns}];
    if (names > 1) repeated_.insert(name);
    if (names > std::max<std::uint64_t>(entries_, 1000)) {
      fail("its symbolic links fan out: one folder has more than ", names - 1, " names, such as ", abridged(name),
           ". Leave the links out with --exclude");
    }
  }

 private:
  std::map<std::pair<std::uint64_t, std::int64_t>, std::uint64_t> names_;  // how many each folder has
  std::set<std::string, std::less<>> repeated_;                            // all names of a folder but its first
  std::uint64_t entries_ = 0;                                              // without those in repeated folders
};

/// Adds what is inside the listing's folder. Collective.
template <class = WhenUsed>
void walk_folder(const Call& call, const SourceHandle& source, const ListOptions& options, Listing& listing) {
  const Origin origin = static_cast<const Origin&>(listing);
  const auto list = [source, origin](const std::string& folder, Activity& activity) {
    const std::string path = origin.path_of(folder);
    return activity.step("listing", path, [&] { return source->list(path); });
  };
  const auto identify = [source, origin, options](const std::string& name, Activity& activity) {
    const std::string path = origin.path_of(name);
    auto identity = identity_at(*source, path, activity);
    if (!identity && !options.filter.wants(name) && !is_unpacked_inside(name, options.unpack)) identity.emplace();
    if (!identity) fail(path, " is a broken symbolic link, or was removed while the folder was read");
    for (std::string_view above = name; S_ISDIR(identity->mode) && !above.empty();) {
      above = folder_of(above);
      if (activity.step("stat", path, [&] { return source->is_same(path, origin.path_of(above)); })) {
        fail(path, " is a symbolic link to a folder that holds it, a loop");
      }
    }
    return *identity;
  };

  constexpr std::size_t folders_per_round = 256;
  constexpr std::size_t names_per_round = 131072;
  std::deque<std::string> folders{origin.top};
  std::deque<std::string> names;
  FanOutGuard guard;
  while (!folders.empty()) {  // in rounds of bounded size, so that only the listing grows with the source
    ask_in_shares(call, folders, folders_per_round, list, [&](const std::string& folder, const Words& found) {
      for (const std::string& inside : found) {
        std::string name = join_path(folder, inside);
        if (name.ends_with(index_suffix) || options.filter.exclude.match(name)) continue;
        check_path(names.emplace_back(std::move(name)), options.limits);
      }
      check_entry_count(listing.files().size() + names.size(), options.limits);
    });
    while (!names.empty()) {
      ask_in_shares(call, names, names_per_round, identify, [&](const std::string& name, const Identity& identity) {
        guard.add(name, identity);
        const bool is_folder = listing.add(name, identity).kind() == EntryKind::folder;
        if (is_folder && options.filter.wants_inside(name, name) != Inclusion::none) folders.push_back(name);
      });
    }
  }
}

/// The same for a source that lists all depths at once, page by page. Rank 0 asks.
template <class = WhenUsed>
void page_through_folder(const Call& call, const SourceHandle& source, const ListOptions& options, Listing& listing) {
  const std::string found = call.from_rank_0([&] {
    return call.run_io([source, limits = options.limits, path = listing.path()](Activity& activity) {
      std::string bytes;
      std::uint64_t count = 0;
      const Source::Visitor take = [&](std::string_view name, const Identity& identity) {
        check_entry_count(++count, limits);
        put(bytes, name, identity);
      };
      source->list_below(path, activity, take);
      return bytes;
    });
  });
  call.together([&] {
    for (WireReader wire(found); !wire.empty();) {
      const std::string name = join_path(listing.top, wire.text());
      const auto identity = wire.get<Identity>();
      check_path(name, options.limits);
      if (!name.ends_with(index_suffix) && !options.filter.exclude.match(name)) listing.add(name, identity);
    }
  });
}

/// Collective. Every member gets the whole listing, sorted.
template <class = WhenUsed>
Listing list_tree(const Call& call, const SourceHandle& source, const Origin& origin, const ListOptions& options) {
  Listing listing;
  static_cast<Origin&>(listing) = origin;
  if (!origin.top.empty()) listing.add(origin.top, {.mode = S_IFDIR});
  if (origin.access == Access::file) {
    walk_folder(call, source, options, listing);
  } else {
    page_through_folder(call, source, options, listing);
  }
  listing.sort();
  if (options.unpack == Unpack::nested) call.together([&] { line_up_parts(listing); });
  return listing;
}

}  // namespace ddpnode::detail
