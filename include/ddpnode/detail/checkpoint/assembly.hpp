// How the shares of a checkpoint become one folder in a directory. The ranks meet only on the file system, so those
// that are left can finish when one has died. All happens in a hidden folder of the directory:
//
//   open/files/       the checkpoint's files, in which each rank writes its pieces
//   open/written/K    the manifest of share K, once its pieces are synced
//   closing-TOKEN/    the name of open/ while it is being committed, by renaming files/ into the directory
//   checked-K         share K has been read back from the committed checkpoint
//
// Any rank may remove the hidden folder, and another make it anew. So both a writer and a committer end by renaming
// something that they made when they began. That fails unless all their work went into one and the same folder.
#pragma once

#include <ddpnode/detail/checkpoint/share.hpp>
#include <ddpnode/detail/stage_out/retry.hpp>

namespace ddpnode::detail {

/// What all ranks know of a checkpoint that is to be sent.
struct CheckpointPlan {
  CheckpointSummary summary{};
  std::string hidden_name{};
  std::int64_t shares = 1;
  std::uint64_t bytes = 0;  ///< of the largest share
};

/// One rank's part in that, for one directory. One thread at a time may use it. Every call may hang.
class Assembly {
 public:
  Assembly(const fs::path& directory, const CheckpointPlan& plan, LogSink log, Seconds timeout)
      : plan_(plan),
        target_(directory / plan.summary.name),
        hidden_(directory / plan.hidden_name),
        log_(std::move(log)),
        timeout_(timeout) {}

  [[nodiscard]] const fs::path& target() const { return target_; }

  /// These tell what the calls below have found.
  [[nodiscard]] bool is_committed() const { return is_committed_; }
  [[nodiscard]] bool has_unchecked() const { return !unchecked_.empty(); }
  /// Changes while any rank makes progress.
  [[nodiscard]] std::int64_t pulse() const { return pulse_; }

  /// Writes a share, unless another rank has. Whoever has share 0 also commits. Throws Damaged if it has gone bad.
  void write(std::shared_ptr<const ShareSource> source, std::shared_ptr<const CheckpointManifest> manifest,
             Activity& activity) {
    CheckpointReader reader(activity, log_, timeout_);
    if (!manifest) manifest = std::make_shared<CheckpointManifest>(reader.manifest_of(source->folder()));
    const SentShare share{std::move(source), std::move(manifest)};
    try {
      retrying(activity, [&] {
        if (find_committed(reader) || watched::symlink_status(activity, marker_of(share.manifest->share))) return;
        write_share(share, reader);
      });
    } catch (const SystemError& error) {
      if (error.code() == ENOSPC || error.code() == EDQUOT) failure_of([&] { abandon(activity); });
      throw;
    }
    written_.insert(share.manifest->share);
    has_looked_ = false;
  }

  /// Looks whether all shares have been written and committed. False if what this rank wrote is gone.
  [[nodiscard]] bool look(Activity& activity) {
    CheckpointReader reader(activity, log_, timeout_);
    return retrying(activity, [&] {
      if (!is_committed_ && written_.contains(0)) try_to_commit(reader);
      const Words names = watched::list_if_exists(activity, hidden_);
      const bool is_marked = std::ranges::all_of(written_, [&](std::int64_t share) {
        return watched::symlink_status(activity, marker_of(share)).has_value();
      });
      const bool is_still_open = std::exchange(has_looked_, true) && is_marked && names == Words{"open"};
      if (is_committed_ || (!is_still_open && find_committed(reader))) {
        if (std::ranges::count(names, "open") > 0) remove_late_shares(activity);
        return true;
      }
      feel_pulse(open() / "written", activity);
      const auto is_closing = [](const std::string& name) { return name.starts_with("closing-"); };
      const bool is_there = written_.empty() || (is_marked && !names.empty());
      if (is_there || std::ranges::any_of(watched::list_if_exists(activity, hidden_), is_closing)) return true;
      if (find_committed(reader)) return true;
      written_.clear();
      unchecked_.clear();
      return false;
    });
  }

  /// After the commit: reads one more of the pieces that this rank wrote, and writes it again if it differs.
  void read_back(Activity& activity) {
    SentShare& share = unchecked_.front();
    CheckpointReader reader(activity, log_, timeout_);
    try {
      if (share.file < share.manifest->files.size()) check_piece(share, reader);
    } catch (const Error&) {
      if (is_in_place(reader)) throw;
      return unchecked_.clear();  // it was pruned or replaced, or the user has moved it
    }
    show_progress(hidden_, activity);
    if (share.file < share.manifest->files.size()) return;
    const fs::path mark = hidden_ / concat("checked-", share.manifest->share);
    activity.step("open", mark.native(), [&] { failure_of([&] { File(mark, O_WRONLY | O_CREAT).close(); }); });
    unchecked_.erase(unchecked_.begin());
  }

  enum class Checks : std::uint8_t { pending, passed, unknown };

  /// After the commit, for one rank: whether all shares have been read back.
  [[nodiscard]] Checks look_at_checks(Activity& activity) {
    return retrying(activity, [&] {
      if (!feel_pulse(hidden_, activity)) return Checks::unknown;
      std::set<std::string> done = checked_early_;
      for (std::string& name : watched::list_if_exists(activity, hidden_)) {
        if (name.starts_with("checked-")) done.insert(std::move(name));
      }
      return std::ssize(done) == plan_.shares ? Checks::passed : Checks::pending;
    });
  }

  /// Removes the hidden folder.
  void abandon(Activity& activity) {
    const Activity::Uncancellable to_the_end;
    written_.clear();
    remove_checkpoint(hidden_, activity);
  }

 private:
  struct SentShare {
    std::shared_ptr<const ShareSource> source;
    std::shared_ptr<const CheckpointManifest> manifest;
    std::size_t file = 0;  // the next piece to read back
    std::size_t piece = 0;
  };

  /// Such a share is read back before it counts as written, which spares a round of waiting.
  static bool is_small(const CheckpointManifest& share) { return share.bytes() <= smallest_piece; }

  [[nodiscard]] fs::path open() const { return hidden_ / "open"; }
  [[nodiscard]] fs::path marker_of(std::int64_t share) const { return open() / "written" / concat(share); }

  /// Each of the other ranks may remove the hidden folder under this one. The file system is not to blame for that, so
  /// the work starts afresh without a pause or a warning.
  template <class Work>
  std::invoke_result_t<Work> retrying(Activity& activity, Work work) const {
    std::int64_t removals = 0;
    const auto until_undisturbed = [&] {
      while (true) {
        try {
          return work();
        } catch (const Error& error) {
          if (!out::needs_fresh_start(error) || ++removals >= plan_.shares) throw;
        }
      }
    };
    return out::with_retries(activity, log_, usual_retries, until_undisturbed, [](const Error&) { return true; });
  }

  bool find_committed(CheckpointReader& reader) { return is_committed_ = is_in_place(reader); }

  /// A share that was written after the commit, as when its second copy had stood in for it, has made `open/` anew.
  void remove_late_shares(Activity& activity) const {
    failure_of([&] { watched::remove_all(activity, open()); });  // another late rank may be at it too
    activity.step("rmdir", hidden_.native(), [&] { ::rmdir(hidden_.c_str()); });
  }

  /// It lists the directory: after a stat, NFS may remember for a minute that the name was missing. A prescribed name
  /// may belong to another checkpoint of the same step.
  bool is_in_place(CheckpointReader& reader) const {
    const Words names = watched::list_if_exists(reader.activity(), target_.parent_path());
    if (std::ranges::count(names, plan_.summary.name) == 0) return false;
    return is_checkpoint_name(plan_.summary.name) ||
           describe_checkpoint(target_, reader).summary.time_us == plan_.summary.time_us;
  }

  void write_share(const SentShare& share, CheckpointReader& reader) {
    Activity& activity = reader.activity();
    const CheckpointManifest& manifest = *share.manifest;
    for (const char* name : {"files", "written"}) watched::make_folders(activity, open() / name);
    const PendingPath marker(marker_of(manifest.share), open() / "written" / ('.' + random_token()));
    marker.fill_and_publish(activity, [&] {
      activity.step("write", marker.path().native(), [&] { write_file(marker.path(), manifest_text(manifest)); });
      write_chunks(share, chunks_of(manifest), open() / "files", reader);
      if (!is_small(manifest)) return;
      for (const CheckpointFile& file : manifest.files) {
        // Only a whole file has its final size by now.
        const fs::path path = open() / "files" / file.name;
        const auto status = watched::symlink_status(activity, path);
        const auto size = static_cast<std::uint64_t>(status ? status->st_size : 0);
        const auto damage = damage_in({path, 0, size}, file.pieces, reader);
        if (damage) throw SystemError(*damage, watched::symlink_status(activity, marker.path()) ? EIO : ENOENT);
      }
    });
    if (!is_small(manifest)) unchecked_.push_back(share);
  }

  void write_chunks(const SentShare& share, const std::vector<ShareChunk>& chunks, const fs::path& folder,
                    CheckpointReader& reader) {
    Activity& activity = reader.activity();
    ShareReader source(*share.source, *share.manifest, reader);
    SyncingWriter writer(activity, timeout_);
    File file;
    for (auto chunk = chunks.begin(); chunk != chunks.end(); ++chunk) {
      const CheckpointFile& record = share.manifest->files[chunk->file];
      const std::string_view bytes = source.read(*chunk);
      if (!file) {
        file = open_in_checkpoint(folder, record.name, activity);
        ::lseek(file.descriptor(), static_cast<off_t>(chunk->offset), SEEK_SET);
        writer.begin(file, record.end() - chunk->offset);
      }
      writer.write(file, bytes);
      show_progress(open() / "written", activity);
      if (chunk + 1 != chunks.end() && chunk[1].file == chunk->file) continue;
      writer.finish(file);
      activity.step("close", file.path(), [&] { file.close(); });
    }
  }

  static std::optional<std::string> damage_in(const StoredFile& stored, std::span<const FilePiece> pieces,
                                              CheckpointReader& reader) {
    try {
      reader.verify(stored, pieces);
      return std::nullopt;
    } catch (const Damaged& error) {
      return error.what();
    }
  }

  void check_piece(SentShare& share, CheckpointReader& reader) {
    const CheckpointFile& file = share.manifest->files[share.file];
    const StoredFile stored{target_ / file.name, 0, file.size};
    const std::span piece(&file.pieces[share.piece], 1);
    if (const auto damage = damage_in(stored, piece, reader)) {
      if (!is_in_place(reader)) fail(*damage);
      std::vector<ShareChunk> chunks = chunks_of(*share.manifest);
      std::erase_if(chunks, [&](const ShareChunk& one) { return one.file != share.file || one.piece != share.piece; });
      write_chunks(share, chunks, target_, reader);
      log_.write(LogLevel::warning, *damage + "; it was written again");
      reader.verify(stored, piece);
    }
    if (++share.piece < file.pieces.size()) return;
    share.piece = 0;
    ++share.file;
  }

  void try_to_commit(CheckpointReader& reader) {
    Activity& activity = reader.activity();
    const fs::path closing = hidden_ / ("closing-" + token_);
    if (!watched::symlink_status(activity, closing)) {
      const Words names = watched::list_if_exists(activity, open() / "written");
      const auto is_whole = [](const std::string& name) { return !name.starts_with('.'); };
      if (std::ranges::count_if(names, is_whole) < plan_.shares) return;
      if (PendingPath(closing, open()).try_publish(activity) != 0) return;
    }
    const fs::path files = closing / "files";
    if (watched::symlink_status(activity, files)) {
      write_manifest(closing, reader);
      make_way(reader);
      const PendingPath checkpoint(target_, files);
      if (const int error = checkpoint.try_publish(activity)) throw checkpoint.rename_error(error);
    }
    watched::sync_folder(activity, target_.parent_path());
    is_committed_ = true;
  }

  void write_manifest(const fs::path& closing, CheckpointReader& reader) {
    Activity& activity = reader.activity();
    CheckpointManifest whole;
    try {
      std::vector<CheckpointManifest> shares;
      for (std::int64_t share = 0; share < plan_.shares; ++share) {
        shares.push_back(parse_checkpoint_manifest(reader.read(closing / "written" / concat(share))));
        if (is_small(shares.back())) checked_early_.insert(concat("checked-", share));
      }
      whole = join_shares(shares);
    } catch (const SystemError&) {
      throw;
    } catch (const Error& error) {
      if (!watched::symlink_status(activity, closing)) throw SystemError(error.what(), ENOENT);
      abandon(activity);  // so all ranks write their shares again
      throw;
    }
    std::set<fs::path> folders{closing / "files"};
    for (const CheckpointFile& file : whole.files) folders.insert((closing / "files" / file.name).parent_path());
    File file = open_in_checkpoint(closing / "files", checkpoint_manifest_name, activity);
    SyncingWriter writer(activity, timeout_);
    writer.write(file, manifest_text(whole));
    writer.finish(file);
    activity.step("close", file.path(), [&] { file.close(); });
    for (const fs::path& folder : folders) watched::sync_folder(activity, folder);
  }

  /// A prescribed name may be taken: by an earlier checkpoint of this step, or by a folder of the user's.
  void make_way(CheckpointReader& reader) const {
    Activity& activity = reader.activity();
    if (is_checkpoint_name(plan_.summary.name) || !watched::symlink_status(activity, target_)) return;
    const bool is_ours = describe_checkpoint(target_, reader).prescribed_name == plan_.summary.name;
    const fs::path aside = target_.parent_path() / (is_ours ? new_checkpoint_name(plan_.summary.step)  // to be pruned
                                                            : concat("replaced-", plan_.summary.name, '-', token_));
    activity.step("rename", target_.native(), [&] { rename_path(target_, aside); });
    if (!is_ours) log_.write(LogLevel::warning, concat(target_, " was not made by ddpnode, and is kept as ", aside));
  }

  /// Touches `folder`, at most once a second.
  void show_progress(const fs::path& folder, Activity& activity) {
    if (plan_.shares == 1 || since(shown_) < std::min(Seconds(1), timeout_ / 16)) return;
    activity.step("utimensat", folder.native(), [&] { ::utimensat(AT_FDCWD, folder.c_str(), nullptr, 0); });
    shown_ = Clock::now();
  }

  /// False if `folder` is missing.
  bool feel_pulse(const fs::path& folder, Activity& activity) {
    const auto status = watched::symlink_status(activity, folder);
    if (status) pulse_ = status->st_mtim.tv_sec * 1'000'000'000 + status->st_mtim.tv_nsec;
    return status.has_value();
  }

  const CheckpointPlan plan_;
  const fs::path target_;
  const fs::path hidden_;
  const LogSink log_;
  const Seconds timeout_;
  const std::string token_ = random_token();
  std::set<std::int64_t> written_;
  std::vector<SentShare> unchecked_;
  std::set<std::string> checked_early_;
  Clock::time_point shown_ = Clock::now();
  std::int64_t pulse_ = 0;
  bool has_looked_ = false;  // since the last write
  bool is_committed_ = false;
};

}  // namespace ddpnode::detail
