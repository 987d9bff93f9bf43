// When a tree was last known to be sound. Every write, truncation, rename or new link sets an inode's ctime, and no
// call can set it back. So a later check need read only the files whose ctime is not older than that.
#pragma once

#include <ddpnode/detail/base/words.hpp>
#include <ddpnode/detail/scratch/probe.hpp>
#include <ddpnode/detail/unpack/tree/verify.hpp>

namespace ddpnode::detail {

/// The time by the clock that sets the ctimes in `folder`, which moves in ticks and may be a server's. If the folder
/// cannot be touched it is too early, which only makes a check read more.
inline ChangeTime file_system_time(const fs::path& folder) {
  const std::array<timespec, 2> only_access{{{0, UTIME_NOW}, {0, UTIME_OMIT}}};
  ::utimensat(AT_FDCWD, folder.c_str(), only_access.data(), 0);
  const auto status = status_of(folder);
  return status ? change_time(*status) : hash_all;
}

/// The first time after `time` that this clock shows. The coarsest ticks are 2 s.
inline ChangeTime wait_for_tick(const fs::path& folder, ChangeTime time) {
  const auto start = Clock::now();
  for (const Backoff backoff;; backoff.pause()) {
    if (const ChangeTime now = file_system_time(folder); now > time || since(start) > Seconds(2.1)) return now;
  }
}

/// The record of an entry's last check. With the default, a check reads every file.
/// Any call may hang on a network scratch.
struct Baseline {
  ChangeTime time = hash_all;
  std::uint64_t folders = 0;  ///< as in TreeChanges
  Words added{};              ///< what programs had put into the tree by then

  /// Trees are not synced to disk, so one from before a reboot is invalid.
  static Baseline of(const fs::path& entry) {
    const std::string bytes = read_if_possible(entry / "checked");
    const std::string_view body = std::string_view(bytes).substr(std::min(bytes.size(), sizeof(std::uint64_t)));
    const bool is_whole = !body.empty() && WireReader(bytes).get<std::uint64_t>() == hash_bytes(body);
    if (!is_whole || read_if_possible(entry / "boot") != boot_id()) return {};
    WireReader wire(body);
    Baseline baseline{wire.get<ChangeTime>(), wire.get<std::uint64_t>()};
    while (!wire.empty()) baseline.added.emplace_back(wire.text());
    return baseline;
  }

  void write(const fs::path& entry) const {
    std::string body = to_wire(time, folders);
    for (const std::string& path : added) put(body, path);
    write_file(entry / "checked", to_wire(hash_bytes(body)) + body);
    write_file(entry / "boot", boot_id());
  }

  /// Makes the next check read every file, so that it finds damage that only a checksum shows.
  static void invalidate(const fs::path& entry) { ::unlink((entry / "boot").c_str()); }
  static bool is_invalid(const fs::path& entry) { return !status_of(entry / "boot"); }

 private:
  static std::string boot_id() { return read_if_possible("/proc/sys/kernel/random/boot_id"); }
};

/// The first check also reads the files that changed in the unfinished tree, after each was written.
template <class = WhenUsed>
TreeChanges verify_entry(const fs::path& entry, const Manifest& manifest, ChangeTime since, std::size_t threads,
                         Activity& activity) {
  const fs::path times = entry / "written";
  const std::string written = activity.step("read", times.native(), [&] { return read_if_possible(times); });
  TreeChanges changes = verify_tree(entry / "tree", manifest, since, threads, activity, {}, written);
  activity.step("unlink", times.native(), [&] { ::unlink(times.c_str()); });
  return changes;
}

/// Throws TreeDamage if the entry's tree is not what was staged. With `hashes` it reads all files, else those that have
/// changed since the baseline, which it then updates. Needs the build lock.
template <class = WhenUsed>
void check_entry(const fs::path& entry, const Manifest& manifest, bool hashes, std::size_t threads,
                 Activity& activity) {
  const ChangeTime start = activity.step("stat", entry.native(), [&] { return file_system_time(entry); });
  Baseline old = activity.step("read", entry.native(), [&] { return Baseline::of(entry); });
  if (hashes || old.time > start) old = {};  // or the clock has been set back
  TreeChanges changes = verify_entry(entry, manifest, old.time, threads, activity);
  if (!changes.any) return;
  // A folder that takes another's place brings its files along, and their ctimes do not show it.
  if (old.time != hash_all && !changes.listed.empty() && changes.folders != old.folders) {
    changes = verify_tree(entry / "tree", manifest, hash_all, threads, activity);
  }
  for (const std::string& path : old.added) {
    if (!changes.listed.contains(folder_of(path))) changes.added.push_back(path);
  }
  std::ranges::sort(changes.added);
  const Baseline moved{start, changes.folders, std::move(changes.added)};
  // On a full disk this fails, and the files are read again next time.
  failure_of([&] { activity.step("write", entry.native(), [&] { moved.write(entry); }); });
}

/// How many names an open folder holds, without "." and "..". A tmpfs shows that in the folder's size.
inline std::uint64_t count_names(DIR* folder, const struct stat& status) {
  constexpr std::uint64_t tmpfs_bytes_per_name = 20;
  if (struct statfs info{}; ::fstatfs(::dirfd(folder), &info) == 0 && info.f_type == tmpfs_magic)
    return static_cast<std::uint64_t>(status.st_size) / tmpfs_bytes_per_name - 2;
  std::uint64_t count = 0;
  while (::readdir(folder) != nullptr) ++count;
  return count - 2;
}

/// TreeChanges::folders, if the tree has as many entries as its manifest. It makes no call for each file.
template <class = WhenUsed>
std::optional<std::uint64_t> folders_if_complete(const fs::path& tree, const Manifest& manifest, std::size_t threads,
                                                 Activity& activity) {
  const ManifestHeader& header = manifest.header();
  std::atomic<std::uint64_t> names = 0;
  std::atomic<std::uint64_t> folders = 0;
  parallel_for(header.records - header.files + 1, threads, [&](std::size_t number) {
    const TreeRecord record =
        number == 0 ? TreeRecord{.path = "", .kind = EntryKind::folder} : manifest[header.files + number - 1];
    if (record.kind != EntryKind::folder) return;
    activity.step("listing", tree.native(), [&] {
      const std::unique_ptr<DIR, int (*)(DIR*)> stream(::opendir((tree / record.path).c_str()), &::closedir);
      struct stat status{};
      if (!stream || ::fstat(::dirfd(stream.get()), &status) != 0) return;  // its files then go uncounted
      names += count_names(stream.get(), status);
      folders += folder_digest(record.path, status);
    });
  });
  return names == header.records ? std::optional(folders.load()) : std::nullopt;
}

/// Gives a new entry its baseline. Throws TreeDamage if something, such as a cleaner of scratch, has removed or changed
/// files during the `build_time`.
template <class = WhenUsed>
void check_new_entry(const fs::path& entry, Seconds build_time, std::size_t threads, Activity& activity) {
  const ChangeTime end = activity.step("stat", entry.native(), [&] { return file_system_time(entry); });
  const Manifest manifest =
      activity.step("read", entry.native(), [&] { return Manifest::open(entry / "manifest", true); });
  // A stat takes a sixth of the time to write a small file to a tmpfs, and counting names far less. So the stats wait
  // for the next reuse where they would add both 5 ms and 2% to the build.
  constexpr Seconds fifty_stats(60e-6);
  const std::size_t count = manifest.header().records;
  std::optional<std::uint64_t> folders;
  if (count > 4096 && build_time < fifty_stats * count)
    folders = folders_if_complete(entry / "tree", manifest, threads, activity);
  if (!folders) folders = verify_entry(entry, manifest, hash_none, threads, activity).folders;
  activity.step("write", entry.native(), [&] { Baseline{wait_for_tick(entry, end), *folders}.write(entry); });
}

}  // namespace ddpnode::detail
