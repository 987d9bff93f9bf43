// Streams of bytes that pass from thread to thread without being copied.
#pragma once

#include <algorithm>
#include <cstring>
#include <ddpnode/detail/base/fail.hpp>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace ddpnode::detail {

/// Some bytes, and a share in the buffer that holds them. Bytes without a buffer are the zeros of a hole.
struct Slice {
  std::string_view bytes{};
  std::shared_ptr<void> buffer{};
  std::size_t buffer_size = 0;

  [[nodiscard]] bool empty() const { return bytes.empty(); }
  [[nodiscard]] std::size_t size() const { return bytes.size(); }

  /// Splits off up to `count` bytes from the front.
  Slice take(std::uint64_t count) {
    Slice front{bytes.substr(0, count), buffer, buffer_size};
    bytes.remove_prefix(front.size());
    return front;
  }
};

/// For a library's failure to allocate, which says nothing about the data.
[[noreturn]] inline void fail_out_of_memory(std::string_view library) {
  throw SystemError(concat(library, " is out of memory"), ENOMEM);
}

/// Memory to fill.
struct Buffer {
  std::shared_ptr<void> owner;
  std::span<char> space;

  static Buffer allocate(std::size_t size) {
    const std::shared_ptr<char[]> memory(new char[size]);
    return {memory, {memory.get(), size}};
  }

  [[nodiscard]] Slice first(std::size_t count) const { return {{space.data(), count}, owner, space.size()}; }
};

/// Reuses buffers of one size: fresh pages cost more than the copy into them. Thread-safe; copies share the pool.
class BufferPool {
 public:
  explicit BufferPool(std::size_t size) : size_(size) {}

  [[nodiscard]] std::size_t buffer_size() const { return size_; }

  [[nodiscard]] Buffer get() const {
    std::unique_ptr<char[]> memory;
    if (const std::scoped_lock lock(free_list_->mutex); !free_list_->spares.empty()) {
      memory = std::move(free_list_->spares.back());
      free_list_->spares.pop_back();
    }
    char* const data = memory ? memory.release() : new char[size_];
    const auto give_back = [free_list = free_list_](char* used) {
      const std::scoped_lock lock(free_list->mutex);
      free_list->spares.emplace_back(used);
    };
    return {std::shared_ptr<char>(data, give_back), {data, size_}};
  }

 private:
  struct FreeList {
    std::mutex mutex;
    std::vector<std::unique_ptr<char[]>> spares;
  };
  std::shared_ptr<FreeList> free_list_ = std::make_shared<FreeList>();
  std::size_t size_;
};

/// What tapes, dd and careless web servers add after a file's end.
inline constexpr std::string_view padding_bytes{"\0\r\n ", 4};

class ByteStream : NonCopyable {
 public:
  ByteStream() = default;
  virtual ~ByteStream() = default;

  /// The next bytes. Empty at the end, and ever after.
  virtual Slice next() = 0;

  /// Reads to the end, which is where checksums are checked.
  void drain() {
    while (!next().empty()) {
    }
  }
};

/// A stream with look-ahead. `source` must outlive it.
class Reader final : public ByteStream {
 public:
  explicit Reader(ByteStream& source) : source_(source) {}

  [[nodiscard]] std::uint64_t position() const { return position_; }

  /// At least `count` bytes in a row, unless the stream ends first. Valid until the next peek or read.
  std::string_view peek(std::size_t count) {
    if (front_.empty()) front_ = pull();
    if (front_.size() >= count || front_.empty()) return front_.bytes;
    const Buffer joined = Buffer::allocate(count);
    std::size_t filled = front_.bytes.copy(joined.space.data(), count);
    while (filled < count && !(behind_ = pull()).empty()) {
      filled += behind_.take(count - filled).bytes.copy(joined.space.data() + filled, count - filled);
    }
    front_ = joined.first(filled);
    return front_.bytes;
  }

  /// Passes over bytes that the last peek showed.
  void consume(std::size_t count) {
    front_.bytes.remove_prefix(count);
    position_ += count;
  }

  /// Between one and `limit` bytes, or none at the end.
  Slice read(std::uint64_t limit) {
    if (front_.empty()) front_ = pull();
    Slice slice = front_.take(limit);
    position_ += slice.size();
    return slice;
  }

  Slice next() override { return read(UINT64_MAX); }

  /// False if the stream ends first.
  [[nodiscard]] bool skip(std::uint64_t count) {
    while (count > 0) {
      const std::size_t step = std::min<std::uint64_t>(count, peek(1).size());
      if (step == 0) return false;
      consume(step);
      count -= step;
    }
    return true;
  }

  /// Passes over all that comes before the next `byte`. False if the stream ends first.
  [[nodiscard]] bool skip_to(char byte) {
    while (!peek(1).empty() && front_.bytes.front() != byte) consume(std::min(front_.bytes.find(byte), front_.size()));
    return !front_.empty();
  }

  /// Passes over padding_bytes. False if the stream ends there.
  [[nodiscard]] bool skip_padding() {
    while (!peek(1).empty() && padding_bytes.find(front_.bytes.front()) != std::string_view::npos)
      consume(std::min(front_.bytes.find_first_not_of(padding_bytes), front_.size()));
    return !front_.empty();
  }

 private:
  Slice pull() { return behind_.empty() ? source_.next() : std::exchange(behind_, {}); }

  ByteStream& source_;
  Slice front_;
  Slice behind_;
  std::uint64_t position_ = 0;
};

/// The next `size` bytes of a reader: the content of the entry `name`. Throws if they are not all there.
class PartStream final : public ByteStream {
 public:
  PartStream(Reader& reader, std::uint64_t size, std::string_view name) : reader_(reader), left_(size), name_(name) {}

  Slice next() override {
    if (left_ == 0) return {};
    Slice slice = reader_.read(left_);
    if (slice.empty()) fail("it is truncated: ", human_bytes(left_), " of ", name_, " are missing");
    left_ -= slice.size();
    return slice;
  }

 private:
  Reader& reader_;
  std::uint64_t left_;
  std::string_view name_;
};

/// Returns exactly `size` bytes from `offset` on.
using ReadAt = std::function<std::string(std::uint64_t offset, std::size_t size)>;

/// The rest of a short stream. Throws past `limit` bytes.
inline std::string read_all(ByteStream& stream, std::size_t limit, std::string_view what) {
  std::string text;
  for (Slice slice = stream.next(); !slice.empty(); slice = stream.next()) {
    if (text.size() + slice.size() > limit) fail(what, " is longer than the limit of ", limit, " bytes");
    text += slice.bytes;
  }
  return text;
}

/// The unsigned number in `width` bytes at `at`, lowest byte first. Throws if they are not there.
inline std::uint64_t little_endian(std::string_view bytes, std::size_t at, std::size_t width) {
  if (at > bytes.size() || width > bytes.size() - at) fail("it is truncated or damaged: a header ends too soon");
  std::uint64_t value = 0;
  while (width-- > 0) value = value << 8U | static_cast<unsigned char>(bytes[at + width]);
  return value;
}

inline bool is_padding(std::string_view bytes) {
  return bytes.find_first_not_of(padding_bytes) == std::string_view::npos;
}

inline bool is_all_zeros(std::string_view bytes) { return bytes.find_first_not_of('\0') == std::string_view::npos; }

}  // namespace ddpnode::detail
