// Read once per job: chunk i is read by member i mod N, or all by one member, and passed along a chain to the others.
//
// The chain of a chunk is its reader, then all other members in order. So a member sends each byte at most once,
// whatever N is, which a broadcast of the MPI's own choice does not promise. Chunks travel in pieces, and each piece
// goes on as soon as it has come, so that a long chain fills quickly. A reader far down the chain runs behind the
// first member, so it hands over its chunk up to N chunks early.
//
// A reader that has failed sends empty pieces, so all members see the same first empty chunk, k. By then no member has
// begun to receive a chunk past k + `window`, and no reader has begun to send one past k + `window` + N. So all finish
// the transfers up to those bounds, and stop together with no message left unmatched.
#pragma once

#include <ddpnode/detail/base/queue.hpp>
#include <ddpnode/detail/group/call.hpp>
#include <ddpnode/detail/source/fetcher.hpp>
#include <ddpnode/detail/stage_in/relay.hpp>
#include <functional>
#include <map>
#include <memory>

namespace ddpnode::detail {

/// The chunks of all members in order, on their way from the calling thread to the one that unpacks.
class Inbox final : public ByteStream {
 public:
  explicit Inbox(std::shared_ptr<Activity> activity) : activity_(std::move(activity)) {}

  Slice next() override {
    Slice slice = chunks.pop().value_or(Slice{});
    activity_->check_cancelled();
    activity_->advance(slice.size());
    return slice;
  }

  Queue<Slice> chunks{4};

 private:
  std::shared_ptr<Activity> activity_;
};

/// Talks to the group on the calling thread only. Nothing else may send in that group meanwhile.
template <class = WhenUsed>
class Exchange {
 public:
  /// `fetcher` reads this member's chunks.
  Exchange(const Call& call, std::optional<int> only_reader, Fetcher<>& fetcher, Inbox& inbox)
      : call_(call), only_reader_(only_reader), fetcher_(fetcher), inbox_(inbox) {}

  /// Collective. `check` is polled, and throws if this member's own work has failed. That, or a failed read, is
  /// rethrown once all members have stopped. False if another member failed.
  bool run(const std::function<void()>& check) {
    for (Backoff backoff(Pace::steady); done_ < end_of_hand_overs();) {
      attempt(check);
      call_.group().check_peers();
      begin_own();
      begin_others();
      const bool moved = poll();
      if (deliver() || moved) {
        backoff.reset();
        call_.group().keep_in_touch(true);
      } else {
        backoff.pause();
      }
    }
    if (failure_) std::rethrow_exception(failure_);
    return !stopping_;
  }

 private:
  static constexpr std::size_t window = 4;

  template <class Work>
  void attempt(const Work& work) {
    try {
      if (!failure_ && !stopping_) work();
    } catch (...) {
      failure_ = std::current_exception();
    }
  }

  [[nodiscard]] std::size_t end_of_hand_overs() const { return std::min(fetcher_.chunks().size(), end_ + members_); }
  [[nodiscard]] int reader_of(std::size_t index) const {
    return only_reader_.value_or(static_cast<int>(index % members_));
  }

  /// After a failure, a chunk past `end_` goes only from its reader to the next member: that send may have begun.
  [[nodiscard]] Neighbours neighbours_for(std::size_t index) const {
    const int reader = reader_of(index);
    const Neighbours chain = neighbours_in_chain(call_.rank(), reader, call_.size());
    if (index < end_ || call_.rank() == reader) return chain;
    return {.from = chain.from == reader ? reader : Neighbours::nobody};
  }

  void begin(std::size_t index, const Buffer& buffer) {
    const Chunk& chunk = fetcher_.chunks()[index];
    const bool was_read = buffer.owner != nullptr;
    const auto tag = static_cast<int>(index % 32768);
    relays_.try_emplace(index, call_.group(), neighbours_for(index), tag,
                        was_read ? buffer : fetcher_.buffer_for(chunk), chunk.size, was_read);
  }

  void begin_own() {
    bool ready = true;
    attempt([&] { ready = fetcher_.ready(); });  // also keeps this member's reads going
    const auto lead =
        static_cast<std::size_t>(only_reader_ ? 0 : call_.rank());  // how many members are before it in the chain
    if (!ready || next_own_ >= std::min(end_of_hand_overs(), done_ + window + lead)) return;
    Buffer buffer;
    attempt([&] { buffer = fetcher_.take(); });
    begin(next_own_, buffer);
    next_own_ += fetcher_.own.stride;
  }

  void begin_others() {
    for (; next_ < std::min(end_of_hand_overs(), done_ + window); ++next_) {
      if (reader_of(next_) != call_.rank()) begin(next_, {});
    }
  }

  /// Polling a transfer runs MPI's progress engine, so this skips the transfers that are queued behind a waiting one.
  bool poll() {
    bool moved = false;
    bool all_finished = true;
    int awaited = Neighbours::nobody;
    for (auto& [index, relay] : relays_) {
      if (awaited == Neighbours::nobody || relay.awaited() != awaited) moved |= relay.forward();
      if (relay.awaited() != Neighbours::nobody) awaited = relay.awaited();
      if (all_finished) relay.finish_sends();
      all_finished = all_finished && relay.finished();
    }
    return moved;
  }

  bool deliver() {
    const auto front = relays_.find(done_);
    if (front == relays_.end() || !front->second.finished()) return false;
    Slice chunk = front->second.chunk();
    if (chunk.empty() && !stopping_) {
      stopping_ = true;
      end_ = std::min(end_, done_ + window);
    }
    if (!stopping_ && !failure_ && !inbox_.chunks.try_push(chunk)) return false;
    relays_.erase(front);
    ++done_;
    return true;
  }

  const Call& call_;
  std::optional<int> only_reader_;
  Fetcher<>& fetcher_;
  Inbox& inbox_;
  std::size_t members_ = static_cast<std::size_t>(call_.size());
  std::map<std::size_t, Relay> relays_;  // by chunk
  std::size_t done_ = 0;
  std::size_t next_ = 0;
  std::size_t next_own_ = fetcher_.own.first;
  std::size_t end_ = fetcher_.chunks().size();
  bool stopping_ = false;
  std::exception_ptr failure_;
};

}  // namespace ddpnode::detail
