// Looks at this node's scratch candidates. Any of them may be on a file system that hangs.
#pragma once

#include <sys/vfs.h>

#include <array>
#include <ddpnode/detail/base/file.hpp>
#include <ddpnode/detail/base/linux.hpp>
#include <ddpnode/detail/cluster/memory_limit.hpp>
#include <ddpnode/detail/fs/watched.hpp>
#include <ddpnode/detail/scratch/choice.hpp>
#include <vector>

namespace ddpnode::detail {

struct FileSystemType {
  std::uint32_t magic;
  const char* name;
  Medium medium;
};

inline constexpr std::uint32_t tmpfs_magic = 0x01021994;
inline constexpr std::uint32_t overlay_magic = 0x794C7630;

/// FUSE counts as a network file system: on clusters it nearly always is one.
inline FileSystemType file_system_type(std::uint32_t magic) {
  using enum Medium;
  constexpr auto known = std::to_array<FileSystemType>({
      {tmpfs_magic, "tmpfs", memory},  {0x858458F6, "ramfs", memory},    {0xEF53, "ext4", disk},
      {0x58465342, "XFS", disk},       {0x9123683E, "Btrfs", disk},      {0xF2F52010, "F2FS", disk},
      {0x2FC12FC1, "ZFS", disk},       {overlay_magic, "overlay", disk}, {0x6969, "NFS", network},
      {0x0BD00BD0, "Lustre", network}, {0x47504653, "GPFS", network},    {0x19830326, "BeeGFS", network},
      {0xAAD7AAEA, "PanFS", network},  {0x18031977, "WekaFS", network},  {0x00C36400, "Ceph", network},
      {0x01161970, "GFS2", network},   {0x7461636F, "OCFS2", network},   {0x20030528, "OrangeFS", network},
      {0x5346414F, "AFS", network},    {0x6B414653, "AFS", network},     {0x73757245, "Coda", network},
      {0x01021997, "9p", network},     {0x517B, "SMB", network},         {0xFF534D42, "CIFS", network},
      {0xFE534D42, "SMB2", network},   {0x65735546, "FUSE", network},
  });
  const auto* const found =
      std::find_if(known.begin(), known.end(), [&](const FileSystemType& type) { return type.magic == magic; });
  return found != known.end() ? *found : FileSystemType{magic, "other", disk};
}

/// Whether a new file in `folder` would have blocks on a device. An overlay hides the type of the layer that it writes
/// to, and a container that layer's path, but it passes this question on.
inline bool keeps_files_on_device(const fs::path& folder) {
  std::string path = folder / ".ddpnode-XXXXXX";
  const int file = ::mkostemp(path.data(), O_CLOEXEC);
  if (file < 0) return false;
  ::unlink(path.c_str());
  std::array<std::uint64_t, 4> extents{0, 1};  // a struct fiemap for one byte from the start
  const bool has_map = sys::ioctl(file, sys::fs_ioc_fiemap, extents.data()) == 0;
  ::close(file);
  return has_map;
}

/// Fills in what is found at the place. A folder that the user named is created.
inline ScratchPlace probe_scratch(ScratchPlace place) {
  try {
    place.path = fs::absolute(place.path).lexically_normal();
    if (place.forced) make_folders(place.path);
    const File folder(place.path, O_PATH | O_DIRECTORY);
    struct statfs info{};
    if (::fstatfs(folder.descriptor(), &info) != 0) fail_errno("cannot statfs it");
    if (::access(place.path.c_str(), W_OK | X_OK) != 0) fail_errno("cannot write to it");
    FileSystemType type = file_system_type(static_cast<std::uint32_t>(info.f_type));
    if (type.magic == overlay_magic && !keeps_files_on_device(place.path)) {
      type = {overlay_magic, "overlay with no known disk", Medium::memory};
    }
    place.file_system = type.name;
    place.medium = type.medium;
    place.free_bytes = info.f_blocks == 0 ? unlimited_bytes : info.f_bavail * static_cast<std::uint64_t>(info.f_bsize);
    if (const auto left = type.medium == Medium::memory ? job_memory_left() : unlimited_bytes;
        left < place.free_bytes) {
      place.free_bytes = left;
      place.memory_limited = true;
    }
    const struct stat status = folder.status();
    if (status.st_uid != ::geteuid() || (status.st_mode & S_ISVTX) != 0) place.lsf_may_delete = false;  // the site's
  } catch (const SystemError& error) {
    place.problem = error.code() == ENOENT && !place.forced ? "does not exist" : concat("is unusable: ", error.what());
  }
  return place;
}

inline ScratchPlace probe_scratch(const ScratchPlace& place, Activity& activity) {
  return activity.step("statfs", place.path.native(), [&] { return probe_scratch(place); });
}

/// This node's candidates, probed.
inline std::vector<ScratchPlace> find_scratch_places(const fs::path& option, Activity& activity) {
  std::vector<ScratchPlace> places = scratch_candidates(option, current_environment());
  for (ScratchPlace& place : places) place = probe_scratch(place, activity);
  return places;
}

/// Everything that ddpnode keeps in a scratch place is under this folder.
inline fs::path private_folder(const ScratchPlace& place) { return place.path / concat("ddpnode-", ::geteuid()); }

/// Creates private_folder(), for this user alone. Throws if someone else got there first.
inline fs::path claim_private_folder(const ScratchPlace& place) {
  fs::path folder = private_folder(place);
  make_folders(folder, 0700);
  struct stat status{};
  if (::lstat(folder.c_str(), &status) != 0) fail_errno("cannot stat ", folder);
  if (!S_ISDIR(status.st_mode) || status.st_uid != ::geteuid()) {
    fail(folder, " is not a folder of this user: remove it, or name another scratch with DDPNODE_SCRATCH");
  }
  if ((status.st_mode & 0077U) != 0 && ::chmod(folder.c_str(), 0700) != 0) fail_errno("cannot make private ", folder);
  return folder;
}

}  // namespace ddpnode::detail
