// From a source's bytes, in the order of its listing, to a tree and its manifest.
#pragma once

#include <sys/vfs.h>

#include <ddpnode/storage/folder_parts.hpp>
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

template <class = WhenUsed>
void extract_listing(Extractor<>& extractor, const BuildOrder& order, ByteStream& bytes) {
  const Listing& listing = *order.listing;
  const auto entry_for = [](const ListedFile& file, std::string_view name, std::uint64_t size) {
    return Entry{file.kind(), name, {}, static_cast<std::uint32_t>(file.identity.mode), size};
  };
  if (order.survey->zip) return extractor.add_zip(listing.file_name, *order.survey->zip, bytes);
  if (!listing.is_folder()) {
    return extractor.add_file(entry_for(listing.files().front(), listing.file_name, listing.bytes()), bytes);
  }
  Reader reader(bytes);
  for (std::size_t i = 0; i < listing.files().size();) {
    const ListedFile& file = listing.files()[i];
    const auto cut = order.options.unpack == Unpack::nested ? cut_archive_at(listing, i) : std::nullopt;
    const std::string_view name = cut ? cut->whole : file.path;
    std::uint64_t size = 0;
    for (std::size_t part = 0; part < (cut ? cut->parts.size() : 1); ++part, ++i) {
      if (cut && cut->parts[part] != listing.files()[i].path) {  // only in a shard, which is sorted anew
        fail("the parts of ", name, " do not sort in order: stage ", cut->parts[0], " by itself");
      }
      size += listing.files()[i].identity.size;
    }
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
