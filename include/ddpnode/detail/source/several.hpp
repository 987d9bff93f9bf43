// From a request to one listing.
#pragma once

#include <ddpnode/detail/source/globs.hpp>
#include <ddpnode/detail/source/one_source.hpp>
#include <ddpnode/detail/source/request.hpp>
#include <ddpnode/detail/source/selection.hpp>
#include <set>

namespace ddpnode::detail {

/// The request's sources by their shown names, with its patterns expanded by rank 0. Collective.
template <class = WhenUsed>
SourceRequest expand_patterns(const Call& call, const SourceHandle& source, SourceRequest request) {
  for (std::string& name : request.sources) name = shown_name(name);
  if (std::ranges::none_of(request.sources, may_be_pattern)) return request;
  const std::string bytes = call.from_rank_0([&] {
    return call.run_io([source, patterns = request.sources](Activity& activity) {
      Words paths;
      Globber globber(*source, activity);
      for (const std::string& pattern : patterns) {
        add_words(paths, globber.expand(pattern));
        check_source_count(paths.size());
      }
      return to_wire(paths);
    });
  });
  const auto paths = WireReader(bytes).get<Words>();
  const std::string_view only = request.sources.front();
  const bool is_as_named = paths.size() == 1 && paths.front() == only.substr(0, only.find_last_not_of('/') + 1);
  return {paths, request.is_several || !is_as_named};
}

/// Calls `take(look_at(path))` for each path, on every member, and then names all that are missing. Collective.
template <class = WhenUsed>
void look_at_each(const Call& call, const SourceHandle& source, const Words& paths, Unpack unpack,
                  const std::function<void(const Listing&)>& take) {
  const auto look = [source, unpack](const std::string& path, Activity& activity) {
    const auto listing = look_at(*source, path, unpack, activity);
    return listing ? listing->encode() : "";
  };
  std::deque<std::string> queue(paths.begin(), paths.end());
  Words missing;
  ask_in_shares(call, queue, queue.size(), look, [&](const std::string& path, std::string_view answer) {
    answer.empty() ? missing.push_back(path) : take(Listing::decode(answer));
  });
  call.together([&] {
    if (!missing.empty()) refuse_missing(join_some(missing));
  });
}

/// Collective.
template <class = WhenUsed>
Listing list_joined(const Call& call, const SourceHandle& source, const Words& parts, const std::string& name) {
  Listing whole;
  whole.file_name = name;
  look_at_each(call, source, parts, Unpack::never, [&](const Listing& part) {
    if (part.is_folder()) fail(part.root, " is a folder, and so no part of ", name);
    whole.add(part.path_of(part.files().front()), part.files().front().identity);
    whole.access = std::max(whole.access, part.access);
  });
  return whole;
}

/// In the order of the names that they get, so that the order in which they were given does not matter. Collective.
template <class = WhenUsed>
Listing list_several(const Call& call, const SourceHandle& source, const Words& paths, const ListOptions& options) {
  struct NamedSource {
    std::string path;
    std::string encoded;  // a Listing itself would reserve 256 KiB for names
  };
  std::map<std::string, NamedSource> by_name;
  std::set<std::string> covered;
  const auto first_path = [](const Listing& one) {
    return one.is_folder() ? one.path() : one.path_of(one.files().front());
  };
  const auto take = [&](const Listing& one) {
    for (const ListedFile& file : one.files()) covered.insert(one.path_of(file));
    const std::string path = one.path();
    const bool is_unpacked = !one.is_folder() && options.unpack != Unpack::never;
    const std::string name(is_unpacked ? classify_name(one.file_name).stem : base_name(path));
    if (name.empty() || name == "..") fail(path, " has no name that it could keep beside other sources");
    const auto [other, is_new] = by_name.try_emplace(name, NamedSource{first_path(one), one.encode()});
    if (is_new || other->second.encoded == one.encode()) return;  // named twice
    fail(other->second.path, " and ", first_path(one), " would both be staged as ", name,
         ". Stage them in two calls, or stage the folder above them with --include");
  };
  // A look at one part of a cut archive finds all, so its other parts need no look of their own.
  Words firsts, others;
  std::set<std::string> cut_archives;
  for (const std::string& path : paths) {
    const std::string whole = whole_of(path);
    (!whole.empty() && !cut_archives.insert(whole).second ? others : firsts).push_back(path);
  }
  look_at_each(call, source, firsts, options.unpack, take);
  std::erase_if(others, [&](const std::string& path) { return covered.contains(path); });
  if (!others.empty()) look_at_each(call, source, others, options.unpack, take);

  Listing all;
  for (const auto& [name, named] : by_name) {
    const Listing one = Listing::decode(named.encoded);
    if (!one.is_folder()) {
      all.add_source(one);
    } else if (options.filter.wants_inside(name, name) != Inclusion::none) {
      const std::string above(folder_of(one.root));
      const Listing tree = list_tree(call, source, {above.empty() ? "/" : above, "", one.access, name}, options);
      const auto is_file = [](const ListedFile& file) { return file.kind() == EntryKind::file; };
      if (options.filter.empty() && std::ranges::none_of(tree.files(), is_file)) {
        call.together([&] { fail(one.root, " has no files. Is it mounted, and has it been filled?"); });
      }
      all.add_source(tree);
    }
  }
  return all;
}

/// The files of all sources that the filter keeps. `join` is StageOptions::join. Collective; every member gets the
/// same.
template <class = WhenUsed>
Listing list_request(const Call& call, const SourceHandle& source, const SourceRequest& given, const std::string& join,
                     const ListOptions& options) {
  const Span span("staging", "list");
  const SourceRequest request = expand_patterns(call, source, given);
  if (!join.empty()) return list_joined(call, source, request.sources, join);
  Listing listing = request.is_several ? list_several(call, source, request.sources, options)
                                       : list_source(call, source, request.sources.front(), options);
  if (listing.is_folder() && !options.filter.empty()) {
    call.together([&] { listing = filtered(listing, options.unpack, options.filter); });
  }
  return listing;
}

}  // namespace ddpnode::detail
