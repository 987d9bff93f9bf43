// Bytes that wait on scratch.
#pragma once

#include <ddpnode/detail/base/file.hpp>
#include <ddpnode/detail/fs/watched.hpp>
#include <ddpnode/detail/unpack/bytes.hpp>
#include <string>

namespace ddpnode::detail {

/// A stream kept in a temporary file on scratch, for formats that cannot be read front to back.
/// As a stream, it gives the same bytes again.
class Spool final : public ByteStream {
 public:
  Spool(ByteStream& source, const fs::path& folder, BufferPool buffers, Activity& activity)
      : file_(folder / ("spool-" + random_token()), O_RDWR | O_CREAT | O_EXCL, 0600), buffers_(std::move(buffers)) {
    for (Slice slice = source.next(); !slice.empty(); slice = source.next()) {
      activity.step("write", path(), [&] { file_.write(slice.bytes); });
      size_ += slice.size();
    }
  }
  ~Spool() override { ::unlink(path().c_str()); }

  [[nodiscard]] const std::string& path() const { return file_.path(); }
  [[nodiscard]] std::uint64_t size() const { return size_; }

  [[nodiscard]] std::string read_at(std::uint64_t offset, std::size_t size) const {
    std::string bytes(size, '\0');
    if (file_.read_at(bytes, offset) != size) fail(path(), " was cut short by another program");
    return bytes;
  }

  /// Drops all from `end` on, and returns whether that was more than padding.
  bool cut_at(std::uint64_t end) {
    position_ = end;
    const bool had_more = Reader(*this).skip_padding();
    position_ = 0;
    size_ = std::min(size_, end);
    if (::ftruncate(file_.descriptor(), static_cast<off_t>(size_)) != 0) fail_errno("cannot write ", path());
    return had_more;
  }

  Slice next() override {
    const Buffer buffer = buffers_.get();
    Slice slice = buffer.first(file_.read_at(buffer.space, position_));
    position_ += slice.size();
    return slice;
  }

 private:
  File file_;
  BufferPool buffers_;
  std::uint64_t size_ = 0;
  std::uint64_t position_ = 0;
};

}  // namespace ddpnode::detail
