// The body of pack.hpp.
#pragma once

#include <ddpnode/detail/fs/leftovers.hpp>
#include <ddpnode/detail/fs/new_file.hpp>
#include <ddpnode/detail/fs/syncing_writer.hpp>
#include <ddpnode/detail/report/progress.hpp>
#include <ddpnode/detail/source/fetcher.hpp>
#include <ddpnode/detail/source/one_source.hpp>
#include <ddpnode/detail/unpack/codec/seekable_zstd.hpp>
#include <ddpnode/detail/unpack/format/tar_header.hpp>
#include <ddpnode/pack.hpp>

namespace ddpnode {
namespace detail {

inline auto count_entries(const Listing& listing, EntryKind kind) {
  return std::ranges::count(listing.files(), kind, &ListedFile::kind);
}

inline void write_tar(const Listing& listing, ByteStream& bytes, SeekableZstdWriter<>& out) {
  const std::string zeros(2 * tar_block, '\0');
  Reader reader(bytes);
  for (const ListedFile& file : listing.files()) {
    const Identity& identity = file.identity;
    if (file.kind() == EntryKind::folder) out.write(make_tar_header(concat(file.path, '/'), '5', 0, 0755, 0));
    if (file.kind() != EntryKind::file) continue;
    const auto mtime = static_cast<std::uint64_t>(std::max<std::int64_t>(identity.modified_ns, 0) / 1'000'000'000);
    out.write(make_tar_header(file.path, '0', identity.size, identity.mode & 0777U, mtime));
    PartStream content(reader, identity.size, file.path);
    for (Slice slice = content.next(); !slice.empty(); slice = content.next()) out.write(slice.bytes);
    out.write(std::string_view(zeros).substr(0, tar_padding(identity.size)));
  }
  out.write(zeros);
  out.finish();
}

/// Refuses now what would fail only after all the work, makes the archive's folder, and clears it of killed runs'
/// parts. Returns the archive's real path.
inline fs::path prepare_archive(const fs::path& given, const Listing& listing, const LogSink& log, Activity& activity) {
  fs::path archive = watched::real_path(activity, given);
  if (watched::lies_inside(activity, archive, listing.root)) {
    fail(archive, " would lie inside the folder that is packed: write it somewhere else");
  }
  const auto older = watched::symlink_status(activity, archive);
  if (older && !S_ISREG(older->st_mode)) fail(archive, " exists and is no file, so an archive cannot replace it");
  if (count_entries(listing, EntryKind::file) == 0) {  // a mount point without its file system looks like this
    if (older) fail("it has no files, so it does not replace ", archive);
    log.write(LogLevel::warning, concat(listing.root, " has no files"));
  }
  watched::make_folders(activity, archive.parent_path());
  Leftovers(activity, log, archive).remove_abandoned();
  return archive;
}

inline void write_archive(const std::shared_ptr<ChunkReader>& reader, const fs::path& archive,
                          const PackOptions& options, Seconds timeout, const LogSink& log,
                          const std::shared_ptr<Activity>& activity) {
  const Listing& listing = reader->listing();
  write_new_file(*activity, log, archive, [&](File& file) {
    SyncingWriter writer(*activity, timeout, false);  // progress is measured in bytes read
    writer.begin(file, listing.bytes());
    Fetcher bytes(reader, cut_into_chunks(listing, listing.bytes(), 4U << 20U), {}, 8, allowed_cores(), activity);
    SeekableZstdWriter out([&](std::string_view frame) { writer.write(file, frame); }, options.level, options.threads);
    write_tar(listing, bytes, out);
    reader->check_unchanged(*activity);
    writer.finish(file);
  });
  const Activity::Uncancellable once_published;
  watched::sync_folder(*activity, archive.parent_path());
}

}  // namespace detail

DDPNODE_INLINE void pack(const std::filesystem::path& folder, const std::filesystem::path& archive,
                         PackOptions options) {
  using namespace detail;
  if (!has_suffix(archive.native(), {".tar.zst", ".tzst"}))
    throw ArgumentError(concat("the archive's name must end in .tar.zst: ", archive));
  if (options.level < 1 || options.level > 19)
    throw ArgumentError(concat("the level must be from 1 to 19, not ", options.level));
  if (options.threads > 1024) throw ArgumentError(concat("threads must be at most 1024, not ", options.threads));
  if (options.threads == 0) options.threads = std::min<std::size_t>(allowed_cores().size(), 16);
  const CallLog log(LogSink(), std::exchange(options.on_log, nullptr));  // a thread keeps a copy of the options
  const Call call(log, stall_timeout_or_default(options.stall_timeout), concat("pack of ", folder), options.stop);
  const auto source = std::make_shared<FileSystemSource>(log, call.timeout());
  const auto listing =
      std::make_shared<Listing>(list_source(call, source, source_path(folder), {.unpack = Unpack::never}));
  call.together([&] {
    if (!listing->is_folder()) fail("it is not a folder");
    const fs::path target = call.run_io([listing, log = call.log(), given = source_path(archive)](Activity& activity) {
      return prepare_archive(given, *listing, log, activity);
    });
    const auto reader = std::make_shared<ChunkReader>(source, listing, false, call.timeout());
    const auto activity = std::make_shared<Activity>();
    ProgressMeter meter(log, concat("packing ", folder), listing->bytes());
    watch_or_cancel(log, call.timeout(), options.stop, activity, Task([=, timeout = call.timeout(), sink = call.log()] {
                      write_archive(reader, target, options, timeout, sink, activity);
                    }),
                    [&](const Activity& work) { meter.update(work.bytes()); });
  });
  const auto skipped = count_entries(*listing, EntryKind::special);
  log.write(LogLevel::info, concat("packed ", counted(count_entries(*listing, EntryKind::file), "file"), ", ",
                                   human_bytes(listing->bytes()),
                                   skipped == 0 ? "" : concat(", skipped ", skipped, " (devices, FIFOs)")));
}

}  // namespace ddpnode
