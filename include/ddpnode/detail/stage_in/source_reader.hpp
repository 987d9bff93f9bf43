// Reads a tree's files from its source, where scratch does not have them.
#pragma once

#include <ddpnode/detail/stage_in/sources.hpp>

namespace ddpnode::detail {

/// Keeps archives open between reads. Thread-safe.
template <class = WhenUsed>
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
      if (access == Access::file && activity.step("stat", path, [&] { return source_->identity(path); }) != identity) {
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

/// A File that is false if it cannot be opened.
inline File open_if_there(const fs::path& path, int flags = 0) {
  return {uninterrupted([&] { return ::open(path.c_str(), O_RDONLY | O_CLOEXEC | flags); }), path};
}

/// The catalog of a tree that has none, as one that was reused. The first process of the node to ask lists the source,
/// and leaves the catalog for the others. Throws if the source has changed since, or cannot be read at random.
/// It watches its own calls on the source.
template <class = WhenUsed>
Catalog remake_catalog(const TreeAddress& address, const LogSink& log) {
  const std::string path = address.catalog;
  FileLock lock;
  if (address.is_local) {
    failure_of([&] { lock = FileLock::take(path + "-lock", FileLock::Mode::exclusive); });
    if (const File file = open_if_there(path)) return Catalog(map_or_read(file, true));
  }
  const Recipe recipe = Recipe::decode(address.recipe);
  const Call call(log, address.timeout, "read of " + recipe.request.label());
  Sources sources(call, recipe.request, recipe.options, recipe.shard);
  if (sources.name != address.tree.parent_path().filename())
    fail(recipe.request.label(), " has changed since it was staged");
  const auto bytes = std::make_shared<const std::string>(sources.catalog());
  if (address.is_local) {
    failure_of([&] {  // on a full disk, each process makes its own
      write_file(path + "-part", *bytes);
      rename_path(path + "-part", path);
    });
  }
  return Catalog({*bytes, bytes});
}

}  // namespace ddpnode::detail
