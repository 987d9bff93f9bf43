// slowfs: a FUSE pass-through that behaves like a busy shared file system.
//
//   slowfs mount METER BACKING MOUNTPOINT   one mount per host, so each host has its own caches
//   slowfs get METER KEY
//   slowfs set METER KEY VALUE
//
// All mounts of one METER file share its bandwidth, its faults and its counters.
// README.md beside this file lists the keys.
#define FUSE_USE_VERSION 31
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fuse.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

enum {
  RATE,
  HOST_RATE,
  LATENCY_US,
  STALL,
  STALL_WRITES,
  STALL_META,
  QUOTA,
  FAIL_WRITES,
  FAIL_READS,
  BYTES_READ,
  BYTES_WRITTEN,
  OPENS,
  META_OPS,
  NAMES_LISTED,
  BUSY_UNTIL,
  KEYS
};
static const char* const key_names[] = {"rate",          "host_rate", "latency_us",  "stall",       "stall_writes",
                                        "stall_meta",    "quota",     "fail_writes", "fail_reads",  "bytes_read",
                                        "bytes_written", "opens",     "meta_ops",    "names_listed"};
static _Atomic long long* meter;
static int backing;

#define RESULT(call) ((call) < 0 ? -errno : 0)

static const char* relative(const char* path) { return path[1] ? path + 1 : "."; }

// True once the calling thread is gone or has a fatal signal pending, which the kernel marks as SIGKILL.
static int caller_is_dying(void) {
  const pid_t caller = fuse_get_context()->pid;
  if (!caller) return 0;
  char line[256];
  snprintf(line, sizeof line, "/proc/%d/status", caller);
  FILE* status = fopen(line, "r");
  if (!status) return 1;
  unsigned long long pending = 0;
  while (fgets(line, sizeof line, status) && sscanf(line, "SigPnd: %llx", &pending) != 1) continue;
  fclose(status);
  return pending >> (SIGKILL - 1) & 1;
}

// Blocks while the key is set. At 1 a dying caller is let go, as on NFS, and the result is true; at 2 nobody is.
static int killed_in_stall(int key) {
  for (; meter[key]; usleep(20000))
    if (meter[key] == 1 && caller_is_dying()) return 1;
  return 0;
}

// New files belong to the caller, not to this daemon.
static int give_to_caller(const char* path) {
  const struct fuse_context* caller = fuse_get_context();
  return fchownat(backing, relative(path), caller->uid, caller->gid, AT_SYMLINK_NOFOLLOW);
}

static int metadata_call(void) {
  meter[META_OPS]++;
  if (killed_in_stall(STALL_META)) return -EINTR;
  if (meter[LATENCY_US]) usleep(meter[LATENCY_US]);
  return 0;
}

// Books a slot on a link, and returns when that ends, in nanoseconds.
static long long book(_Atomic long long* busy_until, long long rate, long long bytes) {
  const long long burst_ns = 2000000;  // absorbs late wake-ups
  if (!rate) return 0;
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  const long long earliest = now.tv_sec * 1000000000LL + now.tv_nsec - burst_ns;
  long long busy = *busy_until, end;
  do end = (busy > earliest ? busy : earliest) + bytes * 1000000000LL / rate;
  while (!atomic_compare_exchange_weak(busy_until, &busy, end));
  return end;
}

// The bytes pass this host's own link, and the one that all hosts share.
static void transfer(long long bytes) {
  static _Atomic long long host_busy_until;
  const long long own = book(&host_busy_until, meter[HOST_RATE], bytes);
  const long long common = book(&meter[BUSY_UNTIL], meter[RATE], bytes);
  const long long end = own > common ? own : common;
  const struct timespec until = {end / 1000000000, end % 1000000000};
  if (end) clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
}

static void* fs_init(struct fuse_conn_info* connection, struct fuse_config* config) {
  config->use_ino = 1;
  config->negative_timeout = 1.0;  // as on NFS, "no such file" stays cached for a moment
  return NULL;
}
static int fs_getattr(const char* path, struct stat* st, struct fuse_file_info* file) {
  if (metadata_call()) return -EINTR;
  return RESULT(file ? fstat(file->fh, st) : fstatat(backing, relative(path), st, AT_SYMLINK_NOFOLLOW));
}
static int fs_readlink(const char* path, char* target, size_t size) {
  if (metadata_call()) return -EINTR;
  const ssize_t length = readlinkat(backing, relative(path), target, size - 1);
  if (length >= 0) target[length] = 0;
  return RESULT(length);
}
// As on NFS, what another host has removed is stale. If that fails an open, the kernel looks the name up again.
static int stale_if_gone(int result) { return result == -ENOENT ? -ESTALE : result; }
static int fs_opendir(const char* path, struct fuse_file_info* file) {
  return stale_if_gone(RESULT(faccessat(backing, relative(path), F_OK, 0)));
}
static int fs_readdir(const char* path, void* out, fuse_fill_dir_t fill, off_t offset, struct fuse_file_info* file,
                      enum fuse_readdir_flags flags) {
  if (metadata_call()) return -EINTR;
  const int fd = openat(backing, relative(path), O_DIRECTORY);
  DIR* dir = fd < 0 ? NULL : fdopendir(fd);
  if (!dir) return stale_if_gone(-errno);
  for (struct dirent* entry; (entry = readdir(dir));) {
    const struct stat st = {.st_ino = entry->d_ino, .st_mode = entry->d_type << 12};
    meter[NAMES_LISTED]++;
    fill(out, entry->d_name, &st, 0, 0);
  }
  return RESULT(closedir(dir));
}
static int open_backing(const char* path, mode_t mode, struct fuse_file_info* file) {
  if (metadata_call()) return -EINTR;
  meter[OPENS]++;
  const int fd = openat(backing, relative(path), file->flags & ~O_DIRECT, mode);
  file->fh = fd;
  return RESULT(fd);
}
static int fs_create(const char* path, mode_t mode, struct fuse_file_info* file) {
  const int result = open_backing(path, mode, file);
  return result ? result : RESULT(give_to_caller(path));
}
static int fs_open(const char* path, struct fuse_file_info* file) { return stale_if_gone(open_backing(path, 0, file)); }
static int fs_read(const char* path, char* data, size_t size, off_t offset, struct fuse_file_info* file) {
  if (killed_in_stall(STALL)) return -EINTR;
  if (meter[FAIL_READS] > 0 && meter[FAIL_READS]-- > 0) return -EIO;
  const ssize_t done = pread(file->fh, data, size, offset);
  if (done < 0) return -errno;
  meter[BYTES_READ] += done;
  transfer(done);
  return done;
}
static int fs_write(const char* path, const char* data, size_t size, off_t offset, struct fuse_file_info* file) {
  if (killed_in_stall(STALL) || killed_in_stall(STALL_WRITES)) return -EINTR;
  if (meter[FAIL_WRITES] > 0 && meter[FAIL_WRITES]-- > 0) return -EIO;
  if (meter[QUOTA] && meter[BYTES_WRITTEN] + (long long)size > meter[QUOTA]) return -EDQUOT;
  const ssize_t done = pwrite(file->fh, data, size, offset);
  if (done < 0) return -errno;
  meter[BYTES_WRITTEN] += done;
  transfer(done);
  return done;
}
static int fs_release(const char* path, struct fuse_file_info* file) { return RESULT(close(file->fh)); }
static int fs_fsync(const char* path, int data_only, struct fuse_file_info* file) { return metadata_call(); }
static int fs_statfs(const char* path, struct statvfs* st) { return RESULT(fstatvfs(backing, st)); }
static int fs_mkdir(const char* path, mode_t mode) {
  return metadata_call() ?: RESULT(mkdirat(backing, relative(path), mode) < 0 ? -1 : give_to_caller(path));
}
static int fs_unlink(const char* path) { return metadata_call() ?: RESULT(unlinkat(backing, relative(path), 0)); }
static int fs_rmdir(const char* path) {
  return metadata_call() ?: RESULT(unlinkat(backing, relative(path), AT_REMOVEDIR));
}
static int fs_symlink(const char* target, const char* path) {
  return metadata_call() ?: RESULT(symlinkat(target, backing, relative(path)) < 0 ? -1 : give_to_caller(path));
}
static int fs_link(const char* from, const char* to) {
  return metadata_call() ?: RESULT(linkat(backing, relative(from), backing, relative(to), 0));
}
static int fs_rename(const char* from, const char* to, unsigned flags) {
  if (flags) return -EINVAL;  // as on NFS: no RENAME_NOREPLACE, no RENAME_EXCHANGE
  return metadata_call() ?: RESULT(renameat(backing, relative(from), backing, relative(to)));
}
static int fs_chmod(const char* path, mode_t mode, struct fuse_file_info* file) {
  return metadata_call() ?: RESULT(fchmodat(backing, relative(path), mode, 0));
}
static int fs_chown(const char* path, uid_t user, gid_t group, struct fuse_file_info* file) {
  return metadata_call() ?: RESULT(fchownat(backing, relative(path), user, group, AT_SYMLINK_NOFOLLOW));
}
static int fs_truncate(const char* path, off_t size, struct fuse_file_info* file) {
  if (metadata_call()) return -EINTR;
  const int fd = file ? dup(file->fh) : openat(backing, relative(path), O_WRONLY);
  if (fd < 0) return -errno;
  const int result = RESULT(ftruncate(fd, size));
  close(fd);
  return result;
}
static int fs_utimens(const char* path, const struct timespec times[2], struct fuse_file_info* file) {
  return metadata_call() ?: RESULT(utimensat(backing, relative(path), times, AT_SYMLINK_NOFOLLOW));
}
static int fs_flock(const char* path, struct fuse_file_info* file, int operation) {
  return -ENOSYS;  // as on Lustre mounted with noflock
}

static const struct fuse_operations operations = {.init = fs_init,
                                                  .getattr = fs_getattr,
                                                  .readlink = fs_readlink,
                                                  .opendir = fs_opendir,
                                                  .readdir = fs_readdir,
                                                  .create = fs_create,
                                                  .open = fs_open,
                                                  .read = fs_read,
                                                  .write = fs_write,
                                                  .release = fs_release,
                                                  .fsync = fs_fsync,
                                                  .statfs = fs_statfs,
                                                  .mkdir = fs_mkdir,
                                                  .unlink = fs_unlink,
                                                  .rmdir = fs_rmdir,
                                                  .symlink = fs_symlink,
                                                  .link = fs_link,
                                                  .rename = fs_rename,
                                                  .chmod = fs_chmod,
                                                  .truncate = fs_truncate,
                                                  .utimens = fs_utimens,
                                                  .chown = fs_chown,
                                                  .flock = fs_flock};

static int fail(const char* what) { return perror(what), 1; }

int main(int argc, char** argv) {
  if (argc < 4)
    return fputs("usage: slowfs mount METER BACKING MOUNTPOINT | get METER KEY | set METER KEY VALUE\n", stderr), 2;
  const int fd = open(argv[2], O_RDWR | O_CREAT, 0666);
  if (fd < 0 || ftruncate(fd, KEYS * sizeof *meter) < 0) return fail(argv[2]);
  meter = mmap(NULL, KEYS * sizeof *meter, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (meter == MAP_FAILED) return fail(argv[2]);
  if (!strcmp(argv[1], "mount") && argc == 5) {
    if ((backing = open(argv[3], O_DIRECTORY)) < 0) return fail(argv[3]);
    umask(0);  // the kernel has applied the caller's
    // Each stalled call holds a thread, and from 3.12 on libfuse stops at 10 unless told.
    char* arguments[] = {argv[0], argv[4], "-oallow_other,default_permissions,subtype=slowfs", "-omax_threads=1000"};
    return fuse_main(fuse_version() >= 312 ? 4 : 3, arguments, &operations, NULL);
  }
  for (int key = 0; key < BUSY_UNTIL; key++) {
    if (strcmp(argv[3], key_names[key])) continue;
    if (argc == 5)
      meter[key] = atoll(argv[4]);
    else
      printf("%lld\n", meter[key]);
    return 0;
  }
  return fprintf(stderr, "slowfs: no key %s\n", argv[3]), 2;
}
