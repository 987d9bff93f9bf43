// Under which name, and in which scratch place, a source is kept.
#pragma once

#include <ddpnode/storage/cache.hpp>
#include <ddpnode/storage/listing.hpp>
#include <ddpnode/storage/stage_options.hpp>
#include <ddpnode/storage/survey.hpp>
#include <string>

namespace ddpnode::detail {

/// A readable label, and a hash of all that the tree depends on.
inline std::string entry_name(const Listing& listing, const StageOptions& options) {
  constexpr std::uint32_t format_version = 1;
  Hasher hasher;
  std::string bytes;
  put(bytes, format_version);
  put(bytes, options.unpack);
  put(bytes, options.allow_unterminated);
  put_text(bytes, listing.root);
  put_text(bytes, listing.file_name);
  for (const ListedFile& file : listing.files()) {
    put_text(bytes, file.path);
    put(bytes, file.identity);
    hasher.add(bytes);
    bytes.clear();
  }
  hasher.add(bytes);

  std::string label(
      base_name(listing.is_folder() ? listing.root : classify_name(listing.file_name).stem).substr(0, 40));
  const auto is_odd = [](char c) { return (c < '0' || c > '9') && (c < 'a' || c > 'z') && (c < 'A' || c > 'Z'); };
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

/// Throws unless `link` is free: absent, broken, or a link to a staged tree.
inline void require_free_link(const fs::path& link) {
  std::error_code error;
  const fs::path target = fs::read_symlink(link, error);
  if (error.value() == EINVAL) fail(link, " exists and is no symbolic link: remove it, or choose another name");
  if (error) return;
  const fs::path cache = target.parent_path().parent_path();
  const bool is_ours = target.filename() == "tree" && cache.filename() == "cache" &&
                       cache.parent_path().filename().native().starts_with("ddpnode-");
  if (is_ours || !fs::exists(link, error)) return;
  fail(link, " is a link to ", target, ", which is no staged tree: remove it, or choose another name");
}

/// Points `link` at `tree`, in one step.
inline void make_link(const fs::path& link, const fs::path& tree) {
  std::error_code no_link;
  if (fs::read_symlink(link, no_link) == tree) return;
  require_free_link(link);
  make_folders(link.parent_path());
  const fs::path fresh = link.parent_path() / concat(".ddpnode-", random_token());
  if (::symlink(tree.c_str(), fresh.c_str()) != 0) fail_errno("cannot create the link ", link);
  rename_path(fresh, link);
}

}  // namespace ddpnode::detail
