// The result of stage() and stage_alone().
#pragma once

#include <compare>
#include <ddpnode/detail/base/compiler.hpp>
#include <ddpnode/detail/base/fail.hpp>
#include <filesystem>
#include <functional>
#include <iterator>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace ddpnode {

/// Relative paths, sorted bytewise: a random-access range of std::string_view over a mapped manifest. The views
/// and iterators stay valid as long as any copy of the list, or of its StagedData. Thread-safe.
class FileList {
 public:
  /// For the library's own use: gives a path by its number, and owns the text.
  using Lookup = std::function<std::string_view(std::size_t)>;
  /// For the library's own use, as are the two members of these types.
  using Folders = std::function<std::vector<std::string_view>()>;
  using Gather = std::function<std::vector<std::string>(const std::function<std::string()>&)>;

  class Iterator {
   public:
    using iterator_category = std::random_access_iterator_tag;
    using value_type = std::string_view;
    using difference_type = std::ptrdiff_t;
    using reference = std::string_view;
    struct Arrow {
      std::string_view path;
      const std::string_view* operator->() const { return &path; }
    };
    using pointer = Arrow;

    Iterator() = default;
    Iterator(const Lookup* lookup, difference_type index) : lookup_(lookup), index_(index) {}

    reference operator*() const { return (*lookup_)(static_cast<std::size_t>(index_)); }
    pointer operator->() const { return {**this}; }
    reference operator[](difference_type step) const { return *(*this + step); }
    Iterator& operator+=(difference_type step) { return index_ += step, *this; }
    Iterator& operator-=(difference_type step) { return *this += -step; }
    Iterator& operator++() { return *this += 1; }
    Iterator& operator--() { return *this -= 1; }
    Iterator operator++(int) { return {lookup_, index_++}; }
    Iterator operator--(int) { return {lookup_, index_--}; }
    friend Iterator operator+(Iterator at, difference_type step) { return at += step; }
    friend Iterator operator+(difference_type step, Iterator at) { return at += step; }
    friend Iterator operator-(Iterator at, difference_type step) { return at -= step; }
    friend difference_type operator-(Iterator one, Iterator other) { return one.index_ - other.index_; }
    friend std::strong_ordering operator<=>(const Iterator&, const Iterator&) = default;

   private:
    const Lookup* lookup_ = nullptr;
    difference_type index_ = 0;
  };
  using value_type = std::string_view;
  using iterator = Iterator;
  using const_iterator = Iterator;

  /// For the library's own use.
  FileList(std::size_t size, Lookup lookup, bool is_shard = false, Folders folders = {}, Gather gather = {})
      : size_(size),
        lookup_(std::make_shared<Lookup>(std::move(lookup))),
        is_shard_(is_shard),
        folders_(std::move(folders)),
        gather_(std::move(gather)) {}

  /// For the library's own use: folders of the tree, in any order. All that hold no file are among them.
  [[nodiscard]] std::vector<std::string_view> folders() const {
    return folders_ ? folders_() : std::vector<std::string_view>();
  }
  /// For the library's own use: what `work` returns, and for a shard, what it returns on each node. Then it is
  /// collective, and throws on all ranks if `work` throws on one.
  [[nodiscard]] std::vector<std::string> gather(const std::function<std::string()>& work) const {
    return is_shard_ ? gather_(work) : std::vector{work()};
  }

  /// Whether these are only this node's part of the data, so that nodes have different lists. False on one node.
  [[nodiscard]] bool is_shard() const { return is_shard_; }

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size() == 0; }
  [[nodiscard]] Iterator begin() const { return {lookup_.get(), 0}; }
  [[nodiscard]] Iterator end() const { return {lookup_.get(), static_cast<std::ptrdiff_t>(size())}; }
  [[nodiscard]] std::string_view front() const { return at(0); }
  [[nodiscard]] std::string_view back() const { return at(size() - 1); }
  std::string_view operator[](std::size_t index) const { return at(index); }

  /// Throws past the end.
  [[nodiscard]] std::string_view at(std::size_t index) const {
    if (index >= size()) detail::fail("there is no file number ", index, " among ", detail::counted(size(), "file"));
    return (*lookup_)(index);
  }

 private:
  std::size_t size_;
  std::shared_ptr<const Lookup> lookup_;
  bool is_shard_;
  Folders folders_;
  Gather gather_;
};

/// A staged tree on this node. Cheap to copy, and thread-safe.
class StagedData {
 public:
  /// For the library's own use.
  StagedData(std::filesystem::path path, FileList files, std::uint64_t bytes, std::uint64_t skipped, bool reused,
             std::shared_ptr<void> hold)
      : path_(std::move(path)),
        files_(std::move(files)),
        bytes_(bytes),
        skipped_(skipped),
        reused_(reused),
        hold_(std::move(hold)) {}

  /// The folder. It is shared with later jobs, so only read it.
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  /// This node's files, and links to files, relative to path().
  [[nodiscard]] FileList files() const { return files_; }
  /// The size of those files together.
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }
  /// How many devices, FIFOs and macOS metadata files were left out.
  [[nodiscard]] std::uint64_t skipped() const { return skipped_; }
  /// Whether this node had the tree already.
  [[nodiscard]] bool reused() const { return reused_; }
  /// Whether the tree has only this node's part of the data, as after `shard` on several nodes.
  [[nodiscard]] bool is_shard() const { return files_.is_shard(); }

 private:
  std::filesystem::path path_;
  FileList files_;
  std::uint64_t bytes_;
  std::uint64_t skipped_;
  bool reused_;
  std::shared_ptr<void> hold_;
};

}  // namespace ddpnode
