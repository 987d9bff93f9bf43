// What libarchive reads for us: xz, bzip2, lz4 and older streams, 7z, and zips with rare methods.
#pragma once

#include <archive.h>
#include <archive_entry.h>

#include <clocale>
#include <ddpnode/base/file.hpp>
#include <ddpnode/unpack/entry.hpp>
#include <exception>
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
    if (!archive_) fail("libarchive is out of memory");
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
    const char* const reason = archive_error_string(handle());
    if (reason != nullptr && lower_case(reason).find("encrypt") != std::string::npos) {
      fail("it is encrypted: unpack it with its password first");
    }
    fail("it is damaged or truncated", reason != nullptr ? concat(": ", reason) : "");
  }

  std::exception_ptr upstream_failure;

 private:
  std::unique_ptr<archive, int (*)(archive*)> archive_{archive_read_new(), &archive_read_free};
  BufferPool buffers_;
  bool ended_ = false;
};

/// One of libarchive's filters, such as archive_read_support_filter_xz.
struct Filter {
  int (*enable)(archive*);
  const char* name;
};

/// Decodes until libarchive sees an end, and takes from `in` only what it has used.
class FilterRun final : public LibarchiveReader {
 public:
  FilterRun(Reader& in, BufferPool buffers, Filter filter) : LibarchiveReader(std::move(buffers)), in_(in) {
    // On a warning, libarchive would start an outside program in place of a library that it lacks.
    if (filter.enable(handle()) != ARCHIVE_OK) fail("this libarchive was built without ", filter.name);
    archive_read_support_format_raw(handle());
    archive_read_support_format_empty(handle());
    check(archive_read_open(handle(), this, nullptr, &FilterRun::supply, nullptr));
    if (archive_filter_count(handle()) < 2) {
      fail("it is damaged or truncated: no ", filter.name, " header at byte ", in.position());
    }
    next_entry();
  }

  /// Returns how much it has used in all.
  std::uint64_t consume_used() {
    const auto used = static_cast<std::uint64_t>(std::max<la_int64_t>(archive_filter_bytes(handle(), -1), 0));
    in_.consume(used - std::exchange(used_, used));
    return used;
  }

 private:
  static la_ssize_t supply(archive*, void* self, const void** data) noexcept {
    auto& run = *static_cast<FilterRun*>(self);
    try {
      const std::size_t held = run.supplied_ - run.consume_used();
      std::string_view bytes = run.in_.peek(1);
      if (bytes.size() <= held) bytes = run.in_.peek(2 * held + 4096);
      bytes.remove_prefix(held);
      run.supplied_ += bytes.size();
      *data = bytes.data();
      return static_cast<la_ssize_t>(bytes.size());
    } catch (...) {
      run.upstream_failure = std::current_exception();
      return ARCHIVE_FATAL;
    }
  }

  Reader& in_;
  std::uint64_t supplied_ = 0;
  std::uint64_t used_ = 0;
};

/// All of `in`. libarchive alone stops in silence at padding, an empty stream or a later stream's damaged header.
class FilterStream final : public ByteStream {
 public:
  FilterStream(Reader& in, BufferPool buffers, Filter filter)
      : in_(in), buffers_(std::move(buffers)), filter_(filter) {}

  Slice next() override {
    while (run_ || in_.skip_padding()) {
      if (!run_) run_.emplace(in_, buffers_, filter_);
      if (Slice slice = run_->next(); !slice.empty()) return slice;
      if (run_->consume_used() == 0) fail("it is damaged at byte ", in_.position());
      run_.reset();
    }
    return {};
  }

 private:
  Reader& in_;
  BufferPool buffers_;
  Filter filter_;
  std::optional<FilterRun> run_;
};

/// Gives this thread UTF-8 for a while. In the C locale, libarchive drops names that are not ASCII.
class Utf8Locale {
 public:
  Utf8Locale() {
    for (const char* name : {"C.UTF-8", "en_US.UTF-8"}) {
      if (locale_ == nullptr) locale_ = ::newlocale(LC_CTYPE_MASK, name, nullptr);
    }
    previous_ = ::uselocale(locale_);
  }
  Utf8Locale(const Utf8Locale&) = delete;
  Utf8Locale& operator=(const Utf8Locale&) = delete;
  ~Utf8Locale() {
    ::uselocale(previous_);
    if (locale_ != nullptr) ::freelocale(locale_);
  }

 private:
  locale_t locale_ = nullptr;
  locale_t previous_ = nullptr;
};

/// A 7z or zip in a local file.
class SeekableArchive final : public LibarchiveReader {
 public:
  SeekableArchive(const fs::path& path, BufferPool buffers) : LibarchiveReader(std::move(buffers)) {
    archive_read_support_format_7zip(handle());
    archive_read_support_format_zip_seekable(handle());
    check(archive_read_open_filename(handle(), path.c_str(), 1U << 20U));
  }

  /// `own_name` is for an entry without one, as 7z makes from a pipe.
  void read(const EntryVisitor& visit, std::string_view own_name) {
    const Utf8Locale utf8;
    for (bool first = true; archive_entry* const found = next_entry(); first = false) {
      const char* const name = archive_entry_pathname(found);
      if (name == nullptr && !first) fail("an entry's name is missing or unreadable");
      const char* const target = archive_entry_symlink(found);
      Entry entry{EntryKind::special, name != nullptr ? name : own_name, target != nullptr ? target : "",
                  archive_entry_perm(found)};
      if (archive_entry_size_is_set(found) != 0) entry.size = archive_entry_size(found);
      if (archive_entry_filetype(found) == AE_IFREG || name == nullptr) entry.kind = EntryKind::file;
      if (archive_entry_filetype(found) == AE_IFDIR) entry.kind = EntryKind::folder;
      if (archive_entry_filetype(found) == AE_IFLNK) entry.kind = EntryKind::symlink;
      visit(entry, *this);
    }
  }
};

}  // namespace ddpnode::detail
