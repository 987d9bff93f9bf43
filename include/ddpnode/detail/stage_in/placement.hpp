// Under which name, and in which scratch place, a source is kept.
#pragma once

#include <ddpnode/detail/base/url.hpp>
#include <ddpnode/detail/scratch/cache.hpp>
#include <ddpnode/detail/scratch/kept_folders.hpp>
#include <ddpnode/detail/source/listing.hpp>
#include <ddpnode/detail/stage_in/preview.hpp>
#include <ddpnode/stage_options.hpp>
#include <string>

namespace ddpnode::detail {

/// The options that choose what is staged, where they are used: ", exclude '*.md5'".
inline std::string describe_choice(const StageOptions& options) {
  const auto part = [](const char* name, const Words& words) {
    return words.empty() ? "" : concat(", ", name, ' ', shell_line(words));
  };
  return concat(part("include", options.include), part("exclude", options.exclude),
                part("everywhere", options.everywhere), options.join.empty() ? "" : part("join", {options.join}),
                options.overflow == Overflow::link ? ", overflow link" : "");
}

/// A readable label, and a hash of all that the tree depends on.
inline std::string entry_name(const Listing& listing, const StageOptions& options) {
  constexpr std::uint32_t format_version = 1;
  Hasher hasher;
  std::string bytes =
      to_wire(format_version, options.unpack, options.allow_unterminated, listing.root, listing.file_name);
  // An option that is not set adds nothing to the hash, so the entries of all releases keep their names.
  for (const Origin& origin : listing.several) put(bytes, concat(origin.root, '\0', origin.file_name));
  for (const std::string& pattern : options.include) put(bytes, '+' + pattern);
  for (const std::string& pattern : options.exclude) put(bytes, '-' + pattern);
  if (options.overflow != Overflow::fail) put(bytes, options.cache_limit.value_or(UINT64_MAX));
  for (const ListedFile& file : listing.files()) {
    put(bytes, file.path, file.identity);
    if (!listing.several.empty()) put(bytes, file.origin);
    hasher.add(bytes);
    bytes.clear();
  }
  hasher.add(bytes);

  std::string_view named = listing.is_folder() ? listing.root : classify_name(listing.file_name).stem;
  if (named.empty() && !listing.files().empty()) named = classify_name(listing.files().front().path).stem;
  std::string label(base_name(named).substr(0, 40));
  const auto is_odd = [](char c) { return !is_alphanumeric_or(c, ""); };
  std::ranges::replace_if(label, is_odd, '_');
  return concat(label, '-', hex(hasher.value()));
}

/// The place that has the entry, or where it is being built.
inline std::optional<ScratchPlace> find_entry(const std::vector<ScratchPlace>& places, const std::string& name,
                                              Activity& activity) {
  for (const Cache& cache : find_caches(places, activity)) {
    if (activity.step("stat", cache.root().native(), [&] { return cache.has_or_builds(name); })) return cache.place();
  }
  return std::nullopt;
}

/// Where the size is a guess and no place has that much, the largest place is the best bet.
template <class = WhenUsed>
ScratchPlace choose_for(const std::vector<ScratchPlace>& places, Room room) {
  std::uint64_t largest = 0;
  for (const ScratchPlace& place : places) largest = std::max(largest, is_usable(place) ? place.free_bytes : 0);
  return choose_scratch(places, std::max(room.least, std::min(room.likely, largest)));
}

/// If the best place lacks room, finds the best place that would have it without its idle trees, and evicts those, the
/// least recently used first. It never evicts `keep`, and nothing for a tree that cannot fit. Returns whether it has
/// removed any.
template <class = WhenUsed>
bool make_room(std::vector<ScratchPlace> places, const std::string& keep, Room needed, const LogSink& log,
               Activity& activity) {
  const std::uint64_t wanted = std::max(needed.least, needed.likely);
  if (probe_scratch(choose_scratch(places, 0), activity).free_bytes >= wanted) return false;
  std::vector<Cache> caches = find_caches(places, activity);
  std::erase_if(caches, [](const Cache& cache) { return !cache.is_local(); });
  if (caches.empty()) return false;
  // One process at a time, or each would evict for the same need. A lock on a folder works on a full disk.
  const fs::path folder = caches.front().root() / "cache";
  const FileLock lock =
      activity.step("flock", folder.native(), [&] { return FileLock::take(folder, FileLock::Mode::exclusive); });

  bool has_removed = false;
  for (const Cache& cache : caches) has_removed |= remove_idle_kept_folders(cache.root() / "checkpoints", activity);
  if (has_removed && probe_scratch(choose_scratch(places, 0), activity).free_bytes >= wanted) return true;

  std::set<std::string> kept = entries_open_in_processes(activity);
  kept.insert(keep);
  std::map<fs::path, std::vector<CacheEntry>> idle;
  for (const Cache& cache : caches) {
    for (const CacheEntry& entry : cache.entries(activity)) {
      const auto build_lock = kept.contains(entry.name) ? std::nullopt : cache.try_build_lock(entry.name);
      if (build_lock && !cache.find_user(entry.name, activity)) idle[cache.place().path].push_back(entry);
    }
  }
  for (ScratchPlace& place : places) {
    place = probe_scratch(place, activity);
    for (const CacheEntry& entry : idle[place.path])
      place.free_bytes += std::min(entry.bytes + entry.files * block_bytes, unlimited_bytes - place.free_bytes);
  }
  ScratchPlace chosen;
  if (failure_of([&] { chosen = choose_for(places, needed); })) return has_removed;
  for (const CacheEntry& entry : idle[chosen.path]) {
    if (probe_scratch(chosen, activity).free_bytes >= wanted) break;
    if (Cache(chosen).remove_unless_used(entry.name, activity)) continue;
    log.write(LogLevel::info, concat("removed the idle tree of ", entry.source, " to make room"));
    has_removed = true;
  }
  return has_removed;
}

/// Throws if staging would write `path` into its own source.
inline void require_outside(const fs::path& path, const fs::path& source, Activity& activity) {
  if (is_url(source.native())) return;
  if (path != source && !watched::lies_inside(activity, path, source)) return;
  fail(path, " would lie inside the source, which is only ever read: choose another place");
}

}  // namespace ddpnode::detail
