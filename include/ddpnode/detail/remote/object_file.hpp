// Reads one version of an object.
#pragma once

#include <ddpnode/detail/remote/read_order.hpp>
#include <ddpnode/detail/remote/sequential_reader.hpp>

namespace ddpnode::detail::remote {

/// A request for each read, unless the server sends the whole object or wants fewer requests. Then the reads
/// take turns at one response. Every response is checked against the listing.
class ObjectFile final : public SourceFile {
 public:
  /// `in_parts`: other nodes read what lies between the reads, so a longer range would fetch that twice.
  ObjectFile(std::string name, std::shared_ptr<const Object> object, const Identity& listed, bool in_parts,
             const RequestRetries& retries)
      : name_(std::move(name)),
        object_(std::move(object)),
        listed_(listed),
        in_parts_(in_parts),
        retries_(retries),
        sequential_(listed.size) {}

  [[nodiscard]] std::size_t read_at(std::span<char> buffer, std::uint64_t offset) const override {
    if (offset >= listed_.size) return 0;
    Read read{buffer.first(std::min<std::uint64_t>(buffer.size(), listed_.size - offset)), offset};
    const ReadOrder::Turn turn(order_, offset, read.buffer.size());
    const auto go_on = [&] {
      while (!read.rest().empty()) read_some(read, turn);
    };
    retries_.run(name_, go_on, read.done);
    return read.done;
  }

 private:
  /// After a failure it goes on where it stopped.
  struct Read {
    std::span<char> buffer;
    std::uint64_t offset = 0;
    std::size_t done = 0;

    [[nodiscard]] std::span<char> rest() const { return buffer.subspan(done); }
    [[nodiscard]] std::uint64_t position() const { return offset + done; }
  };

  [[nodiscard]] bool has_version() const { return listed_.modified_ns >= 0; }

  void read_some(Read& read, const ReadOrder::Turn& turn) const {
    const bool is_long = is_rate_limited_;
    if (is_long) turn.wait();
    std::unique_lock lock(mutex_);
    if ((gives_parts_ && !is_long) || !sequential_.can_reach(read.position())) {
      GetOptions options{
          .etag = strong_etag_, .place = is_long ? std::span<char>() : read.rest(), .decodes = is_decoded(listed_)};
      if (has_version() && !options.decodes)
        options.range = concat(read.position(), '-', (is_long ? listed_.size : read.offset + read.buffer.size()) - 1);
      lock.unlock();
      ResponseHandle response = object_->get(options);
      if (!in_parts_ && (response->status() == 429 || allows_too_few_requests(*response, listed_.size)))
        is_rate_limited_ = true;
      check_version(*response);
      const std::string etag = response->header("ETag");
      lock.lock();
      if (etag.starts_with('"') && printable(etag) == etag) strong_etag_ = etag;
      if (response->status() == 206) {
        gives_parts_ = true;
        const ContentRange part = ContentRange::of(*response);
        if (part.first != read.position()) fail(response->address().host, " sent another part than was asked for");
        if (!is_long) {
          lock.unlock();
          return read_part(*response, part, read);
        }
        sequential_.go_on_with(std::move(response), part);
      } else {
        // As some caches do on a miss. To skip to the part could take hours.
        if (gives_parts_)
          throw TransientError(concat(response->address().host, " sent all of it, when asked for a part"));
        sequential_.start_again(std::move(response));
      }
    }
    read.done += sequential_.read_at(read.rest(), read.position());
  }

  void check_version(HttpResponse& response) const {
    const long status = response.status();
    if (status == 404 || status == 410) fail("it was removed or changed while it was read");
    if (status == 412 || status == 416) refuse_changed_object();
    if (!response.is_success()) throw_refusal(response, *object_);
    const auto size = status == 206 ? ContentRange::of(response).total : response.content_length();
    if (size.value_or(listed_.size) != listed_.size) refuse_changed_object();
    if (has_version() && version_in(response) != listed_.modified_ns) refuse_changed_object();
    // A listing tells only the encoded size.
    if (!is_web_url(name_) && !is_decoded(listed_) && must_decode(response, name_)) {
      fail("it is stored with the Content-Encoding ", printable(response.header("Content-Encoding")),
           ", which is decoded only for a key that is named as a source. Name it, and --exclude it from the prefix");
    }
  }

  /// A server may send less than was asked for, or more.
  static void read_part(HttpResponse& response, const ContentRange& part, Read& read) {
    if (response.placed() > 0) read.done += std::min<std::uint64_t>(response.placed() - 1, part.last - part.first) + 1;
    while (!read.rest().empty() && read.position() <= part.last) {
      const std::uint64_t size = std::min<std::uint64_t>(read.rest().size() - 1, part.last - read.position()) + 1;
      const std::size_t count = response.read(read.rest().first(size));
      if (count == 0) throw TransientError(concat(response.address().host, " sent less than it announced"));
      read.done += count;
    }
    response.text(1);  // keeps the connection
  }

  std::string name_;
  std::shared_ptr<const Object> object_;
  Identity listed_;
  bool in_parts_;
  const RequestRetries& retries_;
  mutable std::atomic<bool> is_rate_limited_{false};
  mutable ReadOrder order_;
  mutable std::mutex mutex_;
  mutable std::string strong_etag_;  // from the first response: a listing holds only its hash
  mutable bool gives_parts_ = false;
  mutable SequentialReader sequential_;
};

}  // namespace ddpnode::detail::remote
