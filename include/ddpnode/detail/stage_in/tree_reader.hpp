// Reads a tree's files while it is being built. It knows only paths, so it works in any process of the node.
#pragma once

#include <ddpnode/detail/scratch/cache.hpp>
#include <ddpnode/detail/source/fetcher.hpp>
#include <ddpnode/detail/source/mixed.hpp>
#include <ddpnode/detail/stage_in/catalog.hpp>

namespace ddpnode::detail {

/// All that a TreeReader is made from.
struct TreeAddress {
  fs::path tree;          ///< once it is whole
  fs::path unfinished{};  ///< until then
  fs::path catalog{};     ///< removed once the tree is whole. Empty if the tree was whole already
  bool is_local = true;
  Words urls{};  ///< as the user gave them
  Seconds timeout = usual_stall_timeout;
  bool is_shard = false;
  bool owns_catalog = false;  ///< whether this rank must remove it at its end, if staging has failed
};

/// Thread-safe, and usable in the child of a fork.
template <class = WhenUsed>
class TreeReader {
 public:
  TreeReader(TreeAddress address, LogSink log) : address_(std::move(address)), log_(std::move(log)) {
    if (const File file = open_if_there(address_.catalog, 0)) {
      catalog_.emplace(map_or_read(file, address_.is_local));
    } else if (status_of(address_.tree)) {
      manifest_.emplace(Cache::manifest_beside(address_.tree, address_.is_local));
    } else {
      fail("there is no ", address_.tree, ": staging it has failed or was cancelled, or it has been removed");
    }
  }
  TreeReader(const TreeReader&) = delete;
  TreeReader& operator=(const TreeReader&) = delete;
  ~TreeReader() {
    // Closing the source can hang like any other call on it.
    if (Opened* const own = opened_.load(); own != nullptr && own->process == ::getpid()) {
      failure_of([&] { run_detached([own] { delete own; }); });
    }
  }

  [[nodiscard]] const TreeAddress& address() const { return address_; }
  [[nodiscard]] std::size_t size() const { return catalog_ ? catalog_->size() : manifest_->header().files; }
  [[nodiscard]] std::string_view name(std::size_t index) const {
    return catalog_ ? (*catalog_)[index].first : (*manifest_)[index].path;
  }
  [[nodiscard]] std::vector<std::string_view> folders() const {
    return catalog_ ? catalog_->folders() : manifest_->folders();
  }

  /// `meanwhile` runs while it waits for the source, and may throw.
  [[nodiscard]] std::string read(std::string_view wanted,
                                 const std::function<void(const Activity&)>& meanwhile = {}) const {
    const std::size_t index = index_of(wanted);
    const std::optional<Location> location = catalog_ ? std::optional((*catalog_)[index].second) : std::nullopt;
    if (auto content = read_finished(address_.tree / wanted, location, meanwhile)) return std::move(*content);
    if (!location) throw SystemError(concat("cannot read ", address_.tree / wanted), ENOENT);
    // A file grows from its start, so on its writer's host it is whole once it has its size.
    if (address_.is_local && !location->is_written_twice) {
      if (auto content = read_if_whole(open_if_there(address_.unfinished / wanted, O_NOFOLLOW), location)) {
        return std::move(*content);
      }
    }
    if (address_.is_local) ::utimensat(AT_FDCWD, address_.catalog.c_str(), nullptr, 0);  // so that staging gives way
    const Opened& own = opened();
    const auto from_source = [files = own.files, catalog = *catalog_, location = *location,
                              name = std::string(wanted)](Activity& activity) {
      return decode_extent(location, files->read(catalog, location, activity), name);
    };
    return run_watched(own.log, address_.timeout, from_source, meanwhile);
  }

  /// Throws if the finished tree does not have the files that were announced.
  void require_same(const Manifest& manifest) const {
    for (std::size_t index = 0; index < std::max(size(), manifest.header().files); ++index) {
      if (index < size() && index < manifest.header().files && manifest[index].path == name(index)) continue;
      fail("the tree differs from the names that were known before, from ",
           index < size() ? name(index) : manifest[index].path, " on");
    }
  }

 private:
  /// Keeps archives open between reads. Thread-safe.
  class SourceFiles {
   public:
    explicit SourceFiles(SourceHandle source) : source_(std::move(source)) {}

    std::string read(const Catalog& catalog, const Location& location, Activity& activity) {
      std::string bytes(location.extent, '\0');
      std::uint64_t offset = location.offset;
      std::span<char> rest(bytes);
      for (std::size_t index = location.file; !rest.empty(); ++index) {
        const auto [view, identity, access] = catalog.source_file(index);
        const std::uint64_t start = std::min(offset, identity.size);
        const std::size_t size = std::min<std::uint64_t>(rest.size(), identity.size - start);
        offset -= start;
        if (size == 0) continue;
        const std::string path(view);
        auto file =
            activity.step("open", path, [&, listed = identity] { return open(path, listed, size == listed.size); });
        constexpr std::size_t step = 4U << 20U;
        for (std::size_t done = 0; done < size; done += step) {
          const auto piece = rest.subspan(done, std::min(step, size - done));
          if (activity.step("read", path, [&] { return file->read_at(piece, start + done); }) != piece.size())
            refuse_changed(path);
        }
        activity.step("close", path, [&] { file.reset(); });
        if (access == Access::file &&
            activity.step("stat", path, [&] { return source_->identity(path); }) != identity) {
          refuse_changed(path);
        }
        rest = rest.subspan(size);
      }
      return bytes;
    }

   private:
    std::shared_ptr<const SourceFile> open(const std::string& path, const Identity& identity, bool for_all_of_it) {
      if (for_all_of_it) return source_->open(path, identity, false);
      constexpr std::size_t most_open = 64;
      std::shared_ptr<const SourceFile> dropped;  // closed after the lock is released, since that can hang
      std::unique_lock lock(mutex_);
      if (const auto found = open_.find(path); found != open_.end()) return found->second;
      lock.unlock();
      std::shared_ptr<const SourceFile> file = source_->open(path, identity, true);
      lock.lock();
      if (open_.size() >= most_open) dropped = open_.extract(open_.begin()).mapped();
      open_.emplace(path, file);
      lock.unlock();
      return file;
    }

    SourceHandle source_;
    std::mutex mutex_;
    std::map<std::string, std::shared_ptr<const SourceFile>> open_;
  };

  struct Opened {
    pid_t process;
    LogSink log;
    std::shared_ptr<SourceFiles> files;
  };

  /// The child of a fork makes its own, without a lock: it can trust neither its parent's locks nor its connections.
  const Opened& opened() const {
    Opened* seen = opened_.load();
    if (seen != nullptr && seen->process == ::getpid()) return *seen;
    const LogSink log = ::getpid() == maker_ ? log_ : LogSink();
    auto own = std::make_unique<Opened>(
        Opened{::getpid(), log, std::make_shared<SourceFiles>(open_sources(address_.urls, log, address_.timeout))});
    return opened_.compare_exchange_strong(seen, own.get()) ? *own.release() : *seen;
  }

  [[nodiscard]] std::size_t index_of(std::string_view wanted) const {
    for (std::size_t first = 0, end = size(); first < end;) {
      const std::size_t middle = first + (end - first) / 2;
      if (name(middle) == wanted) return middle;
      name(middle) < wanted ? first = middle + 1 : end = middle;
    }
    fail("there is no file ", abridged(wanted), " among the staged ones");
  }

  static File open_if_there(const fs::path& path, int flags) {
    std::string name = path;  // first, so that errno is that of the open
    return {uninterrupted([&] { return ::open(path.c_str(), O_RDONLY | O_CLOEXEC | flags); }), std::move(name)};
  }

  static std::optional<std::string> read_if_whole(const File& file, const std::optional<Location>& location) {
    if (!file) return std::nullopt;
    const auto size = static_cast<std::uint64_t>(file.status().st_size);
    if (location && size != location->size) return std::nullopt;
    std::string content(size, '\0');
    content.resize(file.read_at(content, 0));
    return !location || location->is_intact(content) ? std::optional(std::move(content)) : std::nullopt;
  }

  /// A network scratch may hang, and so may the source that a link leads to.
  [[nodiscard]] std::optional<std::string> read_finished(const fs::path& path, const std::optional<Location>& location,
                                                         const std::function<void(const Activity&)>& meanwhile) const {
    if (address_.is_local) {
      if (const File file = open_if_there(path, O_NOFOLLOW); file || errno == ENOENT)
        return read_if_whole(file, location);
    }
    const auto work = [path, location](Activity& activity) {
      return activity.step("read", path.native(), [&] {
        const File file = open_if_there(path, 0);
        if (!file && errno != ENOENT) fail_errno("cannot open ", path);
        return read_if_whole(file, location);
      });
    };
    return run_watched(opened().log, address_.timeout, work, meanwhile);
  }

  TreeAddress address_;
  LogSink log_;
  pid_t maker_ = ::getpid();
  std::optional<Catalog> catalog_;
  std::optional<Manifest> manifest_;
  mutable std::atomic<Opened*> opened_{nullptr};
};

}  // namespace ddpnode::detail
