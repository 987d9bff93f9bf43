// Entries in, a tree on disk out. It keeps the order that matters (a later entry replaces an earlier one) while
// the writers work in any order, and makes symbolic links last, so that nothing is ever written through one.
#pragma once

#include <ddpnode/detail/unpack/tree/index.hpp>
#include <ddpnode/detail/unpack/tree/writer_pool.hpp>
#include <map>
#include <string>

namespace ddpnode::detail {

[[noreturn]] inline void refuse_hard_link(const Entry& link) {
  fail("the hard link ", abridged(link.name), " points to ", abridged(link.target), ", which is no file in the tree");
}

template <class = WhenUsed>
class TreeBuilder {
 public:
  /// The arguments are those of WriterPool.
  TreeBuilder(TreeDestination& destination, std::size_t threads, double share)
      : destination_(destination), writers_(destination, threads, share) {}

  /// Makes `folder`, and lets `part`, a new builder for the same destination, add entries to it that this one lacks.
  void share_folder(std::string_view folder, TreeBuilder& part) {
    ensure_folder(folder, folder);
    if (!folder.empty()) part.insert(folder).first.kind = EntryKind::folder;
  }

  /// Waits until all files given so far are written.
  void wait_for_writes() { writers_.wait_for_writes(); }

  /// Takes over the entries of such a part, whose files are all written.
  void absorb(const TreeBuilder& part) {
    for (const TreeRecord& theirs : part.index_.records()) {
      auto [record, is_new] = insert(theirs.path);
      if (!is_new) continue;  // the folder that both have
      record = {record.path, theirs.size, theirs.hash, theirs.origin, theirs.kind, theirs.listed, theirs.written};
      if (record.kind == EntryKind::symlink) symlinks_.emplace(record.path, part.symlinks_.at(theirs.path));
    }
  }

  /// `entry.name`, and the target of a hard link, are clean paths inside the tree.
  /// `origin` is the nested archive or compressed file that the entry comes from, if any.
  void add(const Entry& entry, ByteStream& content, std::string_view origin) {
    check_path(entry.name, destination_.limits());
    if (entry.kind == EntryKind::folder) return ensure_folder(entry.name, entry.name);
    if (entry.name.empty()) fail("it is damaged: a file has no name");
    if (entry.kind == EntryKind::hard_link && entry.target == entry.name && index_.find(entry.name) != nullptr) return;
    ensure_folder(folder_of(entry.name), entry.name);
    const std::optional<TreeRecord> original =
        entry.kind == EntryKind::hard_link ? std::optional(link_target(entry)) : std::nullopt;

    auto [record, is_new] = insert(entry.name);
    if (!is_new) clear(record);
    const TreeRecord earlier = record;
    record.origin = origin.empty() ? 0 : static_cast<std::uint32_t>(hash_bytes(origin)) | 1U;
    record.written = ChangeTime::max();
    record.kind = original ? original->kind : entry.kind;
    record.listed = record.kind != EntryKind::symlink || entry.leads_to_file || (original && original->listed);
    if (record.kind == EntryKind::symlink) {
      plan_symlink(record, original ? symlinks_.at(original->path) : entry.target);
    } else if (original) {
      make_hard_link(record, *original);
    } else {
      destination_.expect(entry.name, entry.size.value_or(0));
      writers_.write(record, entry, content);
    }
    if (!is_new && earlier.origin != record.origin) check_same(earlier, record);
  }

  [[nodiscard]] bool has(std::string_view path) { return index_.find(path) != nullptr; }

  [[nodiscard]] bool is_folder(std::string_view path) {
    const TreeRecord* const record = index_.find(path);
    return record != nullptr && record->kind == EntryKind::folder;
  }

  /// Of all entries so far.
  [[nodiscard]] std::vector<std::string_view> sorted_paths() const {
    std::vector<std::string_view> paths;
    paths.reserve(index_.records().size());
    for (const TreeRecord& record : index_.records()) paths.push_back(record.path);
    std::sort(paths.begin(), paths.end());
    return paths;
  }

  /// Known after finish().
  [[nodiscard]] const std::vector<std::string_view>& broken_links() const { return broken_links_; }

  /// Completes the tree, and returns what is in it.
  TreeIndex finish() {
    writers_.wait_for_writes();
    for (const auto& [path, target] : symlinks_) {
      on_disk("symlink", path,
              [&](const char* name) { return ::symlinkat(target.c_str(), destination_.root(), name); });
    }
    for (const auto& [path, target] : symlinks_) {
      if (index_.find(path)->listed) continue;
      struct stat status{};
      const bool leads_somewhere = destination_.activity().step(
          "stat", target, [&] { return ::fstatat(destination_.root(), &path.front(), &status, 0) == 0; });
      index_.find(path)->listed = leads_somewhere && S_ISREG(status.st_mode);
      if (!leads_somewhere) broken_links_.push_back(path);
    }
    return std::move(index_);
  }

 private:
  /// `path` is a record's, and so ends at a NUL.
  template <class SystemCall>
  void on_disk(const char* call, std::string_view path, SystemCall work) {
    const std::string full = destination_.path_of(path);
    destination_.activity().step(call, full, [&] {
      if (work(&path.front()) != 0) fail_errno("cannot ", call, ' ', full);
    });
  }

  std::pair<TreeRecord&, bool> insert(std::string_view path) {
    const auto result = index_.insert(path);
    check_entry_count(index_.records().size(), destination_.limits());
    return result;
  }

  void ensure_folder(std::string_view folder, std::string_view wanted_for) {
    if (folder.empty() || folder == last_folder_) return;
    const TreeRecord* found = index_.find(folder);
    if (found == nullptr) {
      ensure_folder(folder_of(folder), wanted_for);
      TreeRecord& record = insert(folder).first;
      record.kind = EntryKind::folder;
      record.listed = false;
      on_disk("mkdir", record.path, [&](const char* name) { return ::mkdirat(destination_.root(), name, 0755); });
      found = &record;
    }
    if (found->kind == EntryKind::symlink) {
      fail("the entry ", abridged(wanted_for), " would be written through the symbolic link ", abridged(folder));
    }
    if (found->kind != EntryKind::folder) fail(abridged(folder), " is both a file and a folder");
    last_folder_ = found->path;
  }

  /// Makes way for a later entry of the same name.
  void clear(const TreeRecord& record) {
    if (record.kind == EntryKind::folder) fail(abridged(record.path), " is both a folder and a file or link");
    writers_.wait_for_writes();
    if (symlinks_.erase(record.path) == 0) {
      on_disk("unlink", record.path, [&](const char* name) { return ::unlinkat(destination_.root(), name, 0); });
    }
  }

  /// "a.csv" beside "a.csv.gz" is common, and harmless only if they are the same.
  void check_same(const TreeRecord& earlier, const TreeRecord& later) {
    writers_.wait_for_writes();
    if (earlier.kind == later.kind && earlier.size == later.size && earlier.hash == later.hash) return;
    fail("nested unpacking gives two different files named ", abridged(later.path),
         ": rename one, or stage without nested unpacking");
  }

  TreeRecord link_target(const Entry& link) {
    TreeRecord* const target = index_.find(link.target);
    if (target == nullptr || target->kind == EntryKind::folder) refuse_hard_link(link);
    writers_.wait_for_writes();
    target->written = ChangeTime::max();  // the link will set its ctime
    return *target;
  }

  void make_hard_link(TreeRecord& record, const TreeRecord& original) {
    const int root = destination_.root();
    on_disk("link", record.path, [&](const char* name) {
      const int result = ::linkat(root, &original.path.front(), root, name, 0);
      if (result == 0 || (errno != EMLINK && errno != EPERM && errno != EXDEV)) return result;
      std::error_code error;  // too many links, or a file system without them
      fs::copy_file(destination_.path_of(original.path), destination_.path_of(record.path), error);
      return errno = error.value();
    });
    record.size = original.size;
    record.hash = original.hash;
  }

  void plan_symlink(TreeRecord& record, std::string_view target) {
    if (target.empty() || target.size() >= PATH_MAX || target.find('\0') != std::string_view::npos) {
      fail("the symbolic link ", abridged(record.path), " has no valid target");
    }
    record.size = target.size();
    record.hash = hash_bytes(target);
    symlinks_.emplace(record.path, target);
  }

  TreeDestination& destination_;
  TreeIndex index_;
  std::map<std::string_view, std::string> symlinks_;
  std::vector<std::string_view> broken_links_;
  std::string_view last_folder_;
  WriterPool<> writers_;  // last: its threads use the index
};

}  // namespace ddpnode::detail
