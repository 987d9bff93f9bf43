// Reads checkpoints, and tells damage from a failure to read.
#pragma once

#include <ddpnode/detail/checkpoint/manifest.hpp>
#include <ddpnode/detail/fs/retry.hpp>
#include <map>
#include <new>
#include <string>

namespace ddpnode::detail {

inline constexpr std::size_t checkpoint_piece_bytes = 4U << 20U;

/// A file is missing, or has the wrong size, checksum or syntax. No other error says anything about a checkpoint, so
/// no other may have one passed over or removed.
class Damaged : public Error {
 public:
  template <class... Parts>
  explicit Damaged(const fs::path& path, const Parts&... parts) : Error(concat(path, ' ', parts...)) {}
};

/// A checkpoint in memory, checked against its manifest.
struct LoadedCheckpoint {
  CheckpointManifest manifest;
  std::map<std::string, std::string> files;
};

/// Every call may hang, so each is a step of an Activity. Errors that may pass are retried. For one thread.
class CheckpointReader {
 public:
  using SizeCheck = std::function<void(std::uint64_t)>;

  CheckpointReader(Activity& activity, const LogSink& log, Seconds timeout)
      : activity_(activity), log_(log), retries_(log, timeout) {}

  [[nodiscard]] Activity& activity() const { return activity_; }
  [[nodiscard]] const LogSink& log() const { return log_; }

  /// Runs `work`, which only reads. After an error that did not pass there are no more retries, or a file system
  /// that is down would be waited for once per file.
  template <class Work>
  auto with_retries(Work work) {
    try {
      return has_given_up_ ? work() : retries_.run(activity_, work);
    } catch (const SystemError& error) {
      has_given_up_ = has_given_up_ || may_pass(error.code());
      throw;
    }
  }

  /// A whole file. `check(size)` may refuse it before any memory is taken.
  std::string read(const fs::path& path, const SizeCheck& check = [](std::uint64_t) {}) {
    return read_in_pieces(path, check, true, [](std::string_view) {});
  }

  /// Throws NewerFormat too.
  CheckpointManifest manifest_of(const fs::path& folder) {
    const fs::path path = folder / checkpoint_manifest_name;
    const std::string text = read(path, [&](std::uint64_t size) {
      if (size > max_header_bytes) throw Damaged(path, "has ", size, " bytes; the limit is ", max_header_bytes);
    });
    return parsing(path, [&] { return parse_checkpoint_manifest(text); });
  }

  /// Throws unless every file is as the manifest says. Takes no more memory than one piece.
  void verify(const fs::path& folder) {
    for (const CheckpointFile& record : manifest_of(folder).files) read_checked(folder / record.name, record, false);
  }

  LoadedCheckpoint load(const fs::path& folder) {
    LoadedCheckpoint loaded{manifest_of(folder), {}};
    for (const CheckpointFile& record : loaded.manifest.files) {
      const fs::path path = folder / record.name;
      std::string bytes = read_checked(path, record, true);
      if (record.name.ends_with(".safetensors") &&
          parsing(path, [&] { return parse_safetensors(bytes); }) != record.tensors) {
        throw Damaged(path, "is damaged: its tensors are not those of the manifest");
      }
      loaded.files.emplace(record.name, std::move(bytes));
    }
    return loaded;
  }

  /// One file of a checkpoint, checked against the manifest.
  std::string load_file(const fs::path& folder, const std::string& name) {
    for (const CheckpointFile& record : manifest_of(folder).files) {
      if (record.name == name) return read_checked(folder / name, record, true);
    }
    throw Damaged(folder / name, "is not in the manifest");
  }

 private:
  /// Shows `visit` each piece. Without `keep`, each takes the place of the one before.
  std::string read_in_pieces(const fs::path& path, const SizeCheck& check, bool keep,
                             const std::function<void(std::string_view)>& visit) {
    File file;
    const struct stat status = with_open(path, file, "fstat", [&] { return file.status(); });
    if (!S_ISREG(status.st_mode)) throw Damaged(path, "is not a file");
    const auto size = static_cast<std::size_t>(status.st_size);
    check(size);
    const std::size_t room = keep ? size : std::min(size, checkpoint_piece_bytes);
    std::string bytes = within_memory(path, [&] { return std::string(room, '\0'); });
    for (std::size_t done = 0; done < size; done += checkpoint_piece_bytes) {
      const std::span piece(&bytes[keep ? done : 0], std::min(checkpoint_piece_bytes, size - done));
      const std::size_t count = with_open(path, file, "read", [&] { return file.read_at(piece, done); });
      if (count < piece.size()) throw Damaged(path, "shrank while it was read");
      activity_.advance(count);
      visit({piece.data(), count});
    }
    return bytes;
  }

  std::string read_checked(const fs::path& path, const CheckpointFile& record, bool keep) {
    const auto check_size = [&](std::uint64_t size) {
      const char* const fault = size < record.size ? "is truncated" : "has grown";
      if (size != record.size) throw Damaged(path, fault, ": it has ", size, " bytes instead of ", record.size);
    };
    Hasher sum;
    std::string bytes = read_in_pieces(path, check_size, keep, [&](std::string_view piece) { sum.add(piece); });
    const std::string checksum = hex(sum.value());
    if (checksum != record.checksum)
      throw Damaged(path, "is damaged: its checksum is ", checksum, " instead of ", record.checksum);
    return bytes;
  }

  template <class Work>
  static std::invoke_result_t<Work> within_memory(const fs::path& path, Work work) {
    try {
      return work();
    } catch (const std::bad_alloc&) {
      throw SystemError(concat("cannot read ", path), ENOMEM);
    }
  }

  template <class Parse>
  static std::invoke_result_t<Parse> parsing(const fs::path& path, Parse parse) {
    return within_memory(path, [&] {
      try {
        return parse();
      } catch (const NewerFormat& error) {
        throw NewerFormat(concat("cannot read ", path, ": ", error.what()));
      } catch (const Error& error) {
        throw Damaged(path, "is damaged: ", error.what());
      }
    });
  }

  /// Runs `work()` on `file`, which is opened first, and again after each failure: a stale handle stays stale.
  template <class Work>
  std::invoke_result_t<Work> with_open(const fs::path& path, File& file, std::string_view call, Work work) {
    try {
      return with_retries([&, is_fresh = true]() mutable {
        if (!std::exchange(is_fresh, false) || !file) {
          activity_.step("open", path.native(), [&] { file = File(path, O_RDONLY | O_NONBLOCK); });
        }
        return activity_.step(call, path.native(), work);
      });
    } catch (const SystemError& error) {
      if (error.code() == ENOENT || error.code() == ENOTDIR) throw Damaged(path, "is missing");
      throw;
    }
  }

  Activity& activity_;
  LogSink log_;
  ReadRetries retries_;
  bool has_given_up_ = false;
};

/// Makes `work(CheckpointReader&)` a task for run_watched().
template <class Work>
auto reading(const LogSink& log, Seconds timeout, Work work) {
  return [log, timeout, work = std::move(work)](Activity& activity) mutable {
    CheckpointReader reader(activity, log, timeout);
    return work(reader);
  };
}

}  // namespace ddpnode::detail
