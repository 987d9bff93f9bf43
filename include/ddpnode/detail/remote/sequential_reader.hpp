// Many reads from one response, for a server that gives no parts, or allows few requests.
#pragma once

#include <ddpnode/detail/remote/object.hpp>
#include <map>

namespace ddpnode::detail::remote {

/// Going back, or going on after a failure, takes a new response. A whole one must repeat the bytes of the earlier
/// ones, so a change shows even where the server tells no version. For one thread at a time.
class SequentialReader {
 public:
  explicit SequentialReader(std::uint64_t size) : size_(size) {}

  [[nodiscard]] bool can_reach(std::uint64_t offset) const { return response_ && position_ <= offset && offset < end_; }

  void start_again(ResponseHandle response) {
    hash_at_.emplace(position_, hasher_.value());
    hasher_.reset();
    position_ = 0;
    response_ = std::move(response);
  }

  /// For a server that gives parts, which all tell their version.
  void go_on_with(ResponseHandle response, const ContentRange& part) {
    hash_at_.clear();
    position_ = part.first;
    end_ = std::min(part.last, size_ - 1) + 1;
    response_ = std::move(response);
  }

  /// At least one byte. Needs can_reach(offset), and a buffer that ends within the object.
  std::size_t read_at(std::span<char> buffer, std::uint64_t offset) {
    try {
      std::vector<char> skipped(std::min<std::uint64_t>(offset - position_, 1U << 18U));
      while (position_ < offset)
        read(std::span(skipped).first(std::min<std::uint64_t>(skipped.size(), offset - position_)));
      return read(buffer.first(std::min<std::uint64_t>(buffer.size(), end_ - offset)));
    } catch (...) {
      response_.reset();
      throw;
    }
  }

 private:
  std::size_t read(std::span<char> buffer) {
    const auto earlier = hash_at_.upper_bound(position_);
    const bool has_earlier = earlier != hash_at_.end();
    if (has_earlier) buffer = buffer.first(std::min<std::uint64_t>(buffer.size(), earlier->first - position_));
    const std::size_t count = response_->read(buffer);
    if (count == 0) throw TransientError(concat("it ended after ", position_, " of ", size_, " bytes"));
    hasher_.add({buffer.data(), count});
    position_ += count;
    if (has_earlier && position_ == earlier->first && hasher_.value() != earlier->second) refuse_changed_object();
    if (position_ == end_ && !std::exchange(response_, nullptr)->text(1).empty()) refuse_changed_object();
    return count;
  }

  std::uint64_t size_;
  std::uint64_t end_ = size_;  // of the response
  ResponseHandle response_;
  std::uint64_t position_ = 0;
  Hasher hasher_;                                   // of the bytes before position_
  std::map<std::uint64_t, std::uint64_t> hash_at_;  // the same, where each earlier response stopped
};

}  // namespace ddpnode::detail::remote
