// Turns a folder into the archive that stages fastest.
#pragma once

#include <ddpnode/base/file_steps.hpp>
#include <ddpnode/base/progress.hpp>
#include <ddpnode/storage/fetcher.hpp>
#include <ddpnode/storage/out/leftovers.hpp>
#include <ddpnode/storage/walk.hpp>
#include <ddpnode/unpack/seekable_zstd.hpp>
#include <ddpnode/unpack/tar_header.hpp>
#include <filesystem>
#include <memory>
#include <optional>

namespace ddpnode {

struct PackOptions {
  /// zstd's level, from 1 to 19.
  int level = 3;
  /// Default: this process's cores, up to 16.
  std::size_t threads = 0;
  /// Default: DDPNODE_STALL_TIMEOUT, else ten minutes.
  std::optional<Seconds> stall_timeout{};
};

namespace detail {

inline auto count_entries(const Listing& listing, EntryKind kind) {
  return std::ranges::count(listing.files(), kind, &ListedFile::kind);
}

inline void write_tar(const Listing& listing, ByteStream& bytes, SeekableZstdWriter& out) {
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
  fs::path archive = real_path(activity, given);
  if (lies_inside(activity, archive, listing.root)) {
    fail(archive, " would lie inside the folder that is packed: write it somewhere else");
  }
  const auto older = look_at(activity, archive);
  if (older && !S_ISREG(older->st_mode)) fail(archive, " exists and is no file, so an archive cannot replace it");
  if (count_entries(listing, EntryKind::file) == 0) {  // a mount point without its file system looks like this
    if (older) fail("it has no files, so it does not replace ", archive);
    log.write(LogLevel::warning, concat(listing.root, " has no files"));
  }
  create_folders(activity, archive.parent_path());
  out::Leftovers(activity, log, archive).remove_abandoned();
  return archive;
}

/// Writes under a hidden name, and renames.
inline void write_archive(const std::shared_ptr<ChunkReader>& reader, const fs::path& archive,
                          const PackOptions& options, const std::shared_ptr<Activity>& activity) {
  const Listing& listing = reader->listing();
  const fs::path part = out::HiddenName::beside(archive, "part");
  const auto step = [&](const char* call, auto work) { return activity->step(call, archive.native(), work); };
  File file = step("open", [&] { return File(part, O_WRONLY | O_CREAT | O_EXCL, 0666, archive); });
  try {
    std::uint64_t unsynced = 0;
    const auto output = [&](std::string_view bytes) {
      step("write", [&] { file.write(bytes); });
      unsynced += bytes.size();
      if (unsynced < 256U << 20U) return;
      step("fsync", [&] { file.sync(); });  // as it goes, since one long fsync would look like a stall
      unsynced = 0;
    };
    Fetcher bytes(reader, cut_into_chunks(listing, listing.bytes(), 4U << 20U), 0, 1, allowed_cores(), activity);
    SeekableZstdWriter out(output, options.level, options.threads);
    write_tar(listing, bytes, out);
    reader->check_unchanged(*activity);
    step("fsync", [&] { file.sync(); });
    step("close", [&] { file.close(); });
    step("rename", [&] { rename_path(part, archive); });
    sync_folder(*activity, archive.parent_path());
  } catch (const Error&) {
    ::unlink(part.c_str());
    throw;
  }
}

}  // namespace detail

/// Writes the contents of `folder` to a seekable .tar.zst, which staging decodes in parallel and plain tar reads.
/// Links are followed. `archive` appears whole or not at all, in place of any older one. Needs no MPI; throws Error.
inline void pack(const std::filesystem::path& folder, const std::filesystem::path& archive, PackOptions options = {}) {
  using namespace detail;
  if (!has_suffix(archive.native(), {".tar.zst", ".tzst"})) fail("the archive's name must end in .tar.zst: ", archive);
  if (options.level < 1 || options.level > 19) fail("the level must be from 1 to 19, not ", options.level);
  if (options.threads == 0) options.threads = std::min<std::size_t>(allowed_cores().size(), 16);
  const LogSink log;
  const Crew crew(log, stall_timeout_or_default(options.stall_timeout), concat("pack of ", folder));
  const auto source = std::make_shared<FileSystemSource>(log, crew.timeout());
  const auto listing = std::make_shared<Listing>(list_source(crew, source, source_path(folder), Unpack::never, {}));
  crew.together([&] {
    if (!listing->is_folder()) fail("it is not a folder");
    const fs::path target = crew.run_io([=, given = source_path(archive)](Activity& activity) {
      return prepare_archive(given, *listing, log, activity);
    });
    const auto reader = std::make_shared<ChunkReader>(source, listing, false, crew.timeout());
    const auto activity = std::make_shared<Activity>();
    ProgressMeter meter(log, concat("packing ", folder), listing->bytes());
    watch_to_end(log, crew.timeout(), activity, Task([=] { write_archive(reader, target, options, activity); }),
                 [&](const Activity& work) { meter.update(work.bytes()); });
  });
  const auto skipped = count_entries(*listing, EntryKind::special);
  log.write(LogLevel::info, concat("packed ", counted(count_entries(*listing, EntryKind::file), "file"), ", ",
                                   human_bytes(listing->bytes()),
                                   skipped == 0 ? "" : concat(", skipped ", skipped, " (devices, FIFOs)")));
}

}  // namespace ddpnode
