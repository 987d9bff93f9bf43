// Reads a tree's files, from scratch where they are sound, else from the source. It needs only a TreeAddress, so it
// works in any process of the node.
#pragma once

#include <ddpnode/detail/stage_in/source_reader.hpp>
#include <ddpnode/detail/unpack/tree/checked_read.hpp>

namespace ddpnode::detail {

/// Thread-safe, and usable in the child of a fork.
template <class = WhenUsed>
class TreeReader : NonCopyable {
 public:
  using Meanwhile = std::function<void(const Activity&)>;

  TreeReader(TreeAddress address, LogSink log) : address_(std::move(address)), log_(std::move(log)) {
    if (const File file = open_if_there(address_.catalog)) {
      catalog_.emplace(map_or_read(file, address_.is_local));
      return;
    }
    try {
      manifest_ = open_manifest(address_);
    } catch (const TreeDamage& damage) {
      if (address_.recipe.empty()) fail("cannot read the names in ", address_.tree, ": ", damage.what());
      catalog_ = remake_catalog(address_, log_);
    }
  }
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
  [[nodiscard]] std::string read(std::string_view wanted, const Meanwhile& meanwhile = {}) const {
    const auto index = find_name(0, size(), wanted, [&](std::size_t at) { return name(at); });
    if (!index) fail("there is no file ", abridged(wanted), " among the staged ones");
    Opened& own = opened();
    try {
      if (auto content = read_staged(own, *index, meanwhile)) return std::move(*content);
    } catch (const TreeDamage& damage) {
      return read_despite(damage, own, *index, meanwhile);
    }
    if (address_.is_local)
      ::utimensat(AT_FDCWD, address_.catalog.c_str(), nullptr, 0);  // staging then slows its own reads
    return read_source(own, *index, meanwhile);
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
  /// What one process has opened since the reader was made, each when it was first needed.
  struct Opened {
    explicit Opened(LogSink own_log) : log(std::move(own_log)) {}

    /// The mutex is not held while `make` runs, since that can hang. Of two results, the first is kept.
    template <class Value, class Make>
    std::shared_ptr<Value> once(std::shared_ptr<Value>& slot, Make make) {
      if (const std::scoped_lock lock(mutex); slot) return slot;
      const std::shared_ptr<Value> made = make();
      const std::scoped_lock lock(mutex);
      if (!slot) slot = made;
      return slot;
    }

    pid_t process = ::getpid();
    LogSink log;
    std::atomic<bool> has_warned = false;
    std::mutex mutex;
    std::shared_ptr<const Manifest> manifest;
    std::shared_ptr<const Catalog> catalog;
    std::shared_ptr<SourceFiles> files;
    std::shared_ptr<const std::string> no_catalog;  ///< why there can be none
  };

  /// The child of a fork makes its own, without a lock: it can trust neither its parent's locks nor its connections.
  Opened& opened() const {
    Opened* seen = opened_.load();
    if (seen != nullptr && seen->process == ::getpid()) return *seen;
    auto own = std::make_unique<Opened>(::getpid() == maker_ ? log_ : LogSink());
    return opened_.compare_exchange_strong(seen, own.get()) ? *own.release() : *seen;
  }

  static std::shared_ptr<const Manifest> open_manifest(const TreeAddress& address) {
    auto manifest = std::make_shared<const Manifest>(Cache::manifest_beside(address.tree, address.is_local));
    manifest->check_integrity();
    return manifest;
  }

  /// Runs `work()`, which owns what it touches.
  template <class Work>
  auto watching(const Opened& own, const fs::path& path, const Work& work, const Meanwhile& meanwhile) const {
    const auto step = [path, work](Activity& activity) {
      return activity.step("read", path.native(), std::cref(work));
    };
    return run_watched(own.log, address_.timeout, step, meanwhile);
  }

  /// Null until the tree is whole.
  std::shared_ptr<const Manifest> manifest(Opened& own, const Meanwhile& meanwhile) const {
    if (manifest_) return manifest_;
    return own.once(own.manifest, [&] {
      const auto open = [](const TreeAddress& at) { return status_of(at.tree) ? open_manifest(at) : nullptr; };
      if (address_.is_local) return open(address_);
      return watching(own, address_.tree, [open, at = address_] { return open(at); }, meanwhile);
    });
  }

  /// Nothing if the file has not come yet. Throws TreeDamage.
  std::optional<std::string> read_staged(Opened& own, std::size_t index, const Meanwhile& meanwhile) const {
    const auto whole = manifest(own, meanwhile);
    if (!whole) return address_.is_local ? read_unfinished(index) : std::nullopt;
    if (index >= whole->header().files || (*whole)[index].path != name(index))
      throw TreeDamage(concat(name(index), " is not in its manifest"));
    const TreeRecord record = (*whole)[index];
    if (address_.is_local && record.kind == EntryKind::file) return read_checked_file(address_.tree, record);
    // A network scratch may hang, and so may the source that a link leads to.
    const auto work = [tree = address_.tree, whole, record] { return read_checked(tree, *whole, record); };
    std::string content = watching(own, address_.tree / record.path, work, meanwhile);
    if (catalog_ && !(*catalog_)[index].second.is_intact(content)) return std::nullopt;  // that source has changed
    return content;
  }

  /// A file grows from its start, so on its writer's host it is whole once it has its size.
  std::optional<std::string> read_unfinished(std::size_t index) const {
    const auto [path, location] = (*catalog_)[index];
    if (address_.unfinished.empty() || location.is_written_twice) return std::nullopt;
    const File file = open_if_there(address_.unfinished / path, O_NOFOLLOW);
    if (!file || static_cast<std::uint64_t>(file.status().st_size) != location.size) return std::nullopt;
    std::string content(location.size, '\0');
    content.resize(file.read_at(content, 0));
    return location.is_intact(content) ? std::optional(std::move(content)) : std::nullopt;
  }

  std::string read_despite(const TreeDamage& damage, Opened& own, std::size_t index, const Meanwhile& meanwhile) const {
    const std::string problem = concat("the tree ", address_.tree, " is damaged: ", damage.what());
    const fs::path entry = address_.tree.parent_path();
    watching(own, entry, [entry] { Baseline::invalidate(entry); }, meanwhile);
    if (!own.has_warned.exchange(true))
      own.log.write(LogLevel::warning, problem + ". wait() or the next staging repairs it");
    if (address_.recipe.empty()) fail(problem);
    try {
      return read_source(own, index, meanwhile);
    } catch (const NoRandomAccess& reason) {
      own.once(own.no_catalog, [&] { return std::make_shared<const std::string>(reason.what()); });
      fail(problem, ", and ", reason.what());
    }
  }

  std::string read_source(Opened& own, std::size_t index, const Meanwhile& meanwhile) const {
    if (const std::scoped_lock lock(own.mutex); own.no_catalog) throw NoRandomAccess(*own.no_catalog);
    const auto remake = [&] {
      const auto work = [at = address_, log = own.log](Activity&) { return remake_catalog(at, log); };
      return std::make_shared<const Catalog>(run_watched(own.log, address_.timeout, work, meanwhile));
    };
    const Catalog catalog = catalog_ ? *catalog_ : *own.once(own.catalog, remake);
    if (index >= catalog.size() || catalog[index].first != name(index))
      fail("cannot find ", abridged(name(index)), " in the source");
    const auto files = own.once(own.files, [&] {
      const Words sources = WireReader(address_.recipe).get<Recipe>().request.sources;
      return std::make_shared<SourceFiles>(open_sources(sources, own.log, address_.timeout), true, address_.timeout,
                                           64);
    });
    const auto work = [files, catalog, index](Activity& activity) {
      const auto [path, location] = catalog[index];
      std::string bytes(location.extent, '\0');
      const auto file_at = [&](std::size_t file) { return catalog.source_file(file); };
      files->read_from(file_at, {location.file, location.offset}, bytes, true, activity);
      return decode_extent(location, std::move(bytes), path);
    };
    return run_watched(own.log, address_.timeout, work, meanwhile);
  }

  TreeAddress address_;
  LogSink log_;
  pid_t maker_ = ::getpid();
  // One of these two gives the names.
  std::optional<Catalog> catalog_;
  std::shared_ptr<const Manifest> manifest_;
  mutable std::atomic<Opened*> opened_{nullptr};
};

}  // namespace ddpnode::detail
