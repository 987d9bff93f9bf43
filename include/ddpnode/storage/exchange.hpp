// Read once per job: chunk i is read by member i mod N, and broadcast to the others.
//
// One byte after each chunk says whether its reader has failed. All members see the first such chunk at the same
// place in the order, and none has begun a broadcast more than `window` past it, so all stop there together.
#pragma once

#include <ddpnode/base/queue.hpp>
#include <ddpnode/storage/crew.hpp>
#include <ddpnode/storage/fetcher.hpp>
#include <deque>
#include <functional>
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

/// Calls MPI on the calling thread only.
class Exchange {
 public:
  Exchange(const Crew& crew, Fetcher& fetcher, Inbox& inbox) : crew_(crew), fetcher_(fetcher), inbox_(inbox) {}
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange() {
    for (const Slot& slot : slots_) crew_.call().context().abandoned.push_back(slot.buffer.owner);
  }

  /// Collective. `check` is polled, and throws if this member's own work has failed. That, or a failed read, is
  /// rethrown once all members have stopped. False if another member failed.
  bool run(const std::function<void()>& check) {
    Call::Watch peers(crew_.call());
    for (Backoff backoff; done_ < end_;) {
      attempt(check);
      peers.check();
      const bool posted = post();
      if (deliver() || posted) {
        backoff.reset();
        crew_.keep_in_touch(true);
      } else {
        backoff.pause();
      }
    }
    if (failure_) std::rethrow_exception(failure_);
    return !stopping_;
  }

 private:
  static constexpr std::size_t window = 4;
  struct Slot {
    Buffer buffer;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  template <class Work>
  void attempt(const Work& work) {
    try {
      if (!failure_ && !stopping_) work();
    } catch (...) {
      failure_ = std::current_exception();
    }
  }

  bool post() {
    const std::size_t index = done_ + slots_.size();
    bool ready = true;
    attempt([&] { ready = fetcher_.ready(); });  // also keeps this member's reads going
    if (index == end_ || slots_.size() == window) return false;
    const Chunk& chunk = fetcher_.chunks()[index];
    const auto reader = static_cast<int>(index % static_cast<std::size_t>(crew_.size()));
    Buffer buffer;
    if (reader == crew_.rank()) {
      if (!ready) return false;
      attempt([&] { buffer = fetcher_.take(); });
    }
    const bool was_read = buffer.owner != nullptr;
    if (!was_read) buffer = fetcher_.buffer_for(chunk);
    buffer.space[chunk.size] = was_read ? 1 : 0;
    Slot& slot = slots_.emplace_back(Slot{buffer});
    check_mpi(MPI_Ibcast(buffer.space.data(), static_cast<int>(chunk.size + 1), MPI_BYTE, reader, crew_.comm().get(),
                         &slot.request),
              "MPI_Ibcast");
    return true;
  }

  bool deliver() {
    for (Slot& slot : slots_) is_complete(slot.request);
    if (slots_.empty() || slots_.front().request != MPI_REQUEST_NULL) return false;
    const Buffer& buffer = slots_.front().buffer;
    const std::size_t size = fetcher_.chunks()[done_].size;
    if (buffer.space[size] == 0 && !stopping_) {
      stopping_ = true;
      end_ = std::min(end_, done_ + window);
    }
    if (Slice slice = buffer.first(size); !stopping_ && !failure_ && !inbox_.chunks.try_push(slice)) return false;
    slots_.pop_front();
    ++done_;
    return true;
  }

  const Crew& crew_;
  Fetcher& fetcher_;
  Inbox& inbox_;
  std::deque<Slot> slots_;
  std::size_t done_ = 0;
  std::size_t end_ = fetcher_.chunks().size();
  bool stopping_ = false;
  std::exception_ptr failure_;
};

}  // namespace ddpnode::detail
