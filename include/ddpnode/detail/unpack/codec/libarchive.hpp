// Reading through libarchive, and the archives that it reads for us: 7z, and zips with rare methods.
#pragma once

#include <archive.h>
#include <archive_entry.h>

#include <algorithm>
#include <clocale>
#include <ddpnode/detail/base/file.hpp>
#include <ddpnode/detail/base/plain_text.hpp>
#include <ddpnode/detail/unpack/entry.hpp>
#include <exception>
#include <functional>
#include <memory>

namespace ddpnode::detail {

/// One libarchive reader. As a stream, it gives the content of the current entry.
class LibarchiveReader : public ByteStream {
 public:
  Slice next() final {
    if (ended_) return {};
    const Buffer buffer = buffers_.get();
    const la_ssize_t count = archive_read_data(handle(), buffer.space.data(), buffer.space.size());
    check(count);
    ended_ = count == 0;
    return buffer.first(static_cast<std::size_t>(count));
  }

 protected:
  explicit LibarchiveReader(BufferPool buffers) : buffers_(std::move(buffers)) {
    if (!archive_) fail_out_of_memory("libarchive");
    errno = 0;  // for check()
  }

  [[nodiscard]] archive* handle() const { return archive_.get(); }

  /// Null at the end.
  archive_entry* next_entry() {
    archive_entry* entry = nullptr;
    const int result = archive_read_next_header(handle(), &entry);
    check(result);
    ended_ = result == ARCHIVE_EOF;
    return ended_ ? nullptr : entry;
  }

  /// Warnings fail too: a wrong checksum is one.
  void check(la_ssize_t result) const {
    if (upstream_failure) std::rethrow_exception(upstream_failure);
    if (result >= 0) return;
    // Some of its decoders pass on a failed malloc as "decompression failed".
    if (archive_errno(handle()) == ENOMEM || errno == ENOMEM) fail_out_of_memory("libarchive");
    const char* const reason = archive_error_string(handle());
    if (reason == nullptr) fail("it is damaged or truncated");
    // It has no error codes for these.
    const auto mentions = [text = lower_case(reason)](const char* word) {
      return text.find(word) != std::string::npos;
    };
    if (mentions("encrypt")) fail("it is encrypted: unpack it with its password first");
    if (mentions("codec") || mentions("supported") || mentions("invalid options") || mentions("not recognized")) {
      fail("it is compressed with a method that is not supported (", reason,
           "): unpack it with 7z, and pack the folder with ddpnode pack");
    }
    fail("it is damaged or truncated: ", reason);
  }

  std::exception_ptr upstream_failure;

 private:
  std::unique_ptr<archive, int (*)(archive*)> archive_{archive_read_new(), &archive_read_free};
  BufferPool buffers_;
  bool ended_ = false;
};

/// Gives this thread UTF-8 for a while. In the C locale, libarchive drops names that are not ASCII.
class Utf8Locale : NonCopyable {
 public:
  Utf8Locale() = default;
  ~Utf8Locale() {
    ::uselocale(previous_);
    if (locale_ != nullptr) ::freelocale(locale_);
  }

 private:
  locale_t locale_ = ::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  locale_t previous_ = ::uselocale(locale_);
};

/// A 7z or zip, in a local file or in memory.
class SeekableArchive final : public LibarchiveReader {
 public:
  /// Gets the number of an entry, from 0.
  using NameOf = std::function<std::string(std::size_t)>;

  SeekableArchive(const fs::path& path, BufferPool buffers) : SeekableArchive(std::move(buffers)) {
    check(archive_read_open_filename(handle(), path.c_str(), 1U << 20U));
  }

  SeekableArchive(std::span<const char> bytes, BufferPool buffers) : SeekableArchive(std::move(buffers)) {
    check(archive_read_open_memory(handle(), bytes.data(), bytes.size()));
  }

  /// `own_name` is for an entry without one, as 7z makes from a pipe. Names beyond ASCII are asked of `stored_name`,
  /// since libarchive composes their accents: a list of labels would no longer match, and two names could become one.
  /// Returns the number of entries.
  std::size_t read(const EntryVisitor& visit, std::string_view own_name, const NameOf& stored_name) {
    const Utf8Locale utf8;
    std::size_t number = 0;
    for (; archive_entry* const found = next_entry(); ++number) {
      const char* const given = archive_entry_pathname(found);
      if (given == nullptr && number > 0) fail("an entry's name is missing or unreadable");
      std::string name(given != nullptr ? given : own_name);
      if (given != nullptr && !is_ascii(name)) name = stored_name(number);
      const char* const target = archive_entry_symlink(found);
      Entry entry{EntryKind::special, name, target != nullptr ? target : "", archive_entry_perm(found)};
      if (archive_entry_size_is_set(found) != 0) entry.size = archive_entry_size(found);
      // What was read from a pipe is marked as a FIFO, so only an entry without content can be special.
      if (archive_entry_filetype(found) == AE_IFREG || given == nullptr || entry.size > 0U)
        entry.kind = EntryKind::file;
      if (archive_entry_filetype(found) == AE_IFDIR) entry.kind = EntryKind::folder;
      if (archive_entry_filetype(found) == AE_IFLNK) entry.kind = EntryKind::symlink;
      visit(entry, *this);
    }
    return number;
  }

 private:
  explicit SeekableArchive(BufferPool buffers) : LibarchiveReader(std::move(buffers)) {
    archive_read_support_format_7zip(handle());
    archive_read_support_format_zip_seekable(handle());
  }
};

}  // namespace ddpnode::detail
