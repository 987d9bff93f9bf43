// The body of index.hpp.
#pragma once

#include <ddpnode/detail/fs/leftovers.hpp>
#include <ddpnode/detail/fs/pending_path.hpp>
#include <ddpnode/detail/fs/syncing_writer.hpp>
#include <ddpnode/detail/report/progress.hpp>
#include <ddpnode/detail/source/fetcher.hpp>
#include <ddpnode/detail/stage_in/tar_index.hpp>
#include <ddpnode/index.hpp>

namespace ddpnode {
namespace detail {

/// Reads the one tar of a listing, and writes its index to `target`. False if it is no plain tar.
template <class = WhenUsed>
bool write_index(const std::shared_ptr<ChunkReader>& reader, const fs::path& target, bool needs_end_marker,
                 const LogSink& log, Seconds timeout, const std::shared_ptr<Activity>& activity) {
  const Listing& listing = reader->listing();
  Fetcher bytes(reader, cut_into_chunks(listing, listing.bytes(), 1U << 20U), {}, 2, allowed_cores(), activity);
  Reader tar(bytes);
  if (!is_plain_tar(listing.files().front().path, tar.peek(sniff_bytes))) return false;
  const PendingPath part(target);
  // Looking for a killed call's leftovers lists the folder, which must not happen N times for N tars. So each call
  // keeps a note there while it works, and looks only if it finds an earlier one.
  const fs::path note = sending_note(target.parent_path(), HiddenName::key_of(target));
  const auto write = [&] {
    // Opened first: the tar may take an hour to read.
    File file;
    const auto refusal = failure_of([&] {
      watched::make_folders(*activity, target.parent_path());
      if (watched::symlink_status(*activity, note)) Leftovers(*activity, log, target).remove_abandoned();
      activity->step("open", target.native(),
                     [&] { failure_of([&] { File(note, O_WRONLY | O_CREAT | O_EXCL).close(); }); });
      file = activity->step("open", target.native(),
                            [&] { return File(part.path(), O_WRONLY | O_CREAT | O_EXCL, 0666, target); });
    });
    if (refusal) fail(*refusal, ". DDPNODE_INDEX_DIR can name another folder for indexes");
    const std::string index = make_tar_index(tar, listing.files().front().identity, needs_end_marker);
    reader->check_unchanged(*activity);
    SyncingWriter writer(*activity, timeout, false);
    writer.begin(file, index.size());
    writer.write(file, index);
    writer.finish(file);
    activity->step("close", target.native(), [&] { file.close(); });
  };
  const std::shared_ptr<void> remove_note(nullptr, [&](void*) {
    const Activity::Uncancellable to_the_end;
    activity->step("unlink", target.native(), [&] { ::unlink(note.c_str()); });
  });
  part.fill_and_publish(*activity, write);
  return true;
}

/// The path of the index of the one tar of a listing, or nothing if that is no plain tar. Not collective.
template <class = WhenUsed>
std::optional<fs::path> index_one(const Call& call, const SourceHandle& source,
                                  const std::shared_ptr<const Listing>& listing, const IndexOptions& options) {
  const Identity identity = listing->files().front().identity;
  const std::string path = listing->path_of(listing->files().front());
  std::string fresh =
      call.run_io([=](Activity& activity) { return find_index(*source, path, identity, activity).path; });
  if (!fresh.empty()) return fresh;

  call.rest(time_to_settle(*listing, std::chrono::system_clock::now()));
  const fs::path target = index_paths(path, identity).front();
  const auto reader = std::make_shared<ChunkReader>(source, listing, false, call.timeout());
  const auto activity = std::make_shared<Activity>();
  const auto is_written = std::make_shared<bool>();
  ProgressMeter meter(call.log(), "indexing " + path, identity.size);
  Task task([=, log = call.log(), timeout = call.timeout(), needs_end_marker = !options.allow_unterminated] {
    *is_written = write_index(reader, target, needs_end_marker, log, timeout, activity);
  });
  watch_or_cancel(call.log(), call.timeout(), options.stop, activity, std::move(task),
                  [&](const Activity& work) { meter.update(work.bytes()); });
  return *is_written ? std::optional(target) : std::nullopt;
}

}  // namespace detail

template <class>
std::vector<std::filesystem::path> make_index(const std::filesystem::path& source, const IndexOptions& options) {
  using namespace detail;
  const CallLog log(LogSink(), options.on_log);
  const std::string path = source_path(source);
  const Call call(log, stall_timeout_or_default(options.stall_timeout), "index of " + path, options.stop);
  const auto files = std::make_shared<FileSystemSource>(log, call.timeout());
  const Listing all = list_source(call, files, path, {.unpack = Unpack::never});
  std::vector<fs::path> indexes;
  call.together([&] {
    for (const ListedFile& file : all.files()) {
      if (file.kind() != EntryKind::file || !has_suffix(file.path, {".tar"})) continue;
      const auto one = std::make_shared<Listing>();
      one->root = all.root;
      one->add(file);
      naming_errors(all.is_folder() ? file.path : "", [&] {
        if (auto index = index_one(call, files, one, options)) indexes.push_back(std::move(*index));
      });
    }
    if (!indexes.empty()) return;
    fail(all.is_folder() ? "it holds" : "it is",
         " no plain tar. Folders and zips need no index, and a compressed tar can have none");
  });
  return indexes;
}

#ifdef DDPNODE_PRECOMPILED
template std::vector<std::filesystem::path> make_index(const std::filesystem::path&, const IndexOptions&);
#endif

}  // namespace ddpnode
