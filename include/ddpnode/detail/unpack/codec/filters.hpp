// The compressed streams that libarchive decodes for us: xz, bzip2, lz4 and older ones.
#pragma once

#include <array>
#include <ddpnode/detail/unpack/codec/libarchive.hpp>
#include <ddpnode/detail/unpack/codec/stream_end.hpp>
#include <ddpnode/detail/unpack/sniff.hpp>
#include <memory>
#include <optional>

namespace ddpnode::detail {

struct Filter {
  Format format;
  const char* name;
  int (*enable)(archive*);
  std::string_view signature{};  ///< empty if it is too weak to look for
};

inline constexpr auto filters = std::to_array<Filter>({
    {Format::xz, "xz", archive_read_support_filter_xz, "\xfd\x37zXZ"},
    {Format::bzip2, "bzip2", archive_read_support_filter_bzip2, "BZh"},
    {Format::lz4, "lz4", archive_read_support_filter_lz4, "\x04\x22\x4d\x18"},
    {Format::lzip, "lzip", archive_read_support_filter_lzip, "LZIP"},
    {Format::lzma, "lzma", archive_read_support_filter_lzma},
    {Format::lzw, "compress", archive_read_support_filter_compress},
});

inline const Filter& filter_for(Format format) {
  return *std::find_if(filters.begin(), filters.end(), [&](const Filter& filter) { return filter.format == format; });
}

/// Decodes until libarchive sees an end, and takes from `in` only what it has used.
class FilterRun final : public LibarchiveReader {
 public:
  FilterRun(Reader& in, BufferPool buffers, const Filter& filter) : LibarchiveReader(std::move(buffers)), in_(in) {
    // On a warning, libarchive would start an outside program in place of a library that it lacks.
    if (filter.enable(handle()) != ARCHIVE_OK) fail("this libarchive was built without ", filter.name);
    // Left to itself, libarchive recognises lzma only with the most common settings.
    if (filter.format == Format::lzma) check(archive_read_append_filter(handle(), ARCHIVE_FILTER_LZMA));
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

/// One stream or several in a row: libarchive alone stops in silence at padding or an empty stream.
/// What follows them is left in the reader.
class FilterStream final : public ByteStream {
 public:
  /// `in` starts with `format`, which is one of the filters'.
  FilterStream(Reader& in, BufferPool buffers, Format format)
      : in_(in), buffers_(std::move(buffers)), filter_(filter_for(format)) {
    start_run();
  }

  Slice next() override {
    while (run_) {
      if (Slice slice = run_->next(); !slice.empty()) return slice;
      if (run_->consume_used() == 0) fail("it is damaged at byte ", in_.position());
      run_.reset();
      if (one_stream_reader_ && !one_stream_reader_->peek(1).empty())
        fail("it is damaged before byte ", in_.position());
      if (another_follows()) start_run();
    }
    return {};
  }

 private:
  void start_run() {
    if (filter_.format == Format::xz) one_stream_ = std::make_unique<OneXzStream>(in_);
    if (filter_.format == Format::lz4) one_stream_ = std::make_unique<OneLz4Frame>(in_);
    run_.emplace(one_stream_ ? one_stream_reader_.emplace(*one_stream_) : in_, buffers_, filter_);
  }

  bool another_follows() {
    if (filter_.format == Format::lz4) skip_to_frame(in_);
    return in_.skip_padding() && sniff(in_.peek(signature_bytes).substr(0, signature_bytes)) == filter_.format;
  }

  Reader& in_;
  BufferPool buffers_;
  Filter filter_;
  std::unique_ptr<OneStream> one_stream_;
  std::optional<Reader> one_stream_reader_;
  std::optional<FilterRun> run_;
};

}  // namespace ddpnode::detail
