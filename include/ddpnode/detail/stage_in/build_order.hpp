// From a source's bytes, in the order of its listing, to a tree and its manifest.
#pragma once

#include <ddpnode/detail/base/url.hpp>
#include <ddpnode/detail/scratch/choice.hpp>
#include <ddpnode/detail/stage_in/preview.hpp>
#include <ddpnode/detail/unpack/extractor.hpp>
#include <ddpnode/detail/unpack/tree/manifest.hpp>
#include <ddpnode/stage_options.hpp>
#include <memory>

namespace ddpnode::detail {

/// Another node's tree, of which the new one is to be a copy.
struct Original {
  std::uint64_t checksum = 0;  ///< of its manifest
  std::uint64_t skipped = 0;
  std::string warnings{};  ///< as in its file of that name
};

/// A build has run out of room on scratch.
class ScratchFull : public Error {
 public:
  ScratchFull(const std::string& message, std::uint64_t least_needed) : Error(message), least(least_needed) {}
  std::uint64_t least;  ///< what the tree needs at least, in bytes
};

/// One tree to build. A value, since the threads that work on it may be abandoned.
struct BuildOrder {
  std::shared_ptr<const Source> source{};
  std::shared_ptr<const Listing> listing{};
  std::shared_ptr<const Preview> preview{};
  StageOptions options;
  NameFilter filter{};
  std::vector<int> cores;
  std::string label;                 ///< of the sources
  std::string request{};             ///< the same for entries that differ only in the state of their source
  std::optional<int> only_reader{};  ///< else all members read
  std::optional<Original> original{};
  fs::path catalog{};  ///< if the tree is read early. A reader touches it whenever it must turn to the source
  ScratchPlace place{};
  fs::path folder{};  ///< gets tree/ and manifest. Empty for a member that only reads
};

/// Hard links come last: each waits for the writers, and its file may come later in the listing.
template <class = WhenUsed>
void extract_listing(Extractor<>& extractor, const BuildOrder& order, ByteStream& bytes) {
  const Listing& listing = *order.listing;
  const auto entry_for = [](const ListedFile& file, std::string_view name, std::uint64_t size) {
    Entry entry{file.kind(), name, file.target, static_cast<std::uint32_t>(file.identity.mode), size};
    entry.leads_to_file = file.leads_to_file;
    entry.modified = file.identity.modified_ns / 1'000'000'000;
    return entry;
  };
  Reader reader(bytes);
  for_each_item(listing, order.options.unpack, [&](const SourceItem& item) {
    const Entry entry = entry_for(listing.files()[item.first], item.name, item.size);
    if (entry.kind == EntryKind::hard_link) return;
    PartStream content(reader, listing.is_folder() ? item.size : order.preview->bytes_to_read(listing), item.name);
    if (item.is_source) {
      extractor.add_file(entry, content, listing.is_folder(), order.preview->zip_of(item));
    } else {
      extractor.add_member(entry, content);
    }
    content.drain();
  });
  for (const ListedFile& file : listing.files()) {
    if (file.kind() == EntryKind::hard_link) extractor.add_member(entry_for(file, file.path, 0), reader);
  }
}

/// How much of scratch the extractor may use for temporary files: half of what is free beyond twice the tree's likely
/// size, and none of a scratch that is in memory.
inline std::uint64_t spare_bytes_for(const BuildOrder& order) {
  const std::uint64_t free = order.place.medium == Medium::disk ? order.place.free_bytes : 0;
  return (free - std::min(free, 2 * order.preview->room.likely)) / 2;
}

/// Fills the order's folder: `tree/`, `manifest`, `written` on a local disk, and `warnings` if there are any.
template <class = WhenUsed>
void build_tree(const BuildOrder& order, ByteStream& bytes, Activity& activity) {
  const Span span("staging", "unpack");
  run_on_cores(order.cores);
  const fs::path tree = order.folder / "tree";
  activity.step("mkdir", tree.native(), [&] { make_folders(tree, 0755); });
  TreeDestination destination(tree, order.options.limits, order.place.free_bytes, order.place.memory_limited, activity);
  try {
    Extractor extractor(destination, {order.options.unpack, order.options.allow_unterminated, order.options.threads,
                                      order.folder, order.filter, order.listing->bytes(), spare_bytes_for(order)});
    extract_listing(extractor, order, bytes);
    bytes.drain();
    const TreeIndex index = extractor.finish();
    const fs::path manifest = order.folder / "manifest";
    activity.step("write", manifest.native(), [&] {
      const std::string written =
          write_manifest(manifest, index, order.original ? order.original->skipped : extractor.skipped());
      // A server sets ctimes by a clock of its own.
      if (order.place.medium != Medium::network) write_file(order.folder / "written", written);
      if (order.original && Manifest::open(manifest, true).checksum() != order.original->checksum) {
        fail("the files do not match their manifest");
      }
      std::string warnings;
      for (const std::string& line : extractor.warnings()) warnings += printable(line) + '\n';
      if (order.original) warnings = order.original->warnings;
      if (!warnings.empty()) write_file(order.folder / "warnings", warnings);
    });
  } catch (const SystemError& error) {
    if (error.code() != ENOSPC && error.code() != EDQUOT) throw;
    throw ScratchFull(concat(error.what(), ". Scratch is full, or out of inodes: it had ",
                             human_bytes(order.place.free_bytes), " free, and ", human_bytes(destination.bytes_out()),
                             " of files came from the first ", human_bytes(activity.bytes()), " of the source's ",
                             human_bytes(order.listing->bytes()), ". See what else is there with `ddpnode cache list`"),
                      destination.bytes_out());
  } catch (const Error& error) {
    if (destination.refused_bytes() > 0) throw ScratchFull(error.what(), destination.refused_bytes());
    const Listing& listing = *order.listing;
    if (listing.is_folder() || listing.files().front().path == listing.file_name || is_web_url(listing.root)) throw;
    fail(error.what(), " (its last part here is ", listing.files().back().path, ')');
  }
}

}  // namespace ddpnode::detail
