// From a source's bytes, in the order of its listing, to a tree and its manifest.
#pragma once

#include <sys/vfs.h>

#include <ddpnode/storage/parts.hpp>
#include <ddpnode/storage/scratch_choice.hpp>
#include <ddpnode/storage/stage_options.hpp>
#include <ddpnode/storage/survey.hpp>
#include <ddpnode/unpack/extractor.hpp>
#include <ddpnode/unpack/manifest.hpp>
#include <memory>

namespace ddpnode::detail {

/// One tree to build. A value, since the threads that work on it may be abandoned.
struct BuildOrder {
  std::shared_ptr<const Source> source;
  std::shared_ptr<const Listing> listing;
  std::shared_ptr<const Survey> survey;
  StageOptions options;
  std::vector<int> cores;
  ScratchPlace place;
  fs::path folder;  ///< gets tree/ and manifest
};

/// Nested unpacking joins a cut archive inside a folder. Returns the name of the whole and the number of its parts, if
/// the file `first` is the first of them.
template <class = WhenUsed>
std::optional<std::pair<std::string, std::size_t>> parts_from(const Listing& listing, std::size_t first) {
  const auto& files = listing.files();
  const auto part = parse_part_name(files[first].path);
  if (!part || files[first].kind() != EntryKind::file) return std::nullopt;
  std::vector<std::string> names;
  for (std::size_t i = first; i < files.size() && files[i].path.starts_with(part->prefix); ++i) {
    if (files[i].kind() == EntryKind::file) names.emplace_back(files[i].path);
  }
  const std::vector<std::string> parts = find_parts(*part, names);
  if (parts.size() < 2) return std::nullopt;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (parts[i] != files[first + i].path)
      fail("the parts of ", part->whole, " do not sort in order: stage ", parts[0], " by itself");
  }
  return std::pair(part->whole, parts.size());
}

template <class = WhenUsed>
void extract_listing(Extractor<>& extractor, const BuildOrder& order, ByteStream& bytes) {
  const Listing& listing = *order.listing;
  const auto entry_for = [](const ListedFile& file, std::string_view name, std::uint64_t size) {
    return Entry{file.kind(), name, {}, static_cast<std::uint32_t>(file.identity.mode), size};
  };
  if (order.survey->zip) return extractor.add_zip(*order.survey->zip, bytes);
  if (!listing.is_folder()) {
    return extractor.add_file(entry_for(listing.files().front(), listing.file_name, listing.bytes()), bytes);
  }
  Reader reader(bytes);
  for (std::size_t i = 0; i < listing.files().size();) {
    const ListedFile& file = listing.files()[i];
    const auto joined = order.options.unpack == Unpack::nested ? parts_from(listing, i) : std::nullopt;
    const std::string_view name = joined ? joined->first : file.path;
    std::uint64_t size = 0;
    for (const std::size_t end = i + (joined ? joined->second : 1); i < end; ++i)
      size += listing.files()[i].identity.size;
    PartStream content(reader, size, name);
    extractor.add_member(entry_for(file, name, size), content);
    content.drain();
  }
}

/// Returns the extractor's warnings.
template <class = WhenUsed>
std::vector<std::string> build_tree(const BuildOrder& order, ByteStream& bytes, Activity& activity) {
  const Span span("staging", "unpack");
  run_on_cores(order.cores);
  const fs::path tree = order.folder / "tree";
  activity.step("mkdir", tree.native(), [&] { make_folders(tree, 0755); });
  Destination destination(tree, order.options.limits, order.place.free_bytes, order.place.memory_limited, activity);
  try {
    Extractor extractor(destination,
                        {order.options.unpack, order.options.allow_unterminated, order.options.threads, order.folder});
    extract_listing(extractor, order, bytes);
    bytes.drain();
    const TreeIndex index = extractor.finish();
    const fs::path manifest = order.folder / "manifest";
    activity.step("write", manifest.native(), [&] { write_manifest(manifest, index, extractor.skipped()); });
    return extractor.warnings();
  } catch (const SystemError& error) {
    if (error.code() != ENOSPC && error.code() != EDQUOT) throw;
    constexpr std::string_view advice = ". To make room, run ddpnode cache clean, or stage with --cache-limit";
    if (struct statfs info{}; ::statfs(tree.c_str(), &info) == 0 && info.f_files > 0 && info.f_ffree == 0) {
      fail(error.what(), ". Scratch is out of inodes: it holds at most ", info.f_files, " files", advice);
    }
    fail(error.what(), ". Scratch is full: it had ", human_bytes(order.place.free_bytes), " free, and ",
         human_bytes(destination.bytes_out()), " of files came from the first ", human_bytes(activity.bytes()),
         " of the source's ", human_bytes(order.listing->bytes()), advice);
  } catch (const Error& error) {
    if (order.listing->is_folder() || order.listing->files().front().path == order.listing->file_name) throw;
    fail(error.what(), " (its last part here is ", order.listing->files().back().path, ')');
  }
}

}  // namespace ddpnode::detail
